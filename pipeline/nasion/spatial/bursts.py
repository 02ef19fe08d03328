"""Find short faults of one electrode: moments in which it is far from every other one."""

import numpy as np
from scipy.ndimage import binary_closing
from scipy.spatial.distance import cdist

from nasion import runs
from nasion.spatial import frames
from nasion.spatial.kriging import Kriging

RATE = 125  # Hz, or a little more, to which the data are averaged down
HOP = 0.25  # seconds
NEIGHBOURS = 4
OVER_USUAL = 30  # times the power that a channel usually does not share
OVER_NEIGHBOURS = 10  # times the power by which its neighbours differ; eyes and muscle move those


def _grid(sfreq: float) -> tuple[int, int]:
    """Return the samples in a cell, and the cells in half a frame."""
    cell = max(1, int(sfreq / RATE))
    return cell, max(2, round(HOP * sfreq / cell))


def reach(watch: Kriging) -> int:
    """Return how many samples away the data can decide whether a sample is in a burst."""
    cell, hop = _grid(watch.sensors.sfreq)
    return cell * (4 * hop + 1)


def find(watch: Kriging, data: np.ndarray, first: int) -> np.ndarray:
    """Return the runs of bursts on trusted channels. Frames with a mark in them are not judged."""
    cell, hop = _grid(watch.sensors.sfreq)
    rows, skip = np.flatnonzero(watch.trusted), -first % cell
    count = (data.shape[1] - skip) // cell
    if len(rows) < 3 or count < hop:
        return runs.as_runs()
    cells = data[:, skip : skip + count * cell].reshape(len(data), count, cell)
    coarse = cells @ np.full(cell, 1 / cell)
    padded, inside = frames.pad(coarse, (first + skip) // cell, 2 * hop, rows)
    halves = frames.halves(padded, 2 * hop).swapaxes(0, 1)
    waves = np.concatenate([halves[:-1], halves[1:]], axis=2)
    waves -= waves.mean(axis=2, keepdims=True)

    products = waves @ waves.mT / (2 * hop)
    power = np.einsum("fii->fi", products)
    apart = power[:, :, None] + power[:, None] - 2 * products  # [frames, channels, channels]
    np.einsum("fii->fi", apart)[:] = np.nan
    alone = np.fmin.reduce(apart, axis=2)
    frame, row = np.nonzero(alone > OVER_USUAL * watch.unshared[rows])

    distance = cdist(*[watch.sensors.positions[rows]] * 2)
    np.fill_diagonal(distance, np.inf)
    marked = np.isnan(power[frame])
    nearest = np.where(marked, np.inf, distance[row]).argsort(axis=1)[:, :NEIGHBOURS]
    one, other = np.triu_indices(nearest.shape[1], 1)
    among = np.sort(apart[frame[:, None], nearest[:, one], nearest[:, other]], axis=1)
    spread = among[:, (len(one) - 1) // 2]  # the lower median, since a neighbour may burst too
    lonely = alone[frame, row] > OVER_NEIGHBOURS * spread

    found = np.zeros((len(data), len(halves)), bool)
    for half in (0, 1):
        found[rows[row[lonely]], frame[lonely] + half] = True
    found |= binary_closing(found, np.ones((1, 3)))  # a plateau shows only at its two ends
    cells_found = runs.from_mask(found) * [1, hop * cell, hop * cell]
    return runs.clip(runs.shift(cells_found, skip - inside.start * cell), 0, data.shape[1])
