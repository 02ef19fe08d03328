// What a person has decided about a draft's suspects and stretches.
//
// The server finds them, and says of each span whether the draft's options would act on it. A
// decision overrules that. Both have the form of `Finding` in decisions.py, in which a span is
// [start, stop, yes]. The preview draws, and the job gets, what `merged` makes of the two.

import { blob, post, sendJson, withJson } from "../api.js";
import { MARK_OPTIONS } from "../screens/history.js";

const KEPT = 32;
const searches = new Map(); // each takes seconds, so it is made once

const identity = ({ channel, kind, reason, whole, hertz }) =>
  JSON.stringify([channel, kind, reason, whole, hertz]);
export const overlap = ([start, stop], [first, last]) => start < last && first < stop;

/** Whether a job with these values acts on what it finds. */
export const acts = (values) => [values.detect, values.reject].includes("true");

/** What a search depends on. Marks by hand count only if the job acts on what it finds. */
export function searchOf({ upload, values }, options) {
  const counts = (name) => values[name] && (acts(values) || !MARK_OPTIONS.includes(name));
  const given = options.searching.filter(counts).map((name) => [name, values[name]]);
  return JSON.stringify([upload, Object.fromEntries(given)]);
}

/** Resolve to the findings of what `searchOf` gave. */
export function findings(search) {
  if (!searches.has(search)) {
    const [upload, values] = JSON.parse(search);
    searches.set(search, sendJson("POST", `/ui/uploads/${upload}/findings`, values));
    searches.get(search).catch(() => searches.delete(search));
    if (searches.size > KEPT) searches.delete(searches.keys().next().value);
  }
  return searches.get(search);
}

/** Resolve once no search is reading that upload. */
export const searchesEnded = (upload) =>
  Promise.allSettled(
    [...searches].filter(([search]) => JSON.parse(search)[0] === upload).map(([, found]) => found),
  );

/** A decision takes the place of what was found of its kind, on its channel and at its time. */
export function merged(found, decisions = []) {
  const all = new Map();
  const add = (one, spans) =>
    all.set(identity(one), { ...one, spans: [...(all.get(identity(one))?.spans ?? []), ...spans] });
  for (const one of found) {
    const isAlike = (other) => ["channel", "kind", "whole"].every((key) => other[key] === one[key]);
    const decided = decisions.filter(isAlike).flatMap(({ spans }) => spans);
    const isOpen = (span) => !decided.some((other) => overlap(span, other));
    add(one, one.spans.filter(isOpen));
  }
  for (const one of decisions) add(one, one.spans);
  for (const { spans } of all.values()) spans.sort(([a], [b]) => a - b);
  return [...all.values()].filter(({ spans }) => spans.length);
}

/** The decisions, with the answer `yes` to some spans of a finding. */
export function decided(decisions = [], finding, spans, yes) {
  const isOwn = (one) => identity(one) === identity(finding);
  const answered = new Set(spans.map(([start, stop]) => `${start} ${stop}`));
  const earlier = decisions.filter(isOwn).flatMap((one) => one.spans);
  const own = [
    ...earlier.filter(([start, stop]) => !answered.has(`${start} ${stop}`)),
    ...spans.map(([start, stop]) => [start, stop, yes]),
  ];
  return [...decisions.filter((one) => !isOwn(one)), { ...finding, spans: own }];
}

const tableOf = (upload, values, some) =>
  blob(`/ui/uploads/${upload}/table`, withJson("POST", { values, findings: some }));

/** A draft's table of marks for its user: every finding with its answer, and the marks by hand. */
export async function wholeTable({ ...draft }, options) {
  const values = { ...draft.values };
  const found = await findings(searchOf(draft, options));
  return tableOf(draft.upload, values, merged(found, draft.decisions));
}

/**
 * What a job gets in place of the decisions: a table, and the other values. Detect and Reject go
 * into the table, since as options they would also act on what was refused.
 */
export async function forJob({ ...draft }, options) {
  const without = (names) =>
    Object.fromEntries(Object.entries(draft.values).filter(([name]) => !names.includes(name)));
  const [values, reading] = [without(["detect", "detect_kinds", "reject"]), without(MARK_OPTIONS)];
  const found = acts(draft.values) ? await findings(searchOf(draft, options)) : [];
  const actedOn = found.filter(({ spans }) => spans.some(([, , yes]) => yes));
  return [await tableOf(draft.upload, reading, merged(actedOn, draft.decisions)), values];
}

/** Resolve to the decisions in a table of marks. */
export function inTable({ upload, values, folder }, options, file) {
  return post(`/ui/uploads/${upload}/decisions?${options.query(values)}`, { file, folder });
}

export const ofJob = ({ id, upload }) =>
  post(`/ui/uploads/${upload}/decisions?job=${id}`, { folder: "" });
