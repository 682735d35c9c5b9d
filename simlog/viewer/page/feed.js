/**
 * Keeps answers up to date. A feed has one request under way, and then asks only for what is wanted
 * by that time. So scrubbing queues nothing, however slow the server is.
 */

import { askAll, Lost, messageOf } from "./api.js";
import { changed, session } from "./state.js";

/** @import {Question} from "./types.js" */

const MOST_QUESTIONS = 16;
const LONGEST_REQUEST = 7000; // characters. Proxies refuse an address of more than 8 kB.

/** @template Answer */
export class Slot {
  /** @type {Answer | null} The latest, which may be to an earlier question. */
  answer = null;
  /** @type {Question | null} What `answer` or `error` is to. */
  asked = null;
  error = "";
  /** @type {Question | null} */
  wanted = null;
  #key = "";

  /** @param {Feed} feed */
  constructor(feed) {
    this.feed = feed;
  }

  /**
   * @param {Question | null} question
   * @param {unknown} [version] The question is asked again when this changes.
   */
  want(question, version) {
    const key = JSON.stringify([question, version]);
    if (key === this.#key) return;
    this.#key = key;
    this.wanted = question;
    if (question) this.feed.due.add(this);
    else {
      this.feed.due.delete(this);
      this.answer = this.asked = null;
      this.error = "";
    }
  }

  /**
   * @param {Question} question
   * @param {any} answer
   */
  take(question, answer) {
    if (!this.wanted) return;
    this.asked = question;
    this.error = answer.error ?? "";
    this.answer = this.error ? null : answer;
    if (answer.done < 1) this.feed.due.add(this);
  }
}

/**
 * As many in each as one request can take.
 * @param {Question[]} questions
 */
function batches(questions) {
  /** @type {Question[][]} */
  const found = [];
  for (const question of questions) {
    const joined = [...(found.at(-1) ?? []), question];
    const length = encodeURIComponent(JSON.stringify(joined)).length;
    const fits = found.length && joined.length <= MOST_QUESTIONS && length <= LONGEST_REQUEST;
    if (fits) found[found.length - 1] = joined;
    else found.push([question]);
  }
  return found;
}

/**
 * A refusal is the answer to each. Only a lost server throws.
 * @param {Question[]} questions
 */
async function answersTo(questions) {
  try {
    return await askAll(questions);
  } catch (error) {
    if (error instanceof Lost) throw error;
    return questions.map(() => ({ error: messageOf(error) }));
  }
}

class Feed {
  /** @type {Set<Slot<any>>} */
  due = new Set();
  #isWaiting = false;

  get isIdle() {
    return !this.#isWaiting && !this.due.size;
  }

  async send() {
    if (this.#isWaiting || !this.due.size || session.lost) return;
    const slots = [...this.due];
    const questions = slots.map((slot) => /** @type {Question} */ (slot.wanted));
    this.due.clear();
    this.#isWaiting = true;
    try {
      // All are taken at once, so that no panel shows another frame than the timeline says.
      const answers = [];
      for (const some of batches(questions)) answers.push(...(await answersTo(some)));
      for (const [n, slot] of slots.entries()) slot.take(questions[n], answers[n]);
    } catch (error) {
      session.lost = messageOf(error);
      for (const slot of slots) if (slot.wanted) this.due.add(slot);
    }
    this.#isWaiting = false;
    changed();
  }
}

export const feeds = {
  /** What the runs hold. */
  contents: new Feed(),
  /** All that shows one frame, so that the panels turn together. */
  frame: new Feed(),
  /** What needs many frames, and comes a part at a time. */
  scans: new Feed(),
  cursor: new Feed(),
  /** The search for damage, which reads all of a scene at once. */
  damage: new Feed(),
};
