"""Where ZUNA's windows lie. They count 256 Hz samples from the start of a segment's extent."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.dsp import Piece, Segment, sample_at
from nasion.options import WindowOptions
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import TOKEN, WINDOW, WINDOW_SECONDS, Recipe

CONTEXT_SECONDS = 1  # what ZUNA1.1 sees on either side of a short span


class Window(NamedTuple):
    number: int
    onset: int
    length: int


def length_at_256(extent: Piece, sfreq: float) -> int:
    return max(1, round((extent[1] - extent[0]) * SFREQ / sfreq))


def spans_at_256(cells: np.ndarray, origin: int, sfreq: float) -> np.ndarray:
    """Return the 256 Hz samples that spans at the recording's own rate touch."""
    start, stop = ((cells[:, 1:] - origin) / (sfreq / SFREQ)).T
    return np.column_stack([cells[:, 0], np.floor(start), np.ceil(stop)]).astype(np.int64)


def place_windows(total: int, recipe: Recipe, options: WindowOptions) -> list[tuple[int, int]]:
    """Return the onset and the length of each window of a dataset, in a piece of `total`."""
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


def repair_windows(
    recipe: Recipe, segment: Segment, sfreq: float, rebuilt: np.ndarray
) -> Iterator[tuple[int, int, Window]]:
    """For each 5 s of the grid with work in it, yield that work's bounds and a window over it."""
    extent = segment.extent
    total = length_at_256(extent, sfreq)
    number = round((segment.start - extent[0]) / sfreq / WINDOW_SECONDS)
    while (start := sample_at(extent, number * WINDOW_SECONDS, sfreq)) < segment.stop:
        work = spans.clip(rebuilt, start, sample_at(extent, (number + 1) * WINDOW_SECONDS, sfreq))
        if len(work):
            onset, length = number * WINDOW, WINDOW
            if recipe.any_length:
                touched = spans_at_256(work, extent[0], sfreq)
                first = max(0, touched[:, 1].min() // TOKEN * TOKEN - CONTEXT_SECONDS * SFREQ)
                needed = _whole_tokens(touched[:, 2].max() + CONTEXT_SECONDS * SFREQ - first)
                if needed < WINDOW:
                    onset, length = int(first), needed
                length = min(length, _whole_tokens(total))
            window = Window(number, max(0, min(onset, total - length)), length)
            yield int(work[:, 1].min()), int(work[:, 2].max()), window
        number += 1


def _whole_tokens(samples: int) -> int:
    return math.ceil(samples / TOKEN) * TOKEN
