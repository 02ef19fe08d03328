// The channels on a head, seen from above: a dot or, if bipolar, a line between two electrodes.

import { $, clamp, element, fill } from "../dom.js";
import { shortNames } from "./canvas.js";

const RADIUS = 100;
const ALL_NAMED = 35; // with more electrodes, only those that stand out
const LABEL_LETTERS = 9;
const LEGEND = {
  marked: "Marked",
  "marked partly": "Partly marked",
  rebuilt: "Rebuilt",
  "rebuilt partly": "Partly rebuilt",
  suspect: "Suspect",
};

function shape(tag, attributes, ...children) {
  const node = document.createElementNS($("head").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  fill(node, ...children);
  return node;
}

/** The rows whose names fit, the most telling first. */
function toName(labels, places, looks, current) {
  const rank = (row) => (row === current ? 3 : looks[row] === "suspect" ? 1 : looks[row] ? 2 : 0);
  const rows = [...places.keys()].filter((row) => rank(row) || places.length <= ALL_NAMED);
  const near = (row, other, across, below) =>
    Math.abs(places[row][0] - places[other][0]) < across &&
    Math.abs(places[row][1] - below - places[other][1]) < 0.08;
  const reach = (row) => 0.03 * labels[row].length;
  const named = [];
  for (const row of rows.sort((a, b) => rank(b) - rank(a))) {
    const onName = named.some((other) => near(row, other, reach(row) + reach(other), 0));
    const onDot = places.some((_, other) => other !== row && near(row, other, reach(row), 0.11));
    if (!onName && (rank(row) || !onDot)) named.push(row);
  }
  return named;
}

/** Its shapes are made once: a click is lost if what was pressed is replaced before its release. */
export class Head {
  constructor({ channels, places, lines }, onPick) {
    const reach =
      RADIUS *
      Math.max(
        1.16,
        ...[places, Object.values(lines)].flat(3).map((value) => Math.abs(value) + 0.12),
      );
    const size = clamp(24 / Math.sqrt(channels.length), 2.2, 5);
    const bare = channels.map((name) => name.replace(/^EEG\s+(?=\D)|-Ref$/gi, ""));
    const layer = (draw) =>
      places.map(([x, y], row) => {
        const transform = `translate(${RADIUS * x} ${-RADIUS * y})`;
        const group = shape("g", { transform }, draw(row));
        group.addEventListener("click", () => onPick(row));
        return group;
      });
    const ends = (row) => (Object.hasOwn(lines, channels[row]) ? lines[channels[row]] : []);
    // From the channel's own place, which is the origin of its group.
    const points = (row) =>
      ends(row).map(([x, y]) => [RADIUS * (x - places[row][0]), RADIUS * (places[row][1] - y)]);
    const mark = (row, name, r) =>
      ends(row).length
        ? shape("polyline", { class: name, points: points(row).join(" ") })
        : shape("circle", { class: name, r });
    const dot = (row) => [
      shape("title", {}, channels[row]),
      mark(row, "dot", size),
      points(row).map(([cx, cy]) => shape("circle", { class: "end", cx, cy, r: 3 })),
    ];
    this.isBipolar = Object.keys(lines).length > 0;
    this.places = places;
    this.labels = shortNames(bare, LABEL_LETTERS);
    // Every name lies over every dot's surroundings, and every dot over both.
    this.layers = [
      layer((row) => mark(row, "reach", 2 * size)),
      layer((row) => shape("text", { y: size + 9 }, this.labels[row])),
      layer(dot),
    ];
    if (this.isBipolar) this.layers.push(...this.layers.splice(1, 1)); // lines would cross the names
    $("head").setAttribute("viewBox", `${-reach} ${-reach} ${2 * reach} ${2 * reach}`);
    fill(
      $("head"),
      [-1, 1].map((side) => shape("ellipse", { class: "outline", cx: side * 102, rx: 8, ry: 18 })),
      shape("path", { class: "outline", d: "M-12 -99.3 0 -113 12 -99.3A100 100 0 1 1 -12 -99.3Z" }),
      this.layers,
    );
  }

  draw(looks, current) {
    const named = toName(this.labels, this.places, looks, current);
    for (const row of this.places.keys()) {
      const classes = [looks[row], row === current && "current", named.includes(row) && "named"];
      for (const layer of this.layers)
        layer[row].setAttribute("class", classes.filter(Boolean).join(" "));
    }
    const keys = Object.entries(LEGEND).filter(([look]) => looks.includes(look));
    fill(
      $("legend"),
      keys.map(([look, text]) => [element("span", { className: `key ${look}` }, text), " "]),
      "\u00a0",
    );
  }
}
