"""Sets of cells as spans, the runs of samples on one channel.

An array of spans has int64 rows of (channel, start, stop), with stop excluded.
"""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

# Lays the channels end to end on one line, far enough apart that no span reaches the next.
_ROW = 1 << 44


def as_spans(spans: Iterable | np.ndarray = ()) -> np.ndarray:
    listed = spans if isinstance(spans, np.ndarray) else list(spans)
    return np.array(listed, np.int64).reshape(-1, 3)


def merge(*groups: np.ndarray) -> np.ndarray:
    """Return the union, sorted, with touching spans joined."""
    joined = np.concatenate([as_spans(), *groups])
    return subtract(joined, as_spans()) if len(joined) else joined


def subtract(spans: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Return the cells of `spans` that are not in `removed`, sorted and joined."""
    lines = [group[:, :1] * _ROW + group[:, 1:] + _ROW // 2 for group in (spans, removed)]
    edges = np.unique(np.concatenate(lines))

    def covered(line: np.ndarray) -> np.ndarray:
        opened, closed = (np.searchsorted(np.sort(side), edges, "right") for side in line.T)
        return opened > closed

    inside = covered(lines[0]) & ~covered(lines[1])
    bounds = edges[np.diff(inside, prepend=False)].reshape(-1, 2)
    return np.column_stack([bounds[:, 0] // _ROW, bounds % _ROW - _ROW // 2])


def intersect(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the cells that are in both, sorted and joined."""
    return subtract(spans, subtract(spans, others))


def merge_times(*groups: np.ndarray) -> np.ndarray:
    """Return the union of times, which are rows of (start, stop) on no channel."""
    return merge(*(on_rows([0], times) for times in groups))[:, 1:]


def subtract_times(times: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Return the part of `times` [n, 2] that is not in `removed`, sorted and joined."""
    return subtract(on_rows([0], times), on_rows([0], removed))[:, 1:]


def cut(spans: np.ndarray, groups: Iterable[np.ndarray]) -> np.ndarray:
    """Cut spans, so that each part lies wholly inside or outside each span of some groups."""
    parts = [spans]
    for group in groups:
        sides = (side(part, group) for part in parts for side in (intersect, subtract))
        parts = [side for side in sides if len(side)]
    joined = np.concatenate([as_spans(), *parts])
    return joined[np.lexsort(joined.T[1::-1])]


def clip(spans: np.ndarray, start: int, stop: int) -> np.ndarray:
    clipped = np.column_stack([spans[:, 0], spans[:, 1:].clip(start, stop)])
    return clipped[clipped[:, 1] < clipped[:, 2]]


def shift(spans: np.ndarray, samples: int | np.ndarray) -> np.ndarray:
    """Move spans later, all by one number of samples or each by its channel's."""
    by = samples[spans[:, :1]] if isinstance(samples, np.ndarray) else samples
    return np.column_stack([spans[:, 0], spans[:, 1:] + by])


def split(spans: np.ndarray, every: int) -> np.ndarray:
    """Cut spans at each multiple of `every`, such as an epoch's length."""
    first = spans[:, 1] // every
    counts = (spans[:, 2] - 1) // every - first + 1
    parts = np.repeat(spans, counts, axis=0)
    low = every * (np.arange(len(parts)) + np.repeat(first + counts - counts.cumsum(), counts))
    return np.column_stack([parts[:, 0], parts[:, 1:].clip(low[:, None], low[:, None] + every)])


def on_rows(rows: Iterable[int], bounds: Iterable) -> np.ndarray:
    """Return every (start, stop) of `bounds` on each of `rows`."""
    pairs = np.array(bounds if isinstance(bounds, np.ndarray) else list(bounds), np.int64)
    pairs, listed = pairs.reshape(-1, 2), np.fromiter(rows, np.int64)
    return np.column_stack([listed.repeat(len(pairs)), np.tile(pairs, (len(listed), 1))])


def throughout(spans: np.ndarray, pieces: Iterable) -> list[int]:
    """Return the rows on which the spans cover every (start, stop) of `pieces`."""
    rows = np.unique(spans[:, 0])
    return np.setdiff1d(rows, subtract(on_rows(rows, pieces), spans)[:, 0]).tolist()


def on_all_of(spans: np.ndarray, rows: Iterable[int]) -> np.ndarray:
    """Return the times [n, 2] in which each of some rows is covered."""
    covered = merge(spans * [0, 1, 1])
    return subtract(covered, subtract(on_rows(rows, covered[:, 1:]), spans) * [0, 1, 1])[:, 1:]


def holding(spans: np.ndarray, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return for each cell the index of the span that it lies in, or -1. The spans are merged."""
    starts, stops = (np.r_[spans[:, 0] * _ROW + edge, 0] for edge in spans[:, 1:].T)
    found = np.searchsorted(starts[:-1], rows * _ROW + times, "right") - 1
    return np.where(rows * _ROW + times < stops[found], found, -1)


def to_mask(spans: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for row, start, stop in clip(spans, 0, shape[1]).tolist():
        mask[row, start:stop] = True
    return mask


def from_mask(mask: np.ndarray) -> np.ndarray:
    bordered = np.zeros((len(mask), mask.shape[1] + 2), bool)
    bordered[:, 1:-1] = mask
    flat = bordered.ravel()  # a search in one dimension is many times faster
    rows, edges = np.divmod(np.flatnonzero(flat[1:] != flat[:-1]), bordered.shape[1])
    return np.column_stack([rows[::2], edges[::2], edges[1::2]])


def rescale(spans: np.ndarray, n_times: int, new_n_times: int) -> np.ndarray:
    """Return spans that cover the same time, in the same recording at another rate."""
    if n_times == new_n_times:
        return spans
    ratio = Fraction(new_n_times, n_times)
    starts, stops = spans[:, 1:].T * ratio.numerator
    edges = starts // ratio.denominator, -(-stops // ratio.denominator)
    return np.column_stack([spans[:, 0], *edges])
