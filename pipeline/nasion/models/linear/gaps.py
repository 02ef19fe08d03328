"""How an estimate meets a channel at the ends of a gap."""

import numpy as np

from nasion.sampling import TINY, gap_ends
from nasion.spans import from_mask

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


def continue_miss(
    miss: np.ndarray, gap: np.ndarray, memory: np.ndarray, hold: float, sfreq: float
) -> np.ndarray:
    """Continue `miss`, a channel less its estimate, into the channel's gaps: kriging in time.

    `memory` is the miss's autocovariance at LAGS, the variance of what is faster, and the share
    of a level that is drift. Drift runs straight across a gap of up to `hold` seconds.
    """
    miss, result = np.where(gap, 0, miss), np.zeros(len(gap))
    short, reach = max(2, round(SHORT * sfreq)), round(hold * sfreq)
    result[gap] = sum(weight * miss[end] for end, weight in gap_ends(gap, short))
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
