/** Fitting equal things into a room. */

/**
 * The largest size with that aspect, or with none, that fits.
 * @param {number} width
 * @param {number} height
 * @param {number} aspect
 * @returns {[number, number]}
 */
export function fitted(width, height, aspect) {
  if (!aspect) return [width, height];
  return [Math.min(width, height * aspect), Math.min(height, width / aspect)];
}

/**
 * How many columns show `count` things largest.
 * @param {number} count
 * @param {number} width
 * @param {number} height
 * @param {(width: number, height: number) => number} worth Of a cell of that size.
 */
export function bestGrid(count, width, height, worth) {
  let best = { columns: 1, rows: count, worth: -Infinity };
  for (let rows = 1; rows <= count; rows++) {
    const columns = Math.ceil(count / rows);
    const found = worth(width / columns, height / rows);
    if (found > best.worth && (rows - 1) * columns < count) best = { columns, rows, worth: found };
  }
  return best;
}
