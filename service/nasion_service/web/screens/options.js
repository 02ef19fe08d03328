// The controls for a job's options, made from the service's own description of them.

import { $, button, chooseFiles, element, fill } from "../dom.js";
import { MARK_OPTIONS } from "./history.js";
import { items } from "./marks.js";

export const FILE_OPTIONS = {
  montage: "Use a positions file…",
  mask: "Use a mask file…",
  calibration: "Use a calibration or a recording…",
};
export const MAIN_OPTIONS = [...MARK_OPTIONS, "model", "detect", "detect_kinds"];
const SECTIONS = {
  "The repair": ["fill", "calibration", "max_error", "max_rebuilt", "check", "annotate", "seed"],
  "The recording": [
    "montage",
    "exclude",
    "add_channels",
    "mask",
    "sfreq",
    "unit",
    "channel_delays",
  ],
  ZUNA: ["mode", "steps", "sampler"],
};

export const titleOf = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** Values are the form's text, by name. An empty one means the default. */
export class Options {
  constructor({ options, reading, montages }, models) {
    this.specs = options;
    this.names = Object.keys(options);
    this.reading = reading;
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
    const placed = [...MAIN_OPTIONS, ...Object.values(SECTIONS).flat()];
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

  /** What another recording can take of `values`: not the marks, and not what names a file. */
  shareable(values) {
    const isMontage = (name) => [...$("montages").options].some(({ value }) => value === name);
    const shares = (name) =>
      name === "montage"
        ? isMontage(values.montage)
        : !(name in FILE_OPTIONS || MARK_OPTIONS.includes(name));
    return Object.fromEntries(this.names.filter(shares).map((name) => [name, values[name] ?? ""]));
  }

  /** `own` with the `shared` values. A recording that has its own way to be read keeps it. */
  merged(own, shared) {
    const kept = [...this.reading, "channel_delays"].filter((name) => own[name]);
    return { ...own, ...shared, ...Object.fromEntries(kept.map((name) => [name, own[name]])) };
  }

  /** The option that a refusal begins with, if any, and the refusal in the page's names. */
  explain(message) {
    const [, name, rest] = message.match(/^(?:Option )?(\w+): (.*)$/s) ?? [];
    return Object.hasOwn(this.specs, name) ? [name, `${titleOf(name)}: ${rest}`] : [null, message];
  }

  /**
   * A labelled control, with `show(values)`. It calls `edit(text, done)` for each keystroke and
   * once more when the user is done, and `attach(files)` for an option that can name a file.
   */
  field(name, edit, attach) {
    const spec = this.specs[name];
    const hint = element("small", {}, spec.help);
    const make = spec.many ? tickBoxes : spec.switch ? tickBox : spec.choices ? menu : textBox;
    const { control, read, write } = make(spec);
    const title = titleOf(name);
    Object.assign(control, { name, ariaLabel: title, ariaDescription: spec.help });
    if (name === "montage") control.setAttribute("list", "montages");
    control.addEventListener("input", () => make === textBox && edit(read(), false));
    control.addEventListener("change", () => edit(read(), true));
    const node = element(
      spec.many ? "div" : "label",
      { className: "field" },
      spec.switch ? [control, title] : [title, control],
      hint,
      name in FILE_OPTIONS &&
        button("plain", FILE_OPTIONS[name], () => chooseFiles(attach, name === "calibration")),
    );
    const show = (values) => {
      write(make === textBox ? (values[name] ?? "") : this.shown(name, values));
      if (name === "model") hint.textContent = this.#aboutModel(read());
    };
    return { node, control, show };
  }

  #aboutModel(name) {
    const model = this.models.find((offer) => offer.name === name);
    return model?.description ?? "This server no longer offers that model. Choose another.";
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
