// What seems broken in a draft: why, when, and a box to mark just that.

import { $, count, element, fill, paragraph } from "../dom.js";
import { isWhole } from "../view/stage.js";
import { times } from "./spans.js";

export function describe(suspect, outline, stage, ...before) {
  const { channel, reason } = suspect;
  const text = [
    element("strong", {}, channel),
    element("span", { className: "quiet" }, ` ${reason}`),
  ];
  return element(
    "li",
    {},
    element(before.length ? "label" : "div", {}, before, element("span", {}, text)),
    !isWhole(suspect, outline) && times(suspect, outline, stage),
  );
}

export class Suspects {
  #rows;

  /** `onTick(suspect, ticked)` changes the marks. `otherwise` stands in for an empty list. */
  constructor(suspects, otherwise, outline, stage, onTick) {
    Object.assign(this, { suspects, outline });
    this.#rows = suspects.map((suspect) => {
      const onchange = () => onTick(suspect, box.checked);
      const ariaLabel = `Mark ${suspect.channel}`;
      const box = element("input", { type: "checkbox", onchange, ariaLabel });
      return { box, node: describe(suspect, outline, stage, box) };
    });
    const heading = element("h2", {}, count(suspects.length, "suspect"));
    const list = element(
      "ul",
      { className: "suspects" },
      this.#rows.map(({ node }) => node),
    );
    fill($("findings"), suspects.length ? [heading, list] : paragraph("quiet small", otherwise));
  }

  /** Add to `marks` the suspects of the `kinds` that Detect repairs, and tick all that is marked. */
  update(marks, kinds) {
    const rowOf = ({ channel }) => this.outline.channels.indexOf(channel);
    for (const suspect of this.suspects.filter(({ kind }) => kinds.includes(kind))) {
      if (isWhole(suspect, this.outline)) marks.whole.add(rowOf(suspect));
      else marks.spans.push(...suspect.spans.map((span) => [rowOf(suspect), ...span]));
    }
    this.suspects.forEach((suspect, index) => {
      const [row, { box }] = [rowOf(suspect), this.#rows[index]];
      const own = marks.spans.filter(([other]) => (other ?? row) === row);
      const covered = ([start, stop]) => own.some(([, a, b]) => a <= start && stop <= b);
      box.checked = marks.whole.has(row) || suspect.spans.every(covered);
      box.disabled = kinds.includes(suspect.kind);
      box.title = box.disabled ? "Detect rebuilds it" : "";
    });
  }
}
