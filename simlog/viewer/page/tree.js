/** The side bar: a searchable tree of the leaves, and the run's properties. */

import { byId, h, icon, refill, watcher } from "./dom.js";
import { closePanel, showLeaf } from "./opening.js";
import { chosen } from "./runs.js";
import { changed, session, update, view } from "./state.js";

/** @import {Leaf} from "./types.js" */

const MOST_UNFOLDED = 40; // leaves, beyond which the branches start folded
const MOST_ROWS = 500;

const search = /** @type {HTMLInputElement} */ (byId("search"));
/** @type {Set<string>} The branches that the user has folded or unfolded. */
const toggled = new Set();
const watch = { leaves: watcher(), choice: watcher(), properties: watcher() };
/** @type {Map<string, Leaf> | undefined} */
let listed;

search.oninput = changed;
search.onkeydown = (event) => {
  const [first] = matches();
  if (event.key === "Enter" && first) update(session, { focus: showLeaf(first.name).leaf });
};

function matches() {
  const words = search.value.toLowerCase().split(/\s+/);
  return [...chosen.leaves.values()].filter(({ name }) =>
    words.every((word) => name.toLowerCase().includes(word)),
  );
}

/** @param {Leaf} leaf */
function toggle({ name }) {
  const open = view.panels?.filter((one) => one.leaf === name) ?? [];
  if (open.length) open.forEach(closePanel);
  else update(session, { focus: showLeaf(name).leaf });
}

/**
 * The rows for leaves that share the start of their paths.
 * @param {Leaf[]} leaves
 * @param {number} depth
 * @param {Set<string>} open
 * @returns {Generator<HTMLElement>}
 */
function* rows(leaves, depth, open) {
  /** @type {(row: HTMLElement) => HTMLElement} */
  const indented = (row) => {
    row.style.paddingLeft = `${10 + 14 * depth}px`;
    return row;
  };
  for (const [key, group] of Map.groupBy(leaves, (leaf) => leaf.path[depth])) {
    for (const leaf of group.filter((one) => one.path.length === depth + 1)) {
      const shape = leaf.shape.length && leaf.panel !== "text" ? leaf.shape.join("×") : leaf.type;
      const title = [leaf.name, leaf.type, leaf.units, leaf.static && "static"]
        .filter(Boolean)
        .join(", ");
      const ariaPressed = String(open.has(leaf.name));
      const properties = { title, ariaLabel: leaf.name, ariaPressed, onclick: () => toggle(leaf) };
      yield indented(
        h(
          "button",
          properties,
          icon(leaf.panel),
          h("span", "name", key),
          h("span", "muted", shape),
        ),
      );
    }
    const inner = group.filter((one) => one.path.length > depth + 1);
    if (!inner.length) continue;
    const path = JSON.stringify(inner[0].path.slice(0, depth + 1));
    const isUnfolded =
      Boolean(search.value) || toggled.has(path) === chosen.leaves.size > MOST_UNFOLDED;
    const onclick = () => {
      if (!toggled.delete(path)) toggled.add(path);
      changed();
    };
    const count = !isUnfolded && h("span", "muted", String(inner.length));
    yield indented(
      h(
        "button",
        { ariaExpanded: String(isUnfolded), onclick },
        icon("branch"),
        h("span", "name", key),
        count,
      ),
    );
    if (isUnfolded) yield* rows(inner, depth + 1, open);
  }
}

export function renderTree() {
  const open = new Set(view.panels?.map((one) => one.leaf));
  const isNew = listed !== chosen.leaves && watch.leaves([...chosen.leaves.values()]);
  listed = chosen.leaves;
  if (watch.choice(search.value, [...open], [...toggled]) || isNew) {
    const each = [...rows(matches(), 0, open)];
    refill(
      byId("leaves"),
      ...each.slice(0, MOST_ROWS),
      each.length > MOST_ROWS &&
        h("p", "muted", `Search to see the other ${each.length - MOST_ROWS}.`),
      !each.length && search.value && h("p", "muted", "No leaf has that in its name."),
    );
  }
  const each = chosen.contents.map((one) => new Map(one.properties));
  if (!watch.properties(chosen.contents.map((one) => one.properties))) return;
  const keys = [...new Set(each.flatMap((one) => [...one.keys()]))];
  byId("about").hidden = !keys.length;
  const entries = keys.slice(0, MOST_ROWS).flatMap((key) => {
    const values = each.map((one) => one.get(key) ?? "–");
    const differs = new Set(values).size > 1;
    const text = differs ? values.join(" | ") : values[0];
    return [
      h("dt", { title: key }, key),
      h("dd", { title: text, className: differs ? "differs" : "" }, text),
    ];
  });
  refill(byId("properties"), ...entries);
}
