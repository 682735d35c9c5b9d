/** What the page has to say: a command's result, notes on the runs, or why there is nothing to see. */

import { byId, h, refill, watcher } from "./dom.js";
import { panels } from "./opening.js";
import { chosen, library } from "./runs.js";
import { say, session } from "./state.js";
import { untimed } from "./timeline.js";

const watch = { notes: watcher(), empty: watcher() };
/** @type {Set<string>} */
const dismissed = new Set();

byId("dismiss").onclick = () => {
  if (!session.message) for (const note of notes()) dismissed.add(note);
  say("");
};

function notes() {
  const unread = chosen.names.length ? chosen.errors : [];
  const isForced = chosen.names.length > 1 && untimed();
  const matching = isForced ? [`The runs are matched by frame, since ${untimed()}.`] : [];
  const all = [
    ...matching,
    ...library.notes,
    ...unread,
    ...chosen.contents.flatMap((one) => one.notes),
  ];
  return [...new Set(all)].filter((note) => !dismissed.has(note));
}

/** @returns {string[]} A heading and what follows it, or nothing if there are panels. */
function emptiness() {
  if (panels.size) return [];
  if (library.names?.length === 0) {
    return ["No runs yet", `Scenes that appear in ${library.title} will show here by themselves.`];
  }
  if (!chosen.isReady) return ["", "Opening…"];
  if (!chosen.names.length) return ["This run cannot be opened", ...chosen.errors];
  if (!chosen.leaves.size)
    return ["No frames yet", "The first will show here as soon as it is written."];
  return ["No panel is open", "Choose a leaf on the left, or press / to search for one."];
}

export function renderNotices() {
  const lines = session.message ? session.message.split("\n") : notes();
  byId("notice").hidden = !lines.length;
  if (watch.notes(lines)) refill(byId("notice-text"), ...lines.map((line) => h("p", {}, line)));
  const [heading, ...rest] = emptiness();
  byId("empty").hidden = !rest.length;
  if (watch.empty(heading, rest)) {
    refill(
      byId("empty"),
      h("h2", {}, heading),
      ...rest.map((line) => h("p", heading ? "" : "waiting", line)),
    );
  }
}
