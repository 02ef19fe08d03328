// The server's jobs: one page of them, as the list is filtered and sorted.

import { erase, json, post, sendJson } from "../api.js";

export const isActive = (job) => ["queued", "running"].includes(job.status);
const isJobId = (id) => /^[0-9a-f]{32}$/.test(id);

export class Jobs {
  all = [];
  view = { only: "", sort: "newest", page: 0 };
  first = 0; // the place of `all` among the `total` jobs that pass the filter
  total = 0;
  counts = {}; // of all jobs, by verdict or else by status
  missing = null; // the id last looked for, if there is no such job
  successors = new Map(); // the job that a draft became, by their ids
  #opened = null; // the job on show, which need not be on this page
  #edits = 0;
  #submitting = 0;

  /** `address()` is the id of what is on show. */
  constructor(address, onChange) {
    Object.assign(this, { address, onChange });
  }

  find(id) {
    return [...this.all, this.#opened].find((job) => job?.id === id);
  }

  async submit(fields, key, { id: draftId, folder, order, origin }) {
    this.#submitting += 1;
    try {
      const { id } = await post("/jobs", fields, { "Idempotency-Key": key });
      const job = await sendJson("PUT", `/ui/jobs/${id}`, { folder, order, origin });
      this.successors.set(draftId, id);
      this.all = [job, ...this.all.filter((other) => other.id !== id)];
    } finally {
      this.#submitting -= 1;
      this.#edits += 1;
    }
  }

  /** Take news of a job from a public route. Once it has ended, its verdict and the counts are new. */
  async update(news) {
    const { id, status, progress } = news;
    const fresh = isActive(news) ? { status, progress } : await json(`/ui/jobs/${id}`);
    const updated = (job) => (job?.id === id && isActive(job) ? { ...job, ...fresh } : job);
    [this.all, this.#opened] = [this.all.map(updated), updated(this.#opened)];
    this.#edits += 1;
    this.onChange();
    if (!isActive(news)) await this.refresh();
  }

  async remove(job) {
    await erase(job.urls.self);
    this.all = this.all.filter((other) => other.id !== job.id);
    if (this.#opened?.id === job.id) this.#opened = null;
    this.#edits += 1;
  }

  /** Change the filter, the order or the page. */
  see(changes) {
    Object.assign(this.view, { page: 0 }, changes);
    this.#edits += 1;
    return this.refresh();
  }

  /** Resolve to the id of the next job that needs a look, with its page on show, or to nothing. */
  async next(backwards) {
    const query = new URLSearchParams({ ...this.view, after: this.address(), backwards });
    const found = await json(`/ui/next?${query}`);
    if (found && !this.all.some(({ id }) => id === found.id)) await this.see({ page: found.page });
    return found?.id;
  }

  /** Fetch the page of the list, and the job on show wherever it is. */
  async refresh() {
    const [edits, wanted] = [this.#edits, this.address()];
    const { jobs, page, ...numbers } = await json(`/ui/jobs?${new URLSearchParams(this.view)}`);
    let opened = jobs.find((job) => job.id === wanted);
    if (!opened && isJobId(wanted))
      opened = await json(`/ui/jobs/${wanted}`).catch((error) => {
        if (error.status !== 404) throw error;
      });
    this.missing = opened ? null : wanted;
    // Otherwise the list is older than what we know, or holds a job that is still a draft here.
    if (edits === this.#edits && !this.#submitting) {
      Object.assign(this, numbers, { all: jobs });
      this.view.page = page;
      if (wanted === this.address()) this.#opened = opened;
    }
    this.onChange();
  }
}
