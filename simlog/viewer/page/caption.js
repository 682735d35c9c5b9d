/** Above a plot: whose it is, its note, and its legend. */

import { within } from "./format.js";
import { styleLine } from "./paint.js";
import { MARGIN } from "./plot.js";
import { seriesColour, theme } from "./theme.js";

/** @import {Cell} from "./figure.js" */
/** @import {Box} from "./types.js" */

const LINE = 14;
const MOST_LINES = 3;

/** Text from left to right. What does not fit goes on inside the plot, since it may be a time. */
class Pen {
  #lines = 1;

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Box} box
   */
  constructor(context, box) {
    this.context = context;
    this.box = box;
    this.x = box.left;
    this.y = box.top - 11;
    this.end = box.left + box.width + MARGIN.right;
  }

  /**
   * @param {string} text
   * @param {string} colour
   * @param {{width: number, draw: (x: number, y: number) => void}} [mark] It comes before the text.
   */
  write(text, colour, mark) {
    const { context, box } = this;
    const indent = mark?.width ?? 0;
    if (!text) return;
    if (this.x > box.left && this.x + indent + context.measureText(text).width > this.end) {
      if (this.#lines === MOST_LINES) return;
      [this.x, this.y] = [box.left, box.top + LINE * (this.#lines++ - 0.5)];
    }
    const shown = shortened(context, text, this.end - this.x - indent);
    const width = indent + context.measureText(shown).width;
    context.fillStyle = theme.colours.paper;
    context.fillRect(this.x, this.y - LINE / 2, width + 3, LINE);
    mark?.draw(this.x, this.y);
    Object.assign(context, { fillStyle: colour, textAlign: "left" });
    context.fillText(shown, this.x + indent, this.y);
    this.x += width + 10;
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Cell} cell
 * @param {string[]} runs
 */
export function drawCaption(context, { column, view, box, plot }, runs) {
  const pen = new Pen(context, box);
  const { ink, muted, warning } = theme.colours;
  if (plot?.isChart && column.difference) pen.write(`less ${runs[0]}`, ink);
  else if (!plot?.isChart && runs.length > 1 && !view) {
    /** @type {(x: number, y: number) => void} */
    const draw = (x, y) => {
      context.fillStyle = seriesColour(column.run);
      context.fill(new Path2D(`M${x} ${y}a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0`));
    };
    pen.write(runs[column.run] + (column.difference ? " − base" : ""), ink, { width: 11, draw });
  }
  // Remark by remark, so that it is the last ones that lack room.
  for (const remark of plot?.tile.note.split(/(?<=,) /) ?? []) pen.write(remark, muted);
  if (!plot?.isChart) return;
  for (const line of new Map(plot.tile.lines.map((one) => [one.label, one])).values()) {
    /** @type {(x: number, y: number) => void} */
    const draw = (x, y) => {
      styleLine(context, line, runs.length === 1);
      if (runs.length > 1) context.strokeStyle = muted;
      context.stroke(new Path2D(`M${x} ${y}h14`));
      context.setLineDash([]);
    };
    pen.write(line.label, muted, { width: 18, draw });
  }
  const { low, high, below, above } = plot.scale;
  const beyond = [below, above].flatMap((end) => (end === null ? [] : within(end, [low, high], 2)));
  if (beyond.length) pen.write(`clipped, to ${beyond.join(" and ")}`, warning);
}

/**
 * It loses its middle, since runs and times differ at their ends.
 * @type {(context: CanvasRenderingContext2D, text: string, room: number) => string}
 */
export function shortened(context, text, room) {
  const { width } = context.measureText(text);
  if (width <= room) return text;
  const half = Math.max(Math.floor((text.length * room) / width / 2 - 1), 1);
  return `${text.slice(0, half)}…${text.slice(-half)}`;
}
