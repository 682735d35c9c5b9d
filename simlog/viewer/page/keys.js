/** The keys of the whole page. Those of a plot are in gestures.js, and index.html lists both. */

import { endCut } from "./cutting.js";
import { byId } from "./dom.js";
import { step, togglePlaying } from "./player.js";
import { chosen } from "./runs.js";
import { say } from "./state.js";

/** @type {(id: string) => () => void} */
const click = (id) => () => document.getElementById(id)?.click();
const tenth = () => Math.ceil(chosen.frames.count / 10);

/** @type {Record<string, () => void>} */
const KEYS = {
  " ": togglePlaying,
  ArrowLeft: () => step(-1),
  ArrowRight: () => step(1),
  PageUp: () => step(-tenth()),
  PageDown: () => step(tenth()),
  Home: () => step(-Infinity),
  End: () => step(Infinity),
  "/": () => byId("search").focus(),
  "?": click("toggle-help"),
  n: click("fault"),
  r: click("toggle-runs"),
  d: click("difference"),
  t: click("theme"),
};

/** @param {EventTarget | null} target The options around it stay open. */
function closeOptions(target) {
  for (const options of document.querySelectorAll("details.options[open]")) {
    if (!(target instanceof Node && options.contains(target))) options.removeAttribute("open");
  }
}

document.addEventListener("pointerdown", (event) => closeOptions(event.target));
// A button that was clicked would otherwise take the space bar from the player.
document.addEventListener("click", (event) => {
  if (event.detail && document.activeElement instanceof HTMLButtonElement)
    document.activeElement.blur();
});
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") {
    if (target instanceof HTMLElement)
      (target.closest("details")?.querySelector("summary") ?? byId("track")).focus();
    closeOptions(null);
    endCut();
    say("");
  }
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  const owners =
    key === " " ? "input, select, button, summary" : "input:not([type=checkbox]), select";
  if (!Object.hasOwn(KEYS, key) || (target instanceof Element && target.matches(owners))) return;
  event.preventDefault();
  KEYS[key]();
});
