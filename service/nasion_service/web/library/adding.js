// Dropped and chosen files become drafts. What does not is listed, with the reason.

import { $, button, complain, element, fill, listing } from "../dom.js";
import { chosen, completes, dropped, sort } from "./files.js";

/** `onAdded` gets the first new draft. */
export function acceptFiles(drafts, onAdded) {
  const { formats } = drafts;

  function add(found) {
    const { recordings, leftOut } = sort(
      found.filter((pair) => !complete(...pair)),
      formats,
    );
    if (recordings.length) onAdded(drafts.add(recordings)[0]);
    fill($("left-out").firstElementChild, leftOut.map(line));
    $("left-out").hidden = !leftOut.length;
    if (!found.length) complain(new Error("There is no file in that."));
  }

  /** A part that comes later goes to the draft that could not be opened without it. */
  function complete(folder, file) {
    const lacking = drafts.all.filter(
      (draft) =>
        draft.fault?.step === "open" &&
        [draft.folder, ""].includes(folder) &&
        completes(file, draft.files, formats),
    );
    if (lacking.length !== 1) return false;
    drafts.complete(lacking[0], [file]).catch(complain);
    onAdded(lacking[0]);
    return true;
  }

  function line({ reason, found, tryable }) {
    const names = found.map(([folder, { name }]) => (folder ? `${folder}/${name}` : name));
    const addAnyway = () => {
      const recordings = found.map(([folder, file]) => ({
        name: file.name,
        folder,
        files: [file],
      }));
      onAdded(drafts.add(recordings)[0]);
      item.remove();
      $("left-out").hidden = !$("left-out").querySelector("li");
    };
    const item = element(
      "li",
      {},
      element("strong", {}, `Left out: ${listing(names, 20)}. `),
      `${reason} `,
      tryable && button("plain", "Add anyway", addAnyway),
    );
    return item;
  }

  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.remove("dropping");
    dropped(event.dataTransfer).then(add).catch(complain);
  });
  for (const input of [$("files"), $("folder")]) {
    const take = () => {
      add(chosen(input.files));
      input.value = "";
    };
    input.addEventListener("change", take);
    if (input.files.length) take(); // chosen while the page was still connecting
  }
}
