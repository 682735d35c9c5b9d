/** A panel's heading, its options and its sliders. */

import { axesInput } from "./axes.js";
import { startCut } from "./cutting.js";
import { h, icon, iconButton, refill, segments, select, setText, watcher } from "./dom.js";
import { short, within } from "./format.js";
import { cutTo, zoomTo } from "./linking.js";
import { closePanel, isDerived, openCurves } from "./opening.js";
import { chosen } from "./runs.js";
import { saveCsv, savePicture } from "./saving.js";
import { say, update, view } from "./state.js";

/** @import {Panel} from "./panel.js" */
/** @import {Leaf, Slider} from "./types.js" */

const COLOUR_MAPS = [
  "viridis",
  "magma",
  "inferno",
  "cividis",
  "turbo",
  "gray",
  "RdBu_r",
  "coolwarm",
  "PuOr_r",
  "twilight",
  "labels",
];

/** @type {(values: string[]) => [string, string][]} */
const plain = (values) => values.map((one) => [one, one]);

/**
 * @param {Panel} panel
 * @param {HTMLElement} head
 * @param {HTMLElement} value
 */
export function controlsOf(panel, head, value) {
  const { state, leaf, kind } = panel;
  const isDrawn = kind !== "text";
  const options = h("details", { className: "options", open: head.querySelector("details")?.open });
  options.append(
    h("summary", { title: "Scale and options", ariaLabel: "Scale and options" }, icon("sliders")),
  );
  if (leaf)
    options.append(
      h(
        "div",
        "menu",
        ...scaleOptions(panel),
        ...overlays(panel, leaf),
        ...axes(panel, leaf),
        ...saving(panel),
      ),
    );
  options.ontoggle = () => {
    // What was typed and not entered is forgotten.
    for (const input of options.open ? [] : options.querySelectorAll("input"))
      delete input.dataset.isEdited;
    prepareMenu(panel, options);
  };
  refill(
    head,
    h("h2", { title: state.leaf }, state.leaf),
    !panel.isPicture && leaf?.units && h("span", "muted", leaf.units),
    state.place && h("span", "muted", `${state.line ? "from" : "at"} ${state.place}`),
    ...(leaf && isDrawn && kind !== "number" ? choices(panel, leaf) : []),
    leaf?.guessed &&
      leaf.dims.length > 1 &&
      !isDerived(state) &&
      h(
        "button",
        {
          className: "bare muted guess",
          title: "Its axes are guessed. Name them",
          onclick: () => nameAxes(options),
        },
        `${leaf.dims.join(" ")}?`,
      ),
    value,
    h(
      "span",
      "actions",
      state.zoom && iconButton("fit", "Show all (0)", () => zoomTo(panel, null)),
      ...(leaf && isDrawn && !isDerived(state) ? derivations(panel, leaf) : []),
      (isDrawn || Boolean(view.dims?.[state.leaf])) && options,
      iconButton(
        state.alone ? "shrink" : "grow",
        state.alone ? "Show all panels" : "Fill the board",
        () => {
          update(state, { alone: state.alone ? undefined : true });
        },
      ),
      iconButton("close", "Close", () => closePanel(state)),
    ),
  );
  prepareMenu(panel, options);
}

/**
 * The buttons for the curves that can be taken from it.
 * @param {Panel} panel
 * @param {Leaf} leaf
 */
function derivations(panel, leaf) {
  const norms = { leaf: leaf.name, mode: "norms", stretch: "log" };
  const hasNorms = chosen.names.length > 1 && panel.kind !== "number" && !leaf.static;
  const open = () => openCurves(norms, (one) => one.mode === "norms");
  return [
    panel.canBeCut && iconButton("cut", "Cut along a line (Alt + drag)", () => startCut(panel)),
    hasNorms && iconButton("delta", "The difference over time", open),
  ];
}

/**
 * What is drawn of the leaf.
 * @param {Panel} panel
 * @param {Leaf} leaf
 */
