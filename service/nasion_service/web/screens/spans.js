// Spans as a list of times, each of which leads to its place in the traces.

import { count, element } from "../dom.js";

const AT_FIRST = 4;

/** `clock` has the recording's `sfreq` and, for epochs, their `epoch_length` in samples. */
export function timeOf([start, stop], { sfreq, epoch_length: epoch }) {
  const digits = stop - start < sfreq / 10 ? 3 : stop - start < sfreq ? 2 : 1;
  const seconds = (from) =>
    `${[start, stop].map((at) => Number(((at - from) / sfreq).toFixed(digits))).join("–")} s`;
  if (!epoch) return seconds(0);
  const [first, last] = [start, stop - 1].map((at) => Math.floor(at / epoch));
  if (first < last) return `epochs ${first}–${last}`;
  return `epoch ${first}${stop - start < epoch ? `, ${seconds(first * epoch)}` : ""}`;
}

/** The first few of `entries`, drawn by `draw`, and a button for the rest of `total`. */
export function firstFew(entries, draw, total = entries.length) {
  const unlisted = total > entries.length && `and ${count(total - entries.length, "other")}`;
  const rest = () => [...entries.slice(AT_FIRST).map(draw), unlisted].filter(Boolean);
  if (entries.length <= AT_FIRST + 1) return [entries.slice(0, AT_FIRST).map(draw), rest()];
  const onclick = () => more.replaceWith(...rest());
  const text = `${total - AT_FIRST} more…`;
  const more = element("button", { type: "button", className: "plain", onclick }, text);
  return [entries.slice(0, AT_FIRST).map(draw), more];
}

export function times({ channel, spans, n_spans: total }, clock, stage) {
  const link = (span) => {
    const onclick = () => stage.show(channel, span);
    return element("button", { type: "button", className: "plain", onclick }, timeOf(span, clock));
  };
  return element("div", { className: "times" }, firstFew(spans, link, total));
}

/** A summary counts samples of the file's fastest signal, which need not be the EEG on show. */
export function atRate(summary, sfreq) {
  const ratio = sfreq / (summary?.sfreq ?? sfreq);
  if (ratio === 1) return summary;
  const moved = (cells) => ({
    ...cells,
    spans: cells.spans.map((span) => span.map((sample) => Math.round(sample * ratio))),
  });
  return { ...summary, rebuilt: summary.rebuilt.map(moved), suspects: summary.suspects.map(moved) };
}
