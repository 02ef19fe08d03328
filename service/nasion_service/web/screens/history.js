// Undo and redo of a draft's marks and decisions. The steps are stored with the draft.

export const MARK_OPTIONS = ["bad_channels", "bad_spans"];
const MOST_STEPS = 100;
const MOST_LETTERS = 200_000; // a browser stores about 5 million for all drafts together

const marksOf = ({ values, decisions }) => ({
  ...Object.fromEntries(MARK_OPTIONS.map((name) => [name, values[name] ?? ""])),
  decisions,
});

/** Call this before the marks change. */
export function remember(draft) {
  const undo = [...(draft.undo ?? []), marksOf(draft)].slice(-MOST_STEPS);
  while (undo.length > 1 && JSON.stringify(undo).length > MOST_LETTERS) undo.shift();
  Object.assign(draft, { undo, redo: [] });
}

/** Take a step in one direction, "undo" or "redo", and return whether there was one. */
export function step(draft, direction) {
  const marks = draft[direction]?.pop();
  if (!marks) return false;
  draft[direction === "undo" ? "redo" : "undo"].push(marksOf(draft));
  const { decisions, ...values } = marks;
  Object.assign(draft, { decisions });
  Object.assign(draft.values, values);
  return true;
}
