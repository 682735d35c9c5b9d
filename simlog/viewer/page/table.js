/** The table of runs, to sort, filter and choose from. */

import { byId, h, refill, setText, swatch, watcher } from "./dom.js";
import { feeds, Slot } from "./feed.js";
import { compare, filterOf, isNumber } from "./filter.js";
import { counted } from "./format.js";
import { library, toggleRun } from "./runs.js";
import { update, view } from "./state.js";

/** @import {Row} from "./types.js" */

const MOST_ROWS = 200;
const MOST_COLUMNS = 40;
const FRESH = 3000; // milliseconds

const input = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {Slot<{rows: Row[], done: number}>} */
const slot = new Slot(feeds.scans);
const watch = { rows: watcher(), choice: watcher() };
/** @type {Row[] | undefined} */
let seen;

input.oninput = () => update(view, { filter: input.value || undefined });

/** @param {Row} row */
function cellsOf({ name, frames, time, properties }) {
  const cells = new Map([["run", name]]);
  if (frames !== undefined) cells.set("frames", String(frames));
  if (typeof time === "number") cells.set("time", String(Number(time.toPrecision(7))));
  for (const [key, text] of properties) {
    cells.set(["run", "frames", "time"].includes(key) ? `properties.${key}` : key, text);
  }
  return cells;
}

export function renderTable() {
  byId("runs").hidden = !view.table;
  slot.want(view.table ? { ask: "table" } : null, [
    library.names?.length,
    Math.floor(Date.now() / FRESH),
  ]);
  const rows = slot.answer?.rows;
  const isNew = rows !== seen && watch.rows(rows);
  seen = rows;
  if (!(watch.choice(view.runs, view.filter, view.sort, slot.error) || isNew)) return;
  input.value = view.filter ?? "";
  const all = (rows ?? []).map((row) => ({ row, cells: cellsOf(row) }));
  const keys = [...new Set(all.flatMap(({ cells }) => [...cells.keys()]))];
  const passes = filterOf(view.filter ?? "");
  const kept = all.filter(({ cells }) => passes(cells));
  // What these runs share is in the side bar.
  const columns = keys.filter((key, n) => {
    const values = new Set(kept.map(({ cells }) => cells.get(key)));
    return n < 2 || values.size > 1 || (kept.length === 1 && !values.has(undefined));
  });
  columns.splice(MOST_COLUMNS);
  const [by, sign] = view.sort ?? ["run", 1];
  kept.sort((first, second) => {
    const [a, b] = [first.cells.get(by), second.cells.get(by)];
    return a === undefined || b === undefined ? Number(!a) - Number(!b) : sign * compare(a, b);
  });
  const total = counted(library.names?.length ?? 0, "run");
  const shown = Math.min(kept.length, MOST_ROWS);
  setText(
    byId("count"),
    slot.error || (shown === library.names?.length ? total : `${shown} of ${total}`),
  );

  const classes = columns.map((key) =>
    all.every(({ cells }) => isNumber(cells.get(key) ?? "0")) ? "number" : "",
  );
  const headings = columns.map((key, n) => {
    const onclick = () => update(view, { sort: [key, key === by ? -sign : 1] });
    const ariaSort = key === by ? (sign > 0 ? "ascending" : "descending") : "none";
    return h("th", { ariaSort, className: classes[n] }, h("button", { onclick }, key));
  });
  const lines = kept.slice(0, MOST_ROWS).map(({ row, cells }) => {
    const rest = columns.map((key, n) => h("td", classes[n], cells.get(key))).slice(1);
    return lineOf(row, rest);
  });
  refill(
    byId("table"),
    h("thead", {}, h("tr", {}, h("th"), ...headings, h("th"))),
    h("tbody", {}, ...lines),
  );
}

/**
 * @param {Row} row
 * @param {HTMLElement[]} cells
 */
function lineOf({ name, writing, error }, cells) {
  const index = view.runs.indexOf(name);
  const box = h("input", { type: "checkbox", checked: index >= 0, ariaLabel: `Compare ${name}` });
  box.onchange = () => {
    toggleRun(name);
    box.checked = view.runs.includes(name);
  };
  const show = h(
    "button",
    { title: "Show this run alone", onclick: () => update(view, { runs: [name] }) },
    name,
  );
  return h(
    "tr",
    index < 0 ? "" : "chosen",
    h("td", {}, box),
    h("td", {}, show, index >= 0 && view.runs.length > 1 && swatch(index)),
    ...cells,
    h("td", {}, writing && h("span", "live", "live"), error && h("span", "failure", error)),
  );
}
