/** Where values lie along an axis or a colour bar, and where its ticks go. */

import { short } from "./format.js";

/** @typedef {{low: number, high: number, linear?: number | null}} Span */

const MOST_DIGITS = 6;

/**
 * From a value to its share of the way between the ends, as `Scale.fractions` has it.
 * @param {Span} span
 * @returns {(value: number) => number}
 */
export function shareOf({ low, high, linear }) {
  /** @type {(value: number) => number} */
  let stretch = (value) => value / 2; // The difference of the largest floats stays finite.
  if (linear === 0) stretch = (value) => Math.log10(Math.max(value, Number.MIN_VALUE));
  else if (linear) {
    stretch = (value) =>
      Math.sign(value) * (Math.log10(Math.abs(value) / 2 + linear / 2) - Math.log10(linear / 2));
  }
  const [start, end] = [stretch(low), stretch(high)];
  return (value) => (stretch(value) - start) / (end - start);
}

/**
 * About `count` round values. If they are too close for short labels, those count from `offset`.
 * @param {Span} span
 * @param {number} count
 * @returns {import("./types.js").Ticks}
 */
export function ticksOf(span, count) {
  const powers = span.linear === null || span.linear === undefined ? [] : decades(span, count);
  if (powers.length > 1) {
    return { ticks: powers.map((value) => ({ value, label: short(value) })), offset: "" };
  }
  const { low, high } = span;
  const parts = Math.max(count, 2);
  const rough = high / parts - low / parts;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power * 1.4 > rough) ?? 10);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.min(Math.floor(high / step + 1e-9) - first + 1 || 0, 50);
  if (length < 2 && parts < 5) return ticksOf(span, parts + 1);
  const values = Array.from({ length }, (_, n) => (first + n) * step);
  const digits = Math.log10(Math.max(-low, high)) - Math.floor(Math.log10(step));
  if (digits < MOST_DIGITS || !length) {
    return {
      ticks: values.map((value) => ({ value, label: short(value, MOST_DIGITS) })),
      offset: "",
    };
  }
  const ticks = values.map((value, n) => ({ value, label: `+${short(n * step, 2)}` }));
  return { ticks, offset: `from ${short(values[0], 15)}` };
}

/**
 * @param {Span} span
 * @param {number} count
 */
function decades({ low, high, linear }, count) {
  const top = Math.floor(Math.log10(Math.max(-low, high)) + 1e-9);
  const bottom = Math.ceil(Math.log10(linear ? linear * 10 : low) - 1e-9);
  const step = Math.ceil(((top - bottom + 1) * (low < 0 ? 2 : 1)) / Math.max(count, 2));
  const found = linear ? [0] : [];
  for (let power = top; power >= bottom; power -= step) {
    found.push(Number(`1e${power}`), Number(`-1e${power}`));
  }
  return found.filter((value) => value >= low && value <= high);
}