function choices({ state }, leaf) {
  /** @type {(mode: string) => void} */
  const setMode = (mode) => update(state, { mode: mode || undefined });
  const found = [];
  if (leaf.parts.length) {
    found.push(
      select("Component", plain(leaf.parts), state.part ?? "", (part) => update(state, { part })),
    );
  }
  if (leaf.panel === "line" && leaf.space.length && !leaf.static) {
    /** @type {[string, string][]} */
    const modes = [
      ["", "curve"],
      ["spacetime", "against time"],
    ];
    found.push(select("Form", modes, state.mode ?? "", setMode));
  }
  if (leaf.panel === "volume" && !state.line) {
    const axes = [...leaf.space].reverse();
    const modes = ["extreme", "greatest", "least", "mean"].flatMap((how) =>
      axes.map(
        (axis) => /** @type {[string, string]} */ ([`${how} ${axis}`, `${how} along ${axis}`]),
      ),
    );
    found.push(select("Projection", modes, state.mode ?? "", setMode));
  }
  if (leaf.panel === "particles") {
    const others = [...chosen.leaves.values()].filter(
      (one) => one.rows === leaf.rows && one.name !== leaf.name,
    );
    const colours = others.map(
      ({ name }) => /** @type {[string, string]} */ ([name, `by ${name}`]),
    );
    /** @type {(colour: string) => void} */
    const setColour = (colour) => update(state, { colour: colour || undefined });
    if (others.length)
      found.push(select("Colour", [["", "one colour"], ...colours], state.colour ?? "", setColour));
  }
  return found;
}

/** @type {(name: string, ...controls: HTMLElement[]) => HTMLElement[]} */
const row = (name, ...controls) => [h("span", "muted", name), h("div", "row", ...controls)];

/** @param {Panel} panel */
function scaleOptions(panel) {
  const { state, kind } = panel;
  const limits = ["Lowest", "Highest"].map((ariaLabel) =>
    h("input", { className: "limit", ariaLabel }),
  );
  const setLimits = () => {
    const [low, high] = limits.map((input) =>
      Number(input.value.replaceAll("−", "-").trim() || Number.NaN),
    );
    if (low < high && Number.isFinite(low) && Number.isFinite(high))
      update(state, { range: [low, high] });
    else say("The limits must be two numbers, lowest first.");
  };
  for (const input of limits) {
    input.title = "Enter sets both limits";
    input.oninput = () => {
      input.dataset.isEdited = "yes";
    };
    input.onkeydown = (event) => {
      if (event.key === "Enter") setLimits();
    };
  }
  /** @type {[string, string][]} */
  const ranges =
    kind === "number"
      ? [["", "Auto"]]
      : [
          ["", "Run"],
          ["frame", "Frame"],
        ];
  const range = Array.isArray(state.range) ? "hand" : (kind !== "number" && state.range) || "";
  /** @type {(chosen: string) => void} */
  const setRange = (one) =>
    one === "hand" ? setLimits() : update(state, { range: one ? "frame" : undefined });
  /** @type {[string, string][]} */
  const stretches = [
    ["", "Auto"],
    ["linear", "Linear"],
    ["log", "Log"],
    ["diverging", "Diverging"],
  ];
  /** @type {(key: "stretch" | "colormap") => (value: string) => void} */
  const set = (key) => (value) => update(state, { [key]: value || undefined });
  const maps = select(
    "Colour map",
    [["", "automatic"], ...plain(COLOUR_MAPS)],
    state.colormap ?? "",
    set("colormap"),
  );
  const across = segments(
    "Horizontal",
    stretches.slice(1, 3),
    state.logx ? "log" : "linear",
    (one) => update(state, { logx: one === "log" || undefined }),
  );
  return [
    ...row("Range", segments("Range", [...ranges, ["hand", "By hand"]], range, setRange)),
    ...row("Limits", ...limits),
    ...row("Scale", segments("Scale", stretches, state.stretch ?? "", set("stretch"))),
    ...(panel.isPicture ? row("Colours", maps) : row("Horizontal", across)),
  ];
}

/**
 * Put it where it fits.
 * @param {Panel} panel
 * @param {HTMLDetailsElement} options
 */
