// What a job says about itself: its progress, its error or its summary.

import { count, duration, element, figures, paragraph } from "./dom.js";

const FAIR = 0.5; // the highest NMSE that the report calls fair
const STAGES = {
  plan: "Studying the recording",
  segments: "Working",
  check: "Checking itself",
  write: "Writing the result",
};

export const isActive = (job) => ["queued", "running"].includes(job.status);

export function statusOf({ status, progress: { stage, done, total }, warnings }) {
  if (status === "running")
    return stage === "segments"
      ? `Segment ${Math.min(done + 1, total)} of ${total}`
      : STAGES[stage ?? "plan"];
  if (status === "succeeded")
    return warnings.length ? `Done, ${count(warnings.length, "warning")}` : "Done";
  return { queued: "Queued", failed: "Failed", canceled: "Canceled" }[status];
}

/** The stops of "next repair": whole channels first, then stretches in time order. */
export function repairsOf(summary, outline) {
  const repairs = new Map();
  for (const { channel, whole, spans } of summary?.rebuilt ?? []) {
    const row = outline.channels.indexOf(channel);
    // The summary counts samples of the file's fastest signal, which need not be EEG.
    const ratio = outline.sfreq / (summary.sfreq ?? outline.sfreq);
    for (const span of whole ? [[0, 0]] : spans) {
      const [start, stop] = span.map((sample) => Math.round(sample * ratio));
      const key = whole ? row : `${start} ${stop}`;
      if (!repairs.has(key)) repairs.set(key, { rows: [], start, stop, whole });
      repairs.get(key).rows.push(row);
    }
  }
  return [...repairs.values()].sort((a, b) => b.whole - a.whole || a.start - b.start);
}

export function remarks({ warnings, notes = [], passed = {} }) {
  const names = Object.keys(passed);
  const listed =
    names.slice(0, 8).join(", ") + (names.length > 8 ? ` and ${names.length - 8} more` : "");
  return [
    ...warnings.map((warning) => paragraph("warning", warning)),
    ...notes.map((note) => paragraph("quiet small", note)),
    names.length > 0 &&
      paragraph("quiet small", `Passed through unchanged, and not shown: ${listed}.`),
  ];
}

export function outcome(job, jump, showChannel) {
  const { summary, progress } = job;
  if (isActive(job)) {
    const bar = element("progress", { ariaLabel: "Progress" });
    if (progress.total) Object.assign(bar, { max: progress.total, value: progress.done });
    return [
      paragraph("message", `${statusOf(job)}…`),
      bar,
      paragraph(
        "quiet small",
        `With ${job.options.model}. Segments appear in the traces as they finish. The job goes on if you close this page.`,
      ),
    ];
  }
  if (!summary)
    return [paragraph("message", statusOf(job)), job.error && paragraph("fault", job.error.detail)];
  return [
    paragraph("message", summary.message),
    ...remarks({ warnings: summary.warnings }),
    ...(summary.rebuilt.length ? rebuilt(summary, jump, showChannel) : []),
    ...(summary.check ? selfCheck(summary) : []),
    ...remarks({ ...summary, warnings: [] }),
  ];
}

function scores(nmse, uv) {
  if (nmse === null) return element("span", { className: "quiet unrated" }, "not estimated");
  return [
    element("span", {}, `${figures(uv, 2)} µV`),
    element("meter", { value: nmse, optimum: 0, low: FAIR, ariaLabel: "Relative error" }),
    element("span", {}, nmse < 10 ? nmse.toFixed(2) : ">10"),
  ];
}

function rebuilt(summary, jump, showChannel) {
  const step = (text, direction, title) =>
    element("button", { ariaLabel: title, title, onclick: () => jump(direction) }, text);
  const worstFirst = summary.rebuilt.toSorted((a, b) => b.expected_nmse - a.expected_nmse);
  const rows = worstFirst.map((cells) => {
    const extent = cells.still_bad
      ? "still bad"
      : cells.added
        ? "added"
        : cells.whole
          ? ""
          : duration(cells.seconds);
    const name = element(
      "span",
      {},
      element("strong", {}, cells.channel),
      element("span", { className: "quiet small" }, ` ${extent}`),
    );
    const onclick = () => showChannel(cells.channel);
    return element(
      "button",
      { className: "scored", onclick },
      name,
      scores(cells.expected_nmse, cells.expected_uv),
    );
  });
  const steps = element(
    "span",
    { className: "joined" },
    step("‹", -1, "Previous repair"),
    step("›", 1, "Next repair"),
  );
  return [
    element("div", { className: "between" }, element("h2", {}, "Repairs"), steps),
    paragraph(
      "quiet small",
      "Expected error, in µV and relative to the signal (NMSE): 0 is perfect, 1 is a guess.",
    ),
    ...rows,
  ];
}

function selfCheck({ check, model }) {
  const row = ([name, { nmse, uv }]) =>
    element(
      "div",
      { className: "scored" },
      element(name === model ? "strong" : "span", {}, name),
      scores(nmse, uv),
    );
  return [
    element("h2", {}, "Self-check"),
    paragraph(
      "quiet small",
      "Measured error on good EEG of this recording that was hidden for the test.",
    ),
    ...Object.entries(check.scores).map(row),
  ];
}
