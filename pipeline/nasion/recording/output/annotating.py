"""The annotations that a repair adds, and those that it takes away."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import mne
import numpy as np

from nasion import spans
from nasion.recording import mne_private
from nasion.recording.formats.patching.patch import Mark
from nasion.recording.provenance import RECONSTRUCTED
from nasion.recording.timeline import Annotated, Timeline, is_mark

UNREPAIRED = "BAD_unrepaired"


class Edits(NamedTuple):
    added: list[Mark]
    removed: list[Annotated]


def find_edits(
    timeline: Timeline,
    names: list[str],
    rebuilt: np.ndarray,
    left: np.ndarray,
    bad_rows: Collection[int],
) -> Edits:
    """`rebuilt` and `left` are spans on the rows of `names`, and `bad_rows` stay in `bads`."""
    rebuilt = spans.merge(rebuilt)
    row_of = {name: row for row, name in enumerate(names)}
    bad = [one for one in timeline.annotated(is_mark) if one.channels and one.is_bad]
    new: dict[tuple[int, int, str], list[str]] = defaultdict(list)

    def mark(cells: np.ndarray, description: str) -> None:
        for row, start, stop in cells.tolist():
            new[start, stop, description].append(names[row])

    extents = [
        spans.as_spans([(row_of[n], one.start, one.stop) for n in one.channels if n in row_of])
        for one in bad
    ]
    unrepaired = [spans.subtract(extent, _near(rebuilt, extent)) for extent in extents]
    replaced = {
        one.number
        for one, extent, rest in zip(bad, extents, unrepaired, strict=True)
        if not np.array_equal(spans.merge(extent), rest)
    }
    for one, rest in zip(bad, unrepaired, strict=True):
        if one.number in replaced:
            mark(rest, one.description)
            if others := [name for name in one.channels if name not in row_of]:
                new[one.start, one.stop, one.description] += others
    left = spans.subtract(left, spans.merge(*extents))
    untouched = set(bad_rows) - set(rebuilt[:, 0].tolist())  # `bads` says it all for these
    mark(left[~np.isin(left[:, 0], list(untouched))], UNREPAIRED)
    mark(rebuilt, RECONSTRUCTED)
    if timeline.overlaps:  # an annotation of one epoch would lie in its neighbours too
        new, replaced = {}, set()
    added = [Mark(*key, tuple(dict.fromkeys(channels))) for key, channels in new.items()]
    return Edits(added, [one for one in bad if one.number in replaced])


def edited(timeline: Timeline, edits: Edits) -> mne.Annotations | None:
    annotations = mne_private.copy_annotations(timeline.inst.annotations)
    if not any(edits):
        return annotations
    annotations = mne.Annotations([], [], []) if annotations is None else annotations
    if edits.removed:
        annotations.delete(sorted({one.number for one in edits.removed}))
    entries = [
        (onset, duration, description, channels)
        for start, stop, description, channels in edits.added
        for onset, duration in timeline.in_seconds(start, stop)
    ]
    return annotations.append(*map(list, zip(*entries, strict=True))) if entries else annotations


def _near(merged: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """The merged spans that may touch `extent`, found by bisection: there can be very many."""
    found = [merged[:0]]
    for row, start, stop in extent:
        own = merged[bisect_left(merged[:, 0], row) : bisect_right(merged[:, 0], row)]
        found.append(own[bisect_right(own[:, 2], start) : bisect_left(own[:, 1], stop)])
    return np.concatenate(found)
