/** Making elements. Text is only ever appended as text, so no name can become markup. */

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} [properties] Or just its class.
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.filter(Boolean));
}

const CONTROLS = "button, input, select, summary";

/** @type {Element | null} What a pointer is down on. */
let pressed = null;
/** @type {Map<HTMLElement, Child[]>} */
const postponed = new Map();

function release() {
  pressed = null;
  for (const [element, children] of postponed) refill(element, ...children);
  postponed.clear();
}

document.addEventListener(
  "pointerdown",
  ({ target, button }) => {
    // A menu that opens keeps the pointer's release to itself.
    if (target instanceof Element && !button && !target.closest("select")) pressed = target;
  },
  true,
);
for (const type of ["pointerup", "pointercancel"]) {
  document.addEventListener(type, () => setTimeout(release), true); // after the click
}

/**
 * Replace an element's children. The keyboard's focus goes to the control in the same position.
 * While one of them is pressed this waits, since a click on a child that has gone is lost.
 * @param {HTMLElement} element
 * @param {Child[]} children
 */
export function refill(element, ...children) {
  if (element.contains(pressed)) {
    postponed.set(element, children);
    return;
  }
  const controls = () => /** @type {HTMLElement[]} */ ([...element.querySelectorAll(CONTROLS)]);
  const focused = controls().indexOf(/** @type {HTMLElement} */ (document.activeElement));
  element.replaceChildren(...present(children));
  controls()[focused]?.focus({ preventScroll: true });
}

/**
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {HTMLElement} element
 * @param {import("./types.js").Box} box
 */
export function place(element, { left, top, width, height }) {
  const style = { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` };
  Object.assign(element.style, style);
}

/** A function that says whether its arguments differ from those of its last call. */
export function watcher() {
  /** @type {string | undefined} */
  let last;
  return (/** @type {unknown[]} */ ...values) => {
    const before = last;
    last = JSON.stringify(values);
    return last !== before;
  };
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} name A symbol of index.html. */
export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => {
    return document.createElementNS("http://www.w3.org/2000/svg", tag);
  });
  use.setAttribute("href", `#icon-${name}`);
  svg.setAttribute("class", "icon");
  svg.ariaHidden = "true";
  svg.append(use);
  return svg;
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => void} onclick
 */
export function iconButton(name, label, onclick) {
  return h("button", { className: "bare", title: label, ariaLabel: label, onclick }, icon(name));
}

/**
 * @param {string} label
 * @param {[string, string][]} options Each value, with its text.
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function select(label, options, value, choose) {
  const each = options.map(([one, text]) =>
    h("option", { value: one, selected: one === value }, text),
  );
  const element = h("select", { title: label, ariaLabel: label }, ...each);
  element.onchange = () => choose(element.value);
  return element;
}

/**
 * A few buttons, of which one is down.
 * @param {string} label
 * @param {[string, string][]} options
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function segments(label, options, value, choose) {
  const each = options.map(([one, text]) => {
    return h("button", { ariaPressed: String(one === value), onclick: () => choose(one) }, text);
  });
  return h("div", { className: "segments", role: "group", ariaLabel: label }, ...each);
}

/** @param {number} n A run's position. */
export function swatch(n) {
  const element = h("span", "swatch");
  element.style.background = `var(--series-${n})`;
  return element;
}
