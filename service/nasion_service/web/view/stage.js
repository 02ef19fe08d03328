// A recording on the traces and the head, with its marks, suspects and repairs.

import { $, count, duration, element, figures, fill, paragraph } from "../dom.js";
import { attachGestures } from "./gestures.js";
import { Head } from "./head.js";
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
function repairsOf(summary, outline) {
  const repairs = new Map();
  for (const { channel, whole, spans } of summary?.rebuilt ?? []) {
    const row = outline.channels.indexOf(channel);
    for (const [start, stop] of whole ? [[0, 0]] : spans) {
      const key = whole ? row : `${start} ${stop}`;
      if (!repairs.has(key)) repairs.set(key, { rows: [], start, stop, whole });
      repairs.get(key).rows.push(row);
    }
  }
  return [...repairs.values()].sort((a, b) => b.whole - a.whole || a.start - b.start);
}

export const isWhole = ({ spans }, outline) =>
  spans.reduce((samples, [start, stop]) => samples + stop - start, 0) >= outline.n_times;

export class Stage {
  viewer = new Viewer();
  #editor = null;
  #head = null;
  #suspects = [];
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
    this.#repair = -1;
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
    this.#head = new Head(outline, (row) => {
      this.viewer.select(row);
      this.#editor?.toggle(row);
    });
    if (document.activeElement === document.body)
      $("traces").focus({ focusVisible: false, preventScroll: true });
  }

  mark(marks, suspects, summary = null) {
    const { viewer } = this;
    const { channels } = viewer.outline;
    const looks = [];
    for (const { channel } of suspects) looks[channels.indexOf(channel)] = "suspect";
    for (const [row] of marks.spans) if (row !== null) looks[row] = "marked partly";
    for (const row of marks.whole) looks[row] = "marked";
    for (const { channel, whole, still_bad: stillBad } of summary?.rebuilt ?? []) {
      looks[channels.indexOf(channel)] = stillBad ? "marked" : whole ? "rebuilt" : "rebuilt partly";
    }
    this.#suspects = suspects;
    viewer.suspected = suspects
      .filter((suspect) => !suspect.repaired && !isWhole(suspect, viewer.outline))
      .flatMap(({ channel, spans }) => spans.map((span) => [channels.indexOf(channel), ...span]));
    Object.assign(viewer, { marks, looks, repairs: repairsOf(summary, viewer.outline) });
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

  /** Bring a channel into sight and, if one is given, that span of it. */
  show(channel, [start, stop] = []) {
    const { viewer } = this;
    if (!viewer.outline) return;
    const row = viewer.outline.channels.indexOf(channel);
    const whole = start === undefined;
    const isThis = (repair) => repair.rows.includes(row) && (whole || repair.start === start);
    if (viewer.repairs.some(isThis)) this.#repair = viewer.repairs.findIndex(isThis);
    viewer.reveal({ rows: [row], start, stop, whole });
  }

  #showRepair(index) {
    this.#repair = index;
    this.viewer.reveal(this.viewer.repairs[index]);
    $("spoken").prepend(`Repair ${index + 1} of ${this.viewer.repairs.length}. `);
  }

  #describe(row) {
    const name = this.viewer.outline.channels[row];
    const reasons = this.#suspects.filter((one) => one.channel === name).map((one) => one.reason);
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
