/** Zoom and slices, which panels share where they show the same space. */

import { panels } from "./opening.js";
import { changed } from "./state.js";

/** @import {Panel} from "./panel.js" */
/** @import {Axis, ByAxis, Interval} from "./types.js" */

/** @param {Panel} panel */
function axesOf({ figure }) {
  const tiles = figure?.cells.flatMap((cell) => cell.plot?.tile ?? []) ?? [];
  return tiles.flatMap((tile) => [tile.x, tile.y]);
}

/** @type {(a: Axis, b: Axis) => boolean} */
function isSame(a, b) {
  const shared = Math.min(a.ends[1], b.ends[1]) - Math.max(a.ends[0], b.ends[0]);
  const span = Math.max(a.ends[1], b.ends[1]) - Math.min(a.ends[0], b.ends[0]);
  return a.name === b.name && (a.name === "when" || shared > 0.8 * span);
}

/**
 * Zoom a panel, and the others along the axes that they share with it.
 * @param {Panel} panel
 * @param {Record<string, Interval | null> | null} windows Null shows all, of one axis or of each.
 */
export function zoomTo(panel, windows) {
  const own = axesOf(panel);
  const each =
    windows ?? Object.fromEntries(Object.keys(panel.state.zoom ?? {}).map((name) => [name, null]));
  for (const other of panels.values()) {
    const zoom = { ...other.state.zoom };
    for (const [name, window] of Object.entries(each)) {
      const isLinked = axesOf(other).some((a) => a.name === name && own.some((b) => isSame(a, b)));
      if (other !== panel && !isLinked) continue;
      if (window) zoom[name] = window;
      else delete zoom[name];
    }
    other.state.zoom = Object.keys(zoom).length ? zoom : undefined;
  }
  changed();
}

/**
 * Move a panel's slices, and those of the others that have the same sliders.
 * @param {Panel} panel
 * @param {ByAxis | null} at Null leaves them to the server.
 */
export function cutTo(panel, at) {
  /** @type {(one: Panel) => string} */
  const shape = (one) =>
    JSON.stringify(one.slot.answer?.sliders.map(({ name, count }) => [name, count]));
  const cuts = at ? { ...panel.cuts, ...at } : undefined;
  for (const other of panels.values()) if (shape(other) === shape(panel)) other.state.at = cuts;
  changed();
}
