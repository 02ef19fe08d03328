"""Sets of cells, as int64 [n, 3] arrays of (row, start, stop) in samples, stop excluded."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike


def as_runs(runs: ArrayLike) -> np.ndarray:
    return np.asarray(runs, np.int64).reshape(-1, 3)


def on_rows(rows: Iterable[int], stretches: ArrayLike) -> np.ndarray:
    """Put the same (start, stop) stretches on each row."""
    index = np.fromiter(rows, np.int64)
    bounds = np.asarray(stretches, np.int64).reshape(-1, 2)
    return np.column_stack([np.repeat(index, len(bounds)), np.tile(bounds, (len(index), 1))])


def merge(runs: ArrayLike) -> np.ndarray:
    """Sort runs, and join those that touch."""
    return subtract(runs, [])


def subtract(runs: ArrayLike, others: ArrayLike) -> np.ndarray:
    return _combine(runs, others, lambda first, second: first & ~second)


def intersect(runs: ArrayLike, others: ArrayLike) -> np.ndarray:
    return _combine(runs, others, np.logical_and)


def _combine(first: ArrayLike, second: ArrayLike, keep: Callable[..., np.ndarray]) -> np.ndarray:
    sets = [as_runs(first), as_runs(second)]
    # All rows on one line, a sample apart, so that one sweep over the edges serves them all.
    width = max(runs[:, 2].max(initial=0) for runs in sets) + 1
    lines = [np.sort(runs[:, 1:] + runs[:, :1] * width, axis=0) for runs in sets]
    edges = np.unique(np.concatenate(lines))
    inside = [
        np.searchsorted(line[:, 0], edges, "right") > np.searchsorted(line[:, 1], edges, "right")
        for line in lines
    ]
    starts, stops = edges[np.diff(keep(*inside), prepend=False)].reshape(-1, 2).T
    return np.column_stack([starts // width, starts % width, stops % width])
