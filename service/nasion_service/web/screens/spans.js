// Times and bands in words, and long lists cut short.

import { count, element, figures } from "../dom.js";

const AT_FIRST = 4;

/**
 * Seconds from the first sample or, in epochs, from the event of `epoch`. A `clock` has the fields
 * of `Clock` in wording.py, which names times in the same way for the report and the command.
 */
export function moment(sample, { sfreq, epoch_length: length, epoch_tmin: tmin }, epoch = 0) {
  const seconds = (sample - epoch * (length ?? 0)) / sfreq + (tmin ?? 0);
  return String(Number(seconds.toFixed(3))).replace("-", "−");
}

export function timeOf([start, stop], clock) {
  const length = clock.epoch_length;
  if (!length) return `${moment(start, clock)}–${moment(stop, clock)} s`;
  const [first, last] = [start, stop - 1].map((at) => Math.floor(at / length));
  if (start % length === 0 && stop % length === 0)
    return first === last ? `epoch ${first}` : `epochs ${first}–${last}`;
  const until = first === last ? "" : `epoch ${last}, `;
  return `epoch ${first}, ${moment(start, clock, first)} to ${until}${moment(stop, clock, last)} s`;
}

export const bandOf = ([low, high], { sfreq }) =>
  `${figures(low, 3)}–${figures(Math.min(high ?? Infinity, sfreq / 2), 3)} Hz`;

/** The first few of `entries`, drawn by `draw`, and a button for the rest of `total`. */
export function firstFew(entries, draw, total = entries.length) {
  const unlisted = total > entries.length && `and ${count(total - entries.length, "other")}`;
  const rest = () => [...entries.slice(AT_FIRST).map(draw), unlisted].filter(Boolean);
  if (entries.length <= AT_FIRST + 1) return [entries.slice(0, AT_FIRST).map(draw), rest()];
  const onclick = () => more.replaceWith(...rest());
  const text = `${total - AT_FIRST} more…`;
  const more = element("button", { type: "button", className: "plain more", onclick }, text);
  return [entries.slice(0, AT_FIRST).map(draw), more];
}
