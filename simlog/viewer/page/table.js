/** The table of runs, to sort, filter and choose from. */

import { messageOf } from "./api.js";
import { byId, h, refill, setText, swatch, watcher } from "./dom.js";
import { feeds, Slot } from "./feed.js";
import { compare, filterOf, isNumber } from "./filter.js";
import { counted } from "./format.js";
import { library, toggleRun } from "./runs.js";
import { session, update, view } from "./state.js";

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

/** @type {Set<string>} The runs that the filter hides. */
let hidden = new Set();

input.oninput = () => update(view, { filter: input.value || undefined });
input.onchange = showBase;

/** The first run is the base of a comparison, so those that the filter hides go last. */
function showBase() {
  const runs = view.runs.toSorted((a, b) => Number(hidden.has(a)) - Number(hidden.has(b)));
  if (runs[0] !== view.runs[0]) update(view, { runs });
}

/** @param {string} name */
function tick(name) {
  // The user has neither chosen that run, nor can see it.
  if (view.runs === library.opened && hidden.has(view.runs[0])) update(view, { runs: [name] });
  else toggleRun(name);
  showBase();
}

/**
 * Those that pass the filter, or all if it cannot be used.
 * @param {{row: Row, cells: Map<string, string>}[]} all
 */
function filtered(all) {
  let [kept, refusal] = [all, ""];
  try {
    const passes = filterOf(
      view.filter ?? "",
      all.map(({ cells }) => cells),
    );
    kept = all.filter(({ cells }) => passes(cells));
  } catch (error) {
    refusal = all.length ? messageOf(error) : "";
  }
  setText(byId("refusal"), refusal);
  input.ariaInvalid = String(Boolean(refusal));
  hidden = new Set(all.map(({ row }) => row.name));
  for (const { row } of kept) hidden.delete(row.name);
  return kept;
}

/** @param {Row} row */
function cellsOf({ name, frames, time, properties }) {
  const cells = new Map([["run", name]]);
  if (frames !== undefined) cells.set("frames", String(frames));
  if (time) cells.set("time", time);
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
  if (!(watch.choice(view.runs, view.filter, view.sort, slot.error, session.lost) || isNew)) return;
  input.value = view.filter ?? "";
  const all = (rows ?? []).map((row) => ({ row, cells: cellsOf(row) }));
  const keys = [...new Set(all.flatMap(({ cells }) => [...cells.keys()]))];
  const kept = filtered(all);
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
  const count = shown === library.names?.length ? total : `${shown} of ${total}`;
  const unseen = view.runs.filter((name) => hidden.has(name)).length;
  setText(
    byId("count"),
    slot.error || (unseen ? `${count}, and ${unseen} ticked but hidden` : count),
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
    tick(name);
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
    h(
      "td",
      {},
      writing && !session.lost && h("span", "live", "live"),
      error && h("span", "failure", error),
    ),
  );
}
