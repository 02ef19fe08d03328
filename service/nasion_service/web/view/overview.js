// The strip under the traces: the whole recording, its marks, and the part on show.

import { box, colour, context, ticks, write } from "./canvas.js";

const [SIDE, TOP, HEIGHT] = [16, 8, 16];

export const sampleUnder = (canvas, offsetX, total) =>
  ((offsetX - SIDE) / (canvas.clientWidth - 2 * SIDE)) * total;

export function drawOverview(canvas, view) {
  const pen = context(canvas, canvas.clientWidth, canvas.clientHeight);
  const { n_times: total, sfreq, rejected } = view.outline;
  const width = canvas.clientWidth - 2 * SIDE;
  const x = (sample) => SIDE + (Math.min(sample, total) / total) * width;
  const band = (name, start, stop) =>
    box(pen, name, x(start), TOP, Math.max(2, x(stop) - x(start)), HEIGHT);

  band("grid", 0, total);
  for (const stretch of rejected) band("electrode", ...stretch);
  for (const [, start, stop] of view.suspected) band("doubt", start, stop);
  for (const [, start, stop] of view.marks.spans) band("original", start, stop);
  for (const { start, stop, whole } of view.repairs) if (!whole) band("rebuilt", start, stop);
  for (const [time, label] of ticks(0, total / sfreq, width / 2)) {
    const align = time === 0 ? "left" : x(time * sfreq) > width - 10 ? "right" : "center";
    write(pen, "quiet", label, x(time * sfreq), TOP + HEIGHT + 11, align);
  }
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 1.5;
  pen.roundRect(x(view.start), TOP - 2, Math.max(4, x(view.stop) - x(view.start)), HEIGHT + 4, 3);
  pen.stroke();
}
