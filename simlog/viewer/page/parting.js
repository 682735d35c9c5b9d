/** The jump to where runs part, with what `simlog diff` says of it. */

import { ask, Lost, messageOf } from "./api.js";
import { goTo } from "./faults.js";
import { showLeaf } from "./opening.js";
import { chosen, company } from "./runs.js";
import { say, update, view } from "./state.js";

/** @typedef {{text: string, leaf?: string, frame?: number}} Finding `frame` is the first run's. */

let searches = 0;

/** @param {number} tolerance */
export async function showParting(tolerance) {
  const [search, runs] = [++searches, view.runs];
  const isWanted = () => search === searches && runs === view.runs;
  const [base, ...others] = chosen.names;
  /** @type {Finding[]} */
  const findings = [];
  for (const other of others) {
    const question = { ...company(), ask: "parting", runs: [base, other], tolerance };
    findings.push({ text: `A is ${base}, and B is ${other}.` });
    try {
      for (let frame = 0; frame !== undefined && isWanted(); ) {
        const answer = await ask({ ...question, frame });
        findings.push(...answer.findings);
        frame = answer.next;
        if (isWanted()) say(`Comparing ${other}, ${Math.floor(100 * answer.done)}%`);
      }
    } catch (error) {
      if (error instanceof Lost) return say(error.message);
      findings.push({ text: messageOf(error) });
    }
  }
  if (!isWanted()) return;
  say(findings.map((one) => one.text).join("\n"));
  const [first] = findings
    .flatMap(({ leaf, frame }) => (leaf && frame !== undefined ? { leaf, frame } : []))
    .sort((a, b) => a.frame - b.frame);
  const staticLeaf = findings.find((one) => one.leaf && one.frame === undefined)?.leaf;
  if (staticLeaf) showLeaf(staticLeaf);
  // The first difference is tiny beside the later ones.
  if (first) update(goTo(base, first.frame, first.leaf), { range: "frame" });
  if (first || staticLeaf) view.difference = true;
}
