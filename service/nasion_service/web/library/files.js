// From what was dropped to recordings: which files may belong together. Names only suggest that,
// so the server has the last word. `formats` is its table of endings.

const SIDECARS = { montage: /(\.(sfp|elc|locs?|bvef|bvct)|electrodes\.tsv)$/i, mask: /\.npz$/i };
const NOTES = /\.(txt|tsv)$/i; // a recording can be one, but in a folder most are not
const REASONS = {
  sidecar:
    "Positions or masks, and it is not clear whose. Open a recording, and add its own under More options.",
  notes: "Taken for notes or tables, since they lie beside other recordings.",
  unknown: "Not in a format that nasion reads.",
};

const byName = new Intl.Collator([], { numeric: true }).compare;
const endingAmong = (endings, name) =>
  endings
    .filter((ending) => name.toLowerCase().endsWith(ending))
    .sort((a, b) => b.length - a.length)[0];
const stem = (name, ending) => name.slice(0, -ending.length).toLowerCase();
const isSidecar = (file) => Object.values(SIDECARS).some((pattern) => pattern.test(file.name));

/** The one of `files` that `file` may be a further part of. */
function headerOf(file, files, formats) {
  const split = file.name.match(/^(.*)-\d+(\.fif(?:\.gz)?)$/i);
  const bidsSplit = file.name.replace(/_split-\d+(?=_.*\.fif$)/i, "_split-01");
  const first = split ? split[1] + split[2] : bidsSplit;
  if (first !== file.name) {
    const earlier = files.find((other) => other.name === first);
    return earlier && (headerOf(earlier, files, formats) ?? earlier);
  }
  const headers = formats.flatMap(({ endings, companions }) => {
    const own = endingAmong(companions, file.name);
    return (own ? files : []).flatMap((header) => {
      const ending = header !== file && endingAmong(endings, header.name);
      return ending ? [{ header, alike: stem(header.name, ending) === stem(file.name, own) }] : [];
    });
  });
  return (headers.find(({ alike }) => alike) ?? (headers.length === 1 && headers[0]))?.header;
}

/** Of the files of one recording, the name of the one to open. */
export const mainOf = (files, formats) =>
  (files.find((file) => !headerOf(file, files, formats)) ?? files[0]).name;

/** Whether `file` looks like a part of the recording whose files have these names, or its header. */
export function completes(file, names, formats) {
  const sameStem = (name) => name.split(".")[0] === file.name.split(".")[0];
  const joins = (a, b) => headerOf(a, [b], formats);
  const others = names.filter(sameStem).map((name) => ({ name }));
  return !names.includes(file.name) && others.some((one) => joins(file, one) || joins(one, file));
}

/** The recordings among the files of one folder. A lone positions file or mask goes with all. */
function group(folder, files, formats, leaveOut) {
  const known = formats.flatMap(({ endings, companions }) => [...endings, ...companions]);
  const bundles = new Map();
  for (const file of files.filter((one) => !isSidecar(one))) {
    const main = headerOf(file, files, formats) ?? file;
    bundles.set(main, [...(bundles.get(main) ?? []), file]);
  }
  // What the user chose by itself is always tried.
  const leave = (reason, unwanted) =>
    [...bundles.keys()].filter(unwanted).forEach((main) => {
      leaveOut(reason, bundles.get(main));
      bundles.delete(main);
    });
  if (folder) leave("unknown", (main) => !endingAmong(known, main.name));
  if (folder && [...bundles.keys()].some((main) => !NOTES.test(main.name)))
    leave("notes", (main) => NOTES.test(main.name));
  const [values, shared] = [{}, []];
  for (const [option, pattern] of Object.entries(SIDECARS)) {
    const found = files.filter((file) => pattern.test(file.name));
    if (found.length !== 1 || !bundles.size) leaveOut("sidecar", found);
    else {
      values[option] = found[0].name;
      shared.push(found[0]);
    }
  }
  return [...bundles].map(([{ name }, own]) => ({
    name,
    folder,
    values,
    files: [...own, ...shared],
  }));
}

/** Sort [folder, file] pairs into `recordings`, and those `leftOut`, by reason. */
export function sort(found, formats) {
  const [recordings, leftOut] = [[], new Map()];
  const asFolders = formats.filter((format) => format.folder).flatMap(({ endings }) => endings);
  const visible = found.filter(
    ([folder, { name }]) => !folder || !/\/\./.test(`${folder}/${name}`),
  );
  visible.sort(([a, first], [b, second]) => byName(a, b) || byName(first.name, second.name));
  for (const [folder, pairs] of Map.groupBy(visible, ([folder]) => folder)) {
    const files = pairs.map(([, file]) => file);
    const leaveOut = (kind, some) => {
      const earlier = leftOut.get(kind)?.found ?? [];
      const found = [...earlier, ...some.map((file) => [folder, file])];
      if (found.length)
        leftOut.set(kind, { reason: REASONS[kind], found, tryable: kind !== "sidecar" });
    };
    const [, parent, name] = folder.match(/^(?:(.*)\/)?(.*)$/s);
    if (endingAmong(asFolders, name)) recordings.push({ name, folder: parent ?? "", files });
    else recordings.push(...group(folder, files, formats, leaveOut));
  }
  return { recordings, leftOut: [...leftOut.values()] };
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
