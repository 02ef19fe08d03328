// A recording on the traces and the head, with its marks, suspects and repairs.

import { $, count, duration, element, figures, fill, paragraph } from "../dom.js";
import { attachGestures } from "./gestures.js";
import { Head } from "./head.js";
import { inLayers, legendOf } from "./overview.js";
import { Viewer } from "./viewer.js";

const MOVING = { "← →": "scroll", "+ −": "zoom", "↑ ↓": "channel" };
const HINTS = {
  editing: [
    "Click a channel or drag across a stretch to mark it.",
    { Space: "mark it", S: "mark what is on show", "Ctrl Z": "undo" },
  ],
  viewing: [
    "Blue is rebuilt, over the original in red.",
    { "N P": "next, previous repair", O: "original" },
  ],
};

function hints([text, keys]) {
  const hint = ([key, effect]) => element("span", {}, element("kbd", {}, key), ` ${effect}`);
  return [element("span", {}, text), ...Object.entries({ ...MOVING, ...keys }).map(hint)].flatMap(
    (part) => [part, " "],
  );
}

/** The stops of "next repair": whole channels first, then stretches in time order. */
function repairsOf(rebuilt, outline) {
  const repairs = new Map();
  for (const { channel, whole, spans } of rebuilt) {
    const row = outline.channels.indexOf(channel);
    for (const [start, stop] of whole ? [[]] : spans) {
      const key = whole ? row : `${start} ${stop}`;
      if (!repairs.has(key)) repairs.set(key, { rows: [], start, stop, whole });
      repairs.get(key).rows.push(row);
    }
  }
  return [...repairs.values()].sort((a, b) => b.whole - a.whole || a.start - b.start);
}

/** Runs of the map, on all rows. Of epochs, only whole ones are rejected. */
function stretchesOf(findings, { epoch_length: length, rejected }) {
  const widened = (start, stop) =>
    length ? [start - (start % length), length * Math.ceil(stop / length)] : [start, stop];
  const run = (kind, [start, stop, yes]) =>
    yes ? ["rejected", null, ...widened(start, stop)] : [kind, null, start, stop];
  return [
    ...rejected.map((times) => ["rejected in the file", null, ...times]),
    ...findings
      .filter(({ channel }) => !channel)
      .flatMap(({ kind, spans }) => spans.map((span) => run(kind, span))),
  ];
}

export class Stage {
  viewer = new Viewer();
  onRepair = () => {}; // gets the channel and start of the repair on show, and whether to unfold it
  #editor = null;
  #head = null;
  #findings = [];
  #repair = -1;

  constructor() {
    attachGestures(this.viewer, {
      editable: () => Boolean(this.#editor),
      toggle: (row, aim) => this.#editor?.toggle(row, aim),
      markSpan: (selection) => this.#editor?.markSpan(selection),
      jump: (direction) => this.jump(direction),
      describe: (row) => this.#describe(row),
    });
    this.viewer.onRow = () => this.#drawHead();
  }

  /** Show a message, or a form, in place of the traces. */
  notice(...parts) {
    this.viewer.close();
    fill($("notice"), element("div", {}, ...parts));
    this.#reveal(false);
  }

  /** Traces of the same recording stay up meanwhile, so that starting a job does not flicker. */
  opening(origin) {
    if (origin === this.viewer.place && !$("viewer").hidden) return;
    this.notice(
      paragraph("message", "Opening the recording…"),
      element("progress", { ariaLabel: "Opening" }),
    );
  }

  /** `editor` takes the clicks and drags. Without one, the marks cannot be changed. */
  open(origin, tiles, outline, editor = null) {
    this.#editor = editor;
    [this.#repair, this.#findings] = [-1, []];
    this.#reveal(true);
    $("overlay-label").hidden = Boolean(editor);
    $("history").hidden = !editor;
    $("traces").classList.toggle("editable", Boolean(editor));
    fill($("keys"), hints(editor ? HINTS.editing : HINTS.viewing));
    const { n_recorded: channels, sfreq, n_times: samples, epoch_length: epoch } = outline;
    const length = epoch
      ? `${count(samples / epoch, "epoch")} of ${duration(epoch / sfreq)}`
      : duration(samples / sfreq);
    fill($("facts"), `${count(channels, "EEG channel")} · ${figures(sfreq, 6)} Hz · ${length}`);
    this.viewer.open(origin, tiles, outline);
    $("overview").style.setProperty("--rows", outline.channels.length);
    this.#head = new Head(outline, (row) => {
      this.viewer.select(row);
      this.#editor?.toggle(row);
    });
    if (document.activeElement === document.body)
      $("traces").focus({ focusVisible: false, preventScroll: true });
  }

