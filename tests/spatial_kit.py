"""What the tests of the spatial models share."""

from functools import cache
from types import SimpleNamespace

import mne
import numpy as np

from nasion.detection import screen
from nasion.dsp import Sensors
from nasion.recording.simulation import simulate
from nasion.repair import INTERPOLATORS, SpatialFit
from nasion.repair.segment import interpolate


def sensors_of(raw):
    positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    origin = mne.bem.fit_sphere_to_headshape(raw.info, units="m")[1]
    return Sensors(raw.ch_names, positions, origin, raw.info["sfreq"])


@cache
def _simulated(*args):
    raw = simulate(*args)
    return raw.get_data(), sensors_of(raw)


def recording(seconds=30, sfreq=128, n_channels=19, seed=0):
    data, sensors = _simulated(seconds, sfreq, n_channels, seed)
    return data.copy(), sensors


def blocks_of(data, sensors):
    return np.array_split(data, max(1, round(data.shape[1] / sensors.sfreq / 10)), axis=1)


def fit(blocks, sensors):
    return SpatialFit(screen(blocks, sensors))


def repair_with(spatial, data, model="kriging", first=0):
    data = data.copy()
    marked, blackout, bursts = interpolate(
        INTERPOLATORS[model]().fit(spatial), spatial, data, first
    )
    return SimpleNamespace(data=data, marked=marked, blackout=blackout, bursts=bursts)


def repair(data, sensors, model="kriging"):
    return repair_with(fit(blocks_of(data, sensors), sensors), data, model)


def mask_of(runs, shape):
    mask = np.zeros(shape, bool)
    for row, start, stop in runs:
        mask[row, start:stop] = True
    return mask


def scatter(data, rng):
    """Mark whole channels, spans of all lengths, single cells and blackouts."""
    rows, length = data.shape
    data[rng.choice(rows, rng.integers(rows // 2), replace=False)] = np.nan
    for _ in range(rng.integers(1, 12)):
        start = rng.integers(-length // 8, length)
        stop = start + round(length ** rng.random())
        share = rng.choice([0.1, 0.3, 0.9, 1])
        data[rng.random(rows) < share, max(0, start) : max(0, stop)] = np.nan
    data[rng.random(data.shape) < rng.choice([0, 1e-3, 0.03])] = np.nan
    return data
