/** A panel as a file. */

import { messageOf, request } from "./api.js";
import { byId, h } from "./dom.js";
import { chosen } from "./runs.js";
import { say } from "./state.js";
import { theme } from "./theme.js";

/** @import {Panel} from "./panel.js" */

const HEADING = 30;

/** @type {(blob: Blob, panel: Panel, suffix: string) => void} */
function download(blob, { state, slot }, suffix) {
  const frame = slot.asked?.frame === undefined ? "" : `-${slot.asked.frame}`;
  const link = h("a", {
    href: URL.createObjectURL(blob),
    download: `${state.leaf}${frame}.${suffix}`,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {Panel} panel */
export function savePicture(panel) {
  const { state } = panel;
  const canvas = h("canvas");
  const context = panel.paintOn(canvas, Math.max(devicePixelRatio, 2), HEADING);
  const frame = panel.slot.asked?.frame;
  const time = byId("time").textContent;
  const when = frame !== undefined && [`frame ${frame}`, time].filter(Boolean).join(", ");
  const what = [state.leaf, state.part ?? panel.leaf?.parts[0], state.place && `at ${state.place}`];
  const title = [what.filter(Boolean).join(" "), chosen.names.join(", "), when].filter(Boolean);
  Object.assign(context, { fillStyle: theme.colours.ink, textAlign: "left" });
  context.font = theme.font.replace("11px", "13px");
  context.fillText(title.join("  ·  "), 12, -HEADING / 2 + 2, panel.canvas.clientWidth - 24);
  canvas.toBlob((blob) =>
    blob ? download(blob, panel, "png") : say("The picture is too large to save."),
  );
}

/** @param {Panel} panel */
export async function saveCsv(panel) {
  const question = panel.slot.asked ?? panel.question();
  try {
    download(new Blob([await request("csv", [question])], { type: "text/csv" }), panel, "csv");
  } catch (error) {
    say(messageOf(error));
  }
}
