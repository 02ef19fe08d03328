// A recording before its job: look at it, mark it, choose the options and start.

import { json, save } from "../api.js";
import { $, button, chooseFiles, complain, element, fill, paragraph, say } from "../dom.js";
import { decided, findings, inTable, merged, overlap } from "../library/decisions.js";
import { searchOf, wholeTable } from "../library/decisions.js";
import { Form } from "./form.js";
import { remember, step } from "./history.js";
import { Marks, items, meets } from "./marks.js";
import { remarks } from "./outcome.js";
import { Suspects } from "./suspects.js";

export class Marking {
  #opened = null; // what is on show: an upload with its reading options, or a step before that
  #requests = new AbortController();
  #incomplete = false; // whether a lost connection kept something from being shown
  #marks = null;
  #suspects = null;
  #found = { search: null, findings: [] }; // the last search to end, with its `fault` if it failed
  #searching = false;
  #drawn = null;
  #remark = null; // on the last click
  #edits = Promise.resolve();

  constructor(draft, { drafts, stage, options }) {
    Object.assign(this, { draft, drafts, stage, options });
    stage.onRepair = () => {};
    this.form = new Form(draft, drafts, options);
  }

  update() {
    const { draft } = this;
    if (!draft.upload) return this.#showUpload();
    const query = this.options.query(draft.values);
    if (this.#opened !== `${draft.upload}?${query}`) this.#open(query);
    this.form.update();
    for (const direction of ["undo", "redo"]) $(direction).disabled = !draft[direction]?.length;
    if (this.#isOpen && this.#drawn !== this.#state) this.#showMarks();
    this.#search();
    this.#showObjection();
  }

  close() {
    this.#opened = null;
    this.#requests.abort();
  }

  reconnect() {
    if (this.#incomplete) this.close();
    if (this.#found.fault) this.#found = { search: null, findings: [] };
    this.#drawn = null;
  }

  async start() {
    await this.#edits;
    this.#remark = null;
    await this.drafts.start(this.draft);
    if (this.draft.fault) this.form.focus(this.options.explain(this.draft.fault.message)[0]);
  }

  /** `direction` is "undo" or "redo". */
  step(direction) {
    return this.#inTurn(() => step(this.draft, direction) && this.#save());
  }

  /** A click on a row: `aim` is the stretch under the pointer, or null for the row as a whole. */
  toggle(row, aim = null) {
    return this.#inTurn(() => {
      const [{ values }, marks] = [this.draft, this.#marks];
      const { outline } = marks;
      const rest = aim && marks.withoutSpans(values.bad_spans, row, aim);
      const toggled = marks.withChannelToggled(values.bad_channels, row);
      const unmarks = items(toggled).length < items(values.bad_channels).length;
      const hits = (spans) => aim && spans.some((span) => meets(span, row, aim));
      const name = outline.channels[row];
      const accepted = this.#acceptedAt(name, aim);
      if (typeof rest === "string") this.#set({ bad_spans: rest });
      else if (unmarks) this.#set({ bad_channels: toggled });
      else if (outline.bad_rows.includes(row))
        this.#remark = `${name} is bad in the file itself, or is an added electrode, so it is always rebuilt. To leave it alone, name it in Exclude.`;
      else if (hits(outline.spans))
        this.#remark = `That stretch of ${name} is marked in the file itself, so it is always rebuilt. To mark the whole channel, click its name.`;
      else if (accepted.length) this.#decide(accepted, false);
      else this.#set({ bad_channels: toggled });
    });
  }

  markSpan({ rows, start, stop }) {
    return this.#inTurn(() => {
      const text = this.#marks.withSpans(this.draft.values.bad_spans, rows, [[start, stop]]);
      this.#set({ bad_spans: text });
    });
  }

  async saveTable() {
    await this.#edits;
    const { folder, name } = this.draft;
    const stem = [...folder.split("/"), name.replace(/\.[^.]*$/, "")].filter(Boolean).join("_");
    save(await wholeTable(this.draft, this.options), `${stem}_marks.tsv`);
  }

  /** The table takes the place of the decisions so far. Undo brings those back. */
  async openTable(file) {
    const decisions = await inTable(this.draft, this.options, file).catch((error) => {
      error.message = `${file.name}: ${this.options.inWords(error.message)}`;
      throw error;
    });
    if (!decisions.length) throw new Error(`${file.name} holds no marks.`);
    await this.#inTurn(() => this.#set({}, decisions));
  }

  get #state() {
    return JSON.stringify([this.draft.values, this.draft.decisions]);
  }

