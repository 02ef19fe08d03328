"""A recording as detection and repair read it, and how it is cut into segments.

A *piece* lies between two boundaries of a recording, as an epoch does, and no filter crosses its
ends. A *segment* is a part of a piece, and the unit of work. *Aligned* samples count time after
each channel's delay has been undone; a channel's *own* samples count it as recorded.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from nasion import spans
from nasion.spans import as_spans

TINY = 1e-60  # V², added to a power so that silence can be divided by

SEGMENT_STEP_SECONDS = 5  # every segment begins at a multiple of this into its piece
MAX_SEGMENT_SECONDS = 60  # so that progress shows and a crash loses little
MAX_SEGMENT_VALUES = 2_400_000  # with its margins, under the 32 MB that an allocator will reuse

Piece = tuple[int, int]  # its first sample, and the one after its last
Hertz = tuple[float, float]  # a band, from its lowest frequency to its highest, which may be inf

_ALL_TIME = [(0, 2**40)]  # in samples: a span that no recording outlasts


class Reader(Protocol):
    def read(self, start: int, stop: int) -> np.ndarray: ...


@dataclass(frozen=True)
class Signal:
    """A recording's EEG in volts, with its channels aligned in time and NaN where it is marked.

    Aligned sample `t` of a channel is its own sample `t + delay`. A sample that is marked only in
    a band is marked like any other, so that nothing learns from it, and is listed in `bands` too.
    """

    reader: Reader
    bad_rows: tuple[int, ...]  # the channels that are marked throughout
    spans: np.ndarray  # the marked spans, in own samples
    delays: np.ndarray  # [channels], samples
    unmeasured: np.ndarray = field(default_factory=as_spans)  # spans of an earlier repair
    bands: dict[Hertz, np.ndarray] = field(default_factory=dict)  # spans, in own samples

    def marking(
        self, rows: list[int], more: np.ndarray | None = None, hertz: Hertz | None = None
    ) -> "Signal":
        """Return this signal with more whole rows and aligned spans marked.

        `hertz` limits the new marks to a band. A mark of all frequencies wins over such a one.
        """
        added = as_spans() if more is None else spans.shift(more, self.delays)
        new = spans.merge(spans.on_rows(rows, _ALL_TIME), added)
        if hertz is None:
            bands = {band: spans.subtract(found, new) for band, found in self.bands.items()}
        else:
            new = spans.subtract(new, self._marked_at_all_frequencies())
            bands = self.bands | {hertz: spans.merge(self.bands.get(hertz, as_spans()), new)}
        return replace(
            self,
            bad_rows=tuple(sorted({*self.bad_rows, *rows})),
            spans=spans.merge(self.spans, added),
            bands={band: found for band, found in bands.items() if len(found)},
        )

    @cached_property
    def without_band_marks(self) -> "Signal":
        """This signal with only those samples marked of which no frequency is kept."""
        if not self.bands:
            return self
        marked = self._marked_at_all_frequencies()
        rows = spans.throughout(marked, _ALL_TIME)
        partly = marked[~np.isin(marked[:, 0], rows)]
        return replace(self, bad_rows=tuple(rows), spans=partly, bands={})

    def _marked_at_all_frequencies(self) -> np.ndarray:
        marked = spans.merge(spans.on_rows(self.bad_rows, _ALL_TIME), self.spans)
        return spans.subtract(marked, spans.merge(*self.bands.values()))

    def marked_in(self, pieces: list[Piece]) -> np.ndarray:
        """Return all that is marked as spans, whole channels too."""
        return spans.merge(spans.on_rows(self.bad_rows, pieces), self.spans)

    def extent(self, piece: Piece) -> Piece:
        """Return the aligned samples that cover every channel's own samples of `piece`."""
        return piece[0] - max(0, int(self.delays.max())), piece[1] - min(0, int(self.delays.min()))

    def recorded(self, piece: Piece, aligned: np.ndarray) -> np.ndarray:
        """Return aligned spans without the samples that a delay puts beyond the piece's ends."""
        return spans.shift(spans.clip(spans.shift(aligned, self.delays), *piece), -self.delays)

    def own_range(self, piece: Piece, start: int, stop: int) -> Piece:
        """Return the bounds of the own samples that the aligned start:stop can touch."""
        first = np.clip(start + self.delays.min(), piece[0], piece[1] - 1)
        return int(first), int(np.clip(stop + self.delays.max(), first + 1, piece[1]))

    def read(self, piece: Piece, start: int, stop: int) -> np.ndarray:
        """Return aligned volts [channels, samples]. No marked value gets past this method."""
        first, last = self.own_range(piece, start, stop)
        data = self.reader.read(first, last)
        data[list(self.bad_rows)] = np.nan
        for row, begin, end in spans.shift(spans.clip(self.spans, first, last), -first).tolist():
            data[row, begin:end] = np.nan
        if (infinite := np.isinf(data)).any():
            data[infinite] = np.nan
        if not self.delays.any():
            return data
        own = np.arange(start, stop) + self.delays[:, None]
        beyond = (own < piece[0]) | (own >= piece[1])
        data = np.take_along_axis(data, own.clip(first, last - 1) - first, axis=1)
        # Samples beyond the ends were never recorded. The nearest sample stands in for them only
        # where a marked sample would otherwise have no neighbour at all.
        stranded = (beyond | np.isnan(data)).all(axis=0) & ~beyond.all(axis=0)
        data[beyond & ~stranded] = np.nan
        return data


