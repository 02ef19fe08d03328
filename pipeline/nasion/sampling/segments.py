"""Cutting a recording into segments, the units of work. No filter crosses a boundary."""

import math
from typing import NamedTuple

from nasion import spans
from nasion.sampling.signal import Piece, Signal
from nasion.zuna.recipes import WINDOW_SECONDS

SEGMENT_CELLS = 2_400_000  # with its margins, under the 32 MB that an allocator will reuse
MOST_WINDOWS = 12  # a minute, so that progress shows and a crash loses little


class Segment(NamedTuple):
    piece: Piece  # own samples, between two boundaries
    extent: Piece  # the piece in aligned samples, where the grid of windows begins
    start: int
    stop: int
    cuts: tuple[int, ...] = ()  # the boundaries within a stack, whose `piece` spans all of its own


def window_start(extent: Piece, number: int, sfreq: float) -> int:
    """Return the first sample of a 5 s window of the grid, or the end where there is none."""
    return min(extent[1], extent[0] + math.ceil(number * WINDOW_SECONDS * sfreq))


def windows_per_segment(n_channels: int, sfreq: float) -> int:
    return max(1, min(MOST_WINDOWS, int(SEGMENT_CELLS / (n_channels * sfreq * WINDOW_SECONDS))))


def cut_segments(signal: Signal, pieces: list[Piece], sfreq: float, size: int) -> list[Segment]:
    """Cover every sample with segments of `size` windows."""
    return [
        Segment(
            piece, extent, window_start(extent, at, sfreq), window_start(extent, at + size, sfreq)
        )
        for piece, extent in zip(pieces, map(signal.extent, pieces), strict=True)
        for at in range(0, _count_windows(extent, sfreq), size)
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


def _count_windows(extent: Piece, sfreq: float) -> int:
    return math.floor((extent[1] - extent[0] - 1) / (WINDOW_SECONDS * sfreq)) + 1
