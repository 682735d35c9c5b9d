/** Playing. The next frame is asked for only when the last has come, so none is left out. */

import { feeds } from "./feed.js";
import { chosen, leading, position, seek } from "./runs.js";
import { changed, session, update } from "./state.js";

const FASTEST = 60; // pictures a second. Higher speeds take larger steps.

export const player = { speed: 30 };
let due = 0;
let timer = 0;

export function togglePlaying() {
  if (!session.playing && position() === chosen.frames.count - 1) seek(0);
  due = performance.now() + 1000 / player.speed;
  update(session, { playing: !session.playing && chosen.frames.count > 1 });
}

/** @param {number} count */
export function step(count) {
  session.playing = false;
  seek(Math.max(position() + count, 0));
}

export function renderPlayer() {
  window.clearTimeout(timer);
  if (!session.playing || !feeds.frame.isIdle) return;
  const now = performance.now();
  if (now < due) {
    timer = window.setTimeout(changed, due - now);
    return;
  }
  const stride = Math.ceil(player.speed / FASTEST);
  // A late frame does not make the next ones hurry for long.
  due = Math.max(due + (1000 * stride) / player.speed, now - 1000 / FASTEST);
  if (position() < chosen.frames.count - 1) seek(position() + stride);
  else if (leading()?.writing) update(session, { playing: false });
  else seek(0);
}
