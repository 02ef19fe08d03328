"""Repair one segment: read it with its margins, and replace its marked samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from nasion import spans
from nasion.detection import Bursts, join_bursts, on_channels
from nasion.dsp import Segment, Signal, levels_in
from nasion.repair.base import Interpolator, LinearInterpolator
from nasion.repair.expected_error import expected_errors
from nasion.repair.fills import Draw, MatrixInterpolator
from nasion.repair.interpolators import INTERPOLATORS
from nasion.repair.self_check import Trial
from nasion.repair.spatial_fit import SpatialFit

#: A segment of the self-check need not meet a next one, so this small margin will do.
TRIAL_MARGIN_SECONDS = 0.5


class RepairedSegment(NamedTuple):
    """A segment with its margins, and no gaps. Its spans count aligned samples of the recording."""

    segment: Segment
    first: int  # the sample with which `data` begins
    data: np.ndarray  # (n_channels, n_samples), volts
    marked: np.ndarray  # the spans that were replaced
    blackout: np.ndarray  # their parts in which no channel was good
    bursts: Bursts

    def mask(self, *groups: np.ndarray) -> np.ndarray:
        """Return a mask of `data` that is set in some spans."""
        return spans.to_mask(spans.shift(spans.merge(*groups), -self.first), self.data.shape)


@dataclass(frozen=True, eq=False)
class Repairer:
    """An interpolator that is fitted to a recording, and the signal to repair with it.

    For each segment call `interpolate`, then `expected_errors` if they are wanted, and `add_draw`.
    """

    signal: Signal
    spatial: SpatialFit
    interpolator: Interpolator
    draw: Draw | None
    margin: int  # samples that are read on either side
    n_pieces: int  # of the recording. If it has several, each may have offsets of its own.
    list_bursts: bool  # also where they cannot spoil a repair, as no search went before

    @classmethod
    def fit(
        cls,
        signal: Signal,
        spatial: SpatialFit,
        name: str,
        fill: str = "mean",
        seed: int = 0,
        n_pieces: int = 1,
        list_bursts: bool = True,
    ) -> Self:
        """Fit the interpolator of that name, for a `fill` that it takes."""
        interpolator, draw = INTERPOLATORS[name]().fit(spatial), None
        if isinstance(interpolator, LinearInterpolator) and fill == "draw":
            draw = Draw(interpolator, spatial, seed)
        elif isinstance(interpolator, LinearInterpolator) and fill == "matrix":
            interpolator = MatrixInterpolator(interpolator).fit(spatial)
            spatial = spatial.with_weights(spatial.matrix_[None])
        margin = interpolator.margin + spatial.detector_.margin + (draw.margin if draw else 0)
        return cls(signal, spatial, interpolator, draw, margin, n_pieces, list_bursts)

    @classmethod
    def for_trial(cls, trial: Trial, name: str, fill: str = "mean", n_pieces: int = 1) -> Self:
        """Fit for a trial of the self-check, which scores a draw by its mean."""
        fill = "mean" if fill == "draw" else fill
        fitted = cls.fit(trial.signal, trial.spatial, name, fill, 0, n_pieces, list_bursts=False)
        return replace(fitted, margin=round(TRIAL_MARGIN_SECONDS * trial.spatial.sensors.sfreq))

    def interpolate(self, segment: Segment, before: int = 0, after: int = 0) -> RepairedSegment:
        """Replace the marked samples of a segment, and of so many samples before and after it."""
        low, high = segment.extent
        first = max(low, segment.start - before - self.margin)
        data = self.signal.read(segment.piece, first, min(high, segment.stop + after + self.margin))
        piece_start, piece_stop = segment.piece
        pieces = list(pairwise([piece_start, *segment.cuts, piece_stop]))

        def offset_shift(number: int) -> np.ndarray | None:
            if self.n_pieces == 1:
                return None
            levels = levels_in(self.signal, pieces[number], self.spatial.sensors.sfreq)
            return self.spatial.offset_shift(levels)

        own = slice(segment.start - first, segment.stop - first)
        marked, blackout, bursts = interpolate(
            self.interpolator,
            self.spatial,
            data,
            first - low,
            list_bursts=self.list_bursts,
            cuts=[cut - first for cut in segment.cuts],
            offset_shift=offset_shift,
            wanted=None if before or after or self.draw else own,
        )
        marked, blackout = spans.shift(marked, first), spans.shift(blackout, first)
        bursts = {cause: spans.shift(found, first) for cause, found in bursts.items()}
        return RepairedSegment(segment, first, data, marked, blackout, bursts)

    def expected_errors(self, repaired: RepairedSegment, rebuilt: np.ndarray) -> np.ndarray:
        """Return sums (n_spans, N_SUMS) for a segment's rebuilt spans: see `expected_error.py`."""
        segment, first = repaired.segment, repaired.first
        origin, _ = segment.extent
        return expected_errors(
            self.spatial,
            repaired.data,
            repaired.mask(repaired.marked, on_channels(repaired.bursts)),
            first - origin,
            spans.shift(self.signal.recorded(segment.piece, repaired.marked), -first),
            spans.shift(rebuilt, -first),
        )

    def add_draw(self, repaired: RepairedSegment) -> None:
        """With `fill=draw`, turn the mean in a segment's data into a draw, in place."""
        if self.draw:
            origin, _ = repaired.segment.extent
            self.draw.add(repaired.data, repaired.mask(repaired.marked), repaired.first, origin)


