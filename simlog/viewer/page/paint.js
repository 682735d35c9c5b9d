/** What lies inside a plot: an image, marks and curves. */

import { clamp } from "./format.js";
import { seriesColour, theme } from "./theme.js";

/** @import {Plot} from "./plot.js" */
/** @import {Image, Line, Marks} from "./types.js" */

// A colour comes as a byte: a level, or one of these codes. See `_tiles.py`.
export const NOT_FINITE = 254;
const NOTHING = 255;
const MISSING = [176, 176, 176, 255];
const BLACK = "#111";
const MOST_RINGS = 24;
const LAYERS = 16;
const DASHES = [[], [5, 3], [1.5, 3], [7, 3, 1.5, 3]];
const FAR = 1e5; // pixels, beyond which a canvas draws lines wrongly

/**
 * @param {Uint8Array} palette
 * @param {number} level
 */
export function colourOf(palette, level) {
  return `rgb(${palette.subarray(3 * level, 3 * level + 3).join()})`;
}

/**
 * Black or white, whichever shows on that level.
 * @param {Uint8Array} palette
 * @param {number} level
 */
function inkOn(palette, level) {
  const [red, green, blue] = palette.subarray(3 * level);
  return 0.3 * red + 0.59 * green + 0.11 * blue > 150 ? BLACK : "#fff";
}

/** @param {string} colour */
function haloOf(colour) {
  return colour === BLACK ? "#fff8" : "#0008";
}

/** @type {WeakMap<Image, OffscreenCanvas>} */
const bitmaps = new WeakMap();

/**
 * @param {Image} image
 * @param {Uint8Array | null} palette
 */
function bitmapOf(image, palette) {
  const { levels, missing, shade, width } = image;
  const table = new Uint8Array(4 * 256);
  for (let level = 0; level < NOTHING; level++) {
    table.set(
      [...(palette?.subarray(3 * level, 3 * level + 3) ?? [150, 170, 200]), 255],
      4 * level,
    );
  }
  const pixels = new ImageData(width, levels.length / width);
  const [words, colours] = [new Uint32Array(pixels.data.buffer), new Uint32Array(table.buffer)];
  for (let n = 0; n < levels.length; n++) words[n] = colours[levels[n]];
  for (let n = 0; missing && n < levels.length; n++) {
    if (missing[n]) pixels.data.set(MISSING, 4 * n);
  }
  for (let n = 0; shade && n < levels.length; n++) {
    if (shade[n] === 255 || levels[n] >= NOT_FINITE) continue;
    for (let byte = 4 * n; byte < 4 * n + 3; byte++) pixels.data[byte] *= shade[n] / 255;
  }
  const bitmap = new OffscreenCanvas(pixels.width, pixels.height);
  bitmap.getContext("2d")?.putImageData(pixels, 0, 0);
  bitmaps.set(image, bitmap);
  return bitmap;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Plot} plot
 * @param {Image} image
 * @param {Uint8Array | null} palette Null if it has no values, and only a shape.
 */
export function paintImage(context, plot, image, palette) {
  const bitmap = bitmaps.get(image) ?? bitmapOf(image, palette);
  const [left, top] = [plot.x(image.box[0]), plot.y(image.box[2])];
  const width = (plot.x(image.box[1]) - left) / bitmap.width;
  const height = (plot.y(image.box[3]) - top) / bitmap.height;
  context.save();
  context.imageSmoothingEnabled = false;
  context.transform(width, 0, 0, height, left, top);
  context.drawImage(bitmap, 0, 0);
  context.restore();

  /** @type {(n: number) => [number, number]} */
  const centre = (n) => [
    left + ((n % image.width) + 0.5) * width,
    top + (Math.floor(n / image.width) + 0.5) * height,
  ];
  context.textAlign = "center";
  for (const [n, label] of palette && Math.abs(width) > 50 ? image.labels.entries() : []) {
    context.fillStyle = inkOn(plot.scale.palette, image.levels[n]);
    context.fillText(label, ...centre(n), Math.abs(width) - 4);
  }
  if (plot.scale.faults && Math.min(Math.abs(width), Math.abs(height)) < 5) {
    for (const n of fewFaults(image.levels)) ring(context, ...centre(n), theme.colours.fault);
  }
}

/**
 * A lone pixel is easily missed. Many are not.
 * @param {Uint8Array} levels
 */
function fewFaults(levels) {
  const found = [];
  for (let n = levels.indexOf(NOT_FINITE); n >= 0; n = levels.indexOf(NOT_FINITE, n + 1)) {
    if (found.push(n) > MOST_RINGS) return [];
  }
  return found;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} x
 * @param {number} y
 * @param {string} colour
 */
export function ring(context, x, y, colour) {
  const path = new Path2D();
  path.arc(x, y, 8, 0, 2 * Math.PI);
  outlined(context, path, colour, 1.5);
}

