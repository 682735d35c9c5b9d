/** Numbers as text. */

/**
 * @param {number} value
 * @param {number} [digits] At most so many significant ones.
 */
export function short(value, digits = 4) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  const isPlain = size === 0 || (size >= 1e-3 && size < 10 ** Math.max(digits, 5));
  const text = isPlain ? String(rounded) : rounded.toExponential().replace("e+", "e");
  return text.replaceAll("-", "−");
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {import("./types.js").ByAxis} place */
export function placeText(place) {
  const pairs = Object.entries(place).sort();
  return pairs
    .map(([name, value]) => `${name} ${value === null ? "NaN" : short(value, 6)}`)
    .join(", ");
}

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
