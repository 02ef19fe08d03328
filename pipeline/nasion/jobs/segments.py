"""Cutting a recording into segments of whole windows, none of which crosses a boundary."""

import math
from typing import NamedTuple

from nasion.options import WindowOptions
from nasion.sampling import Piece, Signal
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import TOKEN, WINDOW, WINDOW_SECONDS, Recipe

SEGMENT_CELLS = 4_000_000
MOST_WINDOWS = 12
ZUNA_WINDOWS = 2  # a window can take minutes on a CPU, and the segment is the unit of resuming


class Window(NamedTuple):
    """`onset` and `length` count 256 Hz samples from the start of the segment's extent."""

    number: int
    onset: int
    length: int


class Segment(NamedTuple):
    piece: Piece  # own samples, between two boundaries
    extent: Piece  # the piece in aligned samples, where the grid of windows begins
    start: int
    stop: int
    windows: tuple[Window, ...] = ()  # a repair finds its windows from its marks


def at_256(extent: Piece, sfreq: float) -> int:
    """Return the number of samples that `extent` has once resampled."""
    return max(1, round((extent[1] - extent[0]) * SFREQ / sfreq))


def slot_start(extent: Piece, slot: int, sfreq: float) -> int:
    """Return the first sample of a 5 s slot, or the end where there is no such slot."""
    return min(extent[1], extent[0] + math.ceil(slot * WINDOW_SECONDS * sfreq))


def slots(extent: Piece, sfreq: float) -> int:
    return math.floor((extent[1] - extent[0] - 1) / (WINDOW_SECONDS * sfreq)) + 1


def windows_per_segment(n_channels: int, sfreq: float) -> int:
    return max(1, min(MOST_WINDOWS, int(SEGMENT_CELLS / (n_channels * sfreq * WINDOW_SECONDS))))


def repair_segments(signal: Signal, pieces: list[Piece], sfreq: float, size: int) -> list[Segment]:
    """Cover every sample with segments of `size` slots."""
    return [
        Segment(piece, extent, slot_start(extent, at, sfreq), slot_start(extent, at + size, sfreq))
        for piece, extent in zip(pieces, map(signal.extent, pieces), strict=True)
        for at in range(0, slots(extent, sfreq), size)
    ]


def window_segments(
    pieces: list[Piece], sfreq: float, size: int, recipe: Recipe, options: WindowOptions
) -> list[Segment]:
    """Lay out the windows of a `preprocess` or `embed` job, `size` of them to a segment."""
    size = max(1, round(size * min(1, WINDOW_SECONDS / options.stride)))
    segments, count = [], 0
    for piece in pieces:
        placed = place_windows(at_256(piece, sfreq), recipe, options)
        windows = [Window(count + number, *window) for number, window in enumerate(placed)]
        count += len(windows)
        for first in range(0, len(windows), size):
            group = tuple(windows[first : first + size])
            start = piece[0] + math.floor(group[0].onset * sfreq / SFREQ)
            stop = piece[0] + math.ceil((group[-1].onset + WINDOW) * sfreq / SFREQ)
            segments.append(Segment(piece, piece, start, min(stop, piece[1]), group))
    return segments


def place_windows(total: int, recipe: Recipe, options: WindowOptions) -> list[tuple[int, int]]:
    windows: list[tuple[int, int]] = []
    while (onset := round(len(windows) * options.stride * SFREQ)) + WINDOW <= total:
        windows.append((onset, WINDOW))
    covered = windows[-1][0] + WINDOW if windows else 0
    if max(onset, covered) < total:
        if options.tail == "pad":
            windows.append((onset, WINDOW))
        elif options.tail == "recipe" and recipe.any_length and total - onset >= TOKEN:
            windows.append((onset, (total - onset) // TOKEN * TOKEN))
    return windows
