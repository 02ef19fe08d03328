// The controls for a job's options, made from the service's own description of them.

import { $, button, chooseFiles, element, fill } from "../dom.js";
import { MARK_OPTIONS } from "./history.js";
import { items } from "./marks.js";

const FILE_BUTTONS = {
  montage: "Use a positions file…",
  channels: "Use the channels of a positions file…",
  calibration: "Use a calibration or a recording…",
};
export const SWITCHES = ["detect", "reject"];
export const MAIN_OPTIONS = [...SWITCHES, ...MARK_OPTIONS, "model"];
const SECTIONS = {
  Detection: ["detect_kinds"],
  "The repair": ["fill", "calibration", "max_error", "max_rebuilt", "check", "annotate", "seed"],
  "The result's channels": ["channels", "add_channels"],
  "The recording": ["montage", "exclude", "mask", "sfreq", "unit", "channel_delays"],
  ZUNA: ["mode", "steps", "sampler"],
};
// What a message means for the command or for Python, and what the page has in its place.
const PHRASES = [
  [/\bset (detect|reject)=true/g, (_, name) => `tick ${titleOf(name)}`],
  [/\b(detect|reject)=true/g, (_, name) => titleOf(name)],
  [/\b(ZUNA or|this,|and|that) detect\b/g, "$1 Detect"],
  [/\bname its kind in/g, "tick its kind under"],
  [/ `nasion detect` writes one\./g, ""],
  [/ Drop those in left_epochs\./g, " Drop them before an analysis."],
  [
    / (Submit it again, for a job on what is there now|GET \/sources\/NAME lists what there is)\./g,
    "",
  ],
  [/ Send one as `file`\./g, ""],
  [/\bthe format `same`/g, "its own format"],
];

export const titleOf = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** Values are the form's text, by name. An empty one means the default. */
export class Options {
  constructor({ options, files, reading, searching, own, montages }, models) {
    Object.assign(this, { specs: options, names: Object.keys(options) });
    Object.assign(this, { files, reading, searching, own });
    this.models = models.models;
    Object.assign(options.model, {
      default: models.default,
      choices: this.models.map((m) => m.name),
    });
    fill(
      $("montages"),
      montages.map((value) => element("option", { value })),
    );
  }

  /** The options beyond the main ones, under their headings. */
  get sections() {
    // The option `marks` has no box: decisions become that table.
    const placed = ["marks", ...MAIN_OPTIONS, ...Object.values(SECTIONS).flat()];
    const others = this.names.filter((name) => !placed.includes(name));
    return Object.entries({ ...SECTIONS, Other: others })
      .map(([heading, names]) => [heading, names.filter((name) => name in this.specs)])
      .filter(([, names]) => names.length);
  }

  shown(name, values) {
    return values[name] || this.specs[name]?.default;
  }

  changed(values) {
    return this.names.filter((name) => this.shown(name, values) !== this.specs[name].default);
  }

  /** A job's options as the form spells them. */
  of(job) {
    const span = ([start, stop, name]) => `${start}-${stop}${name ? `:${name}` : ""}`;
    const text = (value) => {
      if (Array.isArray(value))
        return value.map((v) => (Array.isArray(v) ? span(v) : v)).join(", ");
      if (typeof value !== "object") return String(value);
      return Object.entries(value ?? {})
        .map((pair) => pair.join(":"))
        .join(", ");
    };
    const values = Object.fromEntries(
      this.names.map((name) => [name, text(job.options[name] ?? "")]),
    );
    return Object.fromEntries(this.changed(values).map((name) => [name, values[name]]));
  }

  /** The query that has the server read a recording with these values. */
  query(values) {
    const given = this.reading.filter((name) => values[name]);
    return new URLSearchParams(given.map((name) => [name, values[name]]));
  }

  /** What other recordings can take of `values`: not what is one's own, or names a file. */
  shareable(values) {
    const shares = (name) =>
      !this.own.includes(name) &&
      (!this.files.includes(name) || (values[name] && !/\.[a-z]{3,4}$/i.test(values[name])));
    return Object.fromEntries(this.names.filter(shares).map((name) => [name, values[name] ?? ""]));
  }

  /** The values that differ from the defaults, as the controls show them. */
  describe(values) {
    const said = (name) =>
      ({ true: titleOf(name), false: `${titleOf(name)} off` })[values[name]] ??
      `${titleOf(name)} ${values[name]}`;
    const names = this.changed(values).filter((name) => name !== "model");
    return [this.shown("model", values), ...names.map(said)].join("; ");
  }

