"""Faults that show in a channel's own samples: it barely moves, or it sits at a limit."""

from typing import NamedTuple

import numpy as np

FLAT = 0.07  # of the usual channel's range


class Stuck(NamedTuple):
    flat: np.ndarray  # [channels], share of the time
    clipped: np.ndarray  # [channels], share of the time
    zero: np.ndarray  # bool [channels], zero throughout, as a reference is


def measure_stuck(blocks: list[np.ndarray], size: int, frame: int) -> Stuck:
    extremes = [np.full((2, size, 1), np.nan)]
    for block in blocks:
        if starts := range(0, block.shape[1] - frame + 1, frame):
            extremes.append(np.array([f.reduceat(block, starts, 1) for f in (np.fmin, np.fmax)]))
    low, high = np.ma.masked_invalid(np.concatenate(extremes, axis=2))
    usual = np.ma.median(high - low, axis=0)
    flat = (high - low < FLAT * usual).mean(axis=1).filled(0)
    floor, ceiling = low.min(axis=1).filled(np.nan), high.max(axis=1).filled(np.nan)
    visits = ((low == floor[:, None]) | (high == ceiling[:, None])).filled(False).sum(axis=1)

    clipped = np.zeros(size)
    for row in np.flatnonzero((visits > 2) & (floor < ceiling)):
        channel = np.concatenate([block[row] for block in blocks])
        held = np.isin(channel[1:], [floor[row], ceiling[row]]) & (channel[1:] == channel[:-1])
        clipped[row] = held.sum() / np.isfinite(channel).sum()
    # A file's rounding can leave a zero channel a little beside zero.
    return Stuck(flat, clipped, (floor == ceiling) & (abs(floor) < FLAT * usual.filled(0).mean()))
