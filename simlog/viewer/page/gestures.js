/** What the pointer and the keys do in a plot: read, pin, zoom, pan and turn. */

import { ask, messageOf } from "./api.js";
import { cutting, draftCut, openCut } from "./cutting.js";
import { h } from "./dom.js";
import { clamp } from "./format.js";
import { cutTo, zoomTo } from "./linking.js";
import { pinTo } from "./opening.js";
import { windowOf } from "./plot.js";
import { cursor, probeQuestion } from "./readout.js";
import { say, update, view } from "./state.js";

/** @import {Panel} from "./panel.js" */
/** @import {Plot} from "./plot.js" */
/** @import {Interval, Reading} from "./types.js" */

/** @typedef {[number, number]} Shares Of a plot's width and height, from its top left corner. */

const DRAG = 4; // pixels, from which a press is no click
const DOUBLE_CLICK = 250; // milliseconds
const STEP = 0.04; // of a plot, by which a key moves the cursor
const FINEST = 1e-9; // of an axis
/** @type {Record<string, Shares>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * Show that part of the plot which lies between two corners. They may be outside it.
 * @param {Panel} panel
 * @param {Plot} plot
 * @param {Shares} from
 * @param {Shares} to
 */
function show(panel, plot, from, to) {
  const corners = [plot.point(...from), plot.point(...to)];
  /** @type {Record<string, Interval | null>} */
  const windows = {};
  for (const [n, axis] of (plot.isChart ? [plot.tile.x] : [plot.tile.x, plot.tile.y]).entries()) {
    const [[least, most], [a, b]] = [axis.ends, corners.map((corner) => corner[n])];
    const length = Math.abs(b - a);
    if (length < FINEST * Math.max(most - least, Math.abs(a))) return;
    const isAll = length > (most - least) * (1 - 1e-9);
    // Particles and meshes may have left their first extent.
    const isOpen = panel.kind === "particles" || panel.kind === "mesh";
    const low = isOpen ? Math.min(a, b) : clamp(Math.min(a, b), least, most - length);
    windows[axis.name] = isAll && !isOpen ? null : [low, low + length];
  }
  zoomTo(panel, windows);
}

/**
 * Whether a cell is nearly as large as the plot, and nothing finer lies over it.
 * @param {Plot} plot
 */
function showsCells(plot) {
  const { image, marks } = plot.tile;
  if (!image || marks.length) return false;
  const [left, right, top, bottom] = image.box;
  const width = (plot.x(right) - plot.x(left)) / image.width;
  const height = ((plot.y(bottom) - plot.y(top)) * image.width) / image.levels.length;
  return 2 * Math.abs(width) > plot.box.width && 2 * Math.abs(height) > plot.box.height;
}

/** @type {(panel: Panel, plot: Plot, about: Shares, factor: number) => void} */
function zoom(panel, plot, [x, y], factor) {
  if (factor < 1 && showsCells(plot)) return;
  show(
    panel,
    plot,
    [x * (1 - factor), y * (1 - factor)],
    [x + (1 - x) * factor, y + (1 - y) * factor],
  );
}

/**
 * Go to the time under the point, move the slices there, and show that place's history.
 * @type {(panel: Panel, cell: number, shares: Shares) => Promise<void>}
 */
async function choose(panel, cell, shares) {
  const question = probeQuestion(panel, cell, shares);
  try {
    /** @type {Reading | null} */
    const reading = question && (await ask(question));
    if (!reading?.at) return;
    if (reading.frame !== null) update(view, { lead: reading.lead, frame: reading.frame });
    if (panel.kind === "volume") cutTo(panel, reading.at);
    if (panel.kind === "number" || panel.leaf?.static) return;
    pinTo(panel.state.leaf, reading.pin, reading.place || `[${reading.index}]`);
  } catch (error) {
    say(messageOf(error));
  }
}

/**
 * The element that lies over a figure's plot, and takes its events.
 * @param {Panel} panel
 * @param {number} cell
 */
