"""Which frequencies of a faulty channel to rebuild: those in which a repair is nearer the truth."""

import numpy as np

from nasion.detection.coarse import Sample, cut_frames, distances, median, polynomials
from nasion.dsp import MAX_SCORED_HZ, TINY, Hertz
from nasion.dsp.gaussian import invert
from nasion.dsp.kernels import generic_covariance

DRIFT_MAX_HZ = 21.0  # large drift reaches far up, but what lies higher has another cause
_WINDOW_SECONDS = 2
_BAND_EDGES_HZ = (0, 1, 1.5, 2, 3, 4, 5, 7, 9, 13, 17, 21, 31, MAX_SCORED_HZ)
_N_CONTROLS = 5  # the nearest sound channels, which show how far a repair would miss
_MAX_WINDOW_POWER_RATIO = 20  # of the median window, so that no one event sets a band's power
_MIN_DRIFT_HZ = 2.0  # the least that a band from zero reaches: a window cannot resolve less


def spoiled_hertz(
    sample: Sample, sound: np.ndarray, row: int, drift_hz: float | None = None
) -> Hertz | None:
    """Return the band that is best rebuilt of one channel, or None for all frequencies.

    Let S be the power by which the channel differs from what its `sound` neighbours predict, and E
    the same for the sound channels around it. E is what a repair would miss, and S - E is the
    fault. So a repair gains S - 2 E. The band is the run of frequencies with the largest sum of

        S - spoiled_power_ratio E

    For drift, the band runs from zero to at most `drift_hz`.
    """
    grid, sensors, config = sample.grid, sample.sensors, sample.config
    distance = distances(sensors.positions)
    windows = cut_frames(sample.coarse, _WINDOW_SECONDS * grid.second)
    line = polynomials(windows.shape[2], 2)
    hertz = np.fft.rfftfreq(windows.shape[2], 1 / grid.rate)
    band = np.digitize(hertz, _BAND_EDGES_HZ)
    present = np.intersect1d(band[1:], range(1, len(_BAND_EDGES_HZ)))

    def nearest(target: int) -> np.ndarray:
        others = np.setdiff1d(np.flatnonzero(sound), [row, target])
        return others[distance[target, others].argsort(kind="stable")]

    def missed(target: int) -> np.ndarray:
        """Return the power [bands] of a channel less its prediction, at any scale."""
        near = np.r_[target, nearest(target)[: config.n_near_neighbours]]
        precision = invert(generic_covariance(sensors.positions[near]))[0]
        error = np.tensordot(precision / precision[0], windows[near], 1)
        if not len(error := error[np.isfinite(error).all(axis=1)]):
            return np.full(len(present), np.nan)
        power = abs(np.fft.rfft((error - error @ line @ line.T) * np.hanning(len(line)))) ** 2
        power = power @ (band[:, None] == present) + TINY
        return np.minimum(power, _MAX_WINDOW_POWER_RATIO * np.median(power, axis=0)).mean(axis=0)

    if len(controls := nearest(row)[:_N_CONTROLS]) < 2:
        return None
    expected = median(np.array([missed(control) for control in controls]), axis=0)
    gains = np.r_[0, np.cumsum(missed(row) - config.spoiled_power_ratio * expected)]
    runs = np.triu(gains - gains[:, None])  # the gain of the bands from i up to j
    edges = np.take(_BAND_EDGES_HZ, np.r_[present - 1, present[-1]])
    if drift_hz:
        return 0.0, max(
            float(edges[np.nan_to_num(gains[edges <= drift_hz]).argmax()]), _MIN_DRIFT_HZ
        )
    if not runs.max() > 0:
        return None
    first, stop = np.unravel_index(runs.argmax(), runs.shape)
    low = float(edges[first]) if first else 0.0
    # What reaches the last band but one has not faded by the last.
    high = max(float(edges[stop]), _MIN_DRIFT_HZ) if stop < len(present) - 1 else sensors.sfreq / 2
    return None if (low, high) == (0, sensors.sfreq / 2) else (low, high)
