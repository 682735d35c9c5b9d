/** One leaf on the board. It asks for what it shows, and draws the answer. */

import { controlsOf, Sliders, showLimits } from "./controls.js";
import { cutOver } from "./cutting.js";
import { h, place, refill, setText, watcher } from "./dom.js";
import { feeds, Slot } from "./feed.js";
import { arrange, Figure } from "./figure.js";
import { plotElement } from "./gestures.js";
import { isDerived } from "./opening.js";
import { aspectOf } from "./plot.js";
import { chosen, company, currentFrame } from "./runs.js";
import { changed, session, update } from "./state.js";
import { theme } from "./theme.js";
import { now } from "./timeline.js";

/** @import {Outline} from "./figure.js" */
/** @import {PanelState} from "./state.js" */
/** @import {ByAxis, Picture, Pin, Question} from "./types.js" */

const MOST_PIXELS = 2048; // along one side of a plot

/** @param {PanelState} state */
function labelOf({ leaf, pin, line, mode }) {
  if (pin) return `History of ${leaf}`;
  if (line) return `Cut through ${leaf}`;
  return mode === "norms" ? `Difference of ${leaf}` : leaf;
}

export class Panel {
  /** @type {Figure | null} */
  figure = null;
  canvas = h("canvas");
  /** @type {Slot<Picture>} Of one frame. */
  #still = new Slot(feeds.frame);
  /** @type {Slot<Picture>} Over time. */
  #history = new Slot(feeds.scans);
  /** @type {Slot<{texts: {text: string, note: string, when: string}[]}>} */
  #text = new Slot(feeds.frame);
  /** @type {Slot<{done: number, scales?: unknown[]}>} */
  #range = new Slot(feeds.scans);
  /** The last scales of the whole run, which serve while it is read anew. */
  #steady = { question: "", scales: /** @type {unknown[]} */ ([]) };
  #size = { width: 0, height: 0 };
  #head = h("header");
  #value = h("output", "value");
  #plots = h("div");
  #words = h("div", "words");
  #progress = h("progress", { ariaLabel: "Frames read" });
  #sliders = new Sliders(this);
  #watch = { head: watcher(), words: watcher(), figure: watcher(), paint: watcher() };
  #isPaintDue = false;

