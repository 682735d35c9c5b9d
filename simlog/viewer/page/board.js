/** Where the panels lie. */

import { byId, place, watcher } from "./dom.js";
import { arrange } from "./figure.js";
import { bestGrid } from "./grid.js";
import { panels } from "./opening.js";
import { Panel } from "./panel.js";
import { chosen } from "./runs.js";
import { changed, view } from "./state.js";

/** @import {Box} from "./types.js" */

const HEAD = 30; // the height of a panel's heading
const LEAST = { picture: 240, chart: 150 }; // heights, below which the board scrolls

const board = byId("board");
const hasMoved = watcher();
let size = { width: 0, height: 0 };
new ResizeObserver(() => {
  size = { width: board.clientWidth, height: board.clientHeight };
  changed();
}).observe(board);

export function renderBoard() {
  const states = chosen.names.length ? (view.panels ?? []) : [];
  const alone = states.find((one) => one.alone);
  for (const [state, panel] of panels) {
    if (!states.includes(state) || (alone && state !== alone)) {
      panel.element.remove();
      panel.render();
      panels.delete(state);
    }
  }
  for (const state of alone ? [alone] : states) {
    if (panels.has(state)) continue;
    const panel = new Panel(state);
    panels.set(state, panel);
    board.append(panel.element);
  }
  const all = [...panels.values()];
  if (
    hasMoved(
      size,
      all.map((one) => [one.element.style.left, one.kind, one.outline]),
    )
  )
    layOut(all);
  for (const panel of all) {
    const history = states.find((one) => one.pin && one.leaf === panel.state.leaf);
    panel.render(panel.isPicture ? history?.pin : undefined);
  }
}

/**
 * How large a panel's plots get in this room, as the side of a square.
 * @param {Panel} panel
 * @param {number} width
 * @param {number} height
 */
function worthOf({ outline, isPicture }, width, height) {
  if (!isPicture) return Math.min(width, 2.6 * (height - HEAD));
  return arrange(outline, width, height - HEAD).worth / Math.sqrt(outline.aspect || 1.6);
}

/**
 * @param {Panel[]} some
 * @param {Box} box
 */
function gridFor(some, { width, height }) {
  return bestGrid(some.length, width, height, (across, up) => {
    return Math.min(...some.map((panel) => worthOf(panel, across, up)));
  });
}

/**
 * Pictures get most of the room. Curves go below or beside them, whichever leaves them larger.
 * @param {Panel[]} all
 */
function layOut(all) {
  const [pictures, charts] = [
    all.filter((one) => one.isPicture),
    all.filter((one) => !one.isPicture),
  ];
  const whole = { left: 0, top: 0, ...size };
  if (!pictures.length || !charts.length) {
    fill(all, whole);
    return;
  }
  const tall = Math.max(...charts.map((one) => (one.kind === "line" ? 0.4 : 0.27))) * size.height;
  const strip = Math.round(Math.max(tall, Math.ceil(charts.length / 4) * LEAST.chart));
  const side = Math.round(Math.max(0.28 * size.width, 300));
  const above = { ...whole, height: Math.max(size.height - strip, LEAST.picture) };
  const left = { ...whole, width: size.width - side };
  const fits =
    charts.reduce((sum, one) => sum + one.outline.columns * LEAST.chart, 0) <= size.height;
  const gain = charts.length > 1 ? 1 : 1.25; // One chart alone is better wide than tall.
  if (fits && gridFor(pictures, left).worth > gain * gridFor(pictures, above).worth) {
    fill(pictures, left);
    fill(charts, { ...whole, left: left.width, width: side });
  } else fill(charts, { ...whole, top: fill(pictures, above), height: strip });
}

/**
 * @param {Panel[]} some
 * @param {Box} box
 * @returns {number} Where the last row ends.
 */
function fill(some, box) {
  const { columns, rows } = gridFor(some, box);
  const least = some.some((one) => one.isPicture) ? LEAST.picture : LEAST.chart;
  /** @type {(row: number) => number} */
  const topOf = (row) => box.top + Math.floor(row * Math.max(box.height / rows, least));
  for (const [n, panel] of some.entries()) {
    const [row, column] = [Math.floor(n / columns), n % columns];
    const count = Math.min(columns, some.length - row * columns);
    const [left, right] = [column, column + 1].map(
      (one) => box.left + Math.floor((one * box.width) / count),
    );
    place(panel.element, {
      left,
      top: topOf(row),
      width: right - left,
      height: topOf(row + 1) - topOf(row),
    });
  }
  return topOf(rows);
}
