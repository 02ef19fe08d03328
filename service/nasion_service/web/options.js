// The controls for a job's options, made from the service's own description of its form.

import { element, fill, $ } from "./dom.js";

const FILE_OPTIONS = { montage: "Use a positions file…", mask: "Use a mask file…" };

export class OptionFields {
  constructor(openapi, { defaults, reading, montages }, models) {
    const form = openapi.paths["/jobs"].post.requestBody.content["multipart/form-data"].schema;
    this.schema = form.properties;
    this.defaults = { ...defaults, model: models.default };
    this.models = models.models;
    this.names = Object.keys(defaults);
    this.reading = reading;
    fill(
      $("montages"),
      montages.map((value) => element("option", { value })),
    );
  }

  /** A labelled control that writes into `values`. An empty value means the default. */
  field(name, values, onChange, onFile) {
    const { description, enum: choices } = this.schema[name];
    const [, help, example] = description.match(
      /^(.*?)(?: Default: \S+)?(?: Example: (\S+))?(?: For [a-z ]+\.)?$/,
    );
    const standard = typeof this.defaults[name] === "object" ? "" : String(this.defaults[name]);
    const value = values[name] || standard;
    const hint = element("small", {}, help);
    const title = name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
    const isSwitch = typeof this.defaults[name] === "boolean";
    let control;
    if (isSwitch) control = element("input", { type: "checkbox", checked: value === "true" });
    else if (name === "model") control = this.#modelMenu(value, hint);
    else if (choices) control = menu(standard ? choices.filter(Boolean) : choices, value);
    else {
      const placeholder = standard || (example ? `e.g. ${example}` : "");
      control = element("input", {
        value: values[name] ?? "",
        placeholder,
        autocomplete: "off",
        spellcheck: false,
      });
    }
    Object.assign(control, { name, ariaLabel: title, ariaDescription: help });
    if (name === "montage") control.setAttribute("list", "montages");
    control.addEventListener("change", () => {
      values[name] = isSwitch ? String(control.checked) : control.value.trim();
      onChange(name);
    });
    const parts = isSwitch ? [control, title] : [title, control];
    return element(
      "label",
      { className: "field" },
      ...parts,
      hint,
      name in FILE_OPTIONS && filePicker(name, onFile),
    );
  }

  #modelMenu(value, hint) {
    const control = menu(
      this.models.map(({ name }) => name),
      value,
    );
    const explain = () =>
      fill(hint, this.models.find(({ name }) => name === control.value)?.description);
    control.addEventListener("change", explain);
    explain();
    return control;
  }
}

function menu(choices, value) {
  const option = (choice) =>
    element("option", { value: choice, selected: choice === value }, choice || "Automatic");
  return element("select", {}, choices.map(option));
}

function filePicker(name, onFile) {
  const picker = element("input", {
    type: "file",
    onchange: () => picker.files[0] && onFile(name, picker.files[0]),
  });
  return element(
    "button",
    { type: "button", className: "plain", onclick: () => picker.click() },
    FILE_OPTIONS[name],
  );
}
