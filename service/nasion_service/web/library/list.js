// The list of drafts and jobs, and the words for the state of each.

import { $, element, fill, listing, say } from "../dom.js";

const STAGES = {
  plan: "Studying the recording",
  segments: "Working",
  check: "Checking itself",
  write: "Writing the result",
};
const OUTCOMES = { failed: "Failed", unusable: "Unusable", check: "Check", good: "Good" };
const STATUSES = { succeeded: "Done", queued: "Queued", canceled: "Canceled" };
const rows = new Map();

export function statusOf({ status, verdict, progress: { stage, done, total } }) {
  if (status === "running")
    return stage === "segments"
      ? `Segment ${Math.min(done + 1, total)} of ${total}`
      : STAGES[stage ?? "plan"];
  return OUTCOMES[verdict ?? status] ?? STATUSES[status];
}

/** What tells a job from another on the same file. Its downloads are named by the same tag. */
export function stampOf(job) {
  const style = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  return `Job ${job.tag} · ${new Date(job.created_at).toLocaleString([], style)}`;
}

/** A name may break after each of its separators, and is never cut. */
export const breakable = (name) => name.split(/(?<=[_/])/).map((part) => [part, element("wbr")]);

function jobState(job) {
  const what = job.kind === "reconstruct" ? [listing(job.rebuilt, 3), job.model] : [job.kind];
  const details = [what.filter(Boolean).join(" · "), stampOf(job)];
  return [job.verdict ?? job.status, statusOf(job), ...details];
}

function draftState({ fault, starting, source }, sent) {
  if (fault) return ["failed", "Needs attention"];
  if (sent === undefined) return starting ? ["running", "Starting"] : ["", "Not started"];
  const state = sent
    ? `Uploading, ${Math.floor(100 * sent)}%`
    : source
      ? "Opening"
      : "Waiting to upload";
  return [sent ? "running" : "", state, starting && "Starts once it is uploaded"];
}

function newRow(id) {
  const parts = ["folder", "name", "state", "detail", "detail"];
  const spans = parts.map((className) => element("span", { className }));
  return element("li", {}, element("a", { href: `#${id}` }, spans));
}

/** Rows are kept and changed in place, so that neither a click nor the focus is lost. */
export function drawList(items, current, drafts) {
  const ids = new Set(items.map(({ id }) => id));
  for (const [id, row] of rows) if (!ids.has(id) && rows.delete(id)) row.remove();
  items.forEach((item, index) => {
    if (!rows.has(item.id)) rows.set(item.id, newRow(item.id));
    const row = rows.get(item.id);
    if ($("items").children[index] !== row)
      $("items").insertBefore(row, $("items").children[index] ?? null);
    const [folder, name, state, ...details] = row.firstChild.children;
    const [look, text, ...more] = item.status
      ? jobState(item)
      : draftState(item, drafts.progress(item));
    say(folder, item.folder && `${item.folder}/`);
    if (name.textContent !== item.name) fill(name, breakable(item.name));
    Object.assign(state, { className: `state ${look}`, textContent: text });
    details.forEach((detail, line) => say(detail, more[line]));
    row.firstChild.ariaCurrent = String(item === current);
  });
}

/** Make the controls that filter, sort and page the list. `onSee` gets what they change. */
export function attachReview(jobs, onSee) {
  const chip = ([only, text]) => {
    const onclick = () => onSee({ only: jobs.view.only === only ? "" : only });
    const title = `Show only the jobs that are ${text.toLowerCase()}, or all again`;
    const parts = [element("span", { className: `state ${only}` }, `${text} `), element("b")];
    return element("button", { value: only, title, onclick }, parts);
  };
  fill($("outcomes"), Object.entries(OUTCOMES).map(chip));
  $("sort").value = jobs.view.sort;
  $("sort").onchange = () => onSee({ sort: $("sort").value });
  $("newer").onclick = () => onSee({ page: jobs.view.page - 1 });
  $("older").onclick = () => onSee({ page: jobs.view.page + 1 });
}

export function drawReview({ view, counts, first, total, all }) {
  const number = (value) => value.toLocaleString("en");
  $("review").hidden = $("table").hidden = !Object.keys(counts).length;
  for (const chip of $("outcomes").children) {
    chip.lastChild.textContent = number(counts[chip.value] ?? 0);
    chip.ariaPressed = String(view.only === chip.value);
  }
  const last = first + all.length;
  $("pages").hidden = !first && last >= total;
  $("page").value = `${number(first + 1)}–${number(last)} of ${number(total)}`;
  [$("newer").disabled, $("older").disabled] = [!first, last >= total];
}
