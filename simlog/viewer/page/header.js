/** The top bar: which runs are shown, how they are compared, and the page's own buttons. */

import { byId, h, iconButton, refill, select, setText, swatch, watcher } from "./dom.js";
import { briefNames } from "./format.js";
import { showParting } from "./parting.js";
import { chosen, library, toggleRun } from "./runs.js";
import { say, update, view, writeUrl } from "./state.js";
import { toggleTheme } from "./theme.js";
import { untimed } from "./timeline.js";

const hasChanged = watcher();
const tolerance = /** @type {HTMLInputElement} */ (byId("tolerance"));

byId("toggle-runs").onclick = () => update(view, { table: !view.table });
byId("toggle-side").onclick = () => document.body.classList.toggle("flipped");
byId("difference").onclick = () => update(view, { difference: view.difference ? undefined : true });
byId("theme").onclick = toggleTheme;
byId("parting").onclick = () => {
  const value = Number(tolerance.value);
  if (value >= 0 && Number.isFinite(value)) showParting(value);
  else say("The tolerance must be a number from 0.");
};
byId("share").onclick = async () => {
  writeUrl();
  try {
    await navigator.clipboard.writeText(location.href);
    say(
      "The link to this view is copied. It holds the token, so whoever has it can read the runs.",
    );
  } catch {
    say(`The browser does not let the page copy. The link is ${location.href}`);
  }
};

export function renderHeader() {
  const count = library.names?.length ?? 0;
  const { runs, table, difference, by } = view;
  if (!hasChanged(library.title, count, runs, chosen.names, table, difference, by, untimed()))
    return;
  document.title = [runs.join(", "), "simlog"].filter(Boolean).join(" · ");
  setText(byId("title"), library.title);
  byId("title").title = library.title;
  setText(byId("run-count"), String(count));
  byId("toggle-runs").ariaPressed = String(Boolean(table));
  byId("toggle-runs").hidden = count < 2 && !table;
  refill(byId("chips"), ...briefNames(runs).map((brief, n) => chip(runs[n], brief)));
  byId("comparing").hidden = chosen.names.length < 2;
  byId("difference").ariaPressed = String(Boolean(difference));
  /** @type {[string, string][]} */
  const ways = [
    ["", "by time"],
    ["frame", "by frame"],
  ];
  const matching = select("Match frames", ways, by ?? "", (one) =>
    update(view, { by: one || undefined }),
  );
  refill(byId("matching"), untimed() ? h("span", "muted", "by frame") : matching);
}

/** @type {(name: string, brief: string) => HTMLElement} */
function chip(name, brief) {
  if (view.runs.length === 1)
    return h("span", { className: "chip", title: name }, h("bdi", {}, name));
  const index = chosen.names.indexOf(name);
  const onclick = () => update(view, { runs: [name, ...view.runs.filter((one) => one !== name)] });
  return h(
    "span",
    "chip",
    index >= 0 && swatch(index),
    h("button", { title: `Compare the others with ${name}`, onclick }, h("bdi", {}, brief)),
    index === 0 && h("span", "muted", "base"),
    iconButton("close", `Remove ${name}`, () => toggleRun(name)),
  );
}
