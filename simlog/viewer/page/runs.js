/** The runs that the server has, and what the chosen ones hold. It follows them as they change. */

import { ask, Lost, messageOf } from "./api.js";
import { feeds, Slot } from "./feed.js";
import { Frames } from "./frames.js";
import { changed, MOST_RUNS, say, update, view } from "./state.js";

/** @import {Contents, Leaf, Pulse} from "./types.js" */

const PULSE = 1000; // milliseconds

export const library = {
  title: "",
  /** @type {string[] | null} Null until the server has answered. */
  names: null,
  /** @type {string[]} */
  notes: [],
  /** @type {string[]} The page's own choice. It is `view.runs` until the user makes one. */
  opened: [],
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
  /** The one whose frames the timeline has. */
  lead: "",
  frames: new Frames([]),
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
/** @type {Slot<{frame: number}>} The frame at which another run takes over the timeline. */
const counterpart = new Slot(feeds.contents);
/** The run that the user has asked to take it over. */
let successor = "";

/** Ask what has changed, for as long as the page is open. */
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
    } catch (error) {
      if (!(error instanceof Lost)) update(library, { notes: [messageOf(error)] });
    }
    await new Promise((resolve) => setTimeout(resolve, PULSE));
  }
}

export function renderRuns() {
  if (!view.runs.length && library.names?.length) {
    view.runs = library.opened = library.names.slice(-1);
    view.table ??= library.names.length > 1;
  }
  for (const name of slots.keys()) if (!view.runs.includes(name)) slots.delete(name);
  const each = view.runs.map((name) => {
    const slot = slots.get(name) ?? new Slot(feeds.contents);
    slots.set(name, slot);
    const revision = revisions.get(name);
    const isOutdated = revision && revision !== slot.answer?.revision;
    if (!slot.wanted || isOutdated || slot.wanted.dims !== view.dims) {
      slot.want({ ask: "run", runs: [name], dims: view.dims }, revision);
    }
    return slot;
  });
  if (!each.length || each.some((slot) => !slot.asked)) return;
  if (!handOver(nextLead())) return;
  const versions = each.map((one) => [one.answer?.revision ?? one.error, one.asked?.dims]);
  const revision = JSON.stringify([view.runs, view.lead, versions]);
  if (revision !== chosen.revision) gather(each, revision);
  if (chosen.names.length) view.frame ??= leading()?.start ?? "last";
}

/**
 * The timeline stays with its run while it can, since another's frames may not hold the moment
 * that is shown. To follow the newest frame takes a live one.
 */
function nextLead() {
  const read = view.runs.filter((name) => slots.get(name)?.answer);
  const begun = read.filter((name) => slots.get(name)?.answer?.frames.length);
  const live = begun.filter((name) => view.frame === "last" && slots.get(name)?.answer?.writing);
  const able = [live, begun, read].find((some) => some.length) ?? [];
  return [successor, view.lead].find((name) => name && able.includes(name)) ?? able[0];
}

/**
 * Give the timeline to a run, at the time that it shows.
 * @param {string | undefined} lead
 * @returns {boolean} False until the server has said which frame that is.
 */
function handOver(lead) {
  if (lead && view.lead && lead !== view.lead && typeof view.frame === "number") {
    const { frame, by } = view;
    counterpart.want({ ask: "counterpart", runs: [lead], lead: view.lead, frame, by });
    if (counterpart.asked !== counterpart.wanted) return false;
    view.frame = counterpart.answer?.frame ?? frame;
  }
  counterpart.want(null);
  [view.lead, successor] = [lead ?? view.lead, ""];
  return true;
}

/** @param {string} name The run whose frames the timeline is to have. */
export function leadBy(name) {
  successor = name;
  update(view, { frame: currentFrame() });
}

/**
 * @param {Slot<Contents>[]} each
 * @param {string} revision
 */
function gather(each, revision) {
  const contents = each.flatMap((slot) => slot.answer ?? []);
  const names = view.runs.filter((_, n) => each[n].answer);
  const lead = names.indexOf(view.lead ?? "");
  /** @type {Map<string, Leaf>} */
  const leaves = new Map();
  for (const leaf of contents.flatMap((one) => one.leaves)) {
    if (!leaves.has(leaf.name)) leaves.set(leaf.name, leaf);
  }
  const errors = each.flatMap((slot) => slot.error || []);
  const frames = new Frames(contents[lead]?.frames ?? []);
  Object.assign(chosen, { names, contents, errors, frames, leaves, revision });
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
 * At the end, the timeline follows the run, unless that would take it to another.
 * @param {number} to A position.
 */
export function seek(to) {
  const follows = leading()?.writing || !chosen.contents.some((one) => one.writing);
  update(view, { frame: follows && to >= chosen.frames.count - 1 ? "last" : chosen.frames.at(to) });
}

/** The part of a question that says which runs it is about. */
export function company() {
  const difference = Boolean(view.difference) && chosen.names.length > 1;
  return { runs: chosen.names, lead: chosen.lead, by: view.by, dims: view.dims, difference };
}

/**
 * Add a run to the comparison, or take it out.
 * @param {string} name
 */
export function toggleRun(name) {
  const others = view.runs.filter((one) => one !== name);
  if (others.length === MOST_RUNS) say(`Up to ${MOST_RUNS} runs can be compared at once.`);
  else if (others.length === view.runs.length) view.runs = [...others, name];
  else if (others.length) {
    if (name === chosen.lead && !leading()?.writing) view.frame = currentFrame();
    view.runs = others;
  }
  changed();
}
