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

/**
 * With enough digits to tell where it lies between two ends, however close those are.
 * @param {number} value
 * @param {number[]} ends
 * @param {number} [least] Significant digits.
 */
export function within(value, [low, high], least = 4) {
  const needed = Math.ceil(Math.log10(Math.abs(value / (high / 2 - low / 2)))) + least - 1;
  return short(value, low < high ? clamp(needed || least, least, 17) : Math.max(least, 7));
}

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/**
 * The runs' names without the folders that they share, and if they are long, without the words.
 * @param {string[]} names
 */
export function briefNames(names) {
  if (names.length < 2) return names;
  const isLong = names.join("").length > 24;
  const words = names.map((name) => name.split(isLong ? /(?<=[/_#= -])/ : /(?<=\/)/));
  const fewest = Math.min(...words.map((own) => own.length));
  let shared = 0;
  while (shared < fewest - 1 && words.every((own) => own[shared] === words[0][shared])) shared++;
  const mark = shared && !words[0][shared - 1].endsWith("/") ? "…" : "";
  return words.map((own) => mark + own.slice(shared).join(""));
}
