// A recording on the traces and the head, with its marks, suspects and repairs.

import { $, count, duration, element, figures, fill, paragraph } from "./dom.js";
import { attachGestures } from "./gestures.js";
import { drawHead } from "./head.js";
import { allMarks } from "./marks.js";
import { repairsOf } from "./outcome.js";
import { Viewer } from "./viewer.js";

const MOVING = { "← →": "scroll", "+ −": "zoom", "↑ ↓": "channel" };
const HINTS = {
  editing: [
    "Click a channel or drag across a stretch to mark it.",
    { Space: "mark it", S: "mark what is on show" },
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

export class Stage {
  viewer = new Viewer();
  #editor = null;
  #reasons = new Map();
  #repair = -1;

  constructor() {
    attachGestures(this.viewer, {
      editable: () => Boolean(this.#editor),
      toggle: (row, sample) => this.#editor?.toggle(row, sample),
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

  /** Traces of the same upload stay up meanwhile, so that starting a job does not flicker. */
  opening(upload) {
    if (upload === this.viewer.place && !$("viewer").hidden) return;
    this.notice(
      paragraph("message", "Opening the recording…"),
      element("progress", { ariaLabel: "Opening" }),
    );
  }

  /** `editor` takes the clicks and drags. Without one, the marks cannot be changed. */
  open(upload, query, outline, editor = null) {
    this.#editor = editor;
    this.#repair = -1;
    this.#reveal(true);
    $("overlay-label").hidden = Boolean(editor);
    $("traces").classList.toggle("editable", Boolean(editor));
    fill($("keys"), hints(editor ? HINTS.editing : HINTS.viewing));
    const { n_recorded: channels, sfreq, n_times: samples } = outline;
    fill(
      $("facts"),
      `${count(channels, "EEG channel")} · ${figures(sfreq, 6)} Hz · ${duration(samples / sfreq)}`,
    );
    this.viewer.open(upload, `/ui/uploads/${upload}/tile?${query}`, outline);
    if (document.activeElement === document.body)
      $("traces").focus({ focusVisible: false, preventScroll: true });
  }

  mark(values, suspects, summary = null) {
    const { viewer } = this;
    const { channels } = viewer.outline;
    const marks = allMarks(viewer.outline, values);
    const looks = [];
    for (const { channel } of suspects) looks[channels.indexOf(channel)] = "suspect";
    for (const [row] of marks.spans) if (row !== null) looks[row] = "marked partly";
    for (const row of marks.whole) looks[row] = "marked";
    for (const { channel, whole, still_bad: stillBad } of summary?.rebuilt ?? []) {
      looks[channels.indexOf(channel)] = stillBad ? "marked" : whole ? "rebuilt" : "rebuilt partly";
    }
    this.#reasons = new Map(suspects.map(({ channel, reason }) => [channel, reason]));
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

  showChannel(name) {
    if (!this.viewer.outline) return;
    const row = this.viewer.outline.channels.indexOf(name);
    const index = this.viewer.repairs.findIndex(({ rows }) => rows.includes(row));
    if (index >= 0) this.#showRepair(index);
    this.viewer.select(row);
  }

  #showRepair(index) {
    this.#repair = index;
    this.viewer.reveal(this.viewer.repairs[index]);
    $("spoken").prepend(`Repair ${index + 1} of ${this.viewer.repairs.length}. `);
  }

  #describe(row) {
    const name = this.viewer.outline.channels[row];
    return [name, this.viewer.looks[row], this.#reasons.get(name)].filter(Boolean).join(" · ");
  }

  #drawHead() {
    const { outline, looks, row } = this.viewer;
    drawHead(outline, looks, row, (picked) => {
      this.viewer.select(picked);
      this.#editor?.toggle(picked);
    });
    fill($("spoken"), row !== null && this.#describe(row));
  }

  #reveal(traces) {
    $("notice").hidden = traces;
    $("viewer").hidden = $("map").hidden = !traces;
  }
}
