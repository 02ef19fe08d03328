// The recordings that wait for a job. The browser stores each one as it changes, and every draft
// has an upload to itself, so that nothing done to a job or another draft can take it away.

import { connection, erase, json, post, upload } from "../api.js";
import { complain } from "../dom.js";
import { forJob, ofJob, searchesEnded } from "./decisions.js";

const STORED = "nasion draft "; // one entry each, so that tabs do not write over one another
const TABLE = "nasion_marks.tsv";
const randomId = () => crypto.getRandomValues(new Uint32Array(3)).join("");
/** Nothing waits for this. If the server cannot be told, it removes the upload after a day. */
const release = (id) =>
  void searchesEnded(id)
    .then(() => erase(`/uploads/${id}`))
    .catch((error) => error.status === 409 || complain(error)); // 409: a job uses it
const copyOf = (id, file = [], without = []) =>
  post(`/ui/uploads/${id}/copy`, { file, without: JSON.stringify(without) });

/**
 * A draft is { id, name, folder, order, upload, files, values, decisions, fault, ... }. `values`
 * are the form's, as text. One from a source of the server has its NAME/PATH as `source`.
 * `fault` is { step, message }: its step is "upload", "open" or "start".
 */
export class Drafts {
  options = null; // once the server has told them
  #drafts = new Map();
  #unsent = new Map(); // by draft: its files, how far they have got, and how to stop them
  #uploads = Promise.resolve();
  #turns = new WeakMap();

  constructor(jobs, onChange) {
    Object.assign(this, { jobs, onChange });
    for (const [key, text] of Object.entries(localStorage)) this.#load(key, text);
    // Where the first release kept them.
    for (const old of JSON.parse(sessionStorage.getItem("drafts")) ?? [])
      this.#store(this.#create({ ...old, origin: old.upload, initial: {}, fault: null }));
    sessionStorage.removeItem("drafts");
    addEventListener("storage", ({ key, newValue }) => {
      this.#load(key, newValue);
      onChange();
    });
    connection.addEventListener("back", () => {
      for (const [draft, { cutOff }] of this.#unsent) if (cutOff) this.send(draft);
    });
  }

  get all() {
    return [...this.#drafts.values()].sort((a, b) => b.order - a.order);
  }

  /** Whether closing the page now would lose a recording. */
  get unsent() {
    return [...this.#unsent].some(([draft, { cutOff }]) => cutOff || !draft.fault);
  }

  /** The share of its files that has gone up, or undefined if none is on its way. */
  progress(draft) {
    return this.#unsent.get(draft)?.sent;
  }

  save(draft) {
    this.#store(draft);
    this.onChange();
  }

  /** The list shows the highest order first, so a drop stays on top, and in its own order. */
  add(recordings) {
    const order = this.#topOrder();
    return recordings.map(({ name, folder, source, values, files = [] }, index) => {
      const facts = { name, folder, source, values, files: files.map((file) => file.name) };
      const draft = this.#create({ ...facts, order: order - index / recordings.length });
      this.send(draft, files);
      return draft;
    });
  }

  /** A job's table of marks becomes the draft's decisions. */
  async from(job, { marks, ...values }) {
    const decisions = marks ? await ofJob(job) : [];
    const { id, files } = await copyOf(job.upload, [], marks ? [marks] : []);
    const { name, folder, source, origin } = job;
    const facts = { name, folder, source, origin, values, decisions };
    const draft = this.#create({ ...facts, upload: id, files });
    this.save(draft);
    return draft;
  }

  /** Recordings go up one by one, so that the first can be viewed soonest. */
  send(draft, files = this.#unsent.get(draft).files) {
    const sending = { files, sent: 0, stop: new AbortController() };
    this.#unsent.set(draft, sending);
    draft.fault = draft.upload = null;
    const sent = (this.#uploads = this.#uploads.then(() => this.#send(draft, sending)));
    this.#inTurn(draft, () => sent);
    this.onChange();
  }

  /** Add files that the recording lacks, without sending it again. */
  complete(draft, files) {
    return this.#inTurn(draft, () =>
      draft.upload
        ? this.#replace(draft, files, [], {})
        : this.send(draft, [...this.#unsent.get(draft).files, ...files]),
    );
  }

  /** Set an option that can name a file. One that it names no longer would pass for a recording. */
  attach(draft, option, value, files = []) {
    return this.#inTurn(draft, async () => {
      const stale = await partsOf(draft, draft.values[option]);
      const taken = draft.files.filter((name) => !stale.includes(name));
      const clash = files.find(({ name }) => taken.includes(name));
      if (clash && files.length > 1)
        throw new Error(`The recording has a file ${clash.name} too. Export one under a new name.`);
      // Two sessions often share a name. A file that is alone is named in no header.
      if (clash) files = [new File([clash], (value = `${option}_${value}`))];
      if (stale.length || files.length)
        await this.#replace(draft, files, stale, { [option]: value });
      draft.values[option] = value;
      this.save(draft);
    });
  }

  /** Start its job, now or as soon as it is uploaded. A refusal becomes the draft's fault. */
  start(draft) {
    draft.starting = true;
    this.onChange();
    return this.#inTurn(draft, async () => {
      if (draft.upload && draft.starting && this.#drafts.has(draft.id)) await this.#submit(draft);
    });
  }

  async discard(draft) {
    this.#unsent.get(draft)?.stop.abort();
    this.#forget(draft);
    await this.#inTurn(draft, () => draft.upload && release(draft.upload));
  }

  /** The clock of the server, or of a colleague's browser, may be ahead of ours. */
  #topOrder() {
    const listed = [...this.#drafts.values(), ...this.jobs.all];
    return Math.max(Date.now(), ...listed.map(({ order }) => order + 1));
  }

  #create(facts) {
    const values = { ...facts.values };
    const start = { id: randomId(), folder: "", files: [], initial: { ...values } };
    const draft = { ...start, order: this.#topOrder(), ...facts, values };
    this.#drafts.set(draft.id, draft);
    return draft;
  }

  #store(draft) {
    if (draft.upload && this.#drafts.has(draft.id))
      localStorage.setItem(STORED + draft.id, JSON.stringify({ ...draft, starting: false }));
  }

  #load(key, text) {
    if (!key?.startsWith(STORED)) return;
    const id = key.slice(STORED.length);
    if (text) this.#drafts.set(id, Object.assign(this.#drafts.get(id) ?? {}, JSON.parse(text)));
    else this.#drafts.delete(id);
  }

  #forget(draft) {
    this.#drafts.delete(draft.id);
    this.#unsent.delete(draft);
    localStorage.removeItem(STORED + draft.id);
    this.onChange();
  }

