/** Choosing and ordering runs by the text of their cells. */

/** @typedef {Map<string, string>} Cells Of one run, by column. */

const collator = new Intl.Collator("en", { numeric: true });
const ROUNDING = 2 ** -23; // So 0.3 equals 3 × 0.1, and the float32 that prints so.
const RELATION = /(<=|>=|==|!=|<|>|=)/;
// A comma ends a term, unless a value may go on after it, as in 0,5.
const TERMS =
  /(?:"[^"]*"|'[^']*'|\[(?:[^[\]]|\[[^\]]*\])*\]|[^\s,;]|,(?=[^\s,;<>=!]+(?:[\s,;]|$)))+/g;

/** @type {(a: string, b: string) => boolean} */
const areWhole = (a, b) => /^-?\d+$/.test(a) && /^-?\d+$/.test(b);

/**
 * As numbers if both are, and otherwise as text.
 * @param {string} a
 * @param {string} b
 */
export function compare(a, b) {
  if (areWhole(a, b)) return Number(BigInt(a) - BigInt(b));
  return isNumber(a) && isNumber(b) ? Number(a) - Number(b) || 0 : collator.compare(a, b);
}

/** @param {string} text */
export function isNumber(text) {
  return text.trim() !== "" && !Number.isNaN(Number(text));
}

/** @type {(text: string) => string[]} A list's brackets, commas and items. */
const piecesOf = (text) => text.split(/\s*([[\],])\s*/).map(unquoted);

/** @type {(a: string, b: string) => boolean} */
function isEqual(a, b) {
  const [ours, theirs] = [piecesOf(a), piecesOf(b)];
  return ours.length === theirs.length && ours.every((piece, n) => isSame(piece, theirs[n]));
}

/** @type {(a: string, b: string) => boolean} */
function isSame(a, b) {
  if (!isNumber(a) || !isNumber(b)) return a.toLowerCase() === b.toLowerCase();
  const [x, y] = [Number(a), Number(b)];
  if (Number.isInteger(x) && Number.isInteger(y)) return compare(a, b) === 0;
  // Far from zero, as in a Unix time, that share would be minutes.
  return x === y || Math.abs(x - y) <= ROUNDING * Math.min(Math.abs(y), 1000);
}

/** @type {(a: string, b: string) => boolean} Text is neither less nor more than a number. */
const isLess = (a, b) => isNumber(a) === isNumber(b) && !isEqual(a, b) && compare(a, b) < 0;

/** @type {Record<string, (cell: string, wanted: string) => boolean>} */
const RELATIONS = {
  "=": isEqual,
  "==": isEqual,
  "!=": (a, b) => !isEqual(a, b),
  "<": isLess,
  "<=": (a, b) => isLess(a, b) || isEqual(a, b),
  ">": (a, b) => isLess(b, a),
  ">=": (a, b) => isLess(b, a) || isEqual(a, b),
};

/**
 * Every term must hold. One such as `nu<0.1` is a condition, and any other is looked for.
 * It throws the reason if a term cannot be meant as it stands.
 * @param {string} text
 * @param {Cells[]} rows
 * @returns {(cells: Cells) => boolean}
 */
export function filterOf(text, rows) {
  const terms = text.replace(/\s*([<>!=]=|[<>=])\s*/g, "$1").match(TERMS) ?? [];
  const tests = terms
    .filter((term) => !/^(and|&&?)$/i.test(term))
    .map((term) => testOf(term, rows));
  return (cells) => tests.every((test) => test(cells));
}

/** @type {(text: string) => string} */
const unquoted = (text) => text.replace(/^(["'])(.*)\1$/, "$2");

/** @type {(term: string, rows: Cells[]) => (cells: Cells) => boolean} */
function testOf(term, rows) {
  if (/^(or|not|\|\|?)$/i.test(term))
    throw new Error(`There is no “${term}”: every term must hold.`);
  const [key, relation, wanted, ...rest] = term.split(RELATION).map(unquoted);
  if (!relation) {
    /** @type {(text: string) => string} */
    const plain = (text) => text.toLowerCase().replaceAll(", ", ",");
    return (cells) => [...cells.values()].some((cell) => plain(cell).includes(plain(key)));
  }
  if (!key || !wanted || rest.length) {
    throw new Error(`“${term}” is no condition. One is written as in nu<=0.1.`);
  }
  const column = rows.flatMap((cells) => cells.get(key) ?? []);
  if (!column.length) {
    const keys = [...new Set(rows.flatMap((cells) => [...cells.keys()]))];
    const alike = keys.filter((one) => one.toLowerCase().includes(key.toLowerCase()));
    throw new Error(
      `No run has “${key}”. Try ${(alike.length ? alike : keys).slice(0, 12).join(", ")}.`,
    );
  }
  const isOrder = /[<>]/.test(relation);
  if (!isNumber(wanted) && (isOrder ? column.some(isNumber) : column.every(isNumber))) {
    throw new Error(`${key} holds numbers, and “${wanted}” is none.`);
  }
  if (isOrder && isNumber(wanted) && !column.some(isNumber)) {
    throw new Error(`${key} holds no numbers to compare with ${wanted}.`);
  }
  return (cells) => {
    const cell = cells.get(key);
    return cell === undefined ? relation === "!=" : RELATIONS[relation](cell, wanted);
  };
}
