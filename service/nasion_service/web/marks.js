// Marks live in the text of bad_channels and bad_spans, so clicking and typing cannot disagree.

const SPAN = /^([\d.]+(?:e[+-]?\d+)?)\s*[-–]\s*([\d.]+(?:e[+-]?\d+)?)\s*(?::(.+))?$/i;

const items = (text = "") =>
  text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
const fold = (name) => name.toLowerCase().replace(/^eeg\s+|-ref$|[\s.]/g, "");

function rowOf(outline, name) {
  const exact = outline.channels.indexOf(name.trim());
  return exact >= 0 ? exact : outline.channels.findIndex((other) => fold(other) === fold(name));
}

/** A span as [row, start, stop] in samples. A row of null means every channel. */
function parseSpan(outline, item) {
  const [, start, stop, name] = item.match(SPAN) ?? [];
  return [name ? rowOf(outline, name) : null, start * outline.sfreq, stop * outline.sfreq];
}

/** The file's marks with the user's. What cannot be read is left for the service to explain. */
export function allMarks(outline, values) {
  const rows = items(values.bad_channels).map((name) => rowOf(outline, name));
  const spans = items(values.bad_spans).map((item) => parseSpan(outline, item));
  return {
    whole: new Set([...outline.bad_rows, ...rows.filter((row) => row >= 0)]),
    spans: [...outline.spans, ...spans.filter(([row, start, stop]) => row !== -1 && start < stop)],
  };
}

export function toggleChannel(outline, text, row) {
  const others = items(text).filter((name) => rowOf(outline, name) !== row);
  if (others.length === items(text).length) others.push(outline.channels[row]);
  return others.join(", ");
}

export function addSpans(outline, text, rows, start, stop) {
  const seconds = (sample) => Number((sample / outline.sfreq).toFixed(3));
  const span = `${seconds(start)}-${seconds(stop)}`;
  const everywhere = rows.length === outline.channels.length;
  const added = everywhere ? [span] : rows.map((row) => `${span}:${outline.channels[row]}`);
  return [...items(text), ...added].join(", ");
}

/** The text without the spans that cover a cell, or null if none does. */
export function removeSpans(outline, text, row, sample) {
  const kept = items(text).filter((item) => {
    const [own, start, stop] = parseSpan(outline, item);
    return !((own ?? row) === row && start <= sample && sample <= stop);
  });
  return kept.length < items(text).length ? kept.join(", ") : null;
}

/** A job's options as the form spells them. */
export function asText(options) {
  const span = ([start, stop, name]) => `${start}-${stop}${name ? `:${name}` : ""}`;
  const text = (value) => {
    if (Array.isArray(value)) return value.map((v) => (Array.isArray(v) ? span(v) : v)).join(", ");
    if (typeof value !== "object") return String(value);
    return Object.entries(value ?? {})
      .map((pair) => pair.join(":"))
      .join(", ");
  };
  return Object.fromEntries(Object.entries(options).map(([name, value]) => [name, text(value)]));
}
