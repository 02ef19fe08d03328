// The map under the traces: channels by time over the whole recording, and the part on show.

import { clamp, element } from "../dom.js";
import { box, colour, context, timeTicks, write } from "./canvas.js";

const [SIDE, TOP, BELOW] = [16, 6, 18];
const LEAST = 2; // pixels, so that nothing is too short or too thin to see
// The states of a draft and those of display.py, with their colours. A later one covers an earlier.
const COLOURS = {
  "rejected in the file": "electrode",
  suspect: "doubt",
  "mended in a band": "banded",
  mended: "rebuilt",
  doubtful: "doubt",
  marked: "marked",
  broken: "marked",
  loud: "loud",
  lost: "lost",
  rejected: "rejected",
};

/** The sample and the row under a pointer. Beside the map there is no row. */
export function placeUnder(canvas, { offsetX, offsetY }, { n_times: total, channels }) {
  const depth = (offsetY - TOP) / (canvas.clientHeight - TOP - BELOW);
  return {
    sample: clamp((offsetX - SIDE) / (canvas.clientWidth - 2 * SIDE), 0, 1) * total,
    row: depth >= 0 && depth < 1 ? Math.floor(depth * channels.length) : null,
  };
}

/** `map` holds runs, as [state, row, start, stop]. A row of null stands for all. */
export const inLayers = (map) =>
  Object.keys(COLOURS).flatMap((state) => map.filter(([own]) => own === state));

export function legendOf(map) {
  return [...new Set(map.map(([state]) => state))].map((state) => {
    const key = element("span", { className: "key square" }, state);
    key.style.setProperty("--dot", `var(--${COLOURS[state]})`);
    return [key, " "];
  });
}

export function drawOverview(canvas, view) {
  const pen = context(canvas, canvas.clientWidth, canvas.clientHeight);
  const { n_times: total, channels } = view.outline;
  const [width, height] = [canvas.clientWidth - 2 * SIDE, canvas.clientHeight - TOP - BELOW];
  const x = (sample) => SIDE + (Math.min(sample, total) / total) * width;
  const y = (row) => TOP + Math.round((row * height) / channels.length);
  const paint = (name, row, start, stop) => {
    const [top, bottom] = row === null ? [TOP, TOP + height] : [y(row), y(row + 1)];
    box(
      pen,
      name,
      x(start),
      top,
      Math.max(LEAST, x(stop) - x(start)),
      Math.max(LEAST, bottom - top),
    );
  };

  paint("grid", null, 0, total);
  if (view.row !== null) paint("edge", view.row, 0, total);
  for (const [state, ...run] of view.map) paint(COLOURS[state], ...run);
  for (const [sample, label] of timeTicks(0, total, width / 2, view.outline)) {
    const align = x(sample) < SIDE + 20 ? "left" : x(sample) > width - 10 ? "right" : "center";
    write(pen, "quiet", label, x(sample), TOP + height + 11, align);
  }
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 1.5;
  pen.roundRect(x(view.start), TOP - 2, Math.max(4, x(view.stop) - x(view.start)), height + 4, 3);
  pen.stroke();
}
