/** A colour bar, which says when it clips values and when some are not finite. */

import { within } from "./format.js";
import { colourOf, NOT_FINITE } from "./paint.js";
import { shareOf, ticksOf } from "./scale.js";
import { theme } from "./theme.js";

/** @import {Box, Scale} from "./types.js" */

export const BAR_ROOM = 74;
const WIDTH = 10;
const TIP = 8;
const ROW = 16; // of a legend

/** @typedef {(text: string, y: number, colour: string, x?: number) => void} Write */

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Scale} scale
 * @param {Box} beside The bar has its left edge and its height.
 * @param {string} title
 */
export function drawColourbar(context, scale, beside, title) {
  const { left } = beside;
  /** @type {Write} */
  const write = (text, y, colour, x = left + WIDTH + 6) => {
    Object.assign(context, { fillStyle: colour, textAlign: "left" });
    context.fillText(text, x, y, left + BAR_ROOM - 4 - x);
  };
  write(title, beside.top - 12, theme.colours.muted, left);
  (scale.classes ? drawClasses : drawRamp)(context, scale, beside, write);
  if (scale.faults) {
    const under = beside.top + beside.height + 13;
    write("NaN, inf", under, theme.colours.muted);
    context.fillStyle = theme.colours.fault;
    context.fillRect(left, under - WIDTH / 2, WIDTH, WIDTH);
  }
}

/** @type {(context: CanvasRenderingContext2D, scale: Scale, beside: Box, write: Write) => void} */
function drawClasses(context, { classes, palette, low, high }, { left, top, height }, write) {
  const row = Math.min(height / (classes?.length || 1), ROW);
  for (const [n, { label, level }] of (classes ?? []).entries()) {
    context.fillStyle = colourOf(palette, level);
    context.fillRect(left, top + n * row, WIDTH, Math.min(row - 1, WIDTH));
    write(label, top + n * row + WIDTH / 2, theme.colours.muted);
  }
  const lines = classes?.length ? [] : ["labels from", `${low} to ${high}`, "in turn"];
  for (const [n, line] of lines.entries())
    write(line, top + n * ROW + 5, theme.colours.muted, left);
}

/** @type {(context: CanvasRenderingContext2D, scale: Scale, beside: Box, write: Write) => void} */
function drawRamp(context, scale, beside, write) {
  const { left } = beside;
  const { palette, above, below } = scale;
  const top = beside.top + (above === null ? 0 : TIP + 6);
  const bottom = beside.top + beside.height - (below === null ? 0 : TIP + 6);
  const gradient = context.createLinearGradient(0, bottom, 0, top);
  for (let level = 0; level < NOT_FINITE; level += 11) {
    gradient.addColorStop(level / (NOT_FINITE - 1), colourOf(palette, level));
  }
  context.fillStyle = gradient;
  context.beginPath();
  context.moveTo(left, top);
  context.lineTo(left + WIDTH / 2, top - (above === null ? 0 : TIP));
  context.lineTo(left + WIDTH, top);
  context.lineTo(left + WIDTH, bottom);
  context.lineTo(left + WIDTH / 2, bottom + (below === null ? 0 : TIP));
  context.lineTo(left, bottom);
  context.fill();

  const { muted, warning } = theme.colours;
  const [share, { ticks, offset }] = [shareOf(scale), ticksOf(scale, (bottom - top) / 52)];
  for (const { value, label } of ticks) {
    const y = bottom - share(value) * (bottom - top);
    write(label, y, muted);
    context.fillRect(left + WIDTH, Math.min(Math.floor(y), bottom - 1), 3, 1);
  }
  /** @type {(end: number) => string} */
  const reach = (end) => `to ${within(end, [scale.low, scale.high], 2)}`;
  if (above !== null) write(reach(above), beside.top + 2, warning);
  if (below !== null) write(reach(below), beside.top + beside.height - 2, warning);
  write(offset, beside.top + beside.height + 26, muted, left);
}