  /** A message of the server, with each option that it speaks of under the name of its control. */
  inWords(message) {
    const known = (name, text, otherwise) => (Object.hasOwn(this.specs, name) ? text : otherwise);
    return PHRASES.reduce((text, phrase) => text.replace(...phrase), message)
      .replace(/\b([a-z_]+)=(?=[\w.])/g, (all, name) => known(name, `${titleOf(name)}: `, all))
      .replace(/\b[a-z]+_[a-z]+\b(?!\.\w)/g, (name) => known(name, titleOf(name), name))
      .replace(/(?<=\b[Ss]et |\bwith |\bin |^)(montage|sfreq|unit|exclude)\b/g, titleOf);
  }

  /** The option that a refusal begins with, if any, and the refusal in the page's names. */
  explain(message) {
    const [, name, rest] = message.match(/^(?:Option )?(\w+): (.*)$/s) ?? [];
    if (!Object.hasOwn(this.specs, name)) return [null, this.inWords(message)];
    return [name, `${titleOf(name)}: ${this.inWords(rest)}`];
  }

  /**
   * A labelled control, with `show(values)`. It calls `edit(text, done)` for each keystroke and
   * once more when the user is done, and `attach(files)` for an option that can name a file.
   */
  field(name, edit, attach) {
    const spec = this.specs[name];
    const hint = element("small", {}, this.inWords(spec.help));
    const make = spec.many ? tickBoxes : spec.switch ? tickBox : spec.choices ? menu : textBox;
    const { control, read, write } = make(spec);
    const title = titleOf(name);
    Object.assign(control, { name, ariaLabel: title, ariaDescription: hint.textContent });
    if (["montage", "channels"].includes(name)) control.setAttribute("list", "montages");
    control.addEventListener("input", () => make === textBox && edit(read(), false));
    control.addEventListener("change", () => edit(read(), true));
    const choose = () => chooseFiles(attach, name === "calibration");
    const takeBack = button("plain", "Remove", () => edit("", true));
    takeBack.ariaLabel = `Remove ${title}`;
    const node = element(
      spec.many ? "div" : "label",
      { className: "field", title: SWITCHES.includes(name) ? hint.textContent : "" },
      spec.switch ? [control, title] : [title, control],
      hint,
      this.files.includes(name) && [
        button("plain", FILE_BUTTONS[name] ?? `Use a ${name} file…`, choose),
        takeBack,
      ],
    );
    const show = (values) => {
      write(make === textBox ? (values[name] ?? "") : this.shown(name, values));
      takeBack.hidden = !values[name];
      if (name === "model") hint.textContent = this.#aboutModel(read());
    };
    return { node, control, show };
  }

  #aboutModel(name) {
    const model = this.models.find((offer) => offer.name === name);
    const gone = "This server no longer offers that model. Choose another.";
    return this.inWords(model?.description ?? gone);
  }
}

function textBox({ default: standard, example }) {
  const placeholder = standard || (example ? `e.g. ${example}` : "");
  const control = element("input", { placeholder, autocomplete: "off", spellcheck: false });
  const read = () => control.value.trim();
  return { control, read, write: (text) => text !== read() && (control.value = text) };
}

function tickBox() {
  const control = element("input", { type: "checkbox" });
  const write = (text) => (control.checked = text === "true");
  return { control, read: () => String(control.checked), write };
}

function tickBoxes({ choices }) {
  const boxes = choices.map((value) => element("input", { type: "checkbox", value }));
  const labels = boxes.map((box) => element("label", {}, box, box.value));
  const ticked = () => boxes.filter((box) => box.checked);
  const write = (text) => {
    for (const box of boxes) box.checked = items(text).includes(box.value);
    // With none ticked the text would be empty, which means the default.
    for (const box of boxes) box.disabled = box.checked && ticked().length === 1;
  };
  const read = () =>
    ticked()
      .map(({ value }) => value)
      .join(", ");
  return { control: element("fieldset", {}, labels), read, write };
}

/** A value that is not on offer is shown as it is, since it is what would be sent. */
function menu({ choices, default: standard }) {
  const option = (value, text = value || "Automatic") => element("option", { value }, text);
  const control = element(
    "select",
    {},
    (standard ? choices : ["", ...choices]).map((v) => option(v)),
  );
  const write = (value) => {
    if (![...control.options].some((other) => other.value === value))
      control.append(option(value, `${value} (not offered)`));
    if (control.value !== value) control.value = value;
  };
  return { control, read: () => control.value, write };
}
