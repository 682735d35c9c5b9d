/** Which panels are open. */

import { chosen } from "./runs.js";
import { changed, MOST_PANELS, say, view } from "./state.js";

/** @import {Panel} from "./panel.js" */
/** @import {PanelState} from "./state.js" */
/** @import {Leaf, Pin} from "./types.js" */

const FIRST = { pictures: 2, charts: 3 }; // at most so many open by themselves

/** @type {Map<PanelState, Panel>} Those on the board. */
export const panels = new Map();

/**
 * @param {Leaf} leaf
 * @returns {PanelState}
 */
function stateFor({ name, arrows }) {
  return arrows ? { leaf: name, over: [arrows] } : { leaf: name };
}

/** The best leaf of each kind, and then the next best. */
function firstPanels() {
  const leaves = [...chosen.leaves.values()].sort((a, b) => b.merit - a.merit);
  const drawn = leaves.filter((one) => one.merit >= Math.min(3, leaves[0].merit) && one.merit > 2);
  const kinds = drawn.map((one) => `${one.panel} ${one.vector}`);
  const varied = new Set([...drawn.filter((_, n) => kinds.indexOf(kinds[n]) === n), ...drawn]);
  const most = drawn[0]?.views > 1 ? 1 : FIRST.pictures;
  const found = [...varied].slice(0, most).map(stateFor);
  if (drawn[0]?.panel === "line" && drawn[0].space.length && !drawn[0].static) {
    found.unshift({ leaf: drawn[0].name, mode: "spacetime" });
  }
  const least = found.length ? 1 : Math.min(leaves[0].merit, 1);
  const numbers = leaves.filter((one) => one.panel === "number" && one.merit >= least);
  found.push(...numbers.slice(0, found.length ? FIRST.charts : 2 * FIRST.charts).map(stateFor));
  return found.length ? found : leaves.slice(0, FIRST.charts).map(stateFor);
}

/** The runs for which the panels were chosen. */
let suited = "";

/** Other runs keep the panels that they have leaves for. Those of a URL are kept anyway. */
export function renderOpening() {
  const runs = JSON.stringify(chosen.names);
  if (!chosen.leaves.size) return;
  if (suited && suited !== runs && view.panels) {
    const kept = view.panels.filter((one) => chosen.leaves.has(one.leaf));
    view.panels = kept.length ? kept : undefined;
  }
  view.panels ??= firstPanels();
  suited = runs;
}

/** @param {PanelState} state */
function openPanel(state) {
  const others = view.panels ?? [];
  for (const one of others) one.alone = undefined;
  if (others.length < MOST_PANELS) view.panels = [...others, state];
  else say(`Up to ${MOST_PANELS} panels can be open at once.`);
  changed();
}

/** @param {PanelState} state */
export function closePanel(state) {
  view.panels = view.panels?.filter((one) => one !== state);
  changed();
}

/**
 * Whether it shows curves that were taken from a picture, and not the leaf itself.
 * @param {PanelState} state
 */
export function isDerived({ pin, line, mode }) {
  return Boolean(pin || line) || mode === "norms";
}

/**
 * The leaf's panel, which is opened if need be.
 * @param {string} name
 */
export function showLeaf(name) {
  const leaf = chosen.leaves.get(name);
  const open = view.panels?.find(
    (one) => one.leaf === name && !isDerived(one) && one.mode !== "spacetime",
  );
  const state = open ?? (leaf ? stateFor(leaf) : { leaf: name });
  if (!open) openPanel(state);
  else if (!open.alone) for (const one of view.panels ?? []) one.alone = undefined;
  return state;
}

/**
 * Show the history of one place, instead of that leaf's last.
 * @param {string} leaf
 * @param {Pin} pin
 * @param {string} place
 */
export function pinTo(leaf, pin, place) {
  openCurves({ leaf, pin, place }, (one) => Boolean(one.pin));
}

/**
 * Open them, in place of the leaf's curves of that kind.
 * @param {PanelState} state
 * @param {(state: PanelState) => boolean} isAlike
 */
export function openCurves(state, isAlike) {
  const open = view.panels?.find((one) => one.leaf === state.leaf && isAlike(one));
  if (open) Object.assign(open, state);
  else openPanel(state);
  changed();
}
