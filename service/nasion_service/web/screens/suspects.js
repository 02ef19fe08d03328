// Suspects and stretches: what, why and when and, in a draft, a box for the answer to each.

import { $, count, element, fill, paragraph } from "../dom.js";
import { bandOf, firstFew, timeOf } from "./spans.js";

const isStretch = ({ channel }) => !channel;
const nameOf = ({ channel, kind }) => channel || kind[0].toUpperCase() + kind.slice(1);

/** A list item. `box(spans, label)`, if given, makes a box that answers for some of its spans. */
export function describe(finding, clock, stage, box = () => null) {
  const { channels, reason, whole, hertz, spans } = finding;
  const verb = isStretch(finding) ? "Reject" : "Mark";
  const remarks = [
    reason || "From the table of marks.",
    channels.length > 1 && `It shows in ${channels.join(", ")}.`,
    hertz && `Only ${bandOf(hertz, clock)} is spoiled, so a repair keeps the rest.`,
  ];
  const all = box(spans, `${verb} ${nameOf(finding)}`);
  const link = (text, span) =>
    element(
      "button",
      { type: "button", className: "plain", onclick: () => stage.show(channels, span) },
      text,
    );
  const time = (span) => {
    const label = `${verb} ${nameOf(finding)} at ${timeOf(span, clock)}`;
    return element(
      "span",
      {},
      spans.length > 1 && box([span], label),
      link(timeOf(span, clock), span),
    );
  };
  return element(
    "li",
    {},
    all,
    element(
      "div",
      {},
      link(element("strong", {}, nameOf(finding)), whole ? undefined : spans[0]),
      element("span", { className: "quiet" }, ` ${remarks.filter(Boolean).join(" ")}`),
      !whole && element("div", { className: "times" }, firstFew(spans, time, finding.n_spans)),
    ),
  );
}

/** The list of a draft. It is changed in place where it can be, so that the focus is not lost. */
export class Suspects {
  #layout = null;
  #findings = [];
  #boxes = [];

  /** `onAnswer(finding, spans, yes)` makes a decision. */
  constructor(outline, stage, onAnswer) {
    Object.assign(this, { outline, stage, onAnswer });
  }

  /** `status` says why the list may be incomplete. */
  update(findings, status) {
    const layout = JSON.stringify(findings, (_, value) => (value === true ? false : value));
    this.#findings = findings;
    if (layout !== this.#layout) this.#build();
    this.#layout = layout;
    for (const show of this.#boxes) show();
    fill($("searching"), status ?? (findings.length ? "" : "No suspect was found."));
  }

  #build() {
    const section = (some, noun, advice) =>
      some.length > 0 && [
        element("h2", {}, noun(some)),
        paragraph("quiet small", advice),
        element(
          "ul",
          { className: "suspects" },
          some.map((one) => describe(one, this.outline, this.stage, this.#boxFor(one))),
        ),
      ];
    this.#boxes = [];
    fill(
      $("findings"),
      section(
        this.#findings.filter((one) => !isStretch(one)),
        (some) => count(some.length, "suspect"),
        "What is ticked is rebuilt, as are your marks.",
      ),
      section(
        this.#findings.filter(isStretch),
        () => "On many channels at once",
        "What is ticked is rejected. Its samples stay as recorded.",
      ),
    );
  }

  #boxFor(finding) {
    const index = this.#findings.indexOf(finding);
    return (spans, ariaLabel) => {
      const places = spans.length > 1 ? [...spans.keys()] : [finding.spans.indexOf(spans[0])];
      const onchange = () => this.onAnswer(finding, spans, box.checked);
      const box = element("input", { type: "checkbox", onchange, ariaLabel });
      const show = () => {
        const answers = places.map((place) => this.#findings[index].spans[place][2]);
        box.checked = answers.every(Boolean);
        box.indeterminate = !box.checked && answers.some(Boolean);
      };
      this.#boxes.push(show);
      show();
      return box;
    };
  }
}
