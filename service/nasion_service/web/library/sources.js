// The server's sources: a dialog in which to walk their folders and add recordings as drafts.

import { json } from "../api.js";
import { $, count, element, figures, fill, say } from "../dom.js";
import { showLeftOut } from "./adding.js";

const MOST_AT_ONCE = 500; // drafts, which the browser has to store and to list

const asDraft = (source) => {
  const [, folder, name] = source.match(/^(.*)\/(.*)$/s);
  return { source, folder, name };
};

/** `onAdded` gets the first new draft. */
export function offerSources(names, drafts, onAdded) {
  let here = names.length === 1 ? names[0] : ""; // NAME/PATH, or empty for the list of sources

  /** The page's own banner would lie behind the dialog. */
  const guarded = (action) => async () => {
    say($("source-fault"), null);
    await action().catch((error) => say($("source-fault"), drafts.options.inWords(error.message)));
  };
  const link = (text, action) =>
    element("button", { type: "button", className: "plain", onclick: guarded(action) }, text);

  async function add(sources) {
    $("source-dialog").close();
    onAdded(drafts.add(sources.map(asDraft))[0]);
  }

  function row({ name, source, folder, recording, size }) {
    const label = folder
      ? link(`${name}/`, () => enter(source))
      : recording
        ? link(name, () => add([source]))
        : element("span", { className: "quiet" }, name);
    const megabytes = size ? `${figures(size / 1e6, 3)} MB` : "";
    return element("li", {}, label, element("span", { className: "quiet small" }, megabytes));
  }

  async function rowsAt(url) {
    const { entries, next } = await json(url);
    const showMore = async () => more.replaceWith(...(await rowsAt(next)));
    const more = element("li", {}, link("More…", showMore));
    return [...entries.map(row), ...(next ? [more] : [])];
  }

  async function enter(path) {
    const parts = path.split("/").filter(Boolean);
    const crumb = (part, index) => [
      " / ",
      link(part, () => enter(parts.slice(0, index + 1).join("/"))),
    ];
    here = path;
    fill(
      $("source-path"),
      link("Sources", () => enter("")),
      parts.map(crumb),
    );
    fill($("source-entries"));
    $("source-all").disabled = !path;
    const rows = path
      ? await rowsAt(`/sources/${parts.map(encodeURIComponent).join("/")}`)
      : names.map((name) => row({ name, source: name, folder: true }));
    if (here !== path) return;
    fill($("source-entries"), rows.length ? rows : element("li", {}, "This folder is empty."));
  }

  async function addAll() {
    $("source-all").disabled = true;
    const found = await json(`/recordings?${new URLSearchParams({ source: here })}`).finally(
      () => ($("source-all").disabled = false),
    );
    const { length } = found.recordings;
    if (!length) throw new Error("There is no recording in this folder, or below it.");
    if (length > MOST_AT_ONCE)
      throw new Error(
        `It holds ${count(length, "recording")}, and the page takes ${MOST_AT_ONCE} at once. Add its folders one by one, or repair it with nasion reconstruct --server, and review the jobs here.`,
      );
    showLeftOut(
      found.left_out.map(([name, why]) => element("li", {}, `Left out: ${name}. ${why}`)),
    );
    await add(found.recordings.map(({ source }) => source));
  }

  $("source-all").onclick = guarded(addAll);
  for (const button of document.querySelectorAll("[data-browse]")) {
    button.hidden = !names.length;
    button.onclick = () => {
      $("source-dialog").showModal();
      guarded(() => enter(here))();
    };
  }
}
