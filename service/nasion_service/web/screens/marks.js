// Marks by hand live in the text of bad_channels and bad_spans, so clicking and typing cannot disagree.

import { sendJson } from "../api.js";

const SPAN = /^([\d.]+(?:e[+-]?\d+)?)\s*[-–]\s*([\d.]+(?:e[+-]?\d+)?)\s*(?::(.+))?$/i;

export const items = (text = "") =>
  text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);

/** Whether a span, as [row, start, stop], lies on `row` and meets a stretch. */
export const meets = ([own, start, stop], row, [first, last]) =>
  (own ?? row) === row && start < last && first < stop;

/** Reads and rewrites that text for one recording. Only the server knows what a name stands for. */
export class Marks {
  #meanings; // by name: its rows, or why it has none

  constructor(outline, namesUrl) {
    Object.assign(this, { outline, namesUrl });
    this.#meanings = new Map(outline.channels.map((name, row) => [name, [row]]));
  }

  /** Ask about the names in `values` that are new. */
  async learn(values, signal) {
    const names = this.#names(values).filter((name) => !this.#meanings.has(name));
    if (!names.length) return;
    const meanings = await sendJson("POST", this.namesUrl, names, signal);
    names.forEach((name, index) => this.#meanings.set(name, meanings[index]));
  }

  /** Why the first of the names that cannot be marked cannot, if there is one. */
  objection(values) {
    const meanings = this.#names(values).map((name) => this.#meanings.get(name));
    return meanings.find((meaning) => typeof meaning === "string");
  }

  /** The file's marks with the user's. What cannot be read is left for the service to explain. */
  all(values) {
    const rows = items(values.bad_channels).flatMap((name) => this.#rows(name));
    const spans = items(values.bad_spans).flatMap((item) => this.#spans(item));
    return {
      whole: new Set([...this.outline.bad_rows, ...rows]),
      spans: [...this.outline.spans, ...spans.filter(([, start, stop]) => start < stop)],
    };
  }

  withChannelToggled(text, row) {
    const others = items(text).filter((name) => !this.#rows(name).includes(row));
    if (others.length === items(text).length) others.push(this.outline.channels[row]);
    return others.join(", ");
  }

  withSpans(text, rows, stretches) {
    const { channels, sfreq } = this.outline;
    const digits = Math.max(3, Math.ceil(Math.log10(sfreq + 1))); // enough to name the sample
    const seconds = (sample) => Number((sample / sfreq).toFixed(digits));
    const places = rows.length === channels.length ? [""] : rows.map((row) => `:${channels[row]}`);
    const added = stretches.flatMap(([start, stop]) =>
      places.map((place) => `${seconds(start)}-${seconds(stop)}${place}`),
    );
    return [...new Set([...items(text), ...added])].join(", ");
  }

  /** The text without the spans that meet a stretch on `row`, or null if none does. */
  withoutSpans(text, row, stretch) {
    const isHit = (item) => this.#spans(item).some((span) => meets(span, row, stretch));
    const kept = items(text).filter((item) => !isHit(item));
    return kept.length < items(text).length ? kept.join(", ") : null;
  }

  #names({ bad_channels: channels, bad_spans: spans }) {
    const ofSpans = items(spans).map((item) => item.match(SPAN)?.[3]?.trim());
    return [...new Set([...items(channels), ...ofSpans.filter(Boolean)])];
  }

  /** An electrode stands for all its channels. */
  #rows(name) {
    const meaning = this.#meanings.get(name.trim());
    return Array.isArray(meaning) ? meaning : [];
  }

  /** Spans as [row, start, stop] in samples. A row of null means every channel. */
  #spans(item) {
    const [, start, stop, name] = item.match(SPAN) ?? [];
    const [first, last] = [start, stop].map((time) => Math.round(time * this.outline.sfreq));
    const end = Number(start) < stop ? Math.max(last, first + 1) : last;
    return (name ? this.#rows(name) : [null]).map((row) => [row, first, end]);
  }
}
