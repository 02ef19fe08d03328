"""How an estimate meets a channel at the ends of a gap."""

import numpy as np

from nasion.runs import from_mask
from nasion.spatial.model import TINY

FADE = 1.0  # seconds within which a correction at a gap's end has faded
CONTEXT = 0.3  # seconds beside a gap that show what the estimate misses there
SHORT = 0.025  # seconds; a straight line across such a gap is as good as anything
DRIFT = 100  # times the usual variance of a level, beyond which it is drift in any case
LAGS = np.linspace(0, FADE, 89)  # seconds, at which `Model.memory` is known
# The memory of a miss of which nothing is known: any level counts as drift.
FORGETFUL = np.r_[TINY * np.exp(-LAGS / 0.1) * (1 - LAGS / FADE), 0.1 * TINY, 1]


def cell_length(sfreq: float) -> int:
    """Return how many samples beside a gap are averaged into one."""
    return max(1, round(LAGS[1] * sfreq))


def patch(data: np.ndarray, gaps: np.ndarray, reach: int) -> None:
    """Roughly fill gaps that hold zeros, in place: follow the other channels from the ends."""
    level = data.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    # Summed from steps, so that it does not jump when a channel with an offset drops out.
    paired = ~(gaps[:, 1:] | gaps[:, :-1])
    steps = (np.diff(data) * paired).sum(axis=0) / np.maximum(paired.sum(axis=0), 1)
    common = np.r_[0, steps.cumsum()]
    for row in np.flatnonzero(gaps.any(axis=1)):
        gap, own = gaps[row], data[row] - common
        shift = common[gap] - level[gap]
        data[row, gap] = level[gap] + sum(w * (own[end] + shift) for end, w in _ends(gap, reach))


def meet(
    miss: np.ndarray, gap: np.ndarray, memory: np.ndarray, hold: float, sfreq: float
) -> np.ndarray:
    """Continue `miss`, a channel less its estimate, into the channel's gaps: kriging in time.

    `memory` is the miss's autocovariance at LAGS, the variance of what is faster, and the share
    of a level that is drift. Drift runs straight across a gap of up to `hold` seconds.
    """
    miss, result = np.where(gap, 0, miss), np.zeros(len(gap))
    short, reach = max(2, round(SHORT * sfreq)), round(hold * sfreq)
    result[gap] = sum(weight * miss[end] for end, weight in _ends(gap, short))
    lagged, (faster, lasting) = memory[:-2], memory[-2:]
    table = np.interp(np.arange(round(FADE * sfreq) + 2) / sfreq, LAGS, lagged, right=0)

    def covariance(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return table.take(abs(these[:, None] - those), mode="clip")

    spans = from_mask(gap[None])[:, 1:]
    for start, stop in spans[spans[:, 1] - spans[:, 0] >= short]:
        near = np.arange(start - 1, stop + 1)
        near = near[np.minimum(near - start, stop - near) <= reach]
        sides = [(end, way) for end, way in ((start - 1, -1), (stop, 1)) if 0 <= end < len(gap)]
        fade = min(reach, stop - start + 1) if len(sides) == 2 else reach
        line, times, values = np.zeros(len(near)), [], []
        for end, outwards in sides:
            when, means = _beside(miss, gap, end, outwards, sfreq)
            level = means.mean()
            level *= max(lasting, 1 - DRIFT * covariance(when, when).mean() / (level**2 + TINY))
            line += level * np.maximum(0, 1 - abs(near - end) / fade)
            times.append(when)
            values.append(means - level)
        known = np.concatenate(times)
        among = covariance(known, known) + (faster + 1e-3 * lagged[0]) * np.eye(len(known))
        line += covariance(near, known) @ np.linalg.solve(among, np.concatenate(values))
        for end, _ in sides:  # land on the end samples themselves
            line += (miss[end] - line[near == end]) * np.maximum(0, 1 - abs(near - end) / short)
        result[near[1:-1]] = line[1:-1]
    return result[gap]


def _beside(
    miss: np.ndarray, gap: np.ndarray, end: int, outwards: int, sfreq: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and means of the clean cells from a gap's end outwards."""
    cell = cell_length(sfreq)
    cells = end + outwards * np.arange(cell * max(1, int(CONTEXT * sfreq / cell))).reshape(-1, cell)
    clean = ~gap.take(cells, mode="clip") & (cells >= 0) & (cells < len(gap))
    cells, clean = cells[clean.any(axis=1)], clean[clean.any(axis=1)]
    return cells[:, cell // 2], np.mean(miss.take(cells, mode="clip"), axis=1, where=clean)


def _ends(gap: np.ndarray, reach: int) -> list[tuple[np.ndarray, np.ndarray]]:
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
