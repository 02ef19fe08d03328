// The files of a drop or of a file dialog, each with the folder that it came in.

const byName = new Intl.Collator([], { numeric: true }).compare;

/** [folder, file] pairs as a Map of each folder's files, all in order, without hidden ones. */
export function byFolder(found) {
  const visible = found.filter(
    ([folder, { name }]) => !folder || !/\/\./.test(`${folder}/${name}`),
  );
  visible.sort(([a, first], [b, second]) => byName(a, b) || byName(first.name, second.name));
  const groups = [...Map.groupBy(visible, ([folder]) => folder)];
  return new Map(groups.map(([folder, pairs]) => [folder, pairs.map(([, file]) => file)]));
}

/** The [folder, file] pairs of a file dialog. */
export const chosen = (files) =>
  [...files].map((file) => [file.webkitRelativePath.split("/").slice(0, -1).join("/"), file]);

/** The same of a drop. */
export async function dropped(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry());
  return entries.every(Boolean) ? within("", entries) : chosen(transfer.files);
}

async function within(folder, entries) {
  const found = entries.map(async (entry) =>
    entry.isFile
      ? [[folder, await new Promise((...ends) => entry.file(...ends))]]
      : within(folder ? `${folder}/${entry.name}` : entry.name, await entriesOf(entry)),
  );
  return (await Promise.all(found)).flat();
}

async function entriesOf(folder) {
  const reader = folder.createReader();
  const entries = [];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    entries.push(...some);
  }
  return entries.filter((entry) => !entry.name.startsWith("."));
}
