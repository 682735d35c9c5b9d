/** Jumps to where a run goes wrong, and to where runs part. */

import { ask, messageOf } from "./api.js";
import { placeText } from "./format.js";
import { pinTo, showLeaf } from "./opening.js";
import { chosen, company, currentFrame } from "./runs.js";
import { say, session, update, view } from "./state.js";

/** @import {Overview} from "./types.js" */

/**
 * @param {number} frame
 * @param {string} leaf
 */
function goTo(frame, leaf) {
  update(view, { frame });
  update(session, { playing: false, focus: leaf });
  return showLeaf(leaf);
}

/** @param {NonNullable<Overview["first"]>} first */
export async function showFault({ run, frame, leaf, shown }) {
  const whose = chosen.names.length > 1 ? ` of ${run}` : "";
  if (chosen.leaves.get(leaf)?.panel === "number") {
    goTo(shown, leaf);
    say(`${leaf} is first not finite at frame ${frame}${whose}.`);
    return;
  }
  try {
    const found = await ask({ ask: "fault", runs: [run], frame, leaf });
    const state = goTo(shown, leaf);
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
 */
export function showDamage(damage) {
  const next = damage.find((one) => one.shown > currentFrame()) ?? damage[0];
  update(view, { frame: next.shown });
  update(session, { playing: false, message: next.text });
}

let searches = 0;

/** @param {number} tolerance */
export async function showParting(tolerance) {
  const [search, runs] = [++searches, view.runs];
  const question = { ...company(), ask: "parting", tolerance };
  try {
    let answer = await ask(question);
    while (answer.done < 1 && search === searches && runs === view.runs) {
      say(`Comparing frames, ${Math.floor(100 * answer.done)}%`);
      answer = await ask({ ...question, frame: answer.next });
    }
    if (search !== searches || runs !== view.runs) return;
    const { found } = answer;
    const within = tolerance ? `within ${tolerance}` : "exactly";
    if (!found) return say(`The runs agree ${within}, in all frames and leaves that they share.`);
    view.difference = true;
    // The first difference is tiny beside the later ones.
    update(goTo(found.frame, found.leaf), { range: "frame" });
    say(
      `${chosen.names[0]} (A) and ${found.run} (B) first part at frame ${found.frame}, in ${found.leaf}: ${found.what}`,
    );
  } catch (error) {
    say(messageOf(error));
  }
}
