/** The top bar: which runs are shown, how they are compared, and the page's own buttons. */

import { byId, h, iconButton, refill, select, setText, swatch, watcher } from "./dom.js";
import { showParting } from "./parting.js";
import { chosen, library, toggleRun } from "./runs.js";
import { say, update, view, writeUrl } from "./state.js";
import { toggleTheme } from "./theme.js";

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
  const isTimed = chosen.contents.every((one) => one.end !== null);
  if (
    !hasChanged(
      library.title,
      count,
      view.runs,
      chosen.names,
      view.table,
      view.difference,
      view.by,
      isTimed,
    )
  )
    return;
  document.title = [view.runs.join(", "), "simlog"].filter(Boolean).join(" · ");
  setText(byId("title"), library.title);
  byId("title").title = library.title;
  setText(byId("run-count"), String(count));
  byId("toggle-runs").ariaPressed = String(Boolean(view.table));
  byId("toggle-runs").hidden = count < 2 && !view.table;
  const isMany = view.runs.length > 1;
  const chips = view.runs.map((name) => {
    const index = chosen.names.indexOf(name);
    const remove = isMany && iconButton("close", `Remove ${name}`, () => toggleRun(name));
    return h(
      "span",
      { className: "chip", title: name },
      isMany && index >= 0 && swatch(index),
      h("span", {}, name),
      remove,
    );
  });
  refill(byId("chips"), ...chips);
  byId("comparing").hidden = chosen.names.length < 2;
  byId("difference").ariaPressed = String(Boolean(view.difference));
  /** @type {[string, string][]} */
  const ways = [
    ["", "by time"],
    ["frame", "by frame"],
  ];
  const matching = select("Match frames", ways, view.by ?? "", (by) =>
    update(view, { by: by || undefined }),
  );
  refill(byId("matching"), isTimed && matching);
}
