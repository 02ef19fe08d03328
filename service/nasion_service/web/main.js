// Starts the page, and shows whichever recording or job the address names.

import { askForToken, download, hasToken, json } from "./api.js";
import { $, ask, complain, fill, onPress, say } from "./dom.js";
import { dropped, group } from "./files.js";
import { Library, baseName } from "./library.js";
import { Marking } from "./marking.js";
import { asText } from "./marks.js";
import { OptionFields } from "./options.js";
import { isActive } from "./outcome.js";
import { Stage } from "./stage.js";
import { Watching } from "./watching.js";

const [BUSY_MS, IDLE_MS] = [1500, 10_000];
const OWN_OPTIONS = ["bad_channels", "bad_spans", "channel_delays"];

const library = new Library();
const stage = new Stage();
let options = null;
let shown = null; // a draft or a job
let screen = null;

function show() {
  if (!options) return;
  const item = library.find(location.hash.slice(1));
  if (item?.id !== shown?.id) {
    screen?.close();
    stage.viewer.close();
    const when =
      item?.status &&
      new Date(item.created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    fill($("facts"), "\u00a0");
    fill($("when"), when && `Submitted ${when}`);
    $("items")
      .querySelector("[aria-current=true]")
      ?.scrollIntoView({ block: "nearest", inline: "nearest" });
    screen = item && new (item.status ? Watching : Marking)(item, { library, stage, options });
  }
  shown = item;
  $("welcome").hidden = Boolean(item);
  $("bench").hidden = !item;
  if (!item) return;
  const job = item.status && item;
  $("name").textContent = job ? baseName(job) : item.name;
  $("marking").hidden = Boolean(job);
  $("outcome").hidden = !job;
  $("cancel").hidden = !job || !isActive(job);
  $("again").hidden = !job || isActive(job) || job.kind !== "reconstruct";
  $("remove").textContent = job ? "Delete" : "Discard";
  screen.update(item);
}

function go(item) {
  location.hash = item?.id ?? "";
  library.changed();
}

function add(recordings) {
  if (recordings.length) go(library.add(recordings.toSorted((a, b) => !b.fault - !a.fault))[0]);
  else complain(new Error("There is no recording in that. Drop the files themselves."));
}

async function start(draft, shared) {
  try {
    const job = await library.start(draft, shared);
    if (draft === shown) go(job);
  } catch (error) {
    draft.fault = error.message;
    if (draft === shown) say($("refusal"), error.message);
  }
  library.changed();
}

/** Marks, and the way to read a file, belong to one recording. The rest goes for all. */
async function startAll() {
  const common = ([name]) => ![...OWN_OPTIONS, ...options.reading].includes(name);
  const shared = Object.fromEntries(Object.entries(shown?.values ?? {}).filter(common));
  for (const draft of library.drafts.filter(({ upload }) => upload)) await start(draft, shared);
}

async function remove() {
  const item = shown;
  if (item.status && !(await ask($("delete-dialog")))) return;
  go(null);
  await library.remove(item);
  if (!shown) go(library.drafts[0] ?? library.jobs[0]);
}

function keepListFresh() {
  let [refreshedAt, waiting, failing] = [Date.now(), false, false];
  setInterval(async () => {
    const due = Date.now() - refreshedAt > (library.jobs.some(isActive) ? BUSY_MS : IDLE_MS);
    if (!due || waiting || document.hidden) return;
    waiting = true;
    const fault = await library.refresh().catch((error) => error);
    if (fault) complain(fault);
    else if (failing) $("alert").hidden = true;
    [refreshedAt, waiting, failing] = [Date.now(), false, Boolean(fault)];
  }, 500);
}

async function connect() {
  const openapi = await json("/openapi.json");
  const guarded = Boolean(openapi.components.securitySchemes);
  $("token-open").hidden = !guarded;
  if (guarded && !hasToken()) await askForToken();
  const models = await json("/models");
  if (/^https?:/.test(models.dashboard))
    Object.assign($("dashboard"), { href: models.dashboard, hidden: false });
  options = new OptionFields(openapi, await json("/ui/form"), models);
  await library.refresh();
  keepListFresh();
}

library.onChange = show;
addEventListener("hashchange", () => library.changed());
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
  dropped(event.dataTransfer).then(add, complain);
});
$("files").addEventListener("change", ({ target }) => {
  add(group([...target.files]));
  target.value = "";
});
// Enter in a field applies it. Only the button starts a job.
$("marking").addEventListener("submit", (event) => event.preventDefault());
for (const button of document.querySelectorAll("[data-choose]"))
  onPress(button, () => $("files").click());
onPress($("alert").lastChild, () => ($("alert").hidden = true));
onPress($("token-open"), async () => (await askForToken()) && location.reload());
onPress($("start"), () => start(shown));
onPress($("repair-all"), startAll);
onPress($("older"), () => library.refresh(true));
onPress($("table"), () => download("/ui/table"));
onPress($("cancel"), async () => library.update(await json(shown.urls.cancel, { method: "POST" })));
onPress($("remove"), remove);
onPress($("again"), () =>
  go(
    library.addDraft({
      name: baseName(shown),
      upload: shown.upload,
      values: asText(shown.options),
    }),
  ),
);
onPress($("download"), () => download(`${shown.urls.result}?format=${$("format").value}`));
onPress($("report"), () => download(shown.urls.report));
connect().catch(complain);
