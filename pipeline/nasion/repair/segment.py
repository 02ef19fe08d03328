"""Repair one segment: read it with its margins, and replace its marked samples."""

import math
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
        origin, end = segment.extent
        first = max(origin, segment.start - before - self.margin)
        data = self.signal.read(segment.piece, first, min(end, segment.stop + after + self.margin))
        pieces = list(pairwise([segment.piece[0], *segment.cuts, segment.piece[1]]))
        cuts = [0, *(cut - first for cut in segment.cuts), data.shape[1]]
        parts = [slice(*ends) for ends in pairwise(cuts)]  # of `data`, one for each piece

        marked = unusable = ~np.isfinite(data)
        rows = np.flatnonzero(marked.any(axis=1))
        avoids_bursts, bursts = self.interpolator.avoids_bursts and len(rows) > 0, {}
        if self.list_bursts or avoids_bursts:
            each = self.spatial.detector_.find_all([(data[:, x], first - origin) for x in parts])
            bursts = join_bursts(map(_shifted, each, cuts))
        if bursts and avoids_bursts:
            unusable = marked | spans.to_mask(on_channels(bursts), data.shape)

        done, into_piece = set(), first - origin
        if segment.cuts:
            done = self.interpolator.transform_stack(data, unusable, parts)
        elif not (before or after or self.draw):  # then the margins may stay NaN
            own = slice(segment.start - first, segment.stop - first)
            parts = [self.interpolator.samples_needed(own, unusable)]
            into_piece += parts[0].start
        for number, (piece, part) in enumerate(zip(pieces, parts, strict=True)):
            if number not in done and marked[rows, part].any():
                self._transform(
                    piece, data[:, part], marked[:, part], unusable[:, part], into_piece
                )

        replaced, blackout = spans.from_mask(marked[rows]), spans.as_spans()
        replaced[:, 0] = rows[replaced[:, 0]]
        if len(rows) == len(data):
            blackout = spans.on_rows(rows, spans.from_mask(marked.all(axis=0)[None])[:, 1:])
        replaced, blackout = spans.shift(replaced, first), spans.shift(blackout, first)
        return RepairedSegment(segment, first, data, replaced, blackout, _shifted(bursts, first))

    def _transform(
        self, piece: Piece, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        """As `Interpolator.transform`. In a piece with offsets of its own, gaps lie at those."""
        spatial = self.spatial
        if self.n_pieces > 1 and (gaps := marked & spatial.trusted_[:, None]).any():
            shift = spatial.offset_shift(levels_in(self.signal, piece, spatial.sensors.sfreq))
            if shift is not None:
                levelled = data - shift[:, None]
                self.interpolator.transform(levelled, gaps, unusable, first)
                np.add(levelled, shift[:, None], out=data, where=gaps)
                marked, unusable = marked & ~gaps, unusable & ~gaps
        self.interpolator.transform(data, marked, unusable, first)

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


def _shifted(bursts: Bursts, samples: int) -> Bursts:
    return {cause: spans.shift(found, samples) for cause, found in bursts.items()}
