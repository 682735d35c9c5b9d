/** The one timeline of all panels, with its controls, and the way to what has gone wrong. */

import { byId, icon, refill, select, setText, watcher } from "./dom.js";
import { damagedFrames, renderAlerts } from "./faults.js";
import { feeds, Slot } from "./feed.js";
import { clamp, within } from "./format.js";
import { player, step, togglePlaying } from "./player.js";
import { chosen, company, currentFrame, leadBy, leading, position, seek } from "./runs.js";
import { changed, session, update, view } from "./state.js";
import { theme } from "./theme.js";
import { drawTrack } from "./track.js";

/** @import {Moment, Overview} from "./types.js" */

const SPEEDS = [2, 10, 30, 60, 600, 6000];

const track = byId("track");
const canvas = /** @type {HTMLCanvasElement} */ (byId("track-canvas"));
const input = /** @type {HTMLInputElement} */ (byId("frame"));
/** @type {Slot<Overview>} */
const overview = new Slot(feeds.scans);
/** @type {Slot<Moment>} */
const moment = new Slot(feeds.frame);
const watch = { play: watcher(), lead: watcher(), track: watcher() };
/** @type {Overview | null} */
let drawn = null;
let width = 0;

/** @type {(event: PointerEvent) => number} */
const positionAt = (event) =>
  clamp(Math.floor((event.offsetX / width) * chosen.frames.count), 0, chosen.frames.count - 1);

new ResizeObserver(() => {
  width = track.clientWidth;
  changed();
}).observe(track);
track.onpointerdown = (event) => {
  track.setPointerCapture(event.pointerId);
  session.playing = false;
  seek(positionAt(event));
};
track.onpointermove = (event) => {
  if (track.hasPointerCapture(event.pointerId)) seek(positionAt(event));
  track.title = `frame ${chosen.frames.at(positionAt(event))}`;
};
input.onchange = () => {
  if (/^\s*\d+\s*$/.test(input.value)) seek(chosen.frames.position(Number(input.value)));
  input.blur();
};
input.onblur = changed;
byId("play").onclick = togglePlaying;
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("follow").onclick = () => {
  session.playing = false;
  update(view, { frame: "last" });
};
byId("speed").append(
  select(
    "Frames a second",
    SPEEDS.map((one) => [String(one), `${one}/s`]),
    String(player.speed),
    (speed) => {
      update(player, { speed: Number(speed) });
    },
  ),
);

/** Where the frame that is shown lies along an axis of time. */
export function now() {
  return moment.answer?.place ?? null;
}

/** Why the runs cannot be matched by time, if they cannot. */
export function untimed() {
  return moment.answer?.untimed ?? "";
}

export function renderTimeline() {
  const { count } = chosen.frames;
  const open = (view.panels ?? [])
    .map((one) => one.leaf)
    .filter((name) => chosen.leaves.get(name)?.panel !== "text");
  const leaf = open.includes(session.focus) ? session.focus : open[0];
  const size = [clamp(width >> 1, 1, 2048), 1];
  const version = [chosen.revision, moment.answer?.damage ?? 0, damagedFrames()];
  overview.want(count && width ? { ...company(), ask: "overview", leaf, size } : null, version);
  const question = { ...company(), ask: "moment", leaf, frame: currentFrame() };
  moment.want(count ? question : null, [
    chosen.revision,
    overview.answer?.done,
    overview.asked?.leaf,
  ]);

  byId("timeline").hidden = !count;
  if (watch.play(session.playing)) {
    refill(byId("play"), icon(session.playing ? "pause" : "play"));
    byId("play").ariaLabel = session.playing ? "Pause" : "Play";
  }
  // The number is that of the pictures, which come with it. Only the playhead runs ahead.
  const frame = String(moment.asked?.frame ?? "");
  const lead = String(moment.asked?.lead);
  if (watch.lead(chosen.names, lead)) {
    const runs = chosen.names.map((name) => /** @type {[string, string]} */ ([name, `in ${name}`]));
    refill(byId("lead"), runs.length > 1 && select("The timeline's run", runs, lead, leadBy));
  }
  if (document.activeElement !== input) input.value = frame;
  input.style.width = `${String(chosen.frames.at(count)).length + 0.5}ch`;
  setText(byId("last"), `of ${chosen.frames.at(count)}`);
  const { time = "", range } = moment.answer ?? {};
  setText(byId("time"), time);
  setText(byId("range"), range && leaf ? rangeText(leaf, range) : "");
  byId("follow").hidden = Boolean(session.lost) || !chosen.contents.some((one) => one.writing);
  byId("follow").ariaPressed = String(view.frame === "last");
  Object.assign(track, { ariaValueMax: String(chosen.frames.at(count)), ariaValueNow: frame });
  byId("playhead").style.translate = `${Math.floor(((position() + 0.5) / count) * width)}px`;
  renderAlerts(overview, now);
  if (watch.track(width, theme.isDark, chosen.revision) || overview.answer !== drawn) {
    drawn = overview.answer;
    drawTrack(canvas, width, chosen.frames, leading()?.checkpoints ?? [], drawn);
  }
}

/** @type {(leaf: string, range: (number | null)[]) => string} */
function rangeText(leaf, [low, high, faults]) {
  const ends =
    low === null || high === null
      ? []
      : [...new Set([low, high].map((end) => within(end, [low, high])))];
  const parts = [ends.join(" to "), faults && `${faults.toLocaleString("en")} not finite`];
  return `${leaf}  ${parts.filter(Boolean).join(", ")}`;
}
