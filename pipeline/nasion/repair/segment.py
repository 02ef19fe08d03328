"""Fill the marked cells of some samples of a piece, with any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nasion import spans
from nasion.detection import Bursts, join_bursts
from nasion.repair.base import Filler
from nasion.repair.spatial_fit import Kriging


@dataclass(frozen=True, eq=False)
class Filled:
    """A stretch without gaps. Spans are rows (channel, start, stop), counted within the stretch."""

    data: np.ndarray
    rebuilt: np.ndarray  # spans estimated from other channels
    bridged: np.ndarray  # spans, one for each channel, where every channel was marked
    bursts: Bursts


def margin(model: Filler, watch: Kriging | None = None) -> int:
    """Return how many samples on either side of a cell can affect what `fill` makes of it."""
    return model.margin + (watch.detector.margin if watch else 0)


def fill(
    model: Filler,
    data: np.ndarray,
    first: int,
    watch: Kriging | None = None,
    list_bursts: bool = True,
    cuts: Sequence[int] = (),
    shift_of: Callable[[int], np.ndarray | None] = lambda number: None,
    needed: slice | None = None,
) -> Filled:
    """Replace the NaN in `data`, in place. `first` is its first sample's index in its piece.

    Without `list_bursts`, `watch` looks for them only where they could spoil a repair. With `cuts`,
    the data are several whole pieces. `shift_of` tells how far a piece lies from the usual levels.
    Cells outside what is `needed` may stay NaN.
    """
    marked = ~np.isfinite(data)
    rows = np.flatnonzero(marked.any(axis=1))
    pieces = [slice(*ends) for ends in pairwise([0, *cuts, data.shape[1]])]
    avoids, found, unusable = model.avoids_bursts and len(rows) > 0, {}, marked
    if watch and (list_bursts or avoids):
        each = watch.detector.find_all([(data[:, piece], first) for piece in pieces])
        found = join_bursts(
            {cause: spans.shift(cells, piece.start) for cause, cells in own.items()}
            for own, piece in zip(each, pieces, strict=True)
        )
    if found and avoids:
        unusable = marked | spans.to_mask(spans.merge(*found.values()), data.shape)
    done = (
        model.rebuild_plain(data, unusable, pieces) if cuts and isinstance(model, Kriging) else ()
    )
    if needed and not cuts and isinstance(model, Kriging):
        pieces = [model.stretch_for(needed, unusable)]
        first += pieces[0].start
    for number, piece in enumerate(pieces):
        if number not in done and marked[rows, piece].any():
            views = data[:, piece], marked[:, piece], unusable[:, piece]
            if watch and views[1][rows[watch.trusted[rows]]].any():
                views = _spans_first(model, *views, first, watch.trusted, shift_of(number))
            model.rebuild(*views, first)
    blackout = marked.all(axis=0) if len(rows) == len(data) else np.False_
    rebuilt, bridged = (spans.from_mask(marked[rows] & part) for part in (~blackout, blackout))
    rebuilt[:, 0], bridged[:, 0] = rows[rebuilt[:, 0]], rows[bridged[:, 0]]
    return Filled(data, rebuilt, bridged, found)


def _spans_first(
    model: Filler,
    data: np.ndarray,
    marked: np.ndarray,
    unusable: np.ndarray,
    first: int,
    trusted: np.ndarray,
    shift: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In a piece with levels of its own, fill the spans at those. Return what is left to do."""
    if shift is None:
        return data, marked, unusable
    in_spans, levelled = marked & trusted[:, None], data - shift[:, None]
    model.rebuild(levelled, in_spans, unusable, first)
    np.add(levelled, shift[:, None], out=data, where=in_spans)
    return data, marked & ~in_spans, unusable & ~in_spans
