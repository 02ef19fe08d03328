// Starts the page, and shows whichever draft or job the address names.

import { askForToken, connection, download, isCutOff, json, mayAsk } from "./api.js";
import { $, ask, chooseFiles, complain, fill, isTextBox, onPress, refuse, say } from "./dom.js";
import { acceptFiles, hasUnsorted } from "./library/adding.js";
import { Drafts } from "./library/drafts.js";
import { Jobs, isActive } from "./library/jobs.js";
import { attachReview, breakable, drawList, drawReview, stampOf } from "./library/list.js";
import { offerSources } from "./library/sources.js";
import { MARK_OPTIONS } from "./screens/history.js";
import { Marking } from "./screens/marking.js";
import { Options } from "./screens/options.js";
import { Watching } from "./screens/watching.js";
import { isShortcut } from "./view/gestures.js";
import { Stage } from "./view/stage.js";

const [BUSY_MS, IDLE_MS] = [1500, 10_000];

const address = () => location.hash.slice(1);
const jobs = new Jobs(address, show);
const drafts = new Drafts(jobs, show);
const stage = new Stage();
let [options, fair] = [null, null]; // from the server
let shown = null; // a draft or a job
let screen = null;
const preparing = new Map(); // the downloads on their way: by address, the words for each

/** In the order of time, a job keeps the place that its draft had. */
function listed() {
  const all = [...drafts.all, ...jobs.all];
  return jobs.view.sort === "newest" ? all.sort((a, b) => b.order - a.order) : all;
}

function go(item) {
  location.hash = item?.id ?? "";
  show();
}

function show() {
  if (!options) return;
  if (jobs.successors.has(address())) location.replace(`#${jobs.successors.get(address())}`);
  const item = drafts.all.find(({ id }) => id === address()) ?? jobs.find(address());
  const isNew = item?.id !== shown?.id;
  shown = item;
  showList();
  $("welcome").hidden = Boolean(address());
  $("gone").hidden = Boolean(item) || !address() || jobs.missing !== address();
  $("bench").hidden = !item;
  if (isNew) {
    screen?.close();
    stage.viewer.close();
    fill($("facts"), "\u00a0");
    $("items").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    const parts = { drafts, jobs, stage, options, fair };
    screen = item && new (item.status ? Watching : Marking)(item, parts);
  }
  if (!item) return;
  const job = item.status && item;
  const name = item.folder ? `${item.folder}/${item.name}` : item.name;
  if ($("name").textContent !== name) fill($("name"), breakable(name));
  say($("when"), job && stampOf(job));
  $("marking").hidden = Boolean(job);
  $("outcome").hidden = !job;
  $("cancel").hidden = !job || !isActive(job);
  $("again").hidden = !job || isActive(job) || !job.has_traces;
  $("remove").textContent = job ? "Delete" : "Discard";
  screen.update(item);
}

function showList() {
  drawList(listed(), shown, drafts);
  drawReview(jobs);
  $("for-all").hidden = !waiting().some((draft) => draft !== shown);
  const shared = optionsOnShow();
  $("shared").textContent = shared
    ? `All with ${options.describe(shared)}. Each keeps its own marks, files, and way to be read.`
    : "Each with its own marks and options.";
}

const waiting = () => drafts.all.filter(({ starting }) => !starting);

function optionsOnShow() {
  if (!shown || (shown.status && shown.kind !== "reconstruct")) return null;
  return options.shareable(shown.status ? options.of(shown) : shown.values);
}

/** The model is always named, since the server's default may have changed since it was shown. */
function withModel(draft) {
  draft.values.model = options.shown("model", draft.values);
  return draft;
}

function startAll() {
  const shared = optionsOnShow() ?? {};
  for (const draft of waiting()) {
    Object.assign(draft.values, shared);
    drafts.start(withModel(draft));
  }
}

async function remove() {
  const item = shown;
  const edited = (name) => options.shown(name, item.values) !== options.shown(name, item.initial);
  const hasWork = () => (item.decisions?.length && item.undo?.length) || options.names.some(edited);
  const dialog = item.status ? "delete-dialog" : hasWork() && "discard-dialog";
  if (dialog && !(await ask($(dialog)))) return;
  const place = listed().findIndex(({ id }) => id === item.id);
  go(listed()[place + 1] ?? listed()[place - 1]); // first, so that nothing more of it is asked for
  if (!item.status) return drafts.discard(item);
  await jobs.remove(item).catch((error) => {
    go(item);
    throw error;
  });
  await jobs.refresh().catch(complain);
}

/** One download does not wait for another, which may take minutes to write. */
async function fetchFile(url, words) {
  const showAll = () => say($("preparing"), [...preparing.values()].join(" "));
  if (preparing.has(url)) return;
  preparing.set(url, `Preparing ${words}…`);
  showAll();
  await download(url).finally(() => preparing.delete(url) && showAll());
}

