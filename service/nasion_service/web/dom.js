// Building the page. Text only ever enters it as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

/** Children that are false or missing are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  fill(node, ...children);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

export const paragraph = (className, ...text) => element("p", { className }, ...text);

export function say(node, text) {
  node.textContent = text ?? "";
  node.hidden = !text;
}

/** A lost connection has its own banner, which goes when the server is back. */
export function complain(error) {
  if (error.cutOff) return;
  $("alert").firstChild.textContent = error.message;
  $("alert").hidden = false;
}

/** What the user has just asked for must not fail in silence, even for a lost connection. */
export function refuse(error) {
  const lost = "That was not done, since the server did not answer. Try again once it is back.";
  complain(error.cutOff ? new Error(lost) : error);
}

/** Make a button run `action`, by default once at a time, and show why if it fails. */
export function onPress(button, action, { together = false } = {}) {
  button.addEventListener("click", async ({ detail: clicks }) => {
    // The second click of a double click may land on a button that the first one put there.
    if (button.ariaDisabled || clicks > 1) return;
    button.ariaDisabled = together ? null : "true"; // `disabled` would take the focus away
    $("alert").hidden = true;
    await Promise.resolve().then(action).catch(refuse);
    button.ariaDisabled = null;
  });
  return button;
}

export const button = (className, text, action) =>
  onPress(element("button", { type: "button", className }, text), action);

/** Open the browser's file dialog, and call `onFiles` unless it is canceled. */
export function chooseFiles(onFiles, multiple = true) {
  const onchange = async () =>
    Promise.resolve([...picker.files])
      .then(onFiles)
      .catch(refuse);
  const picker = element("input", { type: "file", multiple, onchange });
  picker.click();
}

export const isTextBox = (node) => node.matches("input:not([type=checkbox])");

/** Resolve to the value of the button that closed the dialog. */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
}

export function listing(names, most = 8) {
  const rest = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + rest;
}

export const figures = (value, digits) => String(Number(value.toPrecision(digits)));
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export function duration(seconds) {
  if (seconds < 120) return `${figures(seconds, 3)} s`;
  const [total, large, small] = seconds < 3600 ? [seconds, "min", "s"] : [seconds / 60, "h", "min"];
  const rest = Math.round(total) % 60;
  return `${Math.floor(Math.round(total) / 60)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}
