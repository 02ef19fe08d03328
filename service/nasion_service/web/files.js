// From what was dropped to recordings: which files belong together.

const PARTS = { eeg: "vhdr", vmrk: "vhdr", dat: "vhdr", fdt: "set" };
const SIDECARS = { montage: /(\.(sfp|elc|locs?|bvef|bvct)|electrodes\.tsv)$/i, mask: /\.npz$/i };
// A folder also holds notes and tables, which are left where they are.
const IN_FOLDERS = /\.(fif|fif\.gz|[ebg]df|vhdr|vmrk|eeg|dat|set|fdt|raw|csv|mff|mff\.zip)$/i;
const UNMATCHED =
  "It holds positions or a mask, and which recording it belongs to is not clear. Open that recording, and add the file under More options.";

const ending = (file) => file.name.split(".").pop().toLowerCase();
const stem = (file) => file.name.replace(/\.[^.]*$/, "");
const isSidecar = (file) => Object.values(SIDECARS).some((pattern) => pattern.test(file.name));
const mayHoldEeg = (entry) => entry.isDirectory || isSidecar(entry) || IN_FOLDERS.test(entry.name);

/** The file that `file` is a further part of, if any. */
function headerOf(file, files) {
  const split = file.name.match(/^(.*)-\d+(\.fif(?:\.gz)?)$/i);
  const bidsSplit = file.name.replace(/_split-\d+(?=_.*\.fif$)/i, "_split-01");
  const first = split ? split[1] + split[2] : bidsSplit;
  if (first !== file.name) return files.find((other) => other.name === first);
  const headers = files.filter((other) => ending(other) === PARTS[ending(file)]);
  return headers.length === 1 ? headers[0] : headers.find((other) => stem(other) === stem(file));
}

/** Each recording's name, files and options. A lone positions file or mask goes with them all. */
export function group(files) {
  const values = {};
  const shared = Object.entries(SIDECARS).flatMap(([option, pattern]) => {
    const found = files.filter((file) => pattern.test(file.name));
    if (found.length !== 1 || files.every(isSidecar)) return [];
    values[option] = found[0].name;
    return found;
  });
  const recordings = new Map();
  for (const file of files.filter((one) => !shared.includes(one))) {
    const main = headerOf(file, files) ?? file;
    recordings.set(main, [...(recordings.get(main) ?? shared), file]);
  }
  return [...recordings].map(([main, parts]) => ({
    name: main.name,
    files: parts,
    values,
    fault: isSidecar(main) && UNMATCHED,
  }));
}

/** As `group`, but for a drop, which may hold folders. An MFF folder is one recording. */
export async function dropped(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry());
  return entries.every(Boolean) ? among(entries) : group([...transfer.files]);
}

async function among(entries) {
  const recordings = group(await filesOf(entries));
  for (const folder of entries.filter((entry) => entry.isDirectory)) {
    const inside = await entriesOf(folder);
    if (ending(folder) !== "mff") recordings.push(...(await among(inside.filter(mayHoldEeg))));
    else recordings.push({ name: folder.name, files: await filesOf(inside), values: {} });
  }
  return recordings;
}

function filesOf(entries) {
  const files = entries.filter((entry) => entry.isFile);
  return Promise.all(files.map((entry) => new Promise((...ends) => entry.file(...ends))));
}

async function entriesOf(folder) {
  const reader = folder.createReader();
  const entries = [];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    entries.push(...some);
  }
  const visible = entries.filter((entry) => !entry.name.startsWith("."));
  return visible.sort((a, b) => a.name.localeCompare(b.name, [], { numeric: true }));
}
