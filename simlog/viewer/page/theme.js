/** Light and dark. The colours are in style.css, and canvases take them from here. */

import { changed } from "./state.js";

const NAMES = /** @type {const} */ ([
  "paper",
  "ink",
  "muted",
  "rule",
  "grid",
  "accent",
  "fault",
  "warning",
]);
const SERIES = 8;
const system = matchMedia("(prefers-color-scheme: dark)");

export const theme = {
  isDark: false,
  font: "",
  colours: /** @type {Record<(typeof NAMES)[number], string>} */ ({}),
  /** @type {string[]} For runs, or for the entries of one. */
  series: [],
};

/** @param {boolean} isDark */
function apply(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  const style = getComputedStyle(document.documentElement);
  theme.isDark = isDark;
  theme.font = `11px ${style.fontFamily}`;
  for (const name of NAMES) theme.colours[name] = style.getPropertyValue(`--${name}`);
  theme.series = Array.from({ length: SERIES }, (_, n) => style.getPropertyValue(`--series-${n}`));
  changed();
}

export function toggleTheme() {
  apply(!theme.isDark);
}

/** @param {number} n */
export function seriesColour(n) {
  return theme.series[n % SERIES];
}

system.addEventListener("change", () => apply(system.matches));
apply(system.matches);
