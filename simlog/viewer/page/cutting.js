/** Cuts: a line that is drawn over a picture, and the panel with the values along it. */

import { within } from "./format.js";
import { openCurves } from "./opening.js";
import { say, update, view } from "./state.js";

/** @import {Shares} from "./gestures.js" */
/** @import {Panel} from "./panel.js" */
/** @import {Plot} from "./plot.js" */

/** @typedef {{view: number, line: number[]}} Cut In which view, and x and y of each end. */

const STRAIGHT = 0.07; // the slope below which a line is taken to run along an axis

export const cutting = {
  /** @type {Panel | null} Where the next drag draws a line. */
  panel: null,
  /** @type {Cut | null} The line so far. */
  draft: null,
};

/** @param {Panel} panel */
export function startCut(panel) {
  update(cutting, { panel, draft: null });
  say("Drag a line over the picture.");
}

export function endCut() {
  update(cutting, { panel: null, draft: null });
}

/** @type {(panel: Panel, cell: number, plot: Plot, from: Shares, to: Shares) => void} */
export function draftCut(panel, cell, plot, from, [x, y]) {
  const slope = Math.abs(((y - from[1]) * plot.box.height) / ((x - from[0]) * plot.box.width));
  const end = plot.point(slope > 1 / STRAIGHT ? from[0] : x, slope < STRAIGHT ? from[1] : y);
  const draft = {
    view: panel.figure?.cells[cell].view ?? 0,
    line: [...plot.point(...from), ...end],
  };
  update(cutting, { panel, draft });
}

/** @type {(panel: Panel, plot: Plot) => void} */
export function openCut({ state, cuts }, { tile }) {
  if (cutting.draft) {
    const { line } = cutting.draft;
    const ends = [0, 2].map((n) =>
      [tile.x, tile.y]
        .map(({ name, ends }, k) => `${name} ${within(line[n + k], ends, 3)}`)
        .join(", "),
    );
    const { leaf, part, mode } = state;
    const curve = { leaf, part, mode, at: cuts, place: ends.join(" to "), zoom: undefined };
    openCurves({ ...curve, ...cutting.draft, range: "frame" }, (one) => Boolean(one.line));
    say("");
  }
  endCut();
}

/**
 * The line to draw over a panel.
 * @param {Panel} panel
 * @returns {Cut | null}
 */
export function cutOver(panel) {
  if (cutting.panel === panel && cutting.draft) return cutting.draft;
  const open = view.panels?.find((one) => one.line && one.leaf === panel.state.leaf);
  return open?.line && panel.isPicture ? { view: open.view ?? 0, line: open.line } : null;
}
