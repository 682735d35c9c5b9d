/** The jump to where runs part. */

import { ask, messageOf } from "./api.js";
import { goTo } from "./faults.js";
import { chosen, company } from "./runs.js";
import { say, update, view } from "./state.js";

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
