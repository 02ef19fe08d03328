// What a job says about itself: its progress, its error or its summary.

import { duration, element, figures, listing, paragraph } from "../dom.js";
import { isActive } from "../library/jobs.js";
import { statusOf } from "../library/list.js";
import { firstFew, timeOf } from "./spans.js";
import { describe } from "./suspects.js";

export function remarks({ warnings, notes = [], passed = {} }) {
  const names = listing(Object.keys(passed));
  return [
    warnings.map((warning) => paragraph("warning", warning)),
    notes.map((note) => paragraph("quiet small", note)),
    names && paragraph("quiet small", `Passed through unchanged, and not shown: ${names}.`),
  ];
}

/** `clock` is as for `timeOf`. `fair` is the highest NMSE that the report calls so. */
export function outcome(job, context) {
  const { summary } = job;
  if (isActive(job)) return progress(job);
  if (!summary)
    return [paragraph("message", statusOf(job)), job.error && paragraph("fault", job.error.detail)];
  return [
    paragraph("message", summary.message),
    job.concerns.length > 0 && verdict(job),
    remarks({ warnings: summary.warnings }),
    summary.rebuilt.length > 0 && repairs(summary, context),
    summary.suspects.length > 0 && suspects(summary, context),
    summary.check && selfCheck(summary, context),
    remarks({ ...summary, warnings: [] }),
  ];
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

function verdict({ verdict, concerns }) {
  const reasons = concerns.map((concern) => element("li", {}, concern));
  const parts = [element("strong", {}, verdict), element("ul", {}, reasons)];
  return element("div", { id: "verdict", className: "warning" }, parts);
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
  const spanRow = ({ span, nmse }) =>
    element(
      "button",
      { className: "scored", onclick: () => stage.show(cells.channel, span) },
      element("span", { className: "wide" }, timeOf(span, clock)),
      [scores("", nmse, context)].flat().slice(-2),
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
  ];
  const row = element(
    "summary",
    { className: "scored", onclick: () => stage.show(cells.channel, spans[0]?.span) },
    element("span", {}, name),
    scores(microvolts(cells.expected_uv), cells.expected_nmse, context),
  );
  const parts = [
    spans.length > 0 && firstFew(spans, spanRow, cells.n_spans),
    bands(cells, context),
  ];
  return element(
    "details",
    { className: "repair", name: "repair" },
    row,
    element("div", {}, parts),
  );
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

function suspects(summary, { clock, stage }) {
  const list = (heading, some) =>
    some.length > 0 && [
      element("h2", {}, heading),
      element(
        "ul",
        { className: "suspects" },
        some.map((one) => describe(one, clock, stage)),
      ),
    ];
  return [
    list(
      "Suspect but not repaired",
      summary.suspects.filter(({ repaired }) => !repaired),
    ),
    list(
      "Suspect and repaired",
      summary.suspects.filter(({ repaired }) => repaired),
    ),
  ];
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
