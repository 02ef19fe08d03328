// Drawing the traces. `view` is the Viewer: what is on show, and where.

import { box, colour, context, font, timeTicks, write } from "./canvas.js";
import { clamp } from "../dom.js";

export const GUTTER = 92;
export const AXIS = 24;
export const PADDING = 14; // above the first row and below the last
export const LABEL_HEIGHT = 9; // the least
export const DENSE = 32; // samples in a column, from which a trace is a band
const SHADES = {
  loud: "loud-pale",
  lost: "lost-pale",
  rejected: "rejected-pale",
  "rejected in the file": "grid",
};
const OVERSHOOT = 2.5; // rows, so that one wild channel does not hide the others

export function drawTraces(canvas, view, tiles) {
  const pen = context(canvas, view.width, view.height);
  const rows = view.rowsOnShow;
  pen.save();
  pen.rect(GUTTER, AXIS, view.width, view.height);
  pen.clip();
  shadeMarks(pen, view, rows);
  for (const row of rows) shadeRebuilt(pen, view, tiles, row);
  for (const [sample] of ticksOf(view)) rule(pen, view, "grid", sample);
  for (const join of view.outline.joins) rule(pen, view, "electrode", join);
  const isRepaired = (row) => tiles.some((tile) => tile.rebuilt(row));
  // All originals come first, or one would cover its neighbour's repair.
  for (const row of view.overlay ? rows.filter(isRepaired) : [])
    drawRow(pen, view, tiles, row, "before", [["original", true]]);
  const plain = view.step < DENSE ? "ink" : "quiet";
  for (const row of rows) {
    const recorded = [view.marks.whole.has(row) ? "marked" : plain, false];
    const parts = isRepaired(row) ? [recorded, ["rebuilt", true]] : [recorded];
    drawRow(pen, view, tiles, row, "after", parts);
  }
  drawAnnotations(pen, view);
  drawPointedAt(pen, view);
  drawSelection(pen, view);
  pen.restore();
  for (const row of rowsToName(view)) drawLabel(pen, view, row);
  drawAxis(pen, view, rows);
}

/** The values of one row that lie in `tiles`, thinned out and sorted. */
export function sorted(tiles, row, which) {
  const values = tiles.flatMap((tile) => [
    ...tile[which](row).filter((_, index) => index % 7 === 0),
  ]);
  return Float32Array.from(values.filter(Number.isFinite)).sort();
}

const ticksOf = (view) => timeTicks(view.start, view.stop, view.width - GUTTER, view.outline);

function rule(pen, view, name, sample) {
  if (sample < view.start || sample > view.stop) return;
  box(pen, name, Math.round(view.x(sample)), AXIS, 1, view.height);
}

/** A row of null stands for all. */
function shade(pen, view, name, row, start, stop) {
  if (stop < view.start || start > view.stop) return;
  const [left, right] = [Math.max(start, view.start), Math.min(stop, view.stop)].map((at) =>
    view.x(at),
  );
  const [top, height] =
    row === null ? [AXIS, view.height] : [view.y(row) - view.rowHeight / 2, view.rowHeight];
  box(pen, name, left, top, Math.max(1, right - left), height);
}

function shadeMarks(pen, view, rows) {
  for (const [state, ...run] of view.stretches) shade(pen, view, SHADES[state], ...run);
  for (const span of view.suspected) shade(pen, view, "suspect-shade", ...span);
  for (const row of rows)
    if (view.marks.whole.has(row)) shade(pen, view, "marked-pale", row, 0, Infinity);
  for (const span of view.marks.spans) shade(pen, view, "marked-pale", ...span);
}

function shadeRebuilt(pen, view, tiles, row) {
  for (const tile of tiles) {
    const flags = tile.rebuilt(row);
    for (let from = flags ? flags.indexOf(1) : -1; from >= 0;) {
      const to = flags.includes(0, from) ? flags.indexOf(0, from) : flags.length;
      const [start, stop] = [from, to].map((column) => tile.start + column * tile.step);
      shade(pen, view, "rebuilt-pale", row, start, stop + tile.step / 2);
      from = flags.indexOf(1, to);
    }
  }
}

/**
 * A large swing leaves the row's band. Flattened, it would look like a saturated amplifier. A trace
 * that is nearly always that large keeps to its row, or it would hide its neighbours.
 * Each of `parts` is a colour, and whether it is for the columns that were rebuilt.
 */
function drawRow(pen, view, tiles, row, which, parts) {
  const values = sorted(tiles, row, which);
  const quartile = (number) => values[Math.floor((number * values.length) / 4)];
  // Unfiltered, a slow drift is as wide, but it is a thin line that hides nothing.
  const isWild = view.filter !== "none" && quartile(3) - quartile(1) > OVERSHOOT * view.gain;
  const reach = (isWild ? 0.45 : OVERSHOOT) * view.rowHeight;
  pen.save();
  pen.beginPath();
  pen.rect(0, Math.round(view.y(row) - reach), view.width, Math.round(2 * reach));
  pen.clip();
  for (const [name, rebuilt] of parts) stroke(pen, view, tiles, row, name, which, rebuilt);
  pen.restore();
}