def interpolate(
    interpolator: Interpolator,
    spatial: SpatialFit,
    data: np.ndarray,
    first: int,
    *,
    list_bursts: bool = True,
    cuts: Sequence[int] = (),
    offset_shift: Callable[[int], np.ndarray | None] = lambda number: None,
    wanted: slice | None = None,
) -> tuple[np.ndarray, np.ndarray, Bursts]:
    """Replace the NaN in an array, in place.

    Parameters
    ----------
    data : array, shape (n_channels, n_samples)
    first : int
        The index of the first sample in its piece.
    cuts : list of int
        If the data are several whole pieces, the samples at which all but the first begin.
    offset_shift : callable
        Gives `SpatialFit.offset_shift` for the piece of a number.
    wanted : slice, or None
        Samples outside it may stay NaN.

    Returns
    -------
    marked, blackout, bursts
        As in `RepairedSegment`, but counting the samples of `data`.
    """
    marked = unusable = ~np.isfinite(data)
    rows = np.flatnonzero(marked.any(axis=1))
    pieces = [slice(*ends) for ends in pairwise([0, *cuts, data.shape[1]])]
    avoids_bursts, bursts = interpolator.avoids_bursts and len(rows) > 0, {}
    if list_bursts or avoids_bursts:
        each = spatial.detector_.find_all([(data[:, piece], first) for piece in pieces])
        bursts = join_bursts(
            {cause: spans.shift(found, piece.start) for cause, found in own.items()}
            for own, piece in zip(each, pieces, strict=True)
        )
    if bursts and avoids_bursts:
        unusable = marked | spans.to_mask(on_channels(bursts), data.shape)

    done = interpolator.transform_stack(data, unusable, pieces) if cuts else set()
    if wanted and not cuts:
        needed = interpolator.samples_needed(wanted, unusable)
        pieces, first = [needed], first + needed.start
    for number, piece in enumerate(pieces):
        if number in done or not marked[rows, piece].any():
            continue
        part, to_do, unread = data[:, piece], marked[:, piece], unusable[:, piece]
        trusted_gaps = to_do[rows[spatial.trusted_[rows]]].any()
        if trusted_gaps and (shift := offset_shift(number)) is not None:
            # This piece has offsets of its own, at which its trusted channels' gaps must lie.
            gaps, levelled = to_do & spatial.trusted_[:, None], part - shift[:, None]
            interpolator.transform(levelled, gaps, unread, first)
            np.add(levelled, shift[:, None], out=part, where=gaps)
            to_do, unread = to_do & ~gaps, unread & ~gaps
        interpolator.transform(part, to_do, unread, first)

    row, start, stop = spans.from_mask(marked[rows]).T
    blackout = spans.as_spans()
    if len(rows) == len(data):
        blackout = spans.from_mask(np.broadcast_to(marked.all(axis=0), data.shape))
    return np.c_[rows[row], start, stop], blackout, bursts
