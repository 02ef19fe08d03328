// Pointer, wheel and keys. `actions` is what they do to marks and repairs.

import { $, isTextBox } from "../dom.js";
import { placeUnder } from "./overview.js";
import { AXIS, GUTTER } from "./traces.js";

const DRAG_PIXELS = 5;
const AIM_PIXELS = 2; // by which a click may miss a mark

/** A key works wherever the focus is, unless the control that has it needs that key. */
export function isShortcut({ target, key }) {
  if (target === $("traces")) return true;
  if (isTextBox(target) || target.closest("dialog, #panel select")) return false;
  const sideways = ["ArrowLeft", "ArrowRight"].includes(key) && !target.matches("select");
  return sideways || /^\S$/.test(key);
}

export function attachGestures(view, actions) {
  const canvas = $("traces").querySelector("canvas");
  const scroll = (screens) => view.moveTo(view.start + screens * view.length);
  const keys = {
    ArrowLeft: () => scroll(-0.1),
    ArrowRight: () => scroll(0.1),
    PageUp: () => scroll(-1),
    PageDown: () => scroll(1),
    Home: () => view.moveTo(0),
    End: () => view.moveTo(Infinity),
    ArrowUp: () => view.select((view.row ?? 1) - 1),
    ArrowDown: () => view.select((view.row ?? -1) + 1),
    "+": () => view.stepZoom(1),
    "=": () => view.stepZoom(1),
    "-": () => view.stepZoom(-1),
    "]": () => view.stepGain(1),
    "[": () => view.stepGain(-1),
    " ": () => view.row !== null && actions.toggle(view.row),
    s: () =>
      view.row !== null &&
      actions.markSpan({ rows: [view.row], start: view.start, stop: view.stop }),
    n: () => actions.jump(1),
    p: () => actions.jump(-1),
    o: () => $("overlay").click(),
  };

  addEventListener("keydown", (event) => {
    if (!isShortcut(event)) return;
    const action = keys[event.key] ?? keys[event.key.toLowerCase()];
    const browsers = event.metaKey || event.ctrlKey !== event.altKey; // both together are AltGr
    if (!action || !view.outline || (browsers && !"[]".includes(event.key))) return;
    event.preventDefault();
    action();
  });
  for (const button of document.querySelectorAll("[data-key]")) {
    button.addEventListener("click", keys[button.dataset.key]);
  }

  canvas.addEventListener(
    "wheel",
    (event) => {
      const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (event.ctrlKey || event.metaKey) {
        view.zoom(view.length * Math.exp(event.deltaY / 300), view.sampleAt(event.offsetX));
      } else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY)) {
        scroll(sideways / view.width);
      } else return;
      event.preventDefault();
    },
    { passive: false },
  );

  let press = null;
  canvas.addEventListener("pointerdown", ({ button, pointerId, offsetX: x, offsetY: y }) => {
    if (button !== 0) return;
    canvas.setPointerCapture(pointerId);
    press = { x, y, start: view.start, row: view.rowUnder(x, y), dragged: false };
    press.sample = view.sampleAt(x);
  });
  canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y }) => {
    if (!press) {
      canvas.title = x < GUTTER ? actions.describe(view.rowUnder(x, y)) : "";
      return;
    }
    press.dragged ||= Math.abs(x - press.x) > DRAG_PIXELS;
    if (!press.dragged) return;
    if (actions.editable() && press.y > AXIS) {
      const [first, last] = [press.row, view.rowAt(y)].sort((a, b) => a - b);
      const [start, stop] = [press.sample, view.sampleAt(x)].sort((a, b) => a - b);
      view.selection = {
        rows: Array.from({ length: last - first + 1 }, (_, k) => first + k),
        start,
        stop,
      };
      view.draw();
    } else view.moveTo(press.start - ((x - press.x) / (view.width - GUTTER)) * view.length);
  });
  canvas.addEventListener("pointerup", () => {
    if (view.selection?.stop - view.selection?.start >= 1) actions.markSpan(view.selection);
    else if (press && !press.dragged && press.y > AXIS) {
      const aim = [-AIM_PIXELS, AIM_PIXELS].map((miss) => view.sampleAt(press.x + miss));
      view.select(press.row);
      actions.toggle(press.row, press.x > GUTTER ? aim : null);
    }
  });
  canvas.addEventListener("lostpointercapture", () => {
    press = view.selection = null;
    view.draw();
  });

  const overview = $("overview");
  const under = (event) => placeUnder(overview, event, view.outline);
  const centreOn = (event) => view.moveTo(under(event).sample - view.length / 2);
  overview.addEventListener("pointerdown", (event) => {
    overview.setPointerCapture(event.pointerId);
    centreOn(event);
    if (under(event).row !== null) view.select(under(event).row);
  });
  overview.addEventListener("pointermove", (event) => {
    if (overview.hasPointerCapture(event.pointerId)) centreOn(event);
    overview.title = under(event).row === null ? "" : actions.describe(under(event).row);
  });
}
