/** What the user has chosen, which the URL holds, and the one loop that shows it. */

/** @import {ByAxis, Interval, Pin} from "./types.js" */

/**
 * @typedef {object} PanelState
 * @property {string} leaf
 * @property {Pin} [pin] Makes it the history of that place.
 * @property {number[]} [line] Makes it the cut between two points, given by x and y of each.
 * @property {number} [view] Which of the leaf's views that line lies in.
 * @property {string} [place] How the pin or the line is written.
 * @property {boolean} [logx] Whether a curve's horizontal axis is logarithmic.
 * @property {string} [part]
 * @property {string} [mode]
 * @property {string} [colour]
 * @property {string[]} [over]
 * @property {ByAxis} [at]
 * @property {Record<string, Interval>} [zoom]
 * @property {"frame" | Interval} [range] By default that of the whole run.
 * @property {string} [stretch]
 * @property {string} [colormap]
 * @property {boolean} [alone] Whether it fills the board.
 */

/**
 * @typedef {object} View
 * @property {string[]} runs The first is the one that the others are compared with.
 * @property {string} [lead] The run whose frames the timeline has.
 * @property {number | "last"} [frame] "last" follows a run as it grows.
 * @property {PanelState[]} [panels]
 * @property {Record<string, string>} [dims] By leaf, the names that the user has given its axes.
 * @property {boolean} [difference]
 * @property {string} [by]
 * @property {boolean} [table]
 * @property {string} [filter]
 * @property {[string, number]} [sort]
 */

/** @typedef {(value: any) => boolean} Check */

export const MOST_RUNS = 8;
export const MOST_PANELS = 24;
const URL_DELAY = 300; // Browsers limit how often the address may change.

/** @type {Check} */
const isText = (value) => typeof value === "string";
/** @type {Check} */
const isFlag = (value) => typeof value === "boolean";
/** @type {Check} */
const isIndex = (value) => Number.isSafeInteger(value) && value >= 0;
/** @type {Check} */
const isInterval = (value) => listOf(Number.isFinite, 2)(value) && value[0] < value[1];
/** @type {(check: Check, most: number) => Check} */
const listOf = (check, most) => (value) =>
  Array.isArray(value) && value.length <= most && value.every((one) => check(one));
/** @type {(check: Check) => Check} */
const recordOf = (check) => (value) =>
  value?.constructor === Object && Object.values(value).every(check);

/** @type {Record<string, Check>} */
const PANEL = {
  ...Object.fromEntries(
    ["leaf", "place", "part", "mode", "colour", "stretch", "colormap"].map((key) => [key, isText]),
  ),
  pin: listOf(Array.isArray, 32),
  at: recordOf(isIndex),
  over: listOf(isText, 8),
  zoom: recordOf(isInterval),
  range: (value) => value === "frame" || isInterval(value),
  line: (value) => listOf(Number.isFinite, 4)(value) && value.length === 4,
  view: isIndex,
  logx: isFlag,
  alone: isFlag,
};

/** @type {Check} */
const isPanel = (value) =>
  isText(value?.leaf) && Object.entries(value).every(([key, one]) => fits(PANEL, key, one));

/** @type {Record<string, Check>} */
const VIEW = {
  runs: listOf(isText, MOST_RUNS),
  lead: isText,
  frame: (value) => value === "last" || isIndex(value),
  panels: listOf(isPanel, MOST_PANELS),
  dims: recordOf(isText),
  difference: isFlag,
  by: isText,
  table: isFlag,
  filter: isText,
  sort: (value) => Array.isArray(value) && isText(value[0]) && Math.abs(value[1]) === 1,
};

/** @type {(checks: Record<string, Check>, key: string, value: unknown) => boolean} */
const fits = (checks, key, value) => Object.hasOwn(checks, key) && checks[key](value);

/** @type {View} */
export const view = { runs: [] };

/** What does not outlast the page. */
export const session = {
  /** Why the server cannot be asked. */
  lost: "",
  playing: false,
  /** The leaf whose range the timeline shows. */
  focus: "",
  /** The result of the user's last command. */
  message: "",
};

/** @type {(() => void)[]} */
const renderers = [];
let isDue = false;
let urlTimer = 0;
let knownHash = "";

/**
 * Call these, in order, after every change. Each does only what has to be done anew.
 * @param {(() => void)[]} some
 */
export function onChange(...some) {
  renderers.push(...some);
}

/** Call it after changing `view` or `session`, or anything else that is shown. */
export function changed() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const render of renderers) render();
    urlTimer ||= window.setTimeout(writeUrl, URL_DELAY);
  });
}

/**
 * @template {object} Target
 * @param {Target} target
 * @param {Partial<Target>} changes
 */
export function update(target, changes) {
  Object.assign(target, changes);
  changed();
}

/** @param {string} message */
export function say(message) {
  update(session, { message });
}

export function writeUrl() {
  window.clearTimeout(urlTimer);
  urlTimer = 0;
  if (location.hash !== knownHash) return; // The user has gone to another view, yet to be read.
  const pairs = Object.entries(view).filter(([, value]) => value !== undefined);
  const hash = pairs.map(([key, value]) => `${key}=${encodeURIComponent(JSON.stringify(value))}`);
  const wanted = `#${hash.join("&").replaceAll("%3A", ":").replaceAll("%2C", ",")}`;
  if (wanted !== location.hash) history.replaceState(null, "", wanted);
  knownHash = location.hash;
}

export function readUrl() {
  knownHash = location.hash;
  for (const key of Object.keys(view)) Reflect.deleteProperty(view, key);
  view.runs = [];
  for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
    const value = parsed(text);
    if (fits(VIEW, key, value)) Object.assign(view, { [key]: value });
    else say(`The URL's “${key}” cannot be used, and is left out.`);
  }
  changed();
}

/** @param {string} text */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
