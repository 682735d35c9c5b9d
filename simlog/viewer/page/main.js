/**
 * Starts the page. After any change each part says what it wants, and then the feeds ask for it.
 * The modules are served as they are, since a bundle would need Node.js for an install from git.
 */

import "./keys.js";
import { renderBoard } from "./board.js";
import { renderConnection, watchConnection } from "./connection.js";
import { feeds } from "./feed.js";
import { renderHeader } from "./header.js";
import { renderNotices } from "./notices.js";
import { panels, renderOpening } from "./opening.js";
import { renderPlayer } from "./player.js";
import { renderReadout } from "./readout.js";
import { chosen, follow, library, renderRuns } from "./runs.js";
import { onChange, readUrl } from "./state.js";
import { renderTable } from "./table.js";
import { renderTimeline } from "./timeline.js";
import { renderTree } from "./tree.js";

function send() {
  const waiting = [...panels.values()].filter((panel) => panel.isWaiting);
  for (const feed of Object.values(feeds)) {
    // Nothing that grows with the run holds up the first picture.
    const yields = feed === feeds.scans && waiting.some((panel) => panel.slot.feed === feeds.frame);
    if (!yields) feed.send();
  }
  const isOpen = chosen.isReady || library.names?.length === 0;
  const isIdle = isOpen && !waiting.length && Object.values(feeds).every((feed) => feed.isIdle);
  document.body.ariaBusy = String(!isIdle);
}

onChange(renderRuns, renderOpening, renderBoard, renderTimeline, renderReadout);
onChange(
  renderTree,
  renderTable,
  renderHeader,
  renderNotices,
  renderConnection,
  renderPlayer,
  send,
);
window.addEventListener("hashchange", readUrl);
readUrl();
follow();
watchConnection();
