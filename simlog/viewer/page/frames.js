/** A run's frame numbers, which the server gives only where their step changes. */

export class Frames {
  #turns;

  /** @param {ArrayLike<number>} turns A position and its frame, in turn. */
  constructor(turns) {
    this.#turns = turns;
    this.count = turns.length ? turns[turns.length - 2] + 1 : 0;
  }

  /**
   * The frame at a position, or at the nearer end.
   * @param {number} position
   */
  at(position) {
    return this.#across(Math.round(position), 0);
  }

  /**
   * The position of a frame, or of the nearest.
   * @param {number} frame
   */
  position(frame) {
    return this.#across(frame, 1);
  }

  /**
   * @param {number} value
   * @param {0 | 1} from Which of a pair it is. The other is returned.
   */
  #across(value, from) {
    const turns = this.#turns;
    if (!turns.length) return 0;
    let [low, high] = [0, turns.length / 2 - 1];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (turns[2 * middle + from] <= value) low = middle;
      else high = middle;
    }
    const [start, end] = [turns[2 * low + from], turns[2 * high + from]];
    const share = Math.min(Math.max((value - start) / (end - start || 1), 0), 1);
    const [first, last] = [turns[2 * low + 1 - from], turns[2 * high + 1 - from]];
    return Math.round(first + share * (last - first));
  }
}
