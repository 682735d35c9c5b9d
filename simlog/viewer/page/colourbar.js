/** A colour bar, which says when it clips values and when some are not finite. */

import { short } from "./format.js";
import { colourOf, NOT_FINITE } from "./paint.js";
import { shareOf, ticksOf } from "./scale.js";
import { theme } from "./theme.js";

/** @import {Box, Scale} from "./types.js" */

export const BAR_ROOM = 74;
const WIDTH = 10;
const TIP = 8;

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Scale} scale
 * @param {Box} beside The bar has its left edge and its height.
 * @param {string} title
 */
export function drawColourbar(context, scale, beside, title) {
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

  /** @type {(text: string, y: number, colour: string, x?: number) => void} */
  const write = (text, y, colour, x = left + WIDTH + 6) => {
    Object.assign(context, { fillStyle: colour, textAlign: "left" });
    context.fillText(text, x, y, left + BAR_ROOM - 4 - x);
  };
  const { muted, warning, fault } = theme.colours;
  const [share, { ticks, offset }] = [shareOf(scale), ticksOf(scale, (bottom - top) / 52)];
  for (const { value, label } of ticks) {
    const y = bottom - share(value) * (bottom - top);
    write(label, y, muted);
    context.fillRect(left + WIDTH, Math.min(Math.floor(y), bottom - 1), 3, 1);
  }
  write(title, beside.top - 12, muted, left);
  if (above !== null) write(`to ${short(above, 2)}`, beside.top + 2, warning);
  if (below !== null) write(`to ${short(below, 2)}`, beside.top + beside.height - 2, warning);
  const under = beside.top + beside.height + 13;
  write(offset, under + 13, muted, left);
  if (scale.faults) {
    write("NaN, inf", under, muted);
    context.fillStyle = fault;
    context.fillRect(left, under - WIDTH / 2, WIDTH, WIDTH);
  }
}
