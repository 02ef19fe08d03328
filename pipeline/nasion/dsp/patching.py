"""A rough fill of short gaps, so that frames with them can be transformed."""

import numpy as np

from nasion.spans import from_mask


def rough_fill(data: np.ndarray, gaps: np.ndarray, reach: int) -> None:
    """Roughly fill gaps that hold zeros, in place: follow the other channels from the ends."""
    if not gaps.any():
        return
    level = data.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    # Summed from steps, so that it does not jump when a channel with an offset drops out.
    paired = ~(gaps[:, 1:] | gaps[:, :-1])
    steps = (np.diff(data) * paired).sum(axis=0) / np.maximum(paired.sum(axis=0), 1)
    common = np.r_[0, steps.cumsum()]
    for row in np.flatnonzero(gaps.any(axis=1)):
        gap, own = gaps[row], data[row] - common
        shift = common[gap] - level[gap]
        data[row, gap] = level[gap] + sum(w * (own[end] + shift) for end, w in gap_ends(gap, reach))


def gap_ends(gap: np.ndarray, reach: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each cell of one channel's gaps, the clean sample before and after it, and their weights.

    The weights draw a straight line across a short gap, and fade within `reach` in a long one.
    """
    _, starts, stops = from_mask(gap[None]).T
    cells = np.flatnonzero(gap)
    before, after = np.repeat([starts - 1, stops], stops - starts, axis=1)
    has_before, has_after = before >= 0, after < len(gap)
    fade = np.where(has_before & has_after, np.minimum(after - before, reach), reach)
    return [
        (np.where(exists, end, cells), exists * np.maximum(0, 1 - abs(cells - end) / fade))
        for end, exists in ((before, has_before), (after, has_after))
    ]
