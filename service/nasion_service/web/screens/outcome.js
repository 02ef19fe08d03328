// What a job says about itself: its progress, its error or its summary.

import { $, duration, element, figures, fill, listing, paragraph } from "../dom.js";
import { isActive } from "../library/jobs.js";
import { statusOf } from "../library/list.js";
import { bandOf, firstFew, timeOf } from "./spans.js";
import { describe } from "./suspects.js";

const VERDICTS = {
  good: "nobody need look",
  check: "it needs a look",
  unusable: "too little of it is sound",
};

export function remarks({ warnings, notes = [], passed = {} }, options) {
  const names = listing(Object.keys(passed));
  return [
    warnings.map((warning) => paragraph("warning", options.inWords(warning))),
    notes.map((note) => paragraph("quiet small", options.inWords(note))),
    names && paragraph("quiet small", `Passed through unchanged, and not shown: ${names}.`),
  ];
}

/** `context.clock` is as for `timeOf`, and `fair` is the highest NMSE that the report calls so. */
export function outcome(job, summary, context) {
  const { options } = context;
  if (isActive(job)) return progress(job);
  if (!summary) {
    const fault = job.error && paragraph("fault", options.explain(job.error.detail)[1]);
    return [paragraph("message", statusOf(job)), fault];
  }
  return [
    paragraph("message", options.inWords(summary.message)),
    remarks({ warnings: summary.warnings }, options),
    summary.rebuilt.length > 0 && repairs(summary, context),
    suspects(job, summary, context),
    summary.check && selfCheck(summary, context),
    remarks({ ...summary, warnings: [] }, options),
  ];
}

/** A summary's suspects and stretches, in the form of a draft's findings. */
export function findingsIn({ suspects, stretches, sfreq }) {
  const samples = ({ start, stop }) => [start, stop].map((time) => Math.round(time * sfreq));
  const alike = Map.groupBy(stretches, ({ reason, marked }) => `${reason} ${marked}`);
  return [
    ...suspects.map((one) => ({ ...one, spans: one.spans.map((span) => [...span, one.repaired]) })),
    ...[...alike.values()].map((some) => ({
      ...some[0],
      channel: "",
      channels: [],
      spans: some.map((one) => [...samples(one), one.marked]),
    })),
  ];
}

/** Mark the row of the repair on show. With `unfold`, bring it into sight wherever it is. */
export function markRepair(channel, start, unfold) {
  const rows = () => [...$("summary").querySelectorAll("[data-repair]")];
  const find = () => rows().find(({ dataset }) => dataset.repair === `${channel} ${start}`);
  if (!find() && unfold)
    for (const more of $("summary").querySelectorAll(".repair .more"))
      if (more.closest("details").dataset.channel === channel) more.click();
  const row = find();
  for (const other of rows()) other.ariaCurrent = String(other === row);
  if (!row || !unfold) return;
  if (row.matches("button")) row.closest("details").open = true;
  row.scrollIntoView({ block: "nearest" });
}

function progress(job) {
  const bar = element("progress", { ariaLabel: "Progress" });
  if (job.progress.total) Object.assign(bar, { max: job.progress.total, value: job.progress.done });
  return [
    paragraph("message", `${statusOf(job)}…`),
    bar,
    paragraph(
      "quiet small",
      `With ${job.options.model}. Segments appear in the traces as they finish. The job goes on if you close this page.`,
    ),
  ];
}

/** Each reason leads to its place. One that has none is about the whole recording. */
export function showVerdict(job, summary, stage) {
  $("verdict").hidden = !summary?.verdict;
  if (!summary?.verdict) return fill($("verdict"));
  const { verdict, reasons, places, suspects, sfreq, usable } = summary;
  const link = (reason, index) => {
    const { channel, start, stop } = places[index] ?? {};
    const channels = suspects.find((one) => one.channel === channel)?.channels ?? [channel];
    const span = stop ? [start * sfreq, stop * sfreq].map(Math.round) : undefined;
    const onclick = () => (channel || span ? stage.show(channels, span) : stage.showAll());
    return element("li", {}, element("button", { className: "plain", onclick }, reason));
  };
  const once = job.kind === "detect" ? ", once repaired with Detect" : "";
  $("verdict").className = verdict;
  fill(
    $("verdict"),
    element("strong", {}, statusOf(job)),
    `${once}: ${VERDICTS[verdict]}. ${Math.floor(100 * usable)}% of the time is usable.`,
    element("ul", {}, reasons.map(link)),
  );
}

