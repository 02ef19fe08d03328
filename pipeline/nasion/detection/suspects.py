"""What detection says about a channel."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.detection.bursts import Bursts

# For each cause of a burst, the kind that users name and the reason that they read.
BURSTS = {
    "clipped": ("saturated", "It sits at the amplifier's limit."),
    "dropout": ("bursts", "Dropout: it stands still while the others move."),
    "hiss": ("bursts", "Hiss: broad noise that its neighbours do not share."),
    "pop": ("bursts", "Pop: a sudden jump that its neighbours do not share."),
    "swing": ("bursts", "Slow pop: its level swings far off, and its neighbours do not follow."),
    "sparse": ("doubtful", "It looks like a pop or hiss, but no electrode is near enough to tell."),
    "lone": ("doubtful", "A large event on this channel alone, but no pop: maybe muscle or brain."),
}


class SuspectChannel(NamedTuple):
    """A channel that looks broken throughout, and why."""

    row: int
    kind: str  # flat, saturated, noisy, bridged, unrelated, hum or doubtful
    reason: str
    useless: bool = False  # nothing of the scalp is left in it, so it must not feed a repair


class Findings(NamedTuple):
    """All that looks broken in a recording."""

    channels: list[SuspectChannel]
    bursts: Bursts  # on the channels' own clocks

    def distinct(self, kinds: Container[str]) -> "Findings":
        """Tell each fault once, given the kinds that are repaired.

        A channel that goes whole has no bursts, and a burst's edge is no finding of its own.
        """
        whole = [one.row for one in self.channels if one.kind in kinds]
        kept = {cause: cells[~np.isin(cells[:, 0], whole)] for cause, cells in self.bursts.items()}
        return Findings(self.channels, _without_edges(kept))

    def marks(self, kinds: Container[str]) -> tuple[list[int], np.ndarray]:
        """Return the whole rows and the spans that are of these kinds."""
        found = self.distinct(kinds).bursts.items()
        return (
            [one.row for one in self.channels if one.kind in kinds],
            spans.merge(*(cells for cause, cells in found if BURSTS[cause][0] in kinds)),
        )


def _without_edges(found: Bursts) -> Bursts:
    """A span that touches a longer pop, hiss or dropout joins it or, if doubtful, is dropped."""
    kept: dict[str, list[list[int]]] = {cause: [] for cause in found}
    ends: dict[tuple[int, int], tuple[int, str]] = {}  # by row and sample: a length, and a cause
    for cause, cells in found.items():
        for row, start, stop in cells.tolist():
            length, other = max(ends.get((row, end), (0, "")) for end in (start, stop))
            is_edge = length > stop - start
            if BURSTS[cause][0] == "bursts":
                owner = other if is_edge else cause
                kept[owner].append([row, start, stop])
                ends |= {(row, end): (max(length, stop - start), owner) for end in (start, stop)}
            elif not is_edge:
                kept[cause].append([row, start, stop])
    return {cause: spans.merge(spans.as_spans(cells)) for cause, cells in kept.items() if cells}
