"""Cutting a recording into segments, the units of work. No filter crosses a boundary."""

import math
from typing import NamedTuple

from nasion import spans
from nasion.dsp.signal import Piece, Signal

SEGMENT_STEP_SECONDS = 5  # every segment begins at a multiple of this into its piece
MAX_SEGMENT_VALUES = 2_400_000  # with its margins, under the 32 MB that an allocator will reuse
MAX_SEGMENT_SECONDS = 60  # so that progress shows and a crash loses little


class Segment(NamedTuple):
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
    """Join neighbours that are whole pieces with no marked span, such as epochs, up to `length`."""
    if signal.delays.any():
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