  /** `findings` are as in decisions.js. Only a job that has ended has what was `rebuilt`, and a `map`. */
  mark(marks, findings, rebuilt = [], map = null) {
    const { viewer } = this;
    const { channels, n_times: total } = viewer.outline;
    const open = findings.flatMap(({ channels: names, whole, spans }) =>
      this.#rowsOf(names).flatMap((row) =>
        spans
          .filter(([, , yes]) => !yes)
          .map(([start, stop]) => ({ whole, span: [row, start, stop] })),
      ),
    );
    const looks = [];
    for (const { span } of open) looks[span[0]] = "suspect";
    for (const [row] of marks.spans) if (row !== null) looks[row] = "marked partly";
    for (const row of marks.whole) looks[row] = "marked";
    const wholeLast = rebuilt.toSorted((a, b) => (a.whole && !a.hertz) - (b.whole && !b.hertz));
    for (const { channel, whole, hertz, still_bad: stillBad } of wholeLast) {
      const look = whole && !hertz ? "rebuilt" : "rebuilt partly";
      looks[channels.indexOf(channel)] = stillBad ? "marked" : look;
    }
    const stretches = stretchesOf(findings, viewer.outline);
    const onRows = map ?? [
      ...open.map(({ span }) => ["suspect", ...span]),
      ...[...marks.whole].map((row) => ["marked", row, 0, total]),
      ...marks.spans.map((span) => ["marked", ...span]),
    ];
    if (findings.length && !this.#findings.length) viewer.refit();
    this.#findings = findings;
    Object.assign(viewer, { marks, looks, stretches, repairs: repairsOf(rebuilt, viewer.outline) });
    viewer.suspected = open.filter(({ whole }) => !whole).map(({ span }) => span);
    viewer.map = inLayers([...onRows, ...stretches]);
    fill($("states"), legendOf(viewer.map));
    viewer.draw();
    this.#drawHead();
  }

  jump(direction) {
    const { length } = this.viewer.repairs;
    if (length)
      this.#showRepair(
        (Math.max(this.#repair, direction < 0 ? 0 : -1) + direction + length) % length,
      );
  }

  /** Bring some channels into sight and, if one is given, that span. */
  show(channels, [start, stop] = []) {
    const { viewer } = this;
    if (!viewer.outline) return;
    const rows = this.#rowsOf(channels);
    const whole = start === undefined || stop - start >= viewer.outline.n_times;
    const isThis = (repair) => repair.rows.includes(rows[0]) && repair.start === start;
    if (viewer.repairs.some(isThis)) this.#repair = viewer.repairs.findIndex(isThis);
    viewer.reveal({ rows, start, stop, whole });
    this.onRepair(channels[0], start, false);
  }

  showAll() {
    if (this.viewer.outline) this.viewer.moveTo(0, Infinity);
  }

  #rowsOf(names) {
    return names
      .map((name) => this.viewer.outline.channels.indexOf(name))
      .filter((row) => row >= 0);
  }

  #showRepair(index) {
    const { repairs, outline } = this.viewer;
    this.#repair = index;
    this.viewer.reveal(repairs[index]);
    this.onRepair(outline.channels[repairs[index].rows[0]], repairs[index].start, true);
    $("spoken").prepend(`Repair ${index + 1} of ${repairs.length}. `);
  }

  #describe(row) {
    const name = this.viewer.outline.channels[row];
    const own = this.#findings.filter(({ channels }) => channels.includes(name));
    const reasons = new Set(own.map(({ reason }) => reason));
    return [name, this.viewer.looks[row], ...reasons].filter(Boolean).join(" · ");
  }

  #drawHead() {
    const { looks, row } = this.viewer;
    this.#head.draw(looks, row);
    fill($("spoken"), row !== null && this.#describe(row));
  }

  #reveal(traces) {
    $("notice").hidden = traces;
    $("viewer").hidden = $("map").hidden = !traces;
  }
}
