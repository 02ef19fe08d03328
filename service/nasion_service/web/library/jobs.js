// The server's jobs, each with its verdict and the place in the list that its draft had.

import { erase, json, post, sendJson } from "../api.js";

const [PAGE, LONGEST_PAGE] = [50, 500];

export const isActive = (job) => ["queued", "running"].includes(job.status);
export const isJobId = (id) => /^[0-9a-f]{32}$/.test(id);

export class Jobs {
  all = [];
  hasOlder = false;
  missing = null; // the id last looked for, if there is no such job
  successors = new Map(); // the job that a draft became, by their ids
  #limit = PAGE;
  #edits = 0;
  #submitting = 0;

  constructor(onChange) {
    this.onChange = onChange;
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

  /** Take news of a job from a public route. Once it has ended, ask for its verdict too. */
  async update(news) {
    const fresh = isActive(news) ? news : await json(`/ui/jobs/${news.id}`);
    const outdated = (job) => job.id === news.id && isActive(job);
    this.#set(this.all.map((job) => (outdated(job) ? { ...job, ...fresh } : job)));
  }

  async remove(job) {
    await erase(job.urls.self);
    this.all = this.all.filter((other) => other.id !== job.id);
    this.#edits += 1;
  }

  showOlder() {
    this.#limit = Math.min(this.#limit + PAGE, LONGEST_PAGE);
  }

  /** Fetch the newest jobs, and the one that `wanted` names, however old it is. */
  async refresh(wanted) {
    const edits = this.#edits;
    const { jobs, more } = await json(`/ui/jobs?limit=${this.#limit}`);
    const isListed = () => jobs.some((job) => job.id === wanted);
    if (more && isJobId(wanted) && !isListed()) {
      await json(`/ui/jobs/${wanted}`).then(
        (older) => jobs.push(older),
        (error) => error.status === 404 || Promise.reject(error),
      );
    }
    this.missing = isListed() ? null : wanted;
    // Otherwise the list is older than what we know, or holds a job that is still a draft here.
    if (edits === this.#edits && !this.#submitting) this.all = jobs;
    this.hasOlder = more && this.#limit < LONGEST_PAGE;
    this.onChange();
  }

  #set(jobs) {
    this.all = jobs;
    this.#edits += 1;
    this.onChange();
  }
}
