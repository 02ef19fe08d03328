// The recordings that wait to be marked, which this tab remembers, and the server's jobs.

import { json, post, request, upload } from "./api.js";
import { $, element } from "./dom.js";
import { isActive, statusOf } from "./outcome.js";

const [PAGE, LONGEST_PAGE] = [50, 500];

export const baseName = (job) => job.filename.split("/").pop();

export class Library {
  drafts = JSON.parse(sessionStorage.getItem("drafts")) ?? [];
  jobs = [];
  onChange = () => {};
  #limit = PAGE;
  #hasOlder = false;
  #edits = 0;
  #uploads = Promise.resolve();
  #sending = new Map();
  #links = new Map();

  find(id) {
    return [...this.drafts, ...this.jobs].find((item) => item.id === id);
  }

  changed() {
    sessionStorage.setItem("drafts", JSON.stringify(this.drafts.filter((draft) => draft.upload)));
    this.render();
    this.onChange();
  }

  addDraft(facts) {
    const draft = { id: crypto.getRandomValues(new Uint32Array(2)).join(""), ...facts };
    this.drafts.push(draft);
    return draft;
  }

  /** Recordings go up one by one, so that the first can be viewed soonest. */
  add(recordings) {
    const drafts = recordings.map(({ name, files, values, fault }) => {
      const draft = this.addDraft({ name, values: { ...values }, sent: 0, fault });
      if (fault) return draft;
      this.#sending.set(draft, new AbortController());
      this.#uploads = this.#uploads.then(() => this.#send(draft, files));
      return draft;
    });
    this.changed();
    return drafts;
  }

  /** Add a positions file or a mask, without sending the recording again. */
  async attach(draft, option, file) {
    const earlier = draft.upload;
    const copy = await post(`/ui/uploads/${earlier}/copy`, {
      file,
      without: draft.attached?.[option] ?? "",
    });
    draft.upload = copy.id;
    draft.values[option] = file.name;
    draft.attached = { ...draft.attached, [option]: file.name };
    this.changed();
    await this.#release(earlier);
  }

  async start(draft, shared = {}) {
    Object.assign(draft.values, shared);
    const job = await post("/jobs", { ...draft.values, upload: draft.upload });
    this.drafts = this.drafts.filter((other) => other !== draft);
    this.jobs = [job, ...this.jobs.filter((other) => other.id !== job.id)];
    this.#edits += 1;
    return job;
  }

  async remove(item) {
    this.#sending.get(item)?.abort();
    if (item.status) await request(item.urls.self, { method: "DELETE" });
    this.drafts = this.drafts.filter((draft) => draft !== item);
    this.jobs = this.jobs.filter((job) => job.id !== item.id);
    this.#edits += 1;
    this.changed();
    if (!item.status && item.upload) await this.#release(item.upload);
  }

  update(job) {
    this.jobs = this.jobs.map((other) => (other.id === job.id && isActive(other) ? job : other));
    this.#edits += 1;
    this.changed();
  }

  async refresh(more = false) {
    if (more) this.#limit = Math.min(this.#limit + PAGE, LONGEST_PAGE);
    const edits = this.#edits;
    const { jobs, next } = await json(`/jobs?limit=${this.#limit}`);
    const shown = location.hash.match(/^#([0-9a-f]{32})$/)?.[1];
    if (next && shown && !jobs.some((job) => job.id === shown)) {
      await json(`/jobs/${shown}`).then(
        (older) => jobs.push(older),
        () => (location.hash = ""),
      );
    }
    if (edits !== this.#edits) return; // the list is older than what we know
    this.jobs = jobs;
    this.#hasOlder = Boolean(next) && this.#limit < LONGEST_PAGE;
    this.changed();
  }

  /** Links are kept and changed in place, so that the keyboard's focus stays on them. */
  render() {
    const items = [...this.drafts, ...this.jobs];
    for (const [id, link] of this.#links) {
      if (!items.some((item) => item.id === id) && this.#links.delete(id)) link.remove();
    }
    items.forEach((item, index) => {
      if (!this.#links.has(item.id)) {
        const link = element("a", { href: `#${item.id}` }, element("span"), element("span"));
        this.#links.set(item.id, element("li", {}, link));
      }
      const row = this.#links.get(item.id);
      if ($("items").children[index] !== row)
        $("items").insertBefore(row, $("items").children[index] ?? null);
      const [name, state] = row.firstChild.children;
      const [look, text] = stateOf(item);
      name.textContent = name.title = item.name ?? baseName(item);
      Object.assign(state, { className: `state ${look}`, textContent: text });
      row.firstChild.ariaCurrent = String(location.hash === `#${item.id}`);
    });
    $("older").hidden = !this.#hasOlder;
    $("table").hidden = !this.jobs.length;
    $("repair-all").hidden = this.drafts.filter((draft) => draft.upload).length < 2;
  }

  async #send(draft, files) {
    const { signal } = this.#sending.get(draft);
    const onProgress = (sent) => {
      draft.sent = sent;
      this.changed();
    };
    try {
      if (!signal.aborted) draft.upload = (await upload(files, onProgress, signal)).id;
    } catch (error) {
      draft.fault = error.message;
    }
    this.#sending.delete(draft);
    this.changed();
  }

  async #release(id) {
    if ([...this.drafts, ...this.jobs].some((item) => item.upload === id)) return;
    await request(`/uploads/${id}`, { method: "DELETE" }).catch((error) => {
      if (![404, 409].includes(error.status)) throw error; // gone already, or an older job's
    });
  }
}

function stateOf(item) {
  if (item.status) {
    const look = item.status === "succeeded" && item.warnings.length ? "warned" : item.status;
    const what = item.kind === "reconstruct" ? item.summary?.model : item.kind;
    return [look, [statusOf(item), what].filter(Boolean).join(" · ")];
  }
  if (item.fault) return ["failed", "Needs attention"];
  if (item.upload) return ["", "Not started"];
  return !item.sent
    ? ["", "Waiting to upload"]
    : ["running", `Uploading, ${Math.floor(100 * item.sent)}%`];
}