  /** @param {PanelState} state */
  constructor(state) {
    this.state = state;
    const body = h("div", "body", this.canvas, this.#plots, this.#words, this.#progress);
    this.element = h("section", "panel", this.#head, body, this.#sliders.element);
    this.element.ariaLabel = labelOf(state);
    for (const event of ["pointerdown", "focusin"]) {
      this.element.addEventListener(event, () => update(session, { focus: state.leaf }));
    }
    new ResizeObserver(() => {
      this.#size = { width: body.clientWidth, height: body.clientHeight };
      changed();
    }).observe(body);
  }

  get leaf() {
    return chosen.leaves.get(this.state.leaf);
  }

  /** Like the leaf's `panel`, but a history is a number, a cut a line, and space against time a plane. */
  get kind() {
    const kind = this.leaf?.panel ?? "text";
    if (isDerived(this.state) && kind !== "text") return this.state.line ? "line" : "number";
    return kind === "line" && this.state.mode === "spacetime" ? "spacetime" : kind;
  }

  /** Those of the leaf that colours its particles. */
  get colourUnits() {
    return chosen.leaves.get(this.state.colour ?? "")?.units;
  }

  get isPicture() {
    return !["number", "line", "text"].includes(this.kind);
  }

  get canBeCut() {
    return ["plane", "volume", "mesh"].includes(this.kind) && !this.slot.answer?.plain;
  }

  get slot() {
    return this.kind === "number" || this.kind === "spacetime" ? this.#history : this.#still;
  }

  /** Whether it has yet to get its first answer. */
  get isWaiting() {
    const slot = this.kind === "text" ? this.#text : this.slot;
    return Boolean(this.leaf) && this.element.isConnected && !slot.asked;
  }

  /** @returns {Outline} */
  get outline() {
    const { runs, difference } = company();
    const picture = this.slot.answer;
    const charts = difference && this.state.mode !== "norms" ? 2 : 1;
    if (!this.isPicture) return { columns: charts, views: 1, bars: 0, aspect: 0 };
    const tile = picture?.columns.find((one) => one.tiles.length)?.tiles[0];
    return {
      columns: runs.length + (difference ? runs.length - 1 : 0),
      views: this.leaf?.views ?? 1,
      bars: Number(!picture?.plain) + Number(difference),
      aspect: tile ? aspectOf(tile, {}) : 1,
    };
  }

  /** @returns {ByAxis} Where its slices lie, whether the user or the server chose that. */
  get cuts() {
    const sliders = this.slot.answer?.sliders ?? [];
    return { ...Object.fromEntries(sliders.map((one) => [one.name, one.index])), ...this.state.at };
  }

  /** @returns {Question} */
  question() {
    const { state, kind } = this;
    const { room } = arrange(this.outline, this.#size.width, this.#size.height);
    const density = session.playing ? 1 : devicePixelRatio;
    return {
      ...this.#colouring(),
      ask: kind === "number" ? "series" : "picture",
      frame: this.slot === this.#still ? currentFrame() : undefined,
      mode: state.mode,
      line: state.line,
      view: state.view,
      logx: state.logx,
      over: state.over,
      at: state.at,
      pin: state.pin,
      zoom: state.zoom,
      size: room.map((side) => Math.min(Math.floor(side * density), MOST_PIXELS)),
    };
  }

  /** The part of a question that decides the scale. */
  #colouring() {
    const { leaf, part, colour, colormap, range } = this.state;
    const isMeanOfIntegers =
      this.state.mode?.startsWith("mean") && /int|bool/.test(this.leaf?.type ?? "");
    const stretch =
      this.state.stretch ?? (this.kind === "line" || isMeanOfIntegers ? "linear" : undefined);
    const limits = Array.isArray(range) ? range : undefined;
    return {
      ...company(),
      leaf,
      part,
      colour,
      colour_units: this.colourUnits,
      colormap,
      stretch,
      limits,
    };
  }

  /** @param {Pin} [pin] The place whose history another panel shows. */
  render(pin) {
    const isShown = Boolean(this.leaf) && this.element.isConnected && this.#size.width > 0;
    const { state, kind } = this;
    const hasText = isShown && (kind === "text" || (kind === "number" && !isDerived(state)));
    const text = { ...company(), ask: "text", leaf: state.leaf, frame: currentFrame() };
    this.#text.want(hasText ? text : null, chosen.revision);
    const scales = this.#scales(isShown && kind !== "text" && kind !== "number");
    for (const slot of [this.#still, this.#history]) {
      const isUsed = isShown && kind !== "text" && slot === this.slot;
      slot.want(
        isUsed ? { ...this.question(), scales, pin: state.pin ?? pin } : null,
        chosen.revision,
      );
    }

    const picture = this.slot.answer;
    const options = { ...state, at: null, zoom: Boolean(state.zoom), runs: chosen.names.length };
    if (
      this.#watch.head(
        options,
        kind,
        this.leaf?.parts,
        this.leaf?.units,
        this.leaf?.dims,
        chosen.leaves.size,
      )
    ) {
      controlsOf(this, this.#head, this.#value);
    }
    showLimits(this, this.#head);
    const texts = this.#text.answer?.texts ?? [];
    const values = texts.map(({ text, when }) => (when ? `${when}: ${text}` : text || "–"));
    setText(this.#value, kind === "number" ? values.join("  |  ") : "");
    this.#sliders.render(picture?.sliders ?? []);
    this.#renderWords();
    const done = Math.min(picture?.done ?? 1, this.#range.answer?.done ?? 1);
    Object.assign(this.#progress, { hidden: done === 1, value: done });
    this.#renderFigure(picture);
  }

  /** @param {boolean} isWanted */
  #scales(isWanted) {
    if (!isWanted || this.state.range === "frame") {
      this.#range.want(null);
      return undefined;
    }
    const question = { ...this.#colouring(), ask: "range" };
    this.#range.want(question, chosen.revision);
    const { answer, asked } = this.#range;
    if (answer?.scales) this.#steady = { question: JSON.stringify(asked), scales: answer.scales };
    return this.#steady.question === JSON.stringify(question) ? this.#steady.scales : undefined;
  }

  #renderWords() {
    const isText = this.kind === "text";
    const absence = this.leaf ? "" : `There is no leaf “${this.state.leaf}” here.`;
    const error = absence || (isText ? this.#text : this.slot).error;
    const texts = (isText && this.#text.answer?.texts) || [];
    if (!this.#watch.words(error, texts, this.isWaiting)) return;
    this.#words.hidden = !error && !texts.length && !this.isWaiting;
    refill(
      this.#words,
      error && h("p", { className: "failure", role: "alert" }, error),
      this.isWaiting && h("p", "waiting", "Reading…"),
      ...texts.flatMap(({ text, note, when }, n) => [
        texts.length > 1 && h("h3", {}, chosen.names[n] ?? ""),
        h("pre", {}, text),
        ...[when, note].map((line) => line && h("p", "muted", line)),
      ]),
    );
  }

  /** @param {Picture | null} picture */
  #renderFigure(picture) {
    const { zoom = {} } = this.state;
    const isNew =
      this.#watch.figure(zoom, this.#size) || picture !== (this.figure?.picture ?? null);
    if (isNew) {
      const runs = /** @type {string[]} */ (this.slot.asked?.runs);
      this.figure =
        picture && new Figure(picture, { outline: this.outline, runs, zoom, ...this.#size });
      const [cells, elements] = [this.figure?.cells ?? [], this.#plots.children];
      while (elements.length > cells.length) elements[cells.length].remove();
      for (const [n, { box, plot }] of cells.entries()) {
        if (n === elements.length) this.#plots.append(plotElement(this, n));
        const element = /** @type {HTMLElement} */ (elements[n]);
        place(element, box);
        element.ariaDescription = plot?.tile.note ?? cells[n].column.error;
      }
    }
    const moment = this.slot === this.#history ? now() : null;
    if ((this.#watch.paint(moment, cutOver(this), theme.isDark) || isNew) && !this.#isPaintDue) {
      this.#isPaintDue = true;
      requestAnimationFrame(() => this.#paint());
    }
  }

  #paint() {
    this.#isPaintDue = false;
    this.paintOn(this.canvas, devicePixelRatio);
    this.canvas.dataset.frame = String(this.slot.asked?.frame ?? "");
  }

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {number} density
   * @param {number} [heading] Room to leave above the figure.
   */
  paintOn(canvas, density, heading = 0) {
    const [width, height] = [this.#size.width, this.#size.height + heading];
    const [across, up] = [width, height].map((side) => Math.round(side * density));
    if (canvas.width !== across || canvas.height !== up) {
      Object.assign(canvas, { width: across, height: up });
    }
    const context = /** @type {CanvasRenderingContext2D} */ (
      canvas.getContext("2d", { alpha: false })
    );
    context.setTransform(density, 0, 0, density, 0, heading * density);
    context.fillStyle = theme.colours.paper;
    context.fillRect(0, -heading, width + 1, height + 1);
    const units = this.leaf?.units ?? "";
    this.figure?.draw(context, [this.colourUnits ?? units, `Δ ${units}`], now());
    this.figure?.drawCut(context, cutOver(this));
    return context;
  }
}
