/** The stored values under the cursor, with all their digits. */

import { byId, h, refill, swatch, watcher } from "./dom.js";
import { feeds, Slot } from "./feed.js";
import { chosen } from "./runs.js";
import { session } from "./state.js";

/** @import {Shares} from "./gestures.js" */
/** @import {Panel} from "./panel.js" */
/** @import {Reading} from "./types.js" */

const GAP = 14; // between the cursor and the box

export const cursor = {
  /** @type {{panel: Panel, cell: number, element: HTMLElement, shares: Shares, isKeyed: boolean} | null} */
  on: null,
};

const [box, cross] = [byId("readout"), byId("cross")];
/** @type {Slot<Reading>} */
const slot = new Slot(feeds.cursor);
const hasChanged = watcher();

/**
 * @param {Panel} panel
 * @param {number} index Of a cell of its figure.
 * @param {Shares} shares
 */
export function probeQuestion(panel, index, shares) {
  const cell = panel.figure?.cells[index];
  if (!cell?.plot) return null;
  const isHistory = panel.kind === "number";
  const view = panel.state.view ?? cell.view;
  return {
    ...panel.question(),
    ...(isHistory ? {} : { at: panel.cuts, column: cell.column.run, view }),
    ask: isHistory ? "instant" : "probe",
    point: cell.plot.point(...shares),
  };
}

export function renderReadout() {
  const on = cursor.on?.element.isConnected ? cursor.on : null;
  slot.want(on && probeQuestion(on.panel, on.cell, on.shares), chosen.revision);
  const reading = slot.answer?.at && !session.lost ? slot.answer : null;
  box.hidden = !reading;
  cross.hidden = !on?.isKeyed;
  if (!on) return;
  if (reading && hasChanged(reading, on.panel.state.leaf)) fill(reading, on.panel);
  const plot = on.element.getBoundingClientRect();
  const [x, y] = [plot.left + plot.width * on.shares[0], plot.top + plot.height * on.shares[1]];
  const left = x + GAP + box.offsetWidth < innerWidth ? x + GAP : x - GAP - box.offsetWidth;
  const top = y + GAP + box.offsetHeight < innerHeight ? y + GAP : y - GAP - box.offsetHeight;
  box.style.translate = `${Math.max(left, 0)}px ${Math.max(top, 0)}px`;
  cross.style.translate = `${x}px ${y}px`;
}

/**
 * @param {Reading} reading
 * @param {Panel} panel
 */
function fill({ index, place, rows, note }, { state, leaf, colourUnits }) {
  const values = rows.flatMap(({ run, difference, values, when }) =>
    values.map(([label, text]) => {
      const whose = chosen.names.length > 1 && swatch(run);
      const name = h("td", "muted", whose, difference && "Δ ", label);
      const units = label === state.colour ? colourUnits : leaf?.units;
      const after = [units, when].map((one) => h("td", "muted", one));
      return h("tr", {}, name, h("td", "exact", text), ...after);
    }),
  );
  refill(
    box,
    h("div", {}, h("b", {}, state.leaf), index && `[${index}]`),
    h("div", "muted", [place, note].filter(Boolean).join(", ")),
    h("table", {}, ...values),
  );
}
