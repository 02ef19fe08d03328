// What is on show: which stretch, at what scale, and where each cell lies on the screen.

import { connection } from "../api.js";
import { $, clamp, complain, duration, figures } from "../dom.js";
import { darkScheme, shortNames } from "./canvas.js";
import { drawOverview } from "./overview.js";
import { MOST_TILES, Tiles } from "./tiles.js";
import { AXIS, DENSE, GUTTER, LABEL_HEIGHT, PADDING } from "./traces.js";
import { drawTraces, rowsToName, sorted } from "./traces.js";

const GAINS = [-2, -1, 0, 1, 2, 3, 4, 5].flatMap((power) =>
  [1, 1.5, 2, 3, 5, 7].map((step) => step * 10 ** power),
);
const SECONDS = [0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600];
const LABEL_LETTERS = 11;
// A span that is gone to fills between these shares of the view.
const [LEAST_SHARE, MOST_SHARE] = [0.05, 0.8];
const FIRST_SECONDS = 10;
const BY_HAND = "by hand";

export class Viewer {
  outline = null;
  marks = { whole: new Set(), spans: [] };
  looks = []; // by row: marked, rebuilt or suspect
  repairs = [];
  suspected = []; // spans, as [row, start, stop]
  map = []; // runs, as [state, row, start, stop]
  stretches = []; // those of them that are on all rows
  pointedAt = null; // the span last gone to, as { rows, start, stop }
  selection = null;
  row = null;
  onRow = () => {};
  #tiles = null;
  #url = "";
  #frame = 0;
  #fittedFor = null;
  #scroller = $("traces");
  #canvas = this.#scroller.querySelector("canvas");

  constructor() {
    new ResizeObserver(() => this.draw()).observe(this.#scroller);
    this.#scroller.addEventListener("scroll", () => this.draw());
    for (const id of ["rows", "polarity", "overlay"])
      $(id).addEventListener("change", () => this.draw());
    darkScheme.addEventListener("change", () => this.draw());
    connection.addEventListener("back", () => this.outdate());
    $("filter").addEventListener("change", () => this.#connect());
  }

  /** With the same `place`, the view stays where it is: from marking to the repair, and back. */
  open(place, url, outline) {
    if (place !== this.place) {
      const length = FIRST_SECONDS * outline.sfreq;
      Object.assign(this, { place, start: 0, length, gain: null, row: null });
      this.#scroller.scrollTop = 0;
      this.#fittedFor = null;
    }
    if (this.row >= outline.channels.length) this.row = null;
    [this.outline, this.pointedAt] = [outline, null];
    this.labels = shortNames(outline.channels, LABEL_LETTERS);
    $("viewer").inert = $("map").inert = false;
    this.#url = url;
    this.#connect();
    this.moveTo(this.start);
  }

  close() {
    this.#tiles?.close();
    this.outline = null;
    $("viewer").inert = $("map").inert = true;
    this.#scroller.ariaBusy = "true";
  }

  outdate() {
    this.#tiles?.outdate();
    this.draw();
  }

  get stop() {
    return this.start + this.length;
  }

  x(sample) {
    return GUTTER + ((sample - this.start) / this.length) * (this.width - GUTTER);
  }

  y(row) {
    return AXIS + PADDING + (row + 0.5) * this.rowHeight - this.scrolled;
  }

  sampleAt(x) {
    return this.start + clamp((x - GUTTER) / (this.width - GUTTER), 0, 1) * this.length;
  }

  rowAt(y) {
    const row = Math.floor((y - AXIS - PADDING + this.scrolled) / this.rowHeight);
    return clamp(row, 0, this.outline.channels.length - 1);
  }

  /** The row that a pointer means. Where rows are thin, a name covers its neighbours' too. */
  rowUnder(x, y) {
    const distance = (row) => Math.abs(this.y(row) - y);
    const named = x < GUTTER ? rowsToName(this) : [];
    const [nearest] = named.sort((a, b) => distance(a) - distance(b));
    return distance(nearest) <= LABEL_HEIGHT / 2 ? nearest : this.rowAt(y);
  }

  get rowsOnShow() {
    const [first, last] = [this.rowAt(AXIS + 2), this.rowAt(this.height - 2)];
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  }

  moveTo(start, length = this.length) {
    this.length = this.#allowed(length);
    this.start = clamp(start, 0, this.outline.n_times - this.length);
    this.draw();
  }

  /** Keep the sample `about` where it is on the screen. */
  zoom(length, about = this.start + this.length / 2) {
    this.moveTo(about - ((about - this.start) / this.length) * this.#allowed(length), length);
  }

  stepZoom(direction) {
    const seconds = this.length / this.outline.sfreq;
    const next =
      direction > 0
        ? SECONDS.findLast((s) => s < 0.99 * seconds)
        : SECONDS.find((s) => s > 1.01 * seconds);
    if (next) this.zoom(next * this.outline.sfreq);
  }

  stepGain(direction) {
    if (!this.gain) return;
    this.gain = GAINS[GAINS.indexOf(this.gain) - direction] ?? this.gain;
    this.#fittedFor = BY_HAND;
    this.draw();
  }

  /** Now that more is known of which channels are sound, unless the user has chosen the scale. */
  refit() {
    if (this.#fittedFor !== BY_HAND) this.#fittedFor = null;
  }

  /** Make `row` the current one, and scroll it into sight. */
  select(row) {
    this.row = clamp(row, 0, this.outline.channels.length - 1);
    const y = this.y(this.row);
    if (y < AXIS + this.rowHeight / 2 || y > this.height - this.rowHeight / 2)
      this.#scroller.scrollTop += y - this.height / 2;
    this.onRow(this.row);
    this.draw();
  }

  /** The zoom stays if the span fits it. */
  reveal({ rows, start, stop, whole }) {
    this.pointedAt = whole ? null : { rows, start, stop };
    if (!whole) {
      const fitted = (length) =>
        clamp(length, (stop - start) / MOST_SHARE, (stop - start) / LEAST_SHARE);
      const stays = fitted(this.length) === this.length;
      const length = this.#allowed(
        stays ? this.length : fitted(FIRST_SECONDS * this.outline.sfreq),
      );
      this.moveTo((start + stop - length) / 2, length);
    }
    if (rows.length) this.select(rows[0]);
  }

  draw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.outline && this.#scroller.clientWidth > GUTTER) this.#paint();
    });
  }

