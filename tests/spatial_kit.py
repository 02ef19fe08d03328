"""What the tests of the spatial models share."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import mne
import numpy as np

from nasion.detection import screen
from nasion.dsp import Segment, Sensors, Signal
from nasion.recording.simulation import simulate
from nasion.repair import Repairer, SpatialFit
from nasion.spans import as_spans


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
    """Repair an array that begins `first` samples into its piece, and ends with it."""
    reader = SimpleNamespace(read=lambda start, stop: data[:, start:stop].copy())
    signal = Signal(reader, (), as_spans(), np.zeros(len(data), int))
    length = data.shape[1]
    repairer = replace(Repairer.fit(signal, spatial, model), margin=0)
    return repairer.interpolate(Segment((0, length), (-first, length), 0, length))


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
