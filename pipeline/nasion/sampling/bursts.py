"""Find short faults of one electrode: frames in which it is far from every other one.

`waves` are frames as [frames, channels, values], NaN where marked, whose squares add up to power.
"""

import numpy as np
from scipy.ndimage import binary_closing
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.sampling import frames
from nasion.sampling.sensors import EYES, Sensors

RATE = 125  # Hz, or a little more, to which the data are averaged down
HOP = 0.25  # seconds
NEIGHBOURS = 4
OVER_USUAL = 50  # times the power by which a channel usually differs from the most alike one
OVER_NEIGHBOURS = 10  # times the power by which its neighbours differ; eyes and muscle move those
NEAR_THE_EYES = 0.08  # metres, within which a blink can stand out ten times further


def isolation(waves: np.ndarray) -> np.ndarray:
    """Return the power [frames, channels] by which each channel differs from the most alike one."""
    result = np.empty(waves.shape[:2])
    step = max(1, 2**16 // waves.shape[1] ** 2)  # frames that fit in the cache
    for start in range(0, len(waves), step):
        part = waves[start : start + step]
        apart = part @ (-2 * part.mT)
        diagonal = np.einsum("fii->fi", apart)
        power = diagonal / -2
        diagonal[:] = np.nan
        apart += power[:, :, None]
        result[start : start + step] = np.fmin.reduce(apart, axis=1) + power
    return result


def stand_out(waves: np.ndarray, loud: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the bursts [channels, frames], given the isolation of the unusually isolated ones."""
    found = np.zeros(loud.shape[::-1], bool)
    if len(positions) <= 3:
        return found
    distance = cdist(positions, positions) + np.diag(np.full(len(positions), np.inf))
    over = OVER_NEIGHBOURS * np.where(cdist(positions, EYES).min(axis=1) < NEAR_THE_EYES, 10, 1)
    one, other = np.triu_indices(min(NEIGHBOURS, len(positions) - 1), 1)
    for row in np.flatnonzero(loud.any(axis=0)):
        frame = np.flatnonzero(loud[:, row])[:, None]
        nearest = np.where(np.isnan(waves[frame[:, 0], :, 0]), 1e9, distance[row]).argsort(axis=1)
        among = np.square(waves[frame, nearest[:, one]] - waves[frame, nearest[:, other]]).sum(2)
        # Not the largest of four neighbours' six pairs: one of them may have a burst too.
        spread = np.sort(among, axis=1)[:, [2]]
        found[row, frame] = loud[frame, row] > over[row] * spread
    return found


def reach(sfreq: float) -> int:
    """Return how many samples away the data can decide whether a sample is in a burst."""
    cell, hop = _grid(sfreq)
    return cell * (4 * hop + 1)


def find(
    data: np.ndarray, first: int, sensors: Sensors, limits: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the runs of bursts among some rows. A frame with a mark in it is not judged."""
    cell, hop = _grid(sensors.sfreq)
    skip = -first % cell
    count = (data.shape[1] - skip) // cell
    if count < hop:
        return spans.as_spans()
    cells = data[:, skip : skip + count * cell].reshape(len(data), count, cell)
    coarse = cells @ np.full(cell, 1 / cell / np.sqrt(2 * hop))
    padded, inside = frames.pad(coarse, (first + skip) // cell, 2 * hop, rows)
    halves = frames.halves(padded, 2 * hop).swapaxes(0, 1)
    waves = np.concatenate([halves[:-1], halves[1:]], axis=2)
    waves -= waves.mean(axis=2, keepdims=True)
    alone = isolation(waves)
    lonely = stand_out(waves, np.where(alone > limits[rows], alone, 0), sensors.positions[rows])

    found = np.zeros((len(data), len(halves)), bool)
    found[rows, :-1] = lonely
    found[rows, 1:] |= lonely
    found |= binary_closing(found, np.ones((1, 3)))  # a plateau shows only at its two ends
    samples = spans.from_mask(found) * [1, hop * cell, hop * cell]
    return spans.clip(spans.shift(samples, skip - inside.start * cell), 0, data.shape[1])


def _grid(sfreq: float) -> tuple[int, int]:
    """Return the samples in a cell, and the cells in half a frame."""
    cell = max(1, int(sfreq / RATE))
    return cell, max(2, round(HOP * sfreq / cell))
