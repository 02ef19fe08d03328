// A job: its progress as it runs, and then its verdict, and its repair over the original.

import { json, listen } from "../api.js";
import { $, complain, element, fill, paragraph } from "../dom.js";
import { isActive } from "../library/jobs.js";
import { Marks } from "./marks.js";
import { findingsIn, markRepair, outcome, remarks, showVerdict } from "./outcome.js";

export class Watching {
  #closing = new AbortController();
  #incomplete = false; // whether a lost connection kept something from being shown
  #shown = null;
  #marks = null;
  #asked = false;
  #result = null; // its summary, its map and its formats
  #goesToReason;

  constructor(job, { jobs, stage, options, fair }) {
    Object.assign(this, { job, jobs, stage, options, fair });
    // Coming from its own draft, the view stays where the user had it.
    this.#goesToReason = job.origin !== stage.viewer.place;
    stage.onRepair = markRepair;
    $("report").hidden = !job.has_traces;
    $("downloads").hidden = true;
    $("panel").hidden = false;
    this.#connect();
  }

  update(job = this.job) {
    const state = JSON.stringify([job.status, job.progress, !this.#marks, !this.#result]);
    if (state === this.#shown) return;
    const isFirst = this.#shown === null;
    [this.job, this.#shown] = [job, state];
    const { stage, options, fair } = this;
    const { summary, map } = this.#result ?? {};
    const clock = this.#marks?.outline ?? summary;
    fill($("summary"), outcome(job, summary, { stage, clock, options, fair }));
    showVerdict(job, summary, stage);
    if (isFirst) $("summary").scrollTop = 0;
    if (job.status === "succeeded" && !this.#asked) this.#fetchResult();
    if (!this.#marks) return;
    const marks = this.#marks.all(options.of(job));
    stage.mark(marks, summary ? findingsIn(summary) : [], summary?.rebuilt, map);
    stage.viewer.outdate();
    if (summary && this.#goesToReason) $("verdict").querySelector("button")?.click();
    if (summary) this.#goesToReason = false;
  }

  close() {
    this.#closing.abort();
  }

  reconnect() {
    if (!this.#incomplete) return;
    this.close();
    [this.#closing, this.#incomplete, this.#asked] = [new AbortController(), false, false];
    this.#shown = null;
    this.#connect();
  }

  #connect() {
    const { job, stage } = this;
    // If the stream breaks, the list of jobs still follows this one.
    const onNews = (news) => this.jobs.update(news).catch(() => {});
    if (isActive(job)) listen(job.urls.events, onNews, this.#closing.signal).catch(() => {});
    if (job.has_traces) return this.#open();
    const text = `This is a job of the kind ${job.kind}. It makes windows for a model, so there is no repair to show.`;
    stage.notice(paragraph("quiet", text));
  }

  async #open() {
    const { job, stage } = this;
    const { signal } = this.#closing;
    const url = (part) => `/ui/uploads/${job.upload}${part}?job=${job.id}`;
    stage.opening(job.origin);
    try {
      const marks = new Marks(await json(url(""), { signal }), url("/rows"));
      await marks.learn(this.options.of(job), signal);
      signal.throwIfAborted();
      this.#marks = marks;
      stage.open(job.origin, url("/tile"), marks.outline);
      this.update();
    } catch (error) {
      if (signal.aborted) return;
      this.#incomplete ||= error.cutOff;
      stage.notice(paragraph("fault", this.options.inWords(error.message)));
    }
  }

  async #fetchResult() {
    const { signal } = this.#closing;
    this.#asked = true;
    try {
      this.#result = await json(`/ui/jobs/${this.job.id}/outcome`, { signal });
      signal.throwIfAborted();
      const { formats } = this.#result;
      fill(
        $("format"),
        formats.map(({ format: value, label }) => element("option", { value }, label)),
      );
      const showLosses = () =>
        fill($("losses"), remarks(formats[$("format").selectedIndex], this.options));
      $("format").onchange = showLosses;
      showLosses();
      $("downloads").hidden = false;
      this.update();
    } catch (error) {
      this.#incomplete ||= error.cutOff;
      if (!signal.aborted) complain(error);
    }
  }
}
