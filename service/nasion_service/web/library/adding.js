// Dropped and chosen files become drafts. What does not is listed, with the reason.

import { connection, groups } from "../api.js";
import { $, button, complain, element, fill, listing } from "../dom.js";
import { byFolder, chosen, dropped } from "./files.js";

const REASONS = {
  sidecar:
    "Positions or masks, and it is not clear whose. Open a recording, and add its own under More options.",
  marks: "A table of marks. Open a recording, and press Open marks.",
  notes: "Taken for notes or tables, since they lie beside other recordings.",
  unknown: "Not in a format that nasion reads.",
};
const TRYABLE = ["notes", "unknown"];
const unsorted = []; // [folder, file] pairs that wait for the server to say what they are

export const hasUnsorted = () => unsorted.length > 0;

export function showLeftOut(items) {
  fill($("left-out").firstElementChild, items);
  $("left-out").hidden = !items.length;
}

/** `onAdded` gets the first draft that is new, or has gained a part. */
export function acceptFiles(drafts, onAdded) {
  async function add(found) {
    if (!found.length) throw new Error("There is no file in that.");
    const uploaded = drafts.all.filter(({ source }) => !source);
    const waiting = uploaded.map(({ id, folder, files, fault }) => {
      return { id, folder, files, opens: fault?.step !== "open" };
    });
    const sorted = await groups(byFolder(found), waiting).catch((error) => {
      if (!error.cutOff) throw error;
      unsorted.push(...found);
      throw new Error("Those files are kept, and will be added once the server answers.");
    });
    const completed = sorted.flatMap(({ joins, files }) => {
      const owners = drafts.all.filter(({ id }) => id === joins);
      for (const draft of owners) drafts.complete(draft, files).catch(complain);
      return owners;
    });
    const added = drafts.add(sorted.filter((one) => !one.joins && !one.left_out));
    const [first] = [...added, ...completed];
    if (first) onAdded(first);
    const leftOut = Map.groupBy(
      sorted.filter((one) => one.left_out),
      (one) => one.left_out,
    );
    showLeftOut([...leftOut].map(line));
  }

  function line([kind, some]) {
    const found = some.flatMap(({ folder, files }) => files.map((file) => [folder, file]));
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
      `${REASONS[kind]} `,
      TRYABLE.includes(kind) && button("plain", "Add anyway", addAnyway),
    );
    return item;
  }

  connection.addEventListener("back", () => {
    if (!hasUnsorted()) return;
    $("alert").hidden = true;
    add(unsorted.splice(0)).catch(complain);
  });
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
      add(chosen(input.files)).catch(complain);
      input.value = "";
    };
    input.addEventListener("change", take);
    if (input.files.length) take(); // chosen while the page was still connecting
  }
}
