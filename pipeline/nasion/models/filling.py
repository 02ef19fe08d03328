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
    bursts: bursts.Bursts


def margin(model: Filler, watch: Kriging | None = None) -> int:
    """Return how many samples on either side of a cell can affect what `fill` makes of it."""
    return model.margin + (bursts.reach(watch.sensors.sfreq) if watch else 0)


def fill(
    model: Filler,
    data: np.ndarray,
    first: int,
    watch: Kriging | None = None,
    list_bursts: bool = True,
) -> Filled:
    """Replace the NaN in `data`, in place. `first` is its first sample's index in its piece.

    Without `list_bursts`, `watch` looks for them only where they could spoil a repair.
    """
    marked = ~np.isfinite(data)
    blackout = marked.all(axis=0)
    rows = np.flatnonzero(marked.any(axis=1))
    avoids, found, unusable = model.avoids_bursts and len(rows) > 0, {}, marked
    if watch and (list_bursts or avoids):
        searched = bursts.Watch(watch.sensors, watch.burst_limits).without(watch.distrusted)
        found = searched.find(data, first)
    if found and avoids:
        unusable = marked | spans.to_mask(spans.merge(*found.values()), data.shape)
    if len(rows):
        model.rebuild(data, marked, unusable, first)
    rebuilt, bridged = (spans.from_mask(marked[rows] & part) for part in (~blackout, blackout))
    rebuilt[:, 0], bridged[:, 0] = rows[rebuilt[:, 0]], rows[bridged[:, 0]]
    return Filled(data, rebuilt, bridged, found)
