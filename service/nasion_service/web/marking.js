// A recording before its job: look at it, mark it, choose the options and start.

import { json } from "./api.js";
import { $, complain, count, element, fill, paragraph, say } from "./dom.js";
import { addSpans, removeSpans, toggleChannel } from "./marks.js";
import { remarks } from "./outcome.js";

const MAIN_OPTIONS = ["bad_channels", "bad_spans", "model", "detect"];
const surveys = new Map(); // each takes seconds, so it is made once

export class Marking {
  #opened = null; // the upload and the reading options that are on show
  #requests = new AbortController();
  #outline = null;
  #suspects = [];

  constructor(draft, { library, stage, options }) {
    Object.assign(this, { draft, library, stage, options });
    say($("refusal"), draft.fault);
  }

  update() {
    const { draft, stage } = this;
    if (!draft.upload) {
      $("panel").hidden = true;
      if (draft.fault)
        stage.notice(
          element("h2", {}, "This file was not uploaded"),
          paragraph("fault", draft.fault),
        );
      else
        stage.notice(
          paragraph("message", "Uploading…"),
          element("progress", { value: draft.sent, ariaLabel: "Upload" }),
        );
      return;
    }
    const given = this.options.reading.filter((name) => draft.values[name]);
    const query = new URLSearchParams(given.map((name) => [name, draft.values[name]]));
    if (this.#opened !== `${draft.upload}?${query}`) this.#open(query);
  }

  close() {
    this.#opened = null;
    this.#requests.abort();
  }

  toggle(row, sample = null) {
    const { values } = this.draft;
    const rest = sample === null ? null : removeSpans(this.#outline, values.bad_spans, row, sample);
    if (rest !== null) this.#set("bad_spans", rest);
    else if (this.#outline.bad_rows.includes(row)) {
      say(
        $("refusal"),
        `${this.#outline.channels[row]} is bad in the file itself, or is an added electrode, so it is always rebuilt. To leave it alone, name it in Exclude.`,
      );
      this.#showMarks();
    } else this.#set("bad_channels", toggleChannel(this.#outline, values.bad_channels, row));
  }

  markSpan({ rows, start, stop }) {
    this.#set("bad_spans", addSpans(this.#outline, this.draft.values.bad_spans, rows, start, stop));
  }

  async #open(query) {
    const { draft, stage } = this;
    this.close();
    const { signal } = (this.#requests = new AbortController());
    const opened = (this.#opened = `${draft.upload}?${query}`);
    const first = !this.#outline;
    if (first) {
      $("panel").hidden = true;
      stage.opening(draft.upload);
    }
    const outline = await json(`/ui/uploads/${opened}`, { signal }).catch((error) => error);
    if (signal.aborted) return;
    if (outline instanceof Error) return this.#refuse(outline.message);
    this.#outline = outline;
    if (first) this.#showForm();
    stage.open(draft.upload, query, outline, this);
    fill($("remarks"), remarks(outline));
    this.#showSuspects([], "Looking for channels that seem broken…");
    const url = `/ui/uploads/${draft.upload}/suspects?${query}`;
    const suspects = surveys.get(url) ?? (await json(url, { signal }).catch((error) => error));
    if (signal.aborted) return;
    if (suspects instanceof Error) return this.#showSuspects([], suspects.message);
    surveys.set(url, suspects);
    const channels = suspects.filter(({ whole }) => whole);
    this.#showSuspects(channels, "No channel seems broken.");
  }

  /** The service's message names the option that would help, so that one is put beside it. */
  #refuse(message) {
    const { draft } = this;
    const helps = (name) => draft.values[name] || new RegExp(`\\b${name}\\b`).test(message);
    const fields = this.options.reading.filter(helps).map((name) => this.#field(name));
    const retry = () => {
      this.close();
      this.update();
    };
    this.#outline = null;
    $("panel").hidden = true;
    this.stage.notice(
      element(
        "h2",
        {},
        fields.length ? "This recording needs one more fact" : "This recording cannot be opened",
      ),
      element("p", { className: "fault", role: "alert" }, message),
      fields,
      element("button", { className: fields.length ? "primary" : "", onclick: retry }, "Try again"),
    );
    if (document.activeElement === document.body)
      fields.find(({ control }) => !control.value)?.focus();
    draft.fault = message;
    this.library.changed();
  }

  #field(name) {
    const onFile = (option, file) =>
      this.library.attach(this.draft, option, file).then(() => this.#showValue(option), complain);
    return this.options.field(name, this.draft.values, () => this.#edited(), onFile);
  }

  #showForm() {
    const more = this.options.names.filter((name) => !MAIN_OPTIONS.includes(name));
    fill(
      $("main-options"),
      MAIN_OPTIONS.map((name) => this.#field(name)),
    );
    fill(
      $("more-options"),
      more.map((name) => this.#field(name)),
    );
    $("panel").hidden = false;
  }

  #showValue(name) {
    const control = $("marking").elements[name];
    if (control && this.#opened) control.value = this.draft.values[name];
  }

  #set(name, text) {
    this.draft.values[name] = text;
    this.#showValue(name);
    this.#edited();
  }

  #edited() {
    this.draft.fault = null;
    say($("refusal"), null);
    if (this.#outline) this.#showMarks();
    this.library.changed();
  }

  #showMarks() {
    this.stage.mark(this.draft.values, this.#suspects);
    $("findings")
      .querySelectorAll("input")
      .forEach((box, index) => {
        const row = this.#outline.channels.indexOf(this.#suspects[index].channel);
        box.checked = this.stage.viewer.marks.whole.has(row);
      });
  }

  #showSuspects(suspects, otherwise) {
    this.#suspects = suspects;
    const list = element(
      "ul",
      {},
      suspects.map((suspect) => this.#suspect(suspect)),
    );
    const heading = element("h2", {}, count(suspects.length, "suspect"));
    fill($("findings"), suspects.length ? [heading, list] : paragraph("quiet small", otherwise));
    this.#showMarks();
  }

  #suspect({ channel, reason }) {
    const row = this.#outline.channels.indexOf(channel);
    const onchange = () => {
      this.stage.showChannel(channel);
      this.toggle(row);
    };
    const box = element("input", { type: "checkbox", onchange, ariaLabel: `Mark ${channel}` });
    const text = element(
      "span",
      {},
      element("strong", {}, channel),
      element("span", { className: "quiet" }, ` ${reason}`),
    );
    return element("li", {}, element("label", {}, box, text));
  }
}
