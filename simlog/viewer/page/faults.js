/** What has gone wrong in a run, and the jumps to it. */

import { ask, messageOf } from "./api.js";
import { byId, h, refill, watcher } from "./dom.js";
import { feeds, Slot } from "./feed.js";
import { counted } from "./format.js";
import { pinTo, showLeaf } from "./opening.js";
import { chosen } from "./runs.js";
import { say, session, update, view } from "./state.js";

/** @import {Overview} from "./types.js" */

const hasChanged = watcher();
/** @type {Slot<{count: number, whole: boolean, notes: string[]}>} */
const verified = new Slot(feeds.damage);

export function damagedFrames() {
  return verified.answer?.count ?? 0;
}

/**
 * @param {string} lead The run whose frame it is.
 * @param {number} frame
 * @param {string} leaf
 */
export function goTo(lead, frame, leaf) {
  update(view, { lead, frame });
  update(session, { playing: false, focus: leaf });
  return showLeaf(leaf);
}

/** @param {NonNullable<Overview["first"]>} first */
async function showFault({ run, frame, leaf }) {
  const whose = chosen.names.length > 1 ? ` of ${run}` : "";
  try {
    const runs = chosen.names;
    const found = await ask({ ask: "fault", runs, lead: run, dims: view.dims, frame, leaf });
    const state = goTo(run, frame, leaf);
    if (found.view) {
      const { cuts, zoom, part, pin, place } = found.view;
      update(state, { at: cuts, zoom: Object.keys(zoom).length ? zoom : undefined });
      if (state.part && state.part !== "magnitude") state.part = part;
      pinTo(leaf, pin, place || `[${found.index}]`);
    }
    const cell = found.index ? `${leaf}[${found.index}]` : leaf;
    say(`${cell} is ${found.value} at frame ${frame}${whose}.`);
  } catch (error) {
    say(messageOf(error));
  }
}

/**
 * Each call goes on to the next damaged frame.
 * @param {Overview["damage"]} damage
 * @param {number | null} now
 */
function showDamage(damage, now) {
  const next = damage.find((one) => one.place > (now ?? -Infinity)) ?? damage[0];
  update(view, { lead: next.run, frame: next.frame });
  update(session, { playing: false, message: next.text });
}

/**
 * @param {Slot<Overview>} overview
 * @param {() => number | null} now Where the timeline stands.
 */
export function renderAlerts(overview, now) {
  const { first = null, damage = [], done = 1, unchecked = 0 } = overview.answer ?? {};
  const percent = Math.floor(100 * done);
  // It waits for the timeline, so that it holds up no picture.
  const isDue = overview.answer?.done === 1;
  const question = { ask: "damage", runs: chosen.names };
  verified.want(isDue ? question : null, [chosen.revision, damage.length]);
  const { count = 0, whole = false, notes = [] } = verified.answer ?? {};
  if (!hasChanged(chosen.names, first, damage, percent, unchecked, overview.error, verified.answer))
    return;
  const damaged = counted(Math.max(count, damage.length), "damaged frame");
  refill(
    byId("alerts"),
    overview.error && h("span", "failure", overview.error),
    done < 1 && h("span", "muted", `checking frames, ${percent}%`),
    unchecked > 0 && h("span", "muted", `large leaves not checked for NaN: ${unchecked}`),
    damage.length > 0 &&
      h(
        "button",
        { className: "damage", onclick: () => showDamage(damage, now()) },
        whole ? damaged : `at least ${damaged}`,
      ),
    notes.length > 0 &&
      h(
        "button",
        { className: "damage", onclick: () => say(notes.join("\n")) },
        damage.length ? "other damage" : "damage",
      ),
    first &&
      h(
        "button",
        {
          id: "fault",
          className: "fault",
          title: "Show the first bad cell (N)",
          onclick: () => showFault(first),
        },
        `${first.leaf} is not finite at frame ${first.frame}${chosen.names.length > 1 ? ` of ${first.run}` : ""}`,
      ),
  );
}