class Segment(NamedTuple):
    """The aligned samples `start:stop` of a piece, or several short pieces stacked whole."""

    piece: Piece  # own samples, between two boundaries
    extent: Piece  # the piece in aligned samples, from whose start all times count
    start: int
    stop: int
    cuts: tuple[int, ...] = ()  # the boundaries within a stack, whose `piece` spans all of its own


def sample_at(extent: Piece, seconds: float, sfreq: float) -> int:
    """Return the first sample at or after a time into `extent`, or its end where there is none."""
    return min(extent[1], extent[0] + math.ceil(seconds * sfreq))


def segment_seconds(n_channels: int, sfreq: float) -> int:
    """Return how long a segment should be: a multiple of `SEGMENT_STEP_SECONDS`."""
    steps = int(MAX_SEGMENT_VALUES / (n_channels * sfreq * SEGMENT_STEP_SECONDS))
    return min(MAX_SEGMENT_SECONDS, SEGMENT_STEP_SECONDS * max(1, steps))


def cut_segments(signal: Signal, pieces: list[Piece], sfreq: float, seconds: int) -> list[Segment]:
    """Cover every sample with segments of this many seconds. A piece's last one is shorter."""
    return [
        Segment(piece, extent, sample_at(extent, at, sfreq), sample_at(extent, at + seconds, sfreq))
        for piece, extent in zip(pieces, map(signal.extent, pieces), strict=True)
        for at in range(0, math.floor((extent[1] - extent[0] - 1) / sfreq) + 1, seconds)
    ]


def stack_short(segments: list[Segment], signal: Signal, length: float) -> list[Segment]:
    """Join successive whole pieces with no marked span, such as epochs, up to `length` samples."""
    if signal.delays.any() or signal.bands:
        return segments
    _, starts, stops = spans.merge(signal.spans * [0, 1, 1]).T
    stacks: list[list[Segment]] = []
    joinable = False
    for one in segments:
        unmarked = starts.searchsorted(one.stop) == stops.searchsorted(one.start, "right")
        plain = unmarked and (one.start, one.stop) == one.piece
        follows = joinable and stacks[-1][-1].stop == one.start
        if not (plain and follows and one.stop - stacks[-1][0].start <= length):
            stacks.append([])
        stacks[-1].append(one)
        joinable = plain
    return [_joined(stack) if stack[1:] else stack[0] for stack in stacks]


def _joined(stack: list[Segment]) -> Segment:
    bounds = stack[0].start, stack[-1].stop
    return Segment(bounds, bounds, *bounds, tuple(one.start for one in stack[1:]))
