// Starts the page, and shows whichever draft or job the address names.

import { askForToken, connection, download, isCutOff, json, mayAsk } from "./api.js";
import { $, ask, complain, fill, isTextBox, onPress, say } from "./dom.js";
import { acceptFiles } from "./library/adding.js";
import { Drafts } from "./library/drafts.js";
import { Jobs, isActive } from "./library/jobs.js";
import { breakable, drawList, stampOf } from "./library/list.js";
import { MARK_OPTIONS } from "./screens/history.js";
import { Marking } from "./screens/marking.js";
import { Options, titleOf } from "./screens/options.js";
import { Watching } from "./screens/watching.js";
import { Stage } from "./view/stage.js";

const [BUSY_MS, IDLE_MS] = [1500, 10_000];

const jobs = new Jobs(show);
const drafts = new Drafts(jobs, show);
const stage = new Stage();
let [options, fair] = [null, null]; // from the server
let shown = null; // a draft or a job
let screen = null;

const address = () => location.hash.slice(1);
const listed = () => [...drafts.all, ...jobs.all].sort((a, b) => b.order - a.order);

function go(item) {
  location.hash = item?.id ?? "";
  show();
}

function show() {
  if (!options) return;
  if (jobs.successors.has(address())) location.replace(`#${jobs.successors.get(address())}`);
  const item = listed().find(({ id }) => id === address());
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
  $("again").hidden = !job || isActive(job) || job.kind !== "reconstruct";
  $("remove").textContent = job ? "Delete" : "Discard";
  screen.update(item);
}

function showList() {
  drawList(listed(), shown, drafts);
  $("older").hidden = !jobs.hasOlder;
  $("table").hidden = !jobs.all.length;
  $("for-all").hidden = !waiting().some((draft) => draft !== shown);
  const shared = optionsOnShow();
  const settings = options
    .changed(shared ?? {})
    .filter((name) => name !== "model")
    .map((name) => (shared[name] === "true" ? titleOf(name) : `${titleOf(name)} ${shared[name]}`));
  $("shared").textContent = shared
    ? `Each with its own marks, and ${[options.shown("model", shared), ...settings].join("; ")}.`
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
    Object.assign(draft.values, options.merged(draft.values, shared));
    drafts.start(withModel(draft));
  }
}

async function remove() {
  const item = shown;
  const edited = (name) => options.shown(name, item.values) !== options.shown(name, item.initial);
  const dialog = item.status ? "delete-dialog" : options.names.some(edited) && "discard-dialog";
  if (dialog && !(await ask($(dialog)))) return;
  const place = listed().findIndex(({ id }) => id === item.id);
  go(listed()[place + 1] ?? listed()[place - 1]);
  await (item.status ? jobs.remove(item) : drafts.discard(item));
  show();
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
  const [models, form] = await Promise.all([json("/models"), json("/ui/form")]);
  if (/^https?:/.test(models.dashboard))
    Object.assign($("dashboard"), { href: models.dashboard, hidden: false });
  await jobs.refresh(address());
  [options, fair, drafts.formats] = [new Options(form, models), form.fair, form.formats];
  $("formats").textContent = `${[...new Set(form.formats.map(({ name }) => name))].join(", ")}.`;
  acceptFiles(drafts, go);
  show();
}

let [refreshing, refreshedAt] = [null, -Infinity];

function refresh() {
  return (refreshing ??= (options ? jobs.refresh(address()) : connect())
    .catch(complain)
    .finally(() => ([refreshing, refreshedAt] = [null, Date.now()])));
}

setInterval(() => {
  const pause = isCutOff() || jobs.all.some(isActive) ? BUSY_MS : IDLE_MS;
  const unknown = address() && !shown && jobs.missing !== address() && !isCutOff();
  if ((unknown || Date.now() - refreshedAt > pause) && !document.hidden && mayAsk()) refresh();
}, 200);

connection.addEventListener("back", () => {
  screen?.reconnect();
  show();
});
addEventListener("hashchange", show);
addEventListener("keydown", undoByKey);
addEventListener("beforeunload", (event) => {
  document.activeElement.blur(); // which applies what is being typed
  if (drafts.unsent) event.preventDefault();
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
onPress($("older"), () => {
  jobs.showOlder();
  return jobs.refresh(address());
});
onPress($("table"), () => download("/ui/table"));
onPress($("cancel"), async () => jobs.update(await json(shown.urls.cancel, { method: "POST" })));
onPress($("remove"), remove);
onPress($("again"), async () => {
  go(await drafts.from(shown, { ...options.of(shown), model: shown.options.model }));
});
onPress($("download"), () => download(`/ui/jobs/${shown.id}/download/${$("format").value}`));
onPress($("report"), () => download(`/ui/jobs/${shown.id}/download/report`));
refresh();
