"""Repair one segment: read it with its margins, and replace its marked samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from nasion import spans
from nasion.detection import Bursts, join_bursts, on_channels
from nasion.dsp import SEGMENT_STEP_SECONDS, Hertz, Piece, Segment, Signal, levels_in, sample_at
from nasion.repair.band_marks import BandMarks, band_margin
from nasion.repair.base import Interpolator
from nasion.repair.expected_error import STRETCH_SECONDS, expected_errors
from nasion.repair.fills import Draw, Written, fit_fill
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

    @property
    def bounds(self) -> Piece:
        return self.first, self.first + self.data.shape[1]

    def mask(self, *groups: np.ndarray) -> np.ndarray:
        """Return a mask of `data` that is set in some spans."""
        return spans.to_mask(spans.shift(spans.merge(*groups), -self.first), self.data.shape)


@dataclass(frozen=True, eq=False)
class Repairer:
    """An interpolator that is fitted to a recording, and the signal to repair with it.

    For each segment call `interpolate`, then `expected_errors` if they are wanted, and `add_draw`.
    Where marks have a band, do that for the `widened` segment, and then apply its `band_marks`.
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
        interpolator, draw = fit_fill(INTERPOLATORS[name]().fit(spatial), spatial, fill, seed)
        margin = max(interpolator.margin, math.ceil(STRETCH_SECONDS * spatial.sensors.sfreq))
        margin += spatial.detector_.margin + (draw.margin if draw else 0)
        return cls(signal, spatial, interpolator, draw, margin, n_pieces, list_bursts)

    @classmethod
    def for_trial(cls, trial: Trial, name: str, fill: str, seed: int, n_pieces: int) -> Self:
        """Fit for a trial of the self-check."""
        signal = replace(trial.signal, bands={})  # only what is hidden is scored
        fitted = cls.fit(signal, trial.spatial, name, fill, seed, n_pieces, list_bursts=False)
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

    def widened(self, segment: Segment) -> Segment:
        """Return a segment with the margins that its band marks need, if it has any."""
        sfreq, (origin, _) = self.spatial.sensors.sfreq, segment.extent
        if not (margin := self._band_margin(segment, segment.start, segment.stop)):
            return segment
        step = SEGMENT_STEP_SECONDS * sfreq
        before = max(0, math.floor((segment.start - margin - origin) / step))
        after = math.ceil((segment.stop + margin - origin) / step)
        start, stop = (
            sample_at(segment.extent, steps * SEGMENT_STEP_SECONDS, sfreq)
            for steps in (before, after)
        )
        return segment._replace(start=start, stop=stop)

    def band_marks(self, segment: Segment, start: int, stop: int, left: np.ndarray) -> BandMarks:
        """Read what is sound in start:stop of a segment's piece. Spans `left` stay as recorded."""
        spatial, signal = self.spatial, self.signal.without_band_marks
        sfreq, bands = spatial.sensors.sfreq, self._bands_in(segment, start, stop)
        # An untrusted channel's estimate knows nothing of its offset, which a long gap must keep.
        anywhere = [
            (low, set(found[:, 0].tolist())) for (low, _), found in self.signal.bands.items()
        ]
        lose_offset = {row for low, rows in anywhere if not low for row in rows}
        keep_offset = {row for _, rows in anywhere for row in rows if not spatial.trusted_[row]}
        keep_offset -= lose_offset
        if not (rows := sorted(keep_offset.union(spans.merge(*bands.values())[:, 0].tolist()))):
            return BandMarks({}, {}, {}, sfreq)

        data = signal.read(segment.piece, start, stop)[rows]
        gaps = spans.from_mask(np.isnan(data))
        gaps[:, 0] = np.take(rows, gaps[:, 0])
        offsets = dict.fromkeys(rows, 0.0)
        if with_gaps := keep_offset.intersection(gaps[:, 0].tolist()):
            levels = np.nan_to_num(levels_in(signal, segment.piece, sfreq) - spatial.offsets_)
            offsets |= {row: levels[row] for row in with_gaps}
        unread = spans.merge(gaps, spans.shift(left, -start))
        bands = {
            hertz: spans.subtract(spans.shift(x, -start), unread) for hertz, x in bands.items()
        }
        return BandMarks(bands, dict(zip(rows, data, strict=True)), offsets, sfreq)

    def mend(self, segment: Segment, before: int, after: int) -> RepairedSegment:
        """As `interpolate`, but what is marked in a band is mended, and then counts as measured."""
        margin = self._band_margin(segment, segment.start - before, segment.stop + after)
        repaired = self.interpolate(segment, before + margin, after + margin)
        first, stop = repaired.bounds
        marks = self.band_marks(segment, first, stop, spans.as_spans())
        for row in marks.recorded:
            marks.keep_other_frequencies(row, repaired.data[row])
        mended = spans.shift(spans.merge(*marks.bands.values()), first)
        return repaired._replace(marked=spans.subtract(repaired.marked, mended))

    def _bands_in(self, segment: Segment, start: int, stop: int) -> dict[Hertz, np.ndarray]:
        """Return each band's aligned spans in start:stop."""
        bands = {}
        for hertz, found in self.signal.bands.items():
            aligned = spans.shift(spans.clip(found, *segment.piece), -self.signal.delays)
            if len(within := spans.clip(aligned, start, stop)):
                bands[hertz] = within
        return bands

    def _band_margin(self, segment: Segment, start: int, stop: int) -> int:
        """Return the margin that start:stop needs for the band marks in it, or near enough."""
        sfreq = self.spatial.sensors.sfreq
        near = band_margin([], sfreq)  # a gap meets the mended samples beside it
        rows = spans.merge(*self._bands_in(segment, start - near, stop + near).values())[:, 0]
        bands = self.signal.bands.items()
        of_rows = ([hertz for hertz, x in bands if row in x[:, 0]] for row in np.unique(rows))
        return max((band_margin(of_row, sfreq) for of_row in of_rows), default=0)

    def expected_errors(
        self, repaired: RepairedSegment, rebuilt: np.ndarray, written: Written
    ) -> np.ndarray:
        """Return a row of sums for each of a segment's rebuilt spans: see `expected_error.py`."""
        segment, first = repaired.segment, repaired.first
        origin, _ = segment.extent
        return expected_errors(
            self.spatial,
            written._replace(renewed=written.renewed - first, rejected=written.rejected - first),
            repaired.data,
            repaired.mask(repaired.marked, on_channels(repaired.bursts)),
            [start - first for start in (origin, *segment.cuts)],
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
