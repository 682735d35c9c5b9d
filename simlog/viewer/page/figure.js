/** A panel's picture: a plot for each run and view, with captions and colour bars. */

import { drawCaption, shortened } from "./caption.js";
import { BAR_ROOM, drawColourbar } from "./colourbar.js";
import { briefNames } from "./format.js";
import { bestGrid, fitted } from "./grid.js";
import { outlined, paintImage, paintLine, paintMarks, ring, styleLine } from "./paint.js";
import { aspectOf, MARGIN, Plot } from "./plot.js";
import { seriesColour, theme } from "./theme.js";

/** @import {Box, ByAxis, Column, Interval, Picture, Tile} from "./types.js" */

/**
 * What is known of a figure before its values come.
 * @typedef {object} Outline
 * @property {number} columns
 * @property {number} views In each column.
 * @property {number} bars
 * @property {number} aspect Of the first plot, or 0 for any.
 */

/** @typedef {{column: Column, view: number, box: Box, plot: Plot | null}} Cell */

const SIDES = MARGIN.left + MARGIN.right;
const ENDS = MARGIN.top + MARGIN.bottom;
const USUAL_ASPECT = 1.6;
const GAP = 12; // pixels around the crossing of two guides

/**
 * The grid of a figure of this size, and the room for each plot.
 * @param {Outline} outline
 * @param {number} width
 * @param {number} height
 */
export function arrange({ columns, views, bars, aspect }, width, height) {
  /** @type {(width: number, height: number) => number} */
  const worth = (across, up) => fitted(across - SIDES, up - ENDS, aspect || USUAL_ASPECT)[0];
  const inner = width - bars * BAR_ROOM;
  const grid =
    columns > 1 && views > 1
      ? { columns: views, rows: columns, worth: worth(inner / views, height / columns) }
      : bestGrid(columns * views, inner, height, worth);
  const room = [inner / grid.columns - SIDES, height / grid.rows - ENDS];
  return { ...grid, room: room.map((side) => Math.max(Math.floor(side), 8)) };
}

/**
 * The curves of all runs go into one plot, and those of their differences into another.
 * @param {Column[]} columns
 * @param {string[]} names Of the runs.
 * @returns {Column[]}
 */
function overlaid(columns, names) {
  return [false, true].flatMap((difference) => {
    const own = columns.filter((one) => one.difference === difference);
    const drawn = own.filter((one) => one.tiles.length);
    if (!drawn.length || own.length === 1) {
      return own
        .slice(0, 1)
        .map((one) => ({ ...one, tiles: one.tiles.map((tile) => ofRun(tile, one)) }));
    }
    const tiles = drawn.map((one) => ofRun(one.tiles[0], one));
    const ends = tiles.flatMap((tile) => tile.x.ends);
    const notes = own.map((one) => one.error || one.tiles[0].note);
    const isShared = new Set(notes).size === 1;
    const labelled = notes.flatMap((note, n) => (note ? `${names[own[n].run]}: ${note}` : []));
    /** @type {Tile} */
    const tile = {
      ...tiles[0],
      x: { ...tiles[0].x, ends: [Math.min(...ends), Math.max(...ends)] },
      lines: tiles.flatMap((one) => one.lines),
      note: isShared ? notes[0] : labelled.join("; "),
    };
    return [{ ...drawn[0], tiles: [tile] }];
  });
}

/** @type {(tile: Tile, column: Column) => Tile} */
function ofRun(tile, { run }) {
  return { ...tile, lines: tile.lines.map((line) => ({ ...line, run: line.run || run })) };
}

