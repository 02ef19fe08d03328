"""The power that a channel would have had, which its mean understates."""

import numpy as np
from scipy.spatial.distance import cdist

from nasion.dsp import TINY, Spectra
from nasion.repair.field import MIRROR

# The logarithm of power as a field on the scalp, of variance 1.
REACH = 0.06  # metres
MIRRORED = 0.7  # the variance that it shares with the other side of the head
OWN = 0.05  # the variance of one electrode alone
KRIGED = 0.4  # the weight of that field against the mean's power plus its error
EVERY = 4  # of the frames, one in so many shows the shape of the spectrum


def true_power(
    positions: np.ndarray, trusted: np.ndarray, measured: np.ndarray, modelled: np.ndarray
) -> np.ndarray:
    """Return the power [bands, others], from the trusted channels' and from what kriging models.

    The two err in different ways, so their blend is better than either.
    """
    direct, mirrored = (
        np.exp(-cdist(places, positions[trusted], "sqeuclidean") / REACH**2)
        for places in (positions, positions * MIRROR)
    )
    kernel = 10 + direct + MIRRORED * mirrored  # the constant stands for an unknown mean
    weights = np.linalg.solve(kernel[trusted] + OWN * np.eye(trusted.sum()), kernel[~trusted].T)
    logs = np.log(measured.clip(TINY))
    usual = logs.mean(axis=1, keepdims=True)
    kriged = (usual + (logs - usual) @ weights).clip(*np.percentile(logs, [0, 100], 1)[..., None])
    return np.exp(KRIGED * kriged + (1 - KRIGED) * np.log(modelled))


def bin_shares(waves: Spectra) -> np.ndarray:
    """Return the share of its band's power that each frequency bin has, in a usual channel."""
    seen = ~waves.hidden[:, ::EVERY, None]
    spectra = waves.spectra[:, ::EVERY] * seen
    spectra -= spectra.sum(axis=0) / seen.sum(axis=0).clip(1)
    logs = np.log((abs(spectra * seen) ** 2).sum(axis=1) + TINY).mean(axis=0)
    widths, counts = np.diff(waves.bands.edges), np.diff(waves.columns)
    logs -= np.repeat(np.log(widths / counts), counts)  # a column may stand for several bins
    bins = np.interp(np.arange(len(logs)), waves.columns, waves.bands.edges).round()
    shape = np.exp(np.interp(np.arange(waves.bands.edges[-1]), bins, logs))
    return shape / np.repeat(np.add.reduceat(shape, waves.bands.edges[:-1]), widths)
