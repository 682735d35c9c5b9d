/** Other names for a leaf's axes, where the guess or the scene is wrong. They hold in this view. */

import { h } from "./dom.js";
import { isDerived } from "./opening.js";
import { changed, say, view } from "./state.js";

/** @import {Leaf} from "./types.js" */

/** By the number of axes. */
const USUAL = [
  [],
  ["x", "particle", "channel"],
  ["y x", "x y", "particle vector", "vector particle", "x channel", "channel x", "batch x"],
  ["z y x", "x y z", "y x vector", "x y vector", "vector y x", "channel y x", "batch y x"],
  ["z y x vector", "x y z vector", "vector z y x", "batch z y x", "batch channel y x"],
  ["batch z y x vector", "batch channel z y x"],
];

/** @param {Leaf} leaf */
export function axesInput(leaf) {
  const id = `axes-${encodeURIComponent(leaf.name)}`;
  const input = h("input", {
    className: "axes",
    ariaLabel: "Axes",
    title: `A name for each axis of ${leaf.shape.join("×")}. Without any, the scene's hold.`,
    value: view.dims?.[leaf.name] ?? "",
    placeholder: leaf.dims.join(" "),
  });
  input.setAttribute("list", id);
  input.onchange = () => rename(leaf, input.value.split(/[\s,]+/).filter(Boolean));
  const usual = USUAL[leaf.shape.length] ?? [];
  return [input, h("datalist", { id }, ...usual.map((value) => h("option", { value })))];
}

/** @type {(leaf: Leaf, names: string[]) => void} */
function rename({ name, shape }, names) {
  const different = new Set(names.map((one) => one.toLowerCase())).size;
  if (names.length && (names.length !== shape.length || different < names.length)) {
    say(`${name} has the shape ${shape.join("×")}, and needs ${shape.length} different names.`);
    return;
  }
  const others = Object.entries(view.dims ?? {}).filter(([leaf]) => leaf !== name);
  const all = names.length ? [...others, [name, names.join(" ")]] : others;
  view.dims = all.length ? Object.fromEntries(all) : undefined;
  // What was chosen by the old axes means nothing now.
  view.panels = view.panels
    ?.filter((one) => one.leaf !== name || !isDerived(one))
    .map((one) => (one.leaf === name ? { leaf: name, colormap: one.colormap } : one));
  changed();
}
