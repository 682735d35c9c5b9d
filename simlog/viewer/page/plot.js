/** A tile's place on a canvas: from coordinates to pixels and back, and its axes. */

import { clamp } from "./format.js";
import { shareOf, ticksOf } from "./scale.js";
import { theme } from "./theme.js";

/** @import {Span} from "./scale.js" */
/** @import {Axis, Box, Interval, Scale, Tile} from "./types.js" */

/** Around a plot, for its caption, ticks and labels. */
export const MARGIN = { left: 56, right: 12, top: 22, bottom: 36 };
const FLATTEST = 8; // as in `_tiles.py`
const HEADROOM = 0.04; // above and below a curve

/**
 * @param {Axis} axis
 * @param {Record<string, Interval>} zoom
 * @returns {Interval}
 */
export function windowOf(axis, zoom) {
  const window = Object.hasOwn(zoom, axis.name) ? zoom[axis.name] : axis.ends;
  if (!axis.log || window[0] > 0) return window;
  return window[1] > axis.ends[0] ? [axis.ends[0], window[1]] : axis.ends;
}

/**
 * Width by height, or 0 if the tile may have any shape.
 * @param {Tile} tile
 * @param {Record<string, Interval>} zoom
 */
export function aspectOf(tile, zoom) {
  const [[left, right], [bottom, top]] = [windowOf(tile.x, zoom), windowOf(tile.y, zoom)];
  return tile.even ? clamp((right - left) / (top - bottom), 1 / FLATTEST, FLATTEST) : 0;
}

/**
 * Ticks that the server has made may lie outside a zoom that is ahead of its answer.
 * @type {(span: Span) => (tick: {value: number}) => boolean}
 */
const isOn = (span) => (tick) => Math.abs(shareOf(span)(tick.value) - 0.5) < 0.501;

export class Plot {
  /**
   * @param {Tile} tile
   * @param {Box} box
   * @param {Record<string, Interval>} zoom It may be ahead of the tile, which is then stretched.
   * @param {Scale} scale
   */
  constructor(tile, box, zoom, scale) {
    this.tile = tile;
    this.box = box;
    this.scale = scale;
    /** Whether the values run upward, and are not colours. */
    this.isChart = !tile.y.name;
    const [[left, right], [low, high]] = [windowOf(tile.x, zoom), windowOf(tile.y, zoom)];
    /** @type {Span} */
    this.across = { low: left, high: right, linear: tile.x.log ? 0 : null };
    /** @type {Span} */
    this.up = this.isChart ? scale : { low, high };
    const [x, y] = [shareOf(this.across), shareOf(this.up)];
    const room = this.isChart ? HEADROOM : 0;
    /** @type {(value: number) => number} */
    this.x = (value) => box.left + box.width * x(value);
    /** @type {(value: number) => number} */
    this.y = (value) => {
      const share = room + (1 - 2 * room) * y(value);
      return box.top + box.height * (tile.y.downward ? share : 1 - share);
    };
  }

  /**
   * The coordinates at shares of its width and height, from its top left corner.
   * @param {number} rightward
   * @param {number} downward
   * @returns {[number, number]}
   */
  point(rightward, downward) {
    const { across, up } = this;
    const upward = this.tile.y.downward ? downward : 1 - downward;
    const y = this.isChart ? 0 : up.low + upward * (up.high - up.low);
    if (this.tile.x.log) return [across.low * (across.high / across.low) ** rightward, y];
    return [across.low + rightward * (across.high - across.low), y];
  }

  /** @param {CanvasRenderingContext2D} context */
  drawAxes(context) {
    const { box, tile, isChart } = this;
    const [right, bottom] = [box.left + box.width, box.top + box.height];
    if (!tile.x.label) return;
    const x = tile.x.dates ?? ticksOf(this.across, box.width / 80);
    const y = tile.y.dates ?? ticksOf(this.up, box.height / (isChart ? 36 : 56));
    context.fillStyle = theme.colours.grid;
    for (const { value } of isChart ? y.ticks : []) {
      context.fillRect(box.left, Math.floor(this.y(value)), box.width, 1);
    }
    context.fillStyle = theme.colours.rule;
    context.fillRect(box.left, bottom, box.width, 1);
    if (!isChart) {
      context.fillRect(box.left - 1, box.top - 1, 1, box.height + 2);
      context.fillRect(right, box.top - 1, 1, box.height + 2);
      context.fillRect(box.left, box.top - 1, box.width, 1);
    }
    context.fillStyle = theme.colours.muted;
    context.textAlign = "center";
    for (const { value, label } of x.ticks.filter(isOn(this.across))) {
      context.fillRect(Math.min(Math.floor(this.x(value)), right - 1), bottom + 1, 1, 3);
      const last = right + MARGIN.right - 3 - context.measureText(label).width / 2;
      context.fillText(label, Math.min(this.x(value), last), bottom + 12);
    }
    context.fillText(`${tile.x.label} ${x.offset}`.trim(), box.left + box.width / 2, bottom + 26);
    context.textAlign = "right";
    let widest = 0;
    /** @type {number[]} */
    const taken = [];
    for (const { value, label } of y.ticks.filter(isOn(this.up))) {
      if (taken.some((other) => Math.abs(other - this.y(value)) < 11)) continue;
      taken.push(this.y(value));
      if (!isChart)
        context.fillRect(box.left - 4, Math.min(Math.floor(this.y(value)), bottom - 1), 3, 1);
      context.fillText(label, box.left - 7, this.y(value), MARGIN.left - 18);
      widest = Math.max(widest, context.measureText(label).width);
    }
    context.save();
    context.translate(box.left - Math.min(widest + 18, MARGIN.left - 6), box.top + box.height / 2);
    context.rotate(-Math.PI / 2);
    context.textAlign = "center";
    context.fillText(`${tile.y.label} ${y.offset}`.trim(), 0, 0, box.height + MARGIN.top);
    context.restore();
  }
}