  get #findings() {
    const { passed } = this.#marks.outline;
    const all = merged(this.#found.findings, this.draft.decisions);
    return all.filter(({ channel }) => !Object.hasOwn(passed, channel));
  }

  /**
   * The suspects that are to be repaired under a click, each with those of its spans. Spans that
   * touch look like one mark, so they go together.
   */
  #acceptedAt(channel, aim) {
    const own = this.#findings.filter(({ channels }) => channels.includes(channel));
    const accepted = (one) => one.spans.filter(([, , yes]) => yes);
    const parts = own.filter(({ whole }) => !whole).flatMap(accepted);
    const hit = new Set(aim ? parts.filter((span) => overlap(span, aim)) : []);
    for (const [start, stop] of hit)
      for (const span of parts) if (overlap(span, [start - 1, stop + 1])) hit.add(span);
    return own
      .map((one) => [one, accepted(one).filter((span) => (hit.size ? hit.has(span) : one.whole))])
      .filter(([, spans]) => spans.length);
  }

  /** `answered` holds findings, each with some of its spans. */
  #decide(answered, yes) {
    const add = (decisions, [finding, spans]) => decided(decisions, finding, spans, yes);
    this.#set({}, answered.reduce(add, this.draft.decisions));
  }

  #answer(finding, spans, yes) {
    this.stage.show(finding.channels, finding.whole ? undefined : spans[0]);
    return this.#inTurn(() => this.#decide([[finding, spans]], yes));
  }

  /** An edit waits until the names typed before it are understood, so it cannot add a twin. */
  #inTurn(edit) {
    return (this.#edits = this.#edits
      .then(async () => {
        if (!this.#marks) return;
        await this.#marks.learn(this.draft.values).catch(complain);
        this.#remark = null;
        edit();
        if (this.#isOpen) this.#draw();
      })
      .catch(complain));
  }

  #set(marks, decisions = this.draft.decisions) {
    remember(this.draft);
    this.draft.decisions = decisions;
    Object.assign(this.draft.values, marks);
    this.#save();
  }

  #save() {
    this.form.endTyping();
    this.draft.fault = null;
    this.drafts.save(this.draft);
  }

  #showUpload() {
    const { draft, drafts, stage } = this;
    const state = draft.fault ? "not uploaded" : "uploading";
    if (this.#opened !== state) {
      this.close();
      [this.#opened, this.#marks] = [state, null];
      $("panel").hidden = true;
      if (draft.fault)
        stage.notice(
          element("h2", {}, `This recording was not ${draft.source ? "opened" : "uploaded"}`),
          paragraph("fault", draft.fault.message),
          button("primary", "Try again", () => drafts.send(draft)),
        );
      else
        stage.notice(
          paragraph("message", draft.source ? "Opening the recording…" : "Uploading…"),
          element("progress", { id: "sent", ariaLabel: "Upload" }),
        );
    }
    if ($("sent")) $("sent").value = drafts.progress(draft) ?? 0;
  }

  async #open(query) {
    const { draft, stage } = this;
    this.close();
    const { signal } = (this.#requests = new AbortController());
    const url = (part) => `/ui/uploads/${draft.upload}${part}?${query}`;
    [this.#opened, this.#incomplete] = [`${draft.upload}?${query}`, false];
    stage.viewer.close(); // its upload may be about to go
    const first = !this.#marks;
    if (first) {
      $("panel").hidden = true;
      stage.opening(draft.origin);
    }
    const outline = await json(url(""), { signal }).catch((error) => error);
    if (signal.aborted) return;
    if (outline instanceof Error) return this.#refuse(outline);
    this.#marks = new Marks(outline, url("/rows"));
    if (first) this.form.fillPanel();
    $("panel").hidden = false;
    stage.open(draft.origin, url("/tile"), outline, this);
    fill($("remarks"), remarks(outline, this.options));
    this.#suspects = new Suspects(outline, stage, (...answer) => this.#answer(...answer));
    [this.#found, this.#drawn] = [{ search: null, findings: [] }, null];
    if (draft.fault?.step === "open") draft.fault = null;
    if (draft.files.includes(outline.name)) draft.name = outline.name;
    this.drafts.save(draft);
  }

  /** One search runs at a time, and none for half a name. The last one asked for always follows. */
  async #search() {
    const search = searchOf(this.draft, this.options);
    const waits = this.#searching || (this.form.isTyping && this.#found.search);
    if (waits || !this.#isOpen || search === this.#found.search) return;
    this.#searching = true;
    const found = await findings(search).catch((error) => error);
    const fault = found instanceof Error ? found.message : null;
    [this.#found, this.#searching] = [{ search, findings: fault ? [] : found, fault }, false];
    if (this.#isOpen) this.#draw();
    this.#search();
  }

  get #isOpen() {
    return this.#opened && this.#marks && this.stage.viewer.outline === this.#marks.outline;
  }

  /** The service's message names the option that would help, so that one is put beside it. */
  #refuse({ message, status, cutOff }) {
    const { draft, drafts, form, options } = this;
    // "channels" and "marks" are everyday words too.
    const isNamed = (name) =>
      new RegExp(`\\b${name}${["channels", "marks"].includes(name) ? ":" : "\\b"}`).test(message);
    const helps = (name) => draft.values[name] || isNamed(name);
    const helpful = status === 422 ? options.reading.filter(helps) : [];
    const retry = () => {
      this.close();
      this.update();
    };
    const addFiles = () => chooseFiles((files) => drafts.complete(draft, files));
    const again = draft.source
      ? button("primary", "Open it as it is now", () => drafts.send(draft, []))
      : button("primary", "Choose it again…", () =>
          chooseFiles((files) => drafts.send(draft, files)),
        );
    const gone = "The server no longer has this recording. Its marks and options are kept.";
    [this.#marks, this.#incomplete] = [null, cutOff];
    $("panel").hidden = true;
    this.stage.notice(
      element(
        "h2",
        {},
        `This recording ${helpful.length ? "needs one more fact" : "cannot be opened"}`,
      ),
      element(
        "p",
        { className: "fault", role: "alert" },
        status === 404 ? gone : options.explain(message)[1],
      ),
      form.fields(helpful),
      element(
        "div",
        { className: "actions" },
        [404, 409].includes(status) // it is gone, or has changed in its source
          ? again
          : button(helpful.length ? "primary" : "", "Try again", retry),
        status === 422 && !draft.source && button("", "Add a missing file…", addFiles),
      ),
    );
    if (document.activeElement === document.body)
      form.focus(helpful.find((name) => !draft.values[name]));
    if (!cutOff) draft.fault = { step: "open", message };
    drafts.save(draft);
  }

  async #showMarks() {
    const [marks, { signal }] = [this.#marks, this.#requests];
    this.#remark = null;
    this.#draw();
    await marks
      .learn(this.draft.values, signal)
      .catch((error) => signal.aborted || complain(error));
    if (!signal.aborted && this.#isOpen) this.#draw();
  }

  #draw() {
    const { draft, options } = this;
    const [marks, all] = [this.#marks.all(draft.values), this.#findings];
    const { channels } = this.#marks.outline;
    for (const one of all)
      for (const row of one.channels.map((name) => channels.indexOf(name)).filter((k) => k >= 0))
        for (const [start, stop] of one.spans.filter(([, , yes]) => yes))
          if (one.whole && !one.hertz) marks.whole.add(row);
          else marks.spans.push([row, start, stop]);
    const isStale = this.#found.search !== searchOf(draft, options);
    const fault = this.#found.fault ? options.explain(this.#found.fault)[1] : null;
    this.#drawn = this.#state;
    $("findings").ariaBusy = String(isStale);
    this.#suspects.update(all, isStale ? "Looking for what seems broken…" : fault);
    this.stage.mark(marks, all);
    this.#showObjection();
  }

  #showObjection() {
    const { fault, values } = this.draft;
    const typo = !this.form.isTyping && this.#marks?.objection(values);
    const text = this.#remark ?? (fault?.step === "start" ? fault.message : typo);
    say($("refusal"), text && this.options.explain(text)[1]);
  }
}