  #allowed(length) {
    const { n_times: total, longest_read: longest } = this.outline;
    return Math.min(Math.max(length, 16), total, MOST_TILES * longest);
  }

  #connect() {
    this.#tiles?.close();
    this.#scroller.ariaBusy = "true";
    this.filter = $("filter").value;
    this.#tiles = new Tiles(
      `${this.#url}&filter=${this.filter}`,
      this.outline,
      () => this.draw(),
      complain,
    );
    this.draw();
  }

  #measure() {
    const rows = this.outline.channels.length;
    this.height = this.#scroller.clientHeight;
    this.rowHeight = (this.height - AXIS - 2 * PADDING) / Math.min(rows, Number($("rows").value));
    this.#canvas.style.height = `${this.height}px`;
    this.#canvas.parentNode.style.height = `${Math.floor(AXIS + rows * this.rowHeight + 2 * PADDING)}px`;
    this.width = this.#scroller.clientWidth;
    this.scrolled = this.#scroller.scrollTop;
    this.step = 2 ** Math.max(0, Math.round(Math.log2(this.length / (this.width - GUTTER))));
    this.polarity = Number($("polarity").value);
    this.overlay = $("overlay").checked;
  }

  #paint() {
    this.#measure();
    const { tiles, complete, current } = this.#tiles.view(this.start, this.stop, this.step);
    // Far out, a column spans the extremes of seconds, and the same scale would be all ink.
    const zoom = Math.max(this.step, DENSE / 2);
    if (![zoom, BY_HAND].includes(this.#fittedFor) && tiles[0]?.step === this.step) {
      this.gain = this.#fittingGain(tiles);
      if (complete) this.#fittedFor = zoom;
    }
    drawTraces(this.#canvas, this, this.gain ? tiles : []);
    drawOverview($("overview"), this);
    this.#scroller.ariaBusy = String(!current);
    $("shown-time").value = duration(this.length / this.outline.sfreq);
    $("shown-gain").value =
      this.gain >= 1000 ? `${figures(this.gain / 1000, 2)} mV` : `${figures(this.gain ?? 0, 2)} µV`;
  }

  /** The scale at which a typical sound channel fills its row. */
  #fittingGain(tiles) {
    const rows = [...this.outline.channels.keys()];
    const sound = rows.filter((row) => !this.looks[row]);
    const swings = (sound.length < 3 ? rows : sound).map((row) => {
      const values = sorted(tiles, row, "after");
      return values[Math.floor(0.97 * values.length)] - values[Math.floor(0.03 * values.length)];
    });
    const lively = Float64Array.from(swings.filter((swing) => swing > GAINS[0])).sort();
    return (
      GAINS.find(
        (gain) => gain >= (this.step < DENSE ? 1.3 : 2) * (lively[lively.length >> 1] ?? 50),
      ) ?? GAINS.at(-1)
    );
  }
}
