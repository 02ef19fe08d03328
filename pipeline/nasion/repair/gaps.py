"""How an estimate meets a channel at the ends of a gap."""

import math
from typing import NamedTuple

import numpy as np

from nasion.dsp import TINY, gap_ends
from nasion.spans import from_mask


class Reach(NamedTuple):
    """How far a gap's end matters, in seconds."""

    context: float  # beside the gap, where it shows what the estimate misses
    hold: float  # into the gap: drift runs straight across one so long
    fade: float  # into the gap, until all correction is gone

    def samples(self, sfreq: float) -> int:
        return math.ceil((self.context + self.fade) * sfreq) + cell_length(sfreq) + 2


NEAR = Reach(0.3, 1.0, 1.0)  # for a miss of which nothing is known
FAR = Reach(1.0, 2.0, 3.0)  # for one whose autocovariance was measured; further gains under 1%
SHORT = 0.025  # seconds; a straight line across such a gap is as good as anything
DRIFT = 100  # times the usual variance of a level, beyond which it is drift in any case
LAGS = np.linspace(0, FAR.fade, 265)  # seconds, at which a memory is known: just over twice 45 Hz
# The memory of a miss of which nothing is known: any level counts as drift.
FORGETFUL = np.r_[TINY * np.exp(-LAGS / 0.1) * (1 - LAGS / NEAR.fade).clip(0), 0.1 * TINY, 1]


def cell_length(sfreq: float) -> int:
    """Return how many samples beside a gap are averaged into one."""
    return max(1, round(LAGS[1] * sfreq))


def continue_miss(
    miss: np.ndarray, gap: np.ndarray, memory: np.ndarray, reach: Reach, sfreq: float
) -> np.ndarray:
    """Continue `miss`, a channel less its estimate, into the channel's gaps: kriging in time.

    `memory` is the miss's autocovariance at LAGS, the variance of what is faster, and the share
    of a level that is drift.
    """
    miss, result = np.where(gap, 0, miss), np.zeros(len(gap))
    short, cell = max(2, round(SHORT * sfreq)), cell_length(sfreq)
    hold, furthest = round(reach.hold * sfreq), round(reach.fade * sfreq)
    result[gap] = sum(weight * miss[end] for end, weight in gap_ends(gap, short))
    lagged, (faster, lasting) = memory[:-2], memory[-2:]
    table = np.interp(np.arange(furthest + 2) / sfreq, LAGS, lagged, right=0)

    def covariance(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return table.take(abs(these[:, None] - those), mode="clip")

    spans = from_mask(gap[None])[:, 1:]
    for start, stop in spans[spans[:, 1] - spans[:, 0] >= short]:
        near = np.arange(start - 1, stop + 1)
        near = near[np.minimum(near - start, stop - near) <= furthest]
        sides = [(end, way) for end, way in ((start - 1, -1), (stop, 1)) if 0 <= end < len(gap)]
        fade = min(hold, stop - start + 1) if len(sides) == 2 else hold
        context = min(reach.context, max(NEAR.context, (stop - start) / sfreq))
        line, times, values = np.zeros(len(near)), [], []
        for end, outwards in sides:
            when, means = _beside(miss, gap, end, outwards, cell, round(context * sfreq))
            closest = when[abs(when - end) <= max(cell, NEAR.context * sfreq)]
            level = means[: len(closest)].mean()
            usual = covariance(closest, closest).mean()
            level *= max(lasting, 1 - DRIFT * usual / (level**2 + TINY))
            line += level * np.maximum(0, 1 - abs(near - end) / fade)
            times.append(when)
            values.append(means - level)
        known = np.concatenate(times)
        among = covariance(known, known) + (faster + 1e-3 * lagged[0]) * np.eye(len(known))
        shares = np.split(np.linalg.solve(among, np.concatenate(values)), [len(times[0])])
        for (end, outwards), when, share in zip(sides, times, shares, strict=False):
            depths = np.arange(0, min(furthest, stop - start + 1) + cell, cell)
            heights = covariance(end - outwards * depths, when) @ share
            line += np.interp(abs(near - end), depths, heights, right=0)
        for end, _ in sides:  # land on the end samples themselves
            line += (miss[end] - line[near == end]) * np.maximum(0, 1 - abs(near - end) / short)
        result[near[1:-1]] = line[1:-1]
    return result[gap]


def _beside(
    miss: np.ndarray, gap: np.ndarray, end: int, outwards: int, cell: int, context: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and means of the clean cells from a gap's end outwards."""
    cells = end + outwards * np.arange(cell * max(1, context // cell)).reshape(-1, cell)
    clean = ~gap.take(cells, mode="clip") & (cells >= 0) & (cells < len(gap))
    cells, clean = cells[clean.any(axis=1)], clean[clean.any(axis=1)]
    return cells[:, cell // 2], np.mean(miss.take(cells, mode="clip"), axis=1, where=clean)