/**
 * A stroke that shows on any colour.
 * @param {CanvasRenderingContext2D} context
 * @param {Path2D} path
 * @param {string} colour
 * @param {number} width
 */
export function outlined(context, path, colour, width) {
  Object.assign(context, { strokeStyle: haloOf(colour), lineWidth: width + 1.4 });
  context.stroke(path);
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.stroke(path);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Plot} plot
 * @param {Marks} marks
 * @param {string} plain Their colour if they have no values.
 */
export function paintMarks(context, plot, { shape, places, levels }, plain) {
  const stride = shape === "dot" || shape === "speck" ? 2 : 4;
  const count = places.length / stride;
  const spacing = Math.sqrt((plot.box.width * plot.box.height) / count);
  const radius = shape === "speck" ? clamp(spacing / 12, 0.7, 2) : clamp(spacing / 7, 0.9, 5);
  /** @type {Path2D[]} By layer and then by level, so that no label covers all the others. */
  const paths = [];
  const layers = levels && plot.scale.classes ? LAYERS : 1;
  for (let n = 0; n < count; n++) {
    const level = levels?.[n] ?? 0;
    const layer = level === NOT_FINITE ? layers : Math.floor((n * layers) / count);
    paths[256 * layer + level] ??= new Path2D();
    const path = paths[256 * layer + level];
    const [x, y] = [plot.x(places[stride * n]), plot.y(places[stride * n + 1])];
    if (stride === 4) {
      const [endX, endY] = [plot.x(places[4 * n + 2]), plot.y(places[4 * n + 3])];
      path.moveTo(x, y);
      path.lineTo(endX, endY);
      if (shape === "arrow") addHead(path, endX, endY, endX - x, endY - y);
    } else if (radius < 1.5) path.rect(x - radius, y - radius, 2 * radius, 2 * radius);
    else {
      path.moveTo(x + radius, y);
      path.arc(x, y, radius, 0, 2 * Math.PI);
    }
  }
  const ink = inkOn(plot.scale.palette, NOT_FINITE / 2);
  context.lineCap = "round";
  paths.forEach((path, n) => {
    const colour = levels ? colourOf(plot.scale.palette, n % 256) : plain;
    if (shape === "arrow") outlined(context, path, ink, 1);
    else if (shape === "segment") outlined(context, path, colour, 2);
    else {
      const fillStyle = shape === "speck" ? ink : colour;
      Object.assign(context, { fillStyle, strokeStyle: haloOf(fillStyle), lineWidth: 1 });
      if (radius >= 1.5) context.stroke(path);
      context.fill(path);
    }
  });
}

/** @type {(path: Path2D, x: number, y: number, dx: number, dy: number) => void} */
function addHead(path, x, y, dx, dy) {
  const [back, aside] = [0.32, 0.17];
  path.moveTo(x - back * dx + aside * dy, y - back * dy - aside * dx);
  path.lineTo(x, y);
  path.lineTo(x - back * dx - aside * dy, y - back * dy + aside * dx);
}

/**
 * Runs differ by colour, and their entries by dashes. The entries of a single run differ by colour.
 * @param {CanvasRenderingContext2D} context
 * @param {Line} line
 * @param {boolean} isAlone
 */
export function styleLine(context, line, isAlone) {
  const colour = seriesColour(isAlone ? line.entry : line.run);
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.5 });
  Object.assign(context, { lineJoin: "round", lineCap: "butt" });
  context.setLineDash(DASHES[(isAlone ? line.entry >> 3 : line.entry) % DASHES.length]);
}

/**
 * It breaks where a value is not finite, and the top of the plot is marked there.
 * @param {CanvasRenderingContext2D} context
 * @param {Plot} plot
 * @param {Line} line
 */
export function paintLine(context, plot, { x, y, missing }) {
  const [curve, dots, faults] = [new Path2D(), new Path2D(), new Path2D()];
  /** @type {(n: number) => boolean} A logarithmic axis has no place for zero. */
  const isDrawn = (n) => Number.isFinite(y[n]) && (y[n] > 0 || plot.scale.linear !== 0);
  const isSparse = x.length * 14 < plot.box.width;
  for (let n = 0; n < x.length; n++) {
    const [across, up] = [clamp(plot.x(x[n]), -FAR, FAR), clamp(plot.y(y[n]), -FAR, FAR)];
    if (!isDrawn(n)) {
      if (!missing?.[n] && !Number.isFinite(y[n])) faults.rect(across - 1.5, plot.box.top, 3, 7);
      continue;
    }
    if (isDrawn(n - 1)) curve.lineTo(across, up);
    else curve.moveTo(across, up);
    if (isSparse || !(isDrawn(n - 1) || isDrawn(n + 1))) {
      dots.moveTo(across, up);
      dots.arc(across, up, 2.2, 0, 2 * Math.PI);
    }
  }
  context.stroke(curve);
  context.fill(dots);
  context.fillStyle = theme.colours.fault;
  context.fill(faults);
}
