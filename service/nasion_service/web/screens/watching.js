// A job: its progress as it runs, and then its repair over the original.

import { json, listen } from "../api.js";
import { $, complain, element, fill, paragraph } from "../dom.js";
import { isActive } from "../library/jobs.js";
import { Marks } from "./marks.js";
import { outcome, remarks } from "./outcome.js";
import { atRate } from "./spans.js";

export class Watching {
  #closing = new AbortController();
  #incomplete = false; // whether a lost connection kept something from being shown
  #shown = null;
  #marks = null;
  #offered = false;

  constructor(job, { jobs, stage, options, fair }) {
    Object.assign(this, { job, jobs, stage, options, fair });
    $("report").hidden = job.kind !== "reconstruct";
    $("downloads").hidden = true;
    $("panel").hidden = false;
    this.#connect();
  }

  update(job = this.job) {
    const state = JSON.stringify([job.status, job.progress, Boolean(this.#marks)]);
    if (state === this.#shown) return;
    [this.job, this.#shown] = [job, state];
    const { stage, fair } = this;
    const clock = this.#marks?.outline ?? { sfreq: job.info.sfreq, n_times: job.info.n_times_raw };
    const summary = atRate(job.summary, clock.sfreq);
    fill($("summary"), outcome({ ...job, summary }, { stage, clock, fair }));
    if (job.status === "succeeded" && !this.#offered) this.#offer();
    if (!this.#marks) return;
    stage.mark(this.#marks.all(this.options.of(job)), summary?.suspects ?? [], summary);
    stage.viewer.outdate();
  }

  close() {
    this.#closing.abort();
  }

  reconnect() {
    if (!this.#incomplete) return;
    this.close();
    [this.#closing, this.#incomplete, this.#offered] = [new AbortController(), false, false];
    this.#shown = null;
    this.#connect();
  }

  #connect() {
    const { job, stage } = this;
    // If the stream breaks, the list of jobs still follows this one.
    const onNews = (news) => this.jobs.update(news).catch(() => {});
    if (isActive(job)) listen(job.urls.events, onNews, this.#closing.signal).catch(() => {});
    if (job.kind === "reconstruct") return this.#open();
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
      stage.notice(paragraph("fault", error.message));
    }
  }

  async #offer() {
    const { signal } = this.#closing;
    this.#offered = true;
    try {
      const formats = await json(`/ui/jobs/${this.job.id}/formats`, { signal });
      fill(
        $("format"),
        formats.map(({ format: value, label }) => element("option", { value }, label)),
      );
      const showLosses = () => fill($("losses"), remarks(formats[$("format").selectedIndex]));
      $("format").onchange = showLosses;
      showLosses();
      $("downloads").hidden = false;
    } catch (error) {
      this.#incomplete ||= error.cutOff;
      if (!signal.aborted) complain(error);
    }
  }
}