export class Figure {
  /**
   * @param {Picture} picture
   * @param {object} options
   * @param {Outline} options.outline
   * @param {string[]} options.runs
   * @param {Record<string, Interval>} options.zoom
   * @param {number} options.width
   * @param {number} options.height
   */
  constructor(picture, { outline, runs, zoom, width, height }) {
    this.picture = picture;
    this.runs = briefNames(runs);
    const isChart = picture.columns.some((one) => one.tiles[0]?.y.name === "");
    const columns = isChart ? overlaid(picture.columns, this.runs) : picture.columns;
    const views = Math.max(...columns.map((one) => one.tiles.length));
    /** Which of the scales have a bar. */
    this.bars = isChart ? [] : [...picture.scales.keys()].slice(Number(picture.plain));
    const grid = arrange(
      { ...outline, views, columns: columns.length, bars: this.bars.length },
      width,
      height,
    );
    const sample = /** @type {Column} */ (columns.find((one) => one.tiles.length));
    const each = columns.flatMap((column) =>
      Array.from({ length: views }, (_, view) => {
        /** @type {Tile | undefined} */
        const tile = column.tiles[view];
        const model = tile ?? sample.tiles[view] ?? sample.tiles[0];
        const [aspect, share] = [aspectOf(model, zoom), model.share];
        return {
          column,
          view,
          tile,
          size: fitted(grid.room[0], grid.room[1], aspect).map((side) => Math.round(side * share)),
        };
      }),
    );

    // Each row and column of the grid shrinks to its plots, and the whole is centred.
    const [widths, heights] = [Array(grid.columns).fill(0), Array(grid.rows).fill(0)];
    for (const [n, { size }] of each.entries()) {
      const [across, down] = [n % grid.columns, Math.floor(n / grid.columns)];
      widths[across] = Math.max(widths[across], size[0] + SIDES);
      heights[down] = Math.max(heights[down], size[1] + ENDS);
    }
    const left = Math.floor((width - sum(widths) - this.bars.length * BAR_ROOM) / 2);
    const top = Math.floor((height - sum(heights)) / 2);
    /** @type {Box} All plots, with their margins. */
    this.box = { left, top, width: sum(widths), height: sum(heights) };
    /** @type {Cell[]} */
    this.cells = each.map(({ column, view, tile, size }, n) => {
      const box = {
        left: left + sum(widths.slice(0, n % grid.columns)) + MARGIN.left,
        top: top + sum(heights.slice(0, Math.floor(n / grid.columns))) + MARGIN.top,
        width: size[0],
        height: size[1],
      };
      const scale = picture.scales[Math.min(Number(column.difference), picture.scales.length - 1)];
      return { column, view, box, plot: tile ? new Plot(tile, box, zoom, scale) : null };
    });
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {string[]} titles Of the colour bars: that of the values, and that of differences.
   * @param {number | null} now Where the timeline stands, on an axis of time.
   */
  draw(context, titles, now) {
    Object.assign(context, { font: theme.font, textBaseline: "middle" });
    for (const cell of this.cells) {
      const { plot, box, column } = cell;
      plot?.drawAxes(context);
      context.save();
      context.beginPath();
      const spare = plot?.isChart ? 3 : 0;
      context.rect(box.left - spare, box.top, box.width + 2 * spare, box.height);
      context.clip();
      if (plot) this.#drawInside(context, plot, column, now);
      else drawAbsence(context, box, column.error);
      context.restore();
      drawCaption(context, cell, this.runs);
    }
    for (const [n, index] of this.bars.entries()) {
      const left = this.box.left + this.box.width + n * BAR_ROOM + 2;
      const beside = {
        left,
        top: this.box.top + MARGIN.top,
        width: 0,
        height: this.box.height - ENDS,
      };
      drawColourbar(context, this.picture.scales[index], beside, titles[index]);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Plot} plot
   * @param {Column} column
   * @param {number | null} now
   */
  #drawInside(context, plot, column, now) {
    const { tile, box } = plot;
    const isPlain = this.picture.plain && !column.difference;
    if (tile.image) paintImage(context, plot, tile.image, isPlain ? null : plot.scale.palette);
    for (const marks of tile.marks) paintMarks(context, plot, marks, seriesColour(column.run));
    for (const line of tile.lines) {
      styleLine(context, line, this.runs.length === 1);
      paintLine(context, plot, line);
    }
    context.setLineDash([]);

    /** @type {ByAxis} Lines that show where the other slices, or the timeline, stand. */
    const guides =
      column.tiles.length > 1 && column.tiles.indexOf(tile) < 3
        ? Object.fromEntries(this.picture.sliders.map((one) => [one.name, one.place]))
        : {};
    if (now !== null) guides.when = now;
    const [across, up] = [tile.x, tile.y].map(({ name }) => Object.hasOwn(guides, name));
    const [atX, atY] = [plot.x(guides[tile.x.name]), plot.y(guides[tile.y.name])].map(
      (one) => Math.floor(one) + 0.5,
    );
    const [right, bottom] = [box.left + box.width, box.top + box.height];
    const path = new Path2D();
    if (across && up) {
      // They leave the crossing free, since a small feature lies just there.
      path.addPath(new Path2D(`M${atX} ${box.top}V${atY - GAP}M${atX} ${atY + GAP}V${bottom}`));
      path.addPath(new Path2D(`M${box.left} ${atY}H${atX - GAP}M${atX + GAP} ${atY}H${right}`));
    } else if (across) path.addPath(new Path2D(`M${atX} ${box.top}V${bottom}`));
    else if (up) path.addPath(new Path2D(`M${box.left} ${atY}H${right}`));
    context.globalAlpha = 0.5;
    if (plot.isChart) {
      Object.assign(context, { strokeStyle: theme.colours.ink, lineWidth: 1 });
      context.stroke(path);
    } else outlined(context, path, "#fff", 1);
    context.globalAlpha = 1;

    const [x, y] = [tile.x, tile.y].map((axis) => column.pin?.[axis.name] ?? null);
    if (x !== null && y !== null) ring(context, plot.x(x), plot.y(y), "#fff");
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {import("./cutting.js").Cut | null} cut
   */
  drawCut(context, cut) {
    for (const { plot, view, box } of this.cells) {
      if (!plot || view !== cut?.view) continue;
      const [x0, y0, x1, y1] = cut.line.map((one, n) => (n % 2 ? plot.y(one) : plot.x(one)));
      context.save();
      context.clip(new Path2D(`M${box.left} ${box.top}h${box.width}v${box.height}H${box.left}z`));
      outlined(context, new Path2D(`M${x0} ${y0}L${x1} ${y1}`), "#fff", 1.5);
      context.restore();
    }
  }
}

/** @param {number[]} values */
function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** @type {(context: CanvasRenderingContext2D, box: Box, why: string) => void} */
function drawAbsence(context, box, why) {
  context.fillStyle = theme.colours.grid;
  context.fillRect(box.left, box.top, box.width, box.height);
  const lines = [""];
  for (const word of why.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (context.measureText(longer).width < box.width - 16) lines[lines.length - 1] = longer;
    else lines.push(shortened(context, word, box.width - 16));
  }
  Object.assign(context, { fillStyle: theme.colours.muted, textAlign: "center" });
  for (const [n, line] of lines.entries()) {
    const y = box.top + box.height / 2 + 15 * (n - (lines.length - 1) / 2);
    context.fillText(line, box.left + box.width / 2, y);
  }
}