/** Draw the columns that were rebuilt, or those that were not, each joined to the one before. */
function stroke(pen, view, tiles, row, name, which, rebuilt) {
  const values = view.filter === "none" ? sorted(tiles, row, which) : [];
  const level = values[values.length >> 1] ?? 0;
  const [middle, reach] = [view.y(row), 4 * OVERSHOOT * view.rowHeight];
  const scale = (view.polarity * view.rowHeight) / view.gain;
  const pixels = (view.width - GUTTER) / view.length;
  let [lastX, lastY, drawing, next] = [NaN, NaN, false, 0];
  pen.beginPath();
  for (const tile of tiles) {
    const [samples, flags, { start, step }] = [tile[which](row), tile.rebuilt(row), tile];
    if (start !== next) [lastY, drawing] = [NaN, false];
    next = start + tile.columns * step;
    const first = 2 * Math.max(0, Math.floor((view.start - start) / step) - 1);
    const last = Math.min(samples.length, 2 * Math.ceil((view.stop - start) / step) + 2);
    for (let index = first; index < last; index += step === 1 ? 2 : 1) {
      const x = GUTTER + (start + (index * step) / 2 - view.start) * pixels;
      const y = middle - clamp((samples[index] - level) * scale, -reach, reach);
      const wanted = Boolean(flags && flags[index >> 1]) === rebuilt && !Number.isNaN(y + lastY);
      if (wanted && !drawing) pen.moveTo(lastX, lastY);
      if (wanted) pen.lineTo(x, y);
      lastX = x;
      lastY = y;
      drawing = wanted;
    }
  }
  pen.strokeStyle = colour(name);
  // Lines of one device pixel are drawn many times faster than wider ones.
  pen.lineWidth =
    name === "rebuilt" && view.rowHeight > 14 && view.step < 8
      ? 1.3
      : 0.95 / Math.min(devicePixelRatio, 1.4);
  pen.lineJoin = "bevel";
  pen.stroke();
}

function drawAnnotations(pen, view) {
  let [free, previous] = [0, 0];
  const { annotations, sfreq, epoch_length: inEpochs } = view.outline;
  for (const [number, [onset, end, name]] of annotations.entries()) {
    const [start, stop] = [onset, end].map((time) => time * sfreq);
    if (stop < view.start || start > view.stop) continue;
    const text = inEpochs ? `epoch ${number} · event ${name}` : name;
    const x = Math.round(view.x(Math.max(start, view.start)));
    box(pen, "note", x, view.height - 2, Math.max(1, view.x(Math.min(stop, view.stop)) - x - 2), 2);
    pen.globalAlpha = 0.35;
    if (x > previous + 12) rule(pen, view, "note", start); // crowded, they would hide the traces
    pen.globalAlpha = 1;
    previous = x;
    if (x < free || (inEpochs && view.x(stop) - x < 20)) continue;
    const room = Math.min(pen.measureText(text).width, 160);
    pen.globalAlpha = 0.88;
    box(pen, "paper", x + 1, view.height - 17, room + 8, 15);
    pen.globalAlpha = 1;
    write(pen, "note", text, x + 5, view.height - 9, "left", 160);
    free = x + room + 12;
  }
}

/** A frame around the span last gone to. One without rows is on all. */
function drawPointedAt(pen, view) {
  if (!view.pointedAt) return;
  const { rows, start, stop } = view.pointedAt;
  const [left, right] = [start, stop].map((at) => clamp(view.x(at), 0, view.width + 2));
  const frames = rows.map((row) => [view.y(row) - view.rowHeight / 2, view.rowHeight]);
  [pen.strokeStyle, pen.lineWidth] = [colour("quiet"), 1];
  pen.setLineDash([3, 3]);
  for (const [top, height] of rows.length ? frames : [[0, view.height + 2]])
    pen.strokeRect(left, top, right - left, height);
}

function drawSelection(pen, view) {
  if (!view.selection) return;
  const { rows, start, stop } = view.selection;
  pen.globalAlpha = 0.22;
  for (const row of rows) shade(pen, view, "marked", row, start, stop);
}

/** Where rows are thinner than their names: the current one, then those that stand out. */
export function rowsToName(view) {
  const rank = (row) => (row === view.row ? 2 : view.looks[row] ? 1 : 0);
  const named = [];
  for (const row of view.rowsOnShow.sort((a, b) => rank(b) - rank(a))) {
    const apart = (other) => Math.abs(row - other) * view.rowHeight >= LABEL_HEIGHT;
    if (named.every(apart)) named.push(row);
  }
  return named;
}

function drawLabel(pen, view, row) {
  const [y, height, look] = [view.y(row), view.rowHeight, view.looks[row]];
  if (row === view.row) {
    box(pen, "grid", 0, y - height / 2, GUTTER - 2, height);
    box(pen, "ink", 0, y - height / 2, 3, height);
  }
  pen.font = font(look ? 700 : 400, clamp(height, LABEL_HEIGHT, 12));
  pen.fillStyle = colour(look?.split(" ")[0] ?? "ink");
  pen.textAlign = "right";
  pen.fillText(view.labels[row], GUTTER - 10, y, GUTTER - 16);
}

function drawAxis(pen, view, rows) {
  box(pen, "paper", 0, 0, view.width, AXIS);
  box(pen, "line", 0, AXIS - 1, view.width, 1);
  pen.font = font();
  const total = view.outline.channels.length;
  if (rows.length < total)
    write(pen, "quiet", `${rows[0] + 1}–${rows.at(-1) + 1} of ${total}`, 6, AXIS / 2);
  for (const [sample, label] of ticksOf(view)) {
    const x = view.x(sample);
    if (x < view.width - 44) write(pen, "quiet", label, x + 3, AXIS / 2);
    box(pen, "line", Math.round(x), AXIS / 4, 1, AXIS * 0.75);
  }
}