function prepareMenu(panel, options) {
  const menu = options.querySelector("div");
  if (!menu || !options.open) return;
  const { right, top, bottom } = options.getBoundingClientRect();
  const fits = bottom + menu.offsetHeight < innerHeight;
  menu.style.top = `${fits ? bottom + 2 : Math.max(top - 2 - menu.offsetHeight, 0)}px`;
  menu.style.left = `${Math.max(right + 40 - menu.offsetWidth, 0)}px`;
  showLimits(panel, options);
}

/**
 * The boxes hold the limits of the picture, unless the user is typing others.
 * @param {Panel} panel
 * @param {HTMLElement} head
 */
export function showLimits({ slot, state }, head) {
  /** @type {HTMLInputElement[]} */
  const inputs = Array.from(head.querySelectorAll("input.limit"));
  if (inputs.some((input) => input.dataset.isEdited)) return;
  const scale = slot.answer?.scales[0];
  const shown = scale
    ? [scale.low, scale.high].map((end) => within(end, [scale.low, scale.high], 6))
    : [];
  const texts = Array.isArray(state.range) ? state.range.map((end) => short(end, 15)) : shown;
  for (const [n, input] of inputs.entries()) {
    if (input.value !== (texts[n] ?? "")) input.value = texts[n] ?? "";
  }
}

/**
 * @param {Panel} panel
 * @param {Leaf} leaf
 */
function overlays({ state, kind }, leaf) {
  if (!["plane", "volume", "mesh"].includes(kind)) return [];
  const over = state.over ?? [];
  const boxes = [...chosen.leaves.values()]
    .filter((one) => one.panel === "particles" || (one.vector && one.panel === leaf.panel))
    .map(({ name, vector }) => {
      const others = over.filter((one) => one !== name);
      const onchange = () =>
        update(state, { over: over.includes(name) ? others : [...others, name] });
      const box = h("input", { type: "checkbox", checked: over.includes(name), onchange });
      return h("label", {}, box, name, h("span", "muted", vector ? "arrows" : "particles"));
    });
  return boxes.length ? row("Overlay", h("div", "list", ...boxes)) : [];
}

/**
 * @param {Panel} panel
 * @param {Leaf} leaf
 */
function axes({ state }, leaf) {
  const canBeNamed = leaf.dims.length > 0 || Boolean(view.dims?.[leaf.name]);
  return canBeNamed && !isDerived(state) ? row("Axes", ...axesInput(leaf)) : [];
}

/** @param {HTMLDetailsElement} options */
function nameAxes(options) {
  options.open = true;
  /** @type {HTMLElement | null} */ (options.querySelector(".axes"))?.focus();
}

/** @param {Panel} panel */
function saving(panel) {
  const buttons = [h("button", { onclick: () => savePicture(panel) }, "Picture")];
  if (!panel.isPicture) buttons.push(h("button", { onclick: () => saveCsv(panel) }, "CSV"));
  return row("Save", ...buttons);
}

/** They move slices, and outlast the answers that come while one is dragged. */
export class Sliders {
  element = h("footer");
  #panel;
  #hasChanged = watcher();
  /** @type {{input: HTMLInputElement, output: HTMLElement}[]} */
  #parts = [];

  /** @param {Panel} panel */
  constructor(panel) {
    this.#panel = panel;
  }

  /** @param {Slider[]} sliders */
  render(sliders) {
    const panel = this.#panel;
    if (this.#hasChanged(sliders.map(({ name, count }) => [name, count]))) {
      this.#parts = sliders.map(({ name, count }) => {
        const input = h("input", { type: "range", max: String(count - 1), ariaLabel: name });
        input.oninput = () => cutTo(panel, { [name]: input.valueAsNumber });
        return { input, output: h("output") };
      });
      const labels = this.#parts.map(({ input, output }, n) =>
        h("label", {}, sliders[n].name, input, output),
      );
      const release = iconButton("target", "Let the slices find the feature", () =>
        cutTo(panel, null),
      );
      refill(this.element, ...labels, release);
      this.element.hidden = !sliders.length;
    }
    for (const [n, { name, text }] of sliders.entries()) {
      this.#parts[n].input.valueAsNumber = panel.cuts[name];
      setText(this.#parts[n].output, text);
    }
  }
}
