// What the traces and the overview draw with.

import { moment } from "../screens/spans.js";

const style = getComputedStyle(document.documentElement);
export const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const colours = {};
export const colour = (name) =>
  (colours[`${name} ${darkScheme.matches}`] ??= style.getPropertyValue(`--${name}`));
export const font = (weight = 400, size = 11) => `${weight} ${size}px ${style.fontFamily}`;

/** A cleared context that counts in CSS pixels. */
export function context(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = font();
  pen.textBaseline = "middle";
  return pen;
}

export function box(pen, name, x, y, width, height) {
  pen.fillStyle = colour(name);
  pen.fillRect(x, y, width, height);
}

export function write(pen, name, text, x, y, align = "left", room = Infinity) {
  let shown = text;
  for (let keep = text.length - 1; keep > 0 && pen.measureText(shown).width > room; keep--) {
    shown = `${text.slice(0, keep)}…`;
  }
  pen.fillStyle = colour(name);
  pen.textAlign = align;
  pen.fillText(shown, x, y);
}

/** Names of up to about `room` letters. What they all share goes first, since it tells nothing. */
export function shortNames(names, room) {
  if (names.every((name) => name.length <= room)) return names;
  let parts = names.map((name) => name.split(/(?<=[\s_.:])|(?=-)/));
  const shared = (end) => parts.every((own) => own.length > 1 && own.at(end) === parts[0].at(end));
  while (shared(0)) parts = parts.map((own) => own.slice(1));
  while (shared(-1)) parts = parts.map((own) => own.slice(0, -1));
  const half = Math.floor(room / 2);
  return parts
    .map((own) => own.join(""))
    .map((name) => (name.length > room ? `${name.slice(0, half)}…${name.slice(-half)}` : name));
}

const TICKS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 21600, 86400,
];
const ROUND_COUNTS = [0, 1, 2, 3, 4, 5, 6].flatMap((power) =>
  [1, 2, 5].map((n) => n * 10 ** power),
);
const TICK_PIXELS = 60; // the least room for a label

const multiples = (first, last, step) =>
  Array.from(
    { length: Math.floor(last / step) - Math.ceil(first / step) + 1 },
    (_, k) => (Math.ceil(first / step) + k) * step,
  );

/** Round times between two samples, as [sample, label]. In epochs they count from each event. */
export function timeTicks(first, last, width, clock) {
  const { sfreq, epoch_length: length, epoch_tmin: tmin } = clock;
  const least = (TICK_PIXELS * (last - first)) / width; // samples
  const step = TICKS.find((size) => size * sfreq >= least) ?? TICKS.at(-1);
  if (!length) {
    const [unit, size] = step < 60 ? ["s", 1] : step < 3600 ? ["min", 60] : ["h", 3600];
    const label = (time) => `${Number((time / size).toFixed(2))} ${unit}`;
    return multiples(first / sfreq, last / sfreq, step).map((time) => [time * sfreq, label(time)]);
  }
  if (2 * step * sfreq > length) {
    const every = ROUND_COUNTS.find((epochs) => epochs * length >= 1.2 * least);
    const epochs = multiples(first / length, (last - 1) / length, every);
    return epochs.map((epoch) => [epoch * length, `epoch ${epoch}`]);
  }
  return multiples(Math.floor(first / length), last / length, 1).flatMap((epoch) =>
    multiples(tmin - 1e-9, tmin + (length - least) / sfreq, step)
      .map((time) => epoch * length + (time - tmin) * sfreq)
      .filter((sample) => first <= sample && sample <= last)
      .map((sample) => [sample, `${moment(sample, clock, epoch)} s`]),
  );
}