const fetchOfJob = (what, words) =>
  fetchFile(`/ui/jobs/${shown.id}/download/${what}`, `${shown.name}: ${words}`);

let turning = Promise.resolve();

/** Presses take turns, since each starts from where the last one ended. */
function goToNext(backwards) {
  const turn = async () => {
    const id = await jobs.next(backwards);
    if (!id) throw new Error("No job in this list needs a look.");
    if (id === address()) throw new Error("No other job in this list needs a look.");
    $("alert").hidden = true;
    go({ id });
  };
  return (turning = turning.then(turn).catch(refuse));
}

function reviewByKey(event) {
  const backwards = { j: false, k: true }[event.key.toLowerCase()];
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
  if (backwards === undefined || !isPlain || !isShortcut(event) || !options) return;
  event.preventDefault();
  goToNext(backwards);
}

/** Ctrl+Z is the marks', also in their own text boxes. Other boxes keep the browser's. */
function undoByKey(event) {
  const { target, key, shiftKey } = event;
  const direction = { z: shiftKey ? "redo" : "undo", y: "redo" }[key.toLowerCase()];
  const others =
    target.closest("dialog") || (isTextBox(target) && !MARK_OPTIONS.includes(target.name));
  if (!direction || !(event.ctrlKey || event.metaKey) || others || !screen?.step) return;
  event.preventDefault();
  screen.step(direction);
}

async function connect() {
  const guarded = Boolean((await json("/openapi.json")).components.securitySchemes);
  $("token-open").hidden = !guarded;
  const routes = ["/models", "/ui/form", "/sources"];
  const [models, form, { sources }] = await Promise.all(routes.map((route) => json(route)));
  if (/^https?:/.test(models.dashboard))
    Object.assign($("dashboard"), { href: models.dashboard, hidden: false });
  await jobs.refresh();
  [options, fair] = [new Options(form, models), form.fair];
  drafts.options = options;
  $("formats").textContent = `${form.formats.join(", ")}.`;
  acceptFiles(drafts, go);
  offerSources(sources, drafts, go);
  show();
}

let [refreshing, refreshedAt] = [null, -Infinity];

function refresh() {
  return (refreshing ??= (options ? jobs.refresh() : connect())
    .catch(complain)
    .finally(() => ([refreshing, refreshedAt] = [null, Date.now()])));
}

setInterval(() => {
  const isBusy = jobs.counts.queued || jobs.counts.running || jobs.all.some(isActive);
  const pause = isCutOff() || isBusy ? BUSY_MS : IDLE_MS;
  const unknown = address() && !shown && jobs.missing !== address() && !isCutOff();
  if ((unknown || Date.now() - refreshedAt > pause) && !document.hidden && mayAsk()) refresh();
}, 200);

connection.addEventListener("back", () => {
  screen?.reconnect();
  show();
});
addEventListener("hashchange", show);
addEventListener("keydown", undoByKey);
addEventListener("keydown", reviewByKey);
addEventListener("beforeunload", (event) => {
  document.activeElement.blur(); // which applies what is being typed
  if (drafts.unsent || hasUnsorted()) event.preventDefault();
});
// Enter in a field applies it. Only the button starts a job.
$("marking").addEventListener("submit", (event) => event.preventDefault());
for (const button of document.querySelectorAll("[data-choose]"))
  onPress(button, () => $(button.dataset.choose).click());
for (const button of document.querySelectorAll("[data-dismiss]"))
  onPress(button, () => (button.parentNode.hidden = true));
for (const button of document.querySelectorAll("[data-token]"))
  onPress(button, async () => (await askForToken()) && refresh());
for (const direction of ["undo", "redo"]) $(direction).onclick = () => screen.step(direction);
onPress($("reconnect"), refresh);
onPress($("start"), () => withModel(shown) && screen.start());
onPress($("repair-all"), startAll);
attachReview(jobs, (changes) => jobs.see(changes).then(() => $("items").scrollTo(0, 0), refuse));
$("next").onclick = () => goToNext(false);
onPress($("table"), () => fetchFile("/ui/table", "the table of all jobs"));
onPress($("save-marks"), () => screen.saveTable());
onPress($("open-marks"), () => {
  const marking = screen;
  chooseFiles(([file]) => marking.openTable(file), false);
});
onPress($("cancel"), async () => jobs.update(await json(shown.urls.cancel, { method: "POST" })));
onPress($("remove"), remove);
onPress($("again"), async () => {
  go(await drafts.from(shown, { ...options.of(shown), model: shown.options.model }));
});
const chosenFormat = () => [$("format").value, $("format").selectedOptions[0].text];
onPress($("download"), () => fetchOfJob(...chosenFormat()), { together: true });
onPress($("report"), () => fetchOfJob("report", "Report"), { together: true });
refresh();