/** Three cells of a scored row: a figure in words, and an NMSE as a bar and a number. */
function scores(figure, nmse, { fair }) {
  if (typeof nmse !== "number")
    return element("span", { className: "quiet unrated" }, "not estimated");
  return [
    element("span", {}, figure),
    element("meter", { value: nmse, optimum: 0, low: fair, ariaLabel: "Relative error" }),
    element("span", {}, nmse < 10 ? nmse.toFixed(2) : ">10"),
  ];
}

const microvolts = (uv) => typeof uv === "number" && `${figures(uv, 2)} µV`;

function repairs(summary, context) {
  const step = (text, direction, title) =>
    element(
      "button",
      { ariaLabel: title, title, onclick: () => context.stage.jump(direction) },
      text,
    );
  const steps = [step("‹", -1, "Previous repair"), step("›", 1, "Next repair")];
  const worstFirst = summary.rebuilt.toSorted((a, b) => b.expected_nmse - a.expected_nmse);
  return [
    element(
      "div",
      { className: "between" },
      element("h2", {}, "Repairs"),
      element("span", { className: "joined" }, steps),
    ),
    paragraph(
      "quiet small",
      "Expected error, in µV and relative to the signal (NMSE): 0 is perfect, 1 is a guess. A channel's worst span speaks for it.",
    ),
    worstFirst.map((cells) => channel(cells, context)),
  ];
}

/** A channel's row, which shows its worst span in the traces, and unfolds to its spans and bands. */
function channel(cells, context) {
  const { clock, stage } = context;
  const spans = (cells.whole ? [] : cells.spans)
    .map((span, index) => ({ span, nmse: cells.span_nmse?.[index] }))
    .sort((a, b) => b.nmse - a.nmse);
  const leadsTo = (span, node) => {
    node.dataset.repair = `${cells.channel} ${span?.[0]}`;
    return node;
  };
  const spanRow = ({ span, nmse }) =>
    leadsTo(
      span,
      element(
        "button",
        { className: "scored", onclick: () => stage.show([cells.channel], span) },
        element("span", { className: "wide" }, timeOf(span, clock)),
        [scores("", nmse, context)].flat().slice(-2),
      ),
    );
  const extent = cells.still_bad
    ? "still bad"
    : cells.added
      ? "added"
      : cells.whole
        ? ""
        : duration(cells.seconds);
  const name = [
    element("strong", {}, cells.channel),
    element("span", { className: "quiet small" }, ` ${extent}`),
    cells.hertz &&
      element("div", { className: "quiet small" }, `only ${bandOf(cells.hertz, clock)}`),
  ];
  const row = element(
    "summary",
    { className: "scored", onclick: () => stage.show([cells.channel], spans[0]?.span) },
    element("span", {}, name),
    scores(microvolts(cells.expected_uv), cells.expected_nmse, context),
  );
  const parts = [
    spans.length > 0 && firstFew(spans, spanRow, cells.n_spans),
    bands(cells, context),
  ];
  const details = element(
    "details",
    { className: "repair", name: "repair" },
    cells.whole ? leadsTo(undefined, row) : row,
    element("div", {}, parts),
  );
  details.dataset.channel = cells.channel;
  return details;
}

function bands(cells, context) {
  const rows = Object.entries(cells.bands ?? {}).map(([band, expected]) =>
    element(
      "div",
      { className: "scored" },
      element("span", {}, band),
      scores(`${Math.round(100 * expected.expected_power)}%`, expected.expected_nmse, context),
    ),
  );
  const caption = "By band: the share of the true power to expect, and the NMSE.";
  return rows.length > 0 && [paragraph("quiet small", caption), rows];
}

function suspects(job, summary, { clock, stage }) {
  const isRepair = job.kind === "reconstruct";
  const headings = [
    "Suspect, and left as recorded",
    "On many channels at once, and kept",
    isRepair ? "Suspect, and repaired" : "Suspect, and to be repaired",
    isRepair ? "Rejected" : "To be rejected",
  ];
  const headingOf = ({ channel, spans: [[, , yes]] }) => headings[2 * yes + !channel];
  const groups = Map.groupBy(findingsIn(summary), headingOf);
  const list = (heading) => groups.get(heading).map((one) => describe(one, clock, stage));
  return headings
    .filter((heading) => groups.has(heading))
    .map((heading) => [
      element("h2", {}, heading),
      element("ul", { className: "suspects" }, list(heading)),
    ]);
}

function selfCheck({ check, model }, context) {
  const row = ([name, { nmse, uv }]) =>
    element(
      "div",
      { className: "scored" },
      element(name === model ? "strong" : "span", {}, name),
      scores(microvolts(uv), nmse, context),
    );
  return [
    element("h2", {}, "Self-check"),
    paragraph(
      "quiet small",
      "Measured error on good EEG of this recording that was hidden for the test.",
    ),
    Object.entries(check.scores).map(row),
  ];
}
