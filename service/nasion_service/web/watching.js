// A job: its progress as it runs, and then its repair over the original.

import { json, listen } from "./api.js";
import { $, element, fill, paragraph } from "./dom.js";
import { asText } from "./marks.js";
import { isActive, outcome } from "./outcome.js";

const FORMATS = {
  repair: { fif: "FIF", edf: "EDF", brainvision: "BrainVision", eeglab: "EEGLAB" },
  windows: { arrow: "Arrow", "zuna-rs": "zuna-rs" },
};

export class Watching {
  #closing = new AbortController();
  #shown = null;
  #outline = null;

  constructor(job, { library, stage }) {
    Object.assign(this, { job, stage });
    const repairs = job.kind === "reconstruct";
    const formats = Object.entries(repairs ? FORMATS.repair : FORMATS.windows);
    fill(
      $("format"),
      formats.map(([value, text]) => element("option", { value }, text)),
    );
    $("report").hidden = !repairs;
    $("panel").hidden = false;
    if (repairs) this.#open();
    else
      stage.notice(
        paragraph(
          "quiet",
          `This is a job of the kind ${job.kind}. It makes windows for a model, so there is no repair to show.`,
        ),
      );
    // If the stream breaks, the list of jobs still follows this one, and says what is wrong.
    if (isActive(job))
      listen(job.urls.events, (state) => library.update(state), this.#closing.signal).catch(
        () => {},
      );
  }

  update(job) {
    const state = JSON.stringify([job.status, job.progress]);
    if (state === this.#shown) return;
    [this.job, this.#shown] = [job, state];
    const { stage } = this;
    fill(
      $("summary"),
      outcome(
        job,
        (direction) => stage.jump(direction),
        (name) => stage.showChannel(name),
      ),
    );
    $("downloads").hidden = job.status !== "succeeded";
    if (this.#outline) this.#showRepairs();
  }

  close() {
    this.#closing.abort();
  }

  async #open() {
    const { job, stage } = this;
    const { signal } = this.#closing;
    stage.opening(job.upload);
    const outline = await json(`/ui/uploads/${job.upload}?job=${job.id}`, { signal }).catch(
      (error) => error,
    );
    if (signal.aborted) return;
    if (outline instanceof Error) return stage.notice(paragraph("fault", outline.message));
    this.#outline = outline;
    stage.open(job.upload, `job=${job.id}`, outline);
    this.#showRepairs();
  }

  #showRepairs() {
    const { options, summary } = this.job;
    this.stage.mark(asText(options), summary?.suspects ?? [], summary);
    this.stage.viewer.outdate();
  }
}
