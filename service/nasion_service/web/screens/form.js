// A draft's options on screen. The draft holds the values: this only shows and changes them.

import { groups } from "../api.js";
import { $, element, fill, refuse } from "../dom.js";
import { MARK_OPTIONS, remember } from "./history.js";
import { MAIN_OPTIONS, SWITCHES } from "./options.js";

export class Form {
  #fields = new Map();
  #typing = null; // the option with keystrokes that the user is not done with

  constructor(draft, drafts, options) {
    Object.assign(this, { draft, drafts, options });
  }

  /** Make the controls of these options. They take the place of any earlier ones. */
  fields(names) {
    return names.map((name) => {
      const attach = (files) => this.#choose(name, files);
      const field = this.options.field(name, (text, done) => this.#edit(name, text, done), attach);
      this.#fields.set(name, field);
      field.show(this.draft.values);
      return field.node;
    });
  }

  fillPanel() {
    const section = ([heading, names]) => [element("h2", {}, heading), this.fields(names)];
    fill($("switches"), this.fields(SWITCHES));
    fill($("main-options"), this.fields(MAIN_OPTIONS.filter((name) => !SWITCHES.includes(name))));
    fill($("more-options"), this.options.sections.map(section));
    $("marking").firstElementChild.scrollTop = 0;
  }

  update() {
    const { values } = this.draft;
    for (const [name, field] of this.#fields)
      if (name !== this.#typing || !this.#waits(name)) field.show(values);
    const folded = this.options.changed(values).filter((name) => !MAIN_OPTIONS.includes(name));
    $("more-count").textContent = folded.length ? ` (${folded.length} set)` : "";
  }

  /** What is typed next is a step of its own to undo. */
  endTyping() {
    if (MARK_OPTIONS.includes(this.#typing)) this.#typing = null;
  }

  focus(name) {
    const control = this.#fields.get(name)?.control;
    if (control?.closest("details")) control.closest("details").open = true;
    control?.focus();
  }

  /** Half a name is no reason to open the recording anew. */
  #waits(name) {
    return this.options.reading.includes(name);
  }

  #edit(name, text, done) {
    const { draft } = this;
    const [changed, first] = [text !== (draft.values[name] ?? ""), this.#typing !== name];
    if (done && this.options.files.includes(name)) return this.#attach(name, text);
    this.#typing = done ? null : name;
    if (this.#waits(name) && !done) return;
    if (changed && first && MARK_OPTIONS.includes(name)) remember(draft);
    if (changed && draft.fault?.step === "start") draft.fault = null;
    draft.values[name] = text;
    this.drafts.save(draft);
  }

  /** Several files must be the parts of one recording. */
  async #choose(name, files) {
    const found = files.length > 1 ? await groups(new Map([["", files]])) : files;
    if (found.length > 1) throw new Error("Those are not one recording. Choose the files of one.");
    await this.#attach(name, found[0].name, files);
  }

  async #attach(name, text, files) {
    await this.drafts.attach(this.draft, name, text, files).catch(refuse);
    if (this.#typing === name) this.#typing = null;
    this.drafts.onChange();
  }

  get isTyping() {
    return Boolean(this.#typing);
  }
}
