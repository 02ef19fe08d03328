"""Runs of marked cells, and how an estimate meets a channel at their ends."""

import numpy as np


def runs(mask: np.ndarray) -> np.ndarray:
    """Return the True stretches of a mask [channels, samples] as rows (channel, start, stop)."""
    rows = np.flatnonzero(mask.any(axis=1))
    flips = np.diff(mask[rows], axis=1, prepend=False, append=False)
    row, sample = np.divmod(np.flatnonzero(flips), flips.shape[1])
    return np.column_stack([rows[row[::2]], sample[::2], sample[1::2]]).astype(np.int64)


def ends(gap: np.ndarray, reach: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each cell of one channel's gaps, the clean sample before and after it, and their weights.

    The weights draw a straight line across a short gap, and fade within `reach` in a long one.
    """
    _, starts, stops = runs(gap[None]).T
    cells = np.flatnonzero(gap)
    before, after = np.repeat([starts - 1, stops], stops - starts, axis=1)
    has_before, has_after = before >= 0, after < len(gap)
    fade = np.where(has_before & has_after, np.minimum(after - before, reach), reach)
    return [
        (np.where(exists, end, cells), exists * np.maximum(0, 1 - abs(cells - end) / fade))
        for end, exists in ((before, has_before), (after, has_after))
    ]


def patch(data: np.ndarray, gaps: np.ndarray, reach: int) -> None:
    """Roughly fill gaps, which hold zeros, in place: follow the other channels from a gap's ends."""
    level = data.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    # Summed from steps, so that it does not jump when a channel with an offset drops out.
    paired = ~(gaps[:, 1:] | gaps[:, :-1])
    steps = (np.diff(data) * paired).sum(axis=0) / np.maximum(paired.sum(axis=0), 1)
    common = np.r_[0, steps.cumsum()]
    for row in np.flatnonzero(gaps.any(axis=1)):
        gap, own = gaps[row], data[row] - common
        shift = common[gap] - level[gap]
        data[row, gap] = level[gap] + sum(w * (own[end] + shift) for end, w in ends(gap, reach))
