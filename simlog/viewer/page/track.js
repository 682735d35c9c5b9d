/** The timeline's picture: a leaf's range in each frame, faults, damage and checkpoints. */

import { clamp } from "./format.js";
import { shareOf, ticksOf } from "./scale.js";
import { theme } from "./theme.js";

/** @import {Frames} from "./frames.js" */
/** @import {Overview} from "./types.js" */

const BAND = 28; // the height of the ranges
const STRIPE = 4; // of the marks above and below them

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {Frames} frames
 * @param {number[]} checkpoints
 * @param {Overview | null} overview
 */
export function drawTrack(canvas, width, frames, checkpoints, overview) {
  canvas.width = width * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const { grid, muted, ink } = theme.colours;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.fillStyle = grid;
  context.fillRect(0, 0, width, BAND);
  if (overview) drawStretches(context, width, overview);

  /** @type {(frame: number) => number} */
  const x = (frame) => Math.floor(((frames.position(frame) + 0.5) / frames.count) * width);
  Object.assign(context, { font: theme.font, textAlign: "center", fillStyle: muted });
  let free = 0;
  for (const { value } of ticksOf({ low: frames.at(0), high: frames.at(frames.count) }, width / 110)
    .ticks) {
    const half = context.measureText(String(value)).width / 2;
    if (frames.at(frames.position(value)) !== value || x(value) + half < free) continue;
    context.fillRect(x(value), BAND, 1, 3);
    context.fillText(String(value), clamp(x(value), half, width - half), BAND + 15);
    free = x(value) + 3 * half + 8;
  }
  context.fillStyle = ink;
  for (const frame of checkpoints)
    context.fill(new Path2D(`M${x(frame) + 0.5} ${BAND - 4}l4 4l-4 4l-4-4z`));
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} width
 * @param {Overview} overview
 */
function drawStretches(context, width, { low, high, ends, faulty, damaged }) {
  const { accent, fault, warning } = theme.colours;
  const share = ends && ends[0] < ends[1] ? shareOf({ low: ends[0], high: ends[1] }) : () => 0.5;
  /** @type {(value: number) => number} */
  const y = (value) => clamp(BAND - STRIPE - share(value) * (BAND - 2 * STRIPE), 0, BAND);
  for (let n = 0; n < low.length; n++) {
    const [left, right] = [n, n + 1].map(
      (one) => Math.round((one * width * devicePixelRatio) / low.length) / devicePixelRatio,
    );
    /** @type {(colour: string, opacity: number, top: number, height: number) => void} */
    const fill = (colour, opacity, top, height) => {
      Object.assign(context, { fillStyle: colour, globalAlpha: opacity });
      context.fillRect(left, top, right - left, height);
    };
    const [top, bottom] = [y(high[n]), y(low[n])];
    fill(accent, 0.22, top, bottom - top);
    for (const edge of [top, bottom]) fill(accent, 0.9, clamp(edge - 0.5, 0, BAND - 1), 1);
    if (faulty[n]) fill(fault, 0.14, 0, BAND);
    if (faulty[n]) fill(fault, 1, 0, STRIPE);
    if (damaged[n]) fill(warning, 1, STRIPE, BAND - STRIPE);
  }
  context.globalAlpha = 1;
}
