/** The runs that the server has, and what the chosen ones hold. It follows them as they change. */

import { ask, messageOf } from "./api.js";
import { feeds, Slot } from "./feed.js";
import { Frames } from "./frames.js";
import { changed, MOST_RUNS, say, session, update, view } from "./state.js";

/** @import {Contents, Leaf, Pulse} from "./types.js" */

const PULSE = 1000; // milliseconds

export const library = {
  title: "",
  /** @type {string[] | null} Null until the server has answered. */
  names: null,
  /** @type {string[]} */
  notes: [],
};

/** Of the chosen runs, once all have answered. */
export const chosen = {
  isReady: false,
  /** @type {string[]} Those that can be read. */
  names: [],
  /** @type {Contents[]} */
  contents: [],
  /** @type {string[]} Why the others cannot. */
  errors: [],
  /** The longest, whose frames the timeline has. */
  lead: "",
  frames: new Frames([]),
  /** Whether their frames are matched by time. */
  byTime: false,
  /** @type {Map<string, Leaf>} */
  leaves: new Map(),
  /** Changes when any of them does. */
  revision: "",
};

/** @type {Map<string, Slot<Contents>>} */
const slots = new Map();
/** @type {Map<string, string>} */
let revisions = new Map();
let listing = "";

/** Ask what has changed, for as long as the page is open. It also finds a lost server again. */
export async function follow() {
  for (;;) {
    const runs = view.runs;
    try {
      /** @type {Pulse} */
      const pulse = await ask({ ask: "pulse", runs, known: listing });
      listing = pulse.listing;
      revisions = new Map(runs.map((name, n) => [name, pulse.revisions[n]]));
      update(library, {
        title: pulse.title,
        names: pulse.names ?? library.names,
        notes: pulse.notes,
      });
      session.lost = "";
    } catch (error) {
      update(session, { lost: messageOf(error) });
    }
    await new Promise((resolve) => setTimeout(resolve, PULSE));
  }
}

export function renderRuns() {
  if (!view.runs.length && library.names?.length) {
    view.runs = library.names.slice(-1);
    view.table ??= library.names.length > 1;
  }
  for (const name of slots.keys()) if (!view.runs.includes(name)) slots.delete(name);
  const each = view.runs.map((name) => {
    const slot = slots.get(name) ?? new Slot(feeds.contents);
    slots.set(name, slot);
    const revision = revisions.get(name);
    if (!slot.wanted || (revision && revision !== slot.answer?.revision)) {
      slot.want({ ask: "run", runs: [name] }, revision);
    }
    return slot;
  });
  if (!each.length || each.some((slot) => !slot.asked)) return;
  const revision = JSON.stringify([view.runs, view.by, each.map((one) => one.answer?.revision)]);
  if (revision !== chosen.revision) gather(each, revision);
  if (chosen.names.length) view.frame ??= leading()?.start ?? "last";
}

/**
 * @param {Slot<Contents>[]} each
 * @param {string} revision
 */
function gather(each, revision) {
  const contents = each.flatMap((slot) => slot.answer ?? []);
  const names = view.runs.filter((_, n) => each[n].answer);
  const byTime = view.by !== "frame" && contents.every((one) => one.end !== null);
  const ends = contents.map((one) => (byTime ? one.end : one.frames.at(-1)) ?? -Infinity);
  const lead = ends.indexOf(Math.max(...ends));
  /** @type {Map<string, Leaf>} */
  const leaves = new Map();
  for (const leaf of contents.flatMap((one) => one.leaves)) {
    if (!leaves.has(leaf.name)) leaves.set(leaf.name, leaf);
  }
  const errors = each.flatMap((slot) => slot.error || []);
  const frames = new Frames(contents[lead]?.frames ?? []);
  Object.assign(chosen, { names, contents, errors, byTime, frames, leaves, revision });
  Object.assign(chosen, { isReady: true, lead: names[lead] ?? "" });
}

/** @returns {Contents | undefined} */
export function leading() {
  return chosen.contents[chosen.names.indexOf(chosen.lead)];
}

/** Where the timeline stands, among the frames. */
export function position() {
  const { frames } = chosen;
  return typeof view.frame === "number"
    ? frames.position(view.frame)
    : Math.max(frames.count - 1, 0);
}

export function currentFrame() {
  return chosen.frames.at(position());
}

/**
 * At the end, the timeline follows the run.
 * @param {number} to A position.
 */
export function seek(to) {
  update(view, { frame: to >= chosen.frames.count - 1 ? "last" : chosen.frames.at(to) });
}

/** The part of a question that says which runs it is about. */
export function company() {
  const difference = Boolean(view.difference) && chosen.names.length > 1;
  return { runs: chosen.names, lead: chosen.lead, by: view.by, difference };
}

/**
 * Add a run to the comparison, or take it out.
 * @param {string} name
 */
export function toggleRun(name) {
  const others = view.runs.filter((one) => one !== name);
  if (others.length === MOST_RUNS) say(`Up to ${MOST_RUNS} runs can be compared at once.`);
  else if (others.length === view.runs.length) view.runs = [...others, name];
  else if (others.length) view.runs = others;
  changed();
}
