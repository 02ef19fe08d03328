"""Fill the marked cells of some samples of a piece, with any model."""

from dataclasses import dataclass

import numpy as np

from nasion import spans
from nasion.models.base import Filler
from nasion.models.kriging.fit import Kriging
from nasion.sampling import bursts


@dataclass(frozen=True, eq=False)
class Filled:
    """A stretch without gaps. Spans are rows (channel, start, stop), counted within the stretch."""

    data: np.ndarray
    rebuilt: np.ndarray  # spans estimated from other channels
    bridged: np.ndarray  # spans, one for each channel, where every channel was marked
    bursts: np.ndarray  # spans that look broken


def margin(model: Filler, watch: Kriging | None = None) -> int:
    """Return how many samples on either side of a cell can affect what `fill` makes of it."""
    return model.margin + (bursts.reach(watch.sensors.sfreq) if watch else 0)


def fill(
    model: Filler,
    data: np.ndarray,
    first: int,
    watch: Kriging | None = None,
    repair_bursts: bool = False,
) -> Filled:
    """Replace the NaN in `data`, in place. `first` is its first sample's index in its piece.

    Bursts that `watch` finds are replaced with `repair_bursts`.
    """
    marked = ~np.isfinite(data)
    blackout = marked.all(axis=0)
    found = watch.find_bursts(data, first) if watch else spans.as_spans()
    unusable = marked
    if len(found) and (repair_bursts or model.avoids_bursts):
        unusable = marked | spans.to_mask(found, data.shape)
    marked = unusable if repair_bursts else marked
    rows = np.flatnonzero(marked.any(axis=1))
    if len(rows):
        model.rebuild(data, marked, unusable, first)
    rebuilt, bridged = (spans.from_mask(marked[rows] & part) for part in (~blackout, blackout))
    rebuilt[:, 0], bridged[:, 0] = rows[rebuilt[:, 0]], rows[bridged[:, 0]]
    return Filled(data, rebuilt, bridged, found)