export function plotElement(panel, cell) {
  const band = h("div", { className: "band", hidden: true });
  const element = h("div", { className: "plot", tabIndex: 0, role: "img" }, band);
  element.ariaLabel = `${panel.state.leaf}, plot ${cell + 1}`;
  const plotNow = () => panel.figure?.cells[cell]?.plot;
  /** @type {(event: MouseEvent) => Shares} */
  const sharesOf = (event) => {
    const { left, top, width, height } = element.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height];
  };
  /** @type {(shares: Shares, isKeyed?: boolean) => void} */
  const point = (shares, isKeyed = false) =>
    update(cursor, { on: { panel, cell, element, shares, isKeyed } });
  const leave = () => cursor.on?.element === element && update(cursor, { on: null });

  /** @type {{start: Shares, plot: Plot, cuts: Record<string, number>, isDrag: boolean, isBox: boolean, isCut: boolean} | null} */
  let press = null;
  let click = 0;
  element.onpointerdown = (event) => {
    const plot = plotNow();
    if (event.button || !plot) return;
    element.setPointerCapture(event.pointerId);
    const isWhole = [plot.tile.x, plot.tile.y].every(
      (axis) => windowOf(axis, panel.state.zoom ?? {}) === axis.ends,
    );
    const isBox = event.shiftKey || (isWhole && Boolean(plot.tile.x.label));
    const isCut =
      (event.altKey || cutting.panel === panel) && panel.canBeCut && !!plot.tile.x.label;
    press = { start: sharesOf(event), plot, cuts: panel.cuts, isDrag: false, isBox, isCut };
  };
  element.onpointermove = (event) => {
    const [x, y] = sharesOf(event);
    if (!press) return point([x, y]);
    const { plot, start, cuts } = press;
    const [dx, dy] = [x - start[0], y - start[1]];
    press.isDrag ||= Math.hypot(dx * plot.box.width, dy * plot.box.height) > DRAG;
    if (!press.isDrag) return;
    leave();
    if (press.isCut) draftCut(panel, cell, plot, start, [clamp(x, 0, 1), clamp(y, 0, 1)]);
    else if (press.isBox) {
      const [xs, ys] = [[start[0], x], plot.isChart ? [0, 1] : [start[1], y]];
      const sides = [Math.min(...ys), 1 - Math.max(...xs), 1 - Math.max(...ys), Math.min(...xs)];
      band.style.inset = sides.map((side) => `${100 * Math.max(side, 0)}%`).join(" ");
      band.hidden = false;
    } else if (plot.tile.x.label) show(panel, plot, [-dx, -dy], [1 - dx, 1 - dy]);
    else {
      const turn = (Math.round(cuts.turn - 180 * dx) + 3600) % 360;
      cutTo(panel, { turn, tilt: clamp(Math.round(cuts.tilt + 180 * dy), 0, 180) });
    }
  };
  element.onpointerup = (event) => {
    const [x, y] = sharesOf(event);
    if (press?.isDrag && press.isCut) openCut(panel, press.plot);
    else if (press?.isDrag && press.isBox)
      show(panel, press.plot, press.start, [clamp(x, 0, 1), clamp(y, 0, 1)]);
    window.clearTimeout(click);
    if (press && !press.isDrag)
      click = window.setTimeout(() => choose(panel, cell, [x, y]), DOUBLE_CLICK);
  };
  element.onlostpointercapture = () => {
    press = null;
    band.hidden = true;
  };
  element.ondblclick = () => {
    window.clearTimeout(click);
    zoomTo(panel, null);
  };
  element.onpointerleave = element.onblur = leave;
  element.onwheel = (event) => {
    const plot = plotNow();
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1);
    if (plot) zoom(panel, plot, sharesOf(event), 2 ** clamp(pixels / 300, -1, 1));
  };
  element.onkeydown = (event) => {
    const plot = plotNow();
    const [x, y] = cursor.on?.element === element ? cursor.on.shares : [0.5, 0.5];
    if (!plot || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.shiftKey && event.key in ARROWS) {
      const moved = [x, y].map((share, n) => share + STEP * ARROWS[event.key][n]);
      const [dx, dy] = moved.map((share) => share - clamp(share, STEP / 2, 1 - STEP / 2));
      if (dx || dy) show(panel, plot, [dx, dy], [1 + dx, 1 + dy]);
      point([moved[0] - dx, moved[1] - dy], true);
    } else if ("+=-".includes(event.key)) zoom(panel, plot, [x, y], event.key === "-" ? 2 : 0.5);
    else if (event.key === "0") zoomTo(panel, null);
    else if (event.key === "Enter") choose(panel, cell, [x, y]);
    else return;
    event.preventDefault();
  };
  return element;
}
