// What the traces and the overview draw with.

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

/** Round times between two, in seconds, with their labels. */
export function ticks(first, last, width) {
  const step = TICKS.find((size) => (size * width) / (last - first) >= 54) ?? TICKS.at(-1);
  const found = [];
  for (let number = Math.ceil(first / step); number * step <= last; number++) {
    const time = Number((number * step).toFixed(2));
    const label = step < 60 ? `${time} s` : step < 3600 ? `${time / 60} min` : `${time / 3600} h`;
    found.push([time, label]);
  }
  return found;
}