  /** What changes a draft's upload, or uses it, runs in the order in which it was asked for. */
  #inTurn(draft, action) {
    const done = Promise.allSettled([this.#turns.get(draft)]).then(action);
    this.#turns.set(draft, done);
    return done;
  }

  async #send(draft, sending) {
    const onProgress = (sent) => {
      sending.sent = sent;
      this.onChange();
    };
    try {
      const uploaded = draft.source
        ? await post("/uploads", { source: draft.source })
        : await upload(sending.files, onProgress, sending.stop.signal);
      if (sending.stop.signal.aborted) return release(uploaded.id);
      const [own, ...others] = await separate(uploaded, draft);
      const sisters = others.map((facts, index) =>
        this.#create({
          ...draft,
          ...facts,
          id: randomId(),
          order: draft.order - (index + 1) / 1024,
        }),
      );
      Object.assign(draft, own);
      this.#unsent.delete(draft);
      for (const one of [draft, ...sisters]) {
        this.#store(one);
        if (one.starting) this.start(one);
      }
    } catch (error) {
      sending.cutOff = error.cutOff;
      draft.fault = { step: "upload", message: error?.message };
    }
    this.onChange();
  }

  async #replace(draft, files, without, values) {
    const earlier = draft.upload;
    const copy = await copyOf(earlier, files, without);
    Object.assign(draft, { upload: copy.id, files: copy.files, fault: null });
    Object.assign(draft.values, values);
    this.save(draft);
    release(earlier);
  }

  /** The same request has the same key, so one whose answer was lost makes no second job. */
  async #submit(draft) {
    const request = requestOf(draft);
    draft.fault = null;
    try {
      if (draft.attempt?.request !== request)
        draft.attempt = { request, key: randomId(), fields: await this.#fieldsOf(draft) };
      this.#store(draft);
      await this.jobs.submit(draft.attempt.fields, draft.attempt.key, draft);
      this.#forget(draft);
      if (draft.attempt.fields.upload !== draft.upload) release(draft.upload);
    } catch (error) {
      const lost = "No answer came. Press Repair again: that cannot make a second job.";
      const isOutdated = error.status === 422 && request !== requestOf(draft); // edited meanwhile
      if (!isOutdated)
        draft.fault = { step: "start", message: error.cutOff ? lost : error.message };
      draft.starting = false;
      if (error.status === 404) draft.attempt = null; // its copy of the upload has expired
      this.save(draft);
    }
  }

  /** Decisions go as a table of marks, in a copy of the upload. */
  async #fieldsOf(draft) {
    if (!draft.decisions?.length) return { ...draft.values, upload: draft.upload };
    const [table, values] = await forJob(draft, this.options);
    const copy = await copyOf(draft.upload, [new File([table], TABLE)]);
    return { ...values, marks: TABLE, upload: copy.id };
  }
}

const requestOf = ({ upload: id, values, decisions }) =>
  JSON.stringify([id, Object.entries(values).sort(), decisions]);

/** The files of a draft that an option's value names: a calibration may be a recording of several. */
async function partsOf(draft, name) {
  if (!draft.files.includes(name) || name === draft.name) return [];
  const recordings = await json(`/ui/uploads/${draft.upload}/recordings`);
  return recordings.find(([main]) => main === name) ?? [name];
}

/** An upload for each recording in `uploaded`: only their headers tell if its files are one. */
async function separate({ id, files }, { name, values }) {
  const own = files.filter((file) => !Object.values(values).includes(file));
  const found = own.length > 1 ? await json(`/ui/uploads/${id}/recordings`) : [];
  const recordings = found.filter(([main]) => own.includes(main));
  if (recordings.length < 2) return [{ name, upload: id, origin: id, files }];
  const separated = [];
  for (const parts of recordings.sort((a, b) => (b[0] === name) - (a[0] === name))) {
    const copy = await copyOf(
      id,
      [],
      recordings.flat().filter((file) => !parts.includes(file)),
    );
    separated.push({ name: parts[0], upload: copy.id, origin: copy.id, files: copy.files });
  }
  release(id);
  return separated;
}
