/** Choosing and ordering runs by the text of their cells. */

const collator = new Intl.Collator("en", { numeric: true });

/**
 * As numbers if both are, and otherwise as text.
 * @param {string} a
 * @param {string} b
 */
export function compare(a, b) {
  if (/^-?\d+$/.test(a) && /^-?\d+$/.test(b)) return Number(BigInt(a) - BigInt(b));
  return isNumber(a) && isNumber(b) ? Number(a) - Number(b) : collator.compare(a, b);
}

/** @param {string} text */
export function isNumber(text) {
  return text.trim() !== "" && Number.isFinite(Number(text));
}

/** @type {Record<string, (order: number) => boolean>} */
const RELATIONS = {
  "=": (order) => order === 0,
  "==": (order) => order === 0,
  "!=": (order) => order !== 0,
  "<": (order) => order < 0,
  "<=": (order) => order <= 0,
  ">": (order) => order > 0,
  ">=": (order) => order >= 0,
};

/**
 * Every word must hold. One such as `nu<0.1` is a condition, and any other is looked for.
 * @param {string} text
 * @returns {(cells: Map<string, string>) => boolean}
 */
export function filterOf(text) {
  const words = text.replace(/\s*([<>!=]=|[<>=])\s*/g, "$1").split(/\s+/);
  /** @type {((cells: Map<string, string>) => boolean)[]} */
  const tests = words.map((word) => {
    const [, key, relation, wanted] = word.match(/^(.+?)([<>!=]=|[<>=])(.*)$/) ?? [];
    if (!relation) {
      return (cells) =>
        [...cells.values()].some((cell) => cell.toLowerCase().includes(word.toLowerCase()));
    }
    return (cells) => {
      const cell = cells.get(key);
      return cell !== undefined && (!wanted || RELATIONS[relation](compare(cell, wanted)));
    };
  });
  return (cells) => tests.every((test) => test(cells));
}
