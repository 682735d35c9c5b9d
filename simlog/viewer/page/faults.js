/** What has gone wrong in a run, and the jumps to it. */

import { ask, messageOf } from "./api.js";
import { byId, h, refill, watcher } from "./dom.js";
import { counted, placeText } from "./format.js";
import { pinTo, showLeaf } from "./opening.js";
import { chosen } from "./runs.js";
import { say, session, update, view } from "./state.js";

/** @import {Slot} from "./feed.js" */
/** @import {Overview} from "./types.js" */

const hasChanged = watcher();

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
  if (chosen.leaves.get(leaf)?.panel === "number") {
    goTo(run, frame, leaf);
    say(`${leaf} is first not finite at frame ${frame}${whose}.`);
    return;
  }
  try {
    const found = await ask({ ask: "fault", runs: [run], frame, leaf });
    const state = goTo(run, frame, leaf);
    const part = state.part && state.part !== "magnitude" ? found.part : state.part;
    update(state, {
      at: found.cuts,
      zoom: Object.keys(found.zoom).length ? found.zoom : undefined,
      part,
    });
    pinTo(leaf, found.pin, placeText(found.place));
    say(`${leaf}[${found.index}] is ${found.value} at frame ${frame}${whose}.`);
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
  if (!hasChanged(first, damage, percent, unchecked, overview.error)) return;
  refill(
    byId("alerts"),
    overview.error && h("span", "failure", overview.error),
    done < 1 && h("span", "muted", `checking frames, ${percent}%`),
    unchecked > 0 && h("span", "muted", `large leaves not checked for NaN: ${unchecked}`),
    damage.length > 0 &&
      h(
        "button",
        { className: "damage", onclick: () => showDamage(damage, now()) },
        counted(damage.length, "damaged frame"),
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
        `${first.leaf} is not finite at frame ${first.frame}`,
      ),
  );
}
