// A recording before its job: look at it, mark it, choose the options and start.

import { json } from "../api.js";
import { $, button, chooseFiles, complain, element, fill, paragraph, say } from "../dom.js";
import { isWhole } from "../view/stage.js";
import { Form } from "./form.js";
import { remember, step } from "./history.js";
import { Marks, items, meets } from "./marks.js";
import { remarks } from "./outcome.js";
import { Suspects } from "./suspects.js";

const surveys = new Map(); // each takes seconds, so it is made once

export class Marking {
  #opened = null; // what is on show: an upload with its reading options, or a step before that
  #requests = new AbortController();
  #incomplete = false; // whether a lost connection kept something from being shown
  #marks = null;
  #suspects = null;
  #drawn = null;
  #remark = null; // on the last click
  #edits = Promise.resolve();

  constructor(draft, { drafts, stage, options }) {
    Object.assign(this, { draft, drafts, stage, options });
    this.form = new Form(draft, drafts, options);
  }

  update() {
    const { draft } = this;
    if (!draft.upload) return this.#showUpload();
    const given = this.options.reading.filter((name) => draft.values[name]);
    const query = new URLSearchParams(given.map((name) => [name, draft.values[name]]));
    if (this.#opened !== `${draft.upload}?${query}`) this.#open(query);
    this.form.update();
    for (const direction of ["undo", "redo"]) $(direction).disabled = !draft[direction]?.length;
    if (this.#marks && this.#drawn !== JSON.stringify(draft.values)) this.#showMarks();
    this.#showObjection();
  }

  close() {
    this.#opened = null;
    this.#requests.abort();
  }

  reconnect() {
    if (this.#incomplete) this.close();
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
      const rest = aim && marks.withoutSpans(values.bad_spans, row, [aim]);
      const toggled = marks.withChannelToggled(values.bad_channels, row);
      const unmarks = items(toggled).length < items(values.bad_channels).length;
      const hits = (spans) => aim && spans.some((span) => meets(span, row, aim));
      const name = outline.channels[row];
      const shown = this.stage.viewer.marks;
      if (typeof rest === "string") this.#set({ bad_spans: rest });
      else if (unmarks) this.#set({ bad_channels: toggled });
      else if (outline.bad_rows.includes(row))
        this.#remark = `${name} is bad in the file itself, or is an added electrode, so it is always rebuilt. To leave it alone, name it in Exclude.`;
      else if (hits(outline.spans))
        this.#remark = `That stretch of ${name} is marked in the file itself, so it is always rebuilt. To mark the whole channel, click its name.`;
      else if (shown.whole.has(row) || hits(shown.spans))
        this.#remark = `Detect marks that on ${name}. To choose by hand, untick Detect.`;
      else this.#set({ bad_channels: toggled });
    });
  }

  markSpan({ rows, start, stop }) {
    return this.#inTurn(() => {
      const text = this.#marks.withSpans(this.draft.values.bad_spans, rows, [[start, stop]]);
      this.#set({ bad_spans: text });
    });
  }

  #tick(suspect, ticked) {
    const [{ values }, marks] = [this.draft, this.#marks];
    const row = marks.outline.channels.indexOf(suspect.channel);
    const whole = isWhole(suspect, marks.outline);
    this.stage.show(suspect.channel, whole ? [] : suspect.spans[0]);
    if (whole || (!ticked && this.stage.viewer.marks.whole.has(row))) return this.toggle(row);
    if (!ticked && marks.withoutSpans(values.bad_spans, row, suspect.spans) === null)
      return this.toggle(row, suspect.spans[0]);
    return this.#inTurn(() => {
      const text = ticked
        ? marks.withSpans(values.bad_spans, [row], suspect.spans)
        : marks.withoutSpans(values.bad_spans, row, suspect.spans);
      this.#set({ bad_spans: text ?? values.bad_spans });
    });
  }

  /** An edit waits until the names typed before it are understood, so it cannot add a twin. */
  #inTurn(edit) {
    return (this.#edits = this.#edits
      .then(async () => {
        if (!this.#marks) return;
        await this.#marks.learn(this.draft.values).catch(complain);
        this.#remark = null;
        edit();
        if (this.#opened) this.#draw();
      })
      .catch(complain));
  }

  #set(marks) {
    remember(this.draft);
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
          element("h2", {}, "This recording was not uploaded"),
          paragraph("fault", draft.fault.message),
          button("primary", "Try again", () => drafts.send(draft)),
        );
      else
        stage.notice(
          paragraph("message", "Uploading…"),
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
    fill($("remarks"), remarks(outline));
    this.#showSuspects([], "Looking for what seems broken…");
    if (draft.fault?.step === "open") draft.fault = null;
    if (draft.files.includes(outline.name)) draft.name = outline.name;
    this.drafts.save(draft);
    await this.#survey(url("/suspects"), signal);
  }

  async #survey(url, signal) {
    const suspects = surveys.get(url) ?? (await json(url, { signal }).catch((error) => error));
    if (signal.aborted) return;
    this.#incomplete = suspects.cutOff;
    if (suspects instanceof Error) return this.#showSuspects([], suspects.message);
    surveys.set(url, suspects);
    this.#showSuspects(suspects, "Nothing seems broken.");
  }

  /** The service's message names the option that would help, so that one is put beside it. */
  #refuse({ message, status, cutOff }) {
    const { draft, drafts, form, options } = this;
    const helps = (name) => draft.values[name] || new RegExp(`\\b${name}\\b`).test(message);
    const helpful = status === 422 ? options.reading.filter(helps) : [];
    const retry = () => {
      this.close();
      this.update();
    };
    const addFiles = () => chooseFiles((files) => drafts.complete(draft, files));
    const sendAgain = () => chooseFiles((files) => drafts.send(draft, files));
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
        status === 404
          ? button("primary", "Choose it again…", sendAgain)
          : button(helpful.length ? "primary" : "", "Try again", retry),
        status === 422 && button("", "Add a missing file…", addFiles),
      ),
    );
    if (document.activeElement === document.body)
      form.focus(helpful.find((name) => !draft.values[name]));
    if (!cutOff) draft.fault = { step: "open", message };
    drafts.save(draft);
  }

  #showSuspects(suspects, otherwise) {
    const onTick = (suspect, ticked) => this.#tick(suspect, ticked);
    this.#suspects = new Suspects(suspects, otherwise, this.#marks.outline, this.stage, onTick);
    this.#showMarks();
  }

  async #showMarks() {
    const [marks, { signal }] = [this.#marks, this.#requests];
    this.#remark = null;
    this.#draw();
    await marks
      .learn(this.draft.values, signal)
      .catch((error) => signal.aborted || complain(error));
    if (!signal.aborted) this.#draw();
  }

  #draw() {
    const { values } = this.draft;
    const marks = this.#marks.all(values);
    const kinds = values.detect === "true" ? items(this.options.shown("detect_kinds", values)) : [];
    this.#drawn = JSON.stringify(values);
    this.#suspects.update(marks, kinds);
    this.stage.mark(marks, this.#suspects.suspects);
    this.#showObjection();
  }

  #showObjection() {
    const { fault, values } = this.draft;
    const typo = !this.form.isTyping && this.#marks?.objection(values);
    const text = this.#remark ?? (fault?.step === "start" ? fault.message : typo);
    say($("refusal"), text && this.options.explain(text)[1]);
  }
}
