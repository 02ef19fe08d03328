"""The power that a channel would have had, which its mean understates."""

import numpy as np
from scipy.spatial.distance import cdist

from nasion.models.kriging.field import MIRROR
from nasion.sampling import TINY, Sample

REACH = 0.08  # metres over which the logarithm of power varies
MIRRORED = 0.7  # how far the other side of the head counts
OWN = 0.1  # variance that is an electrode's own, against the field's 1
KRIGED = 0.6


def true_power(
    positions: np.ndarray,
    trusted: np.ndarray,
    measured: np.ndarray,
    mean: np.ndarray,
    error: np.ndarray,
) -> np.ndarray:
    """Return the power [bands, others] against the mean of the trusted channels."""
    kernel = np.exp(-cdist(positions, positions[trusted]) / REACH)
    kernel += MIRRORED * np.exp(-cdist(positions * MIRROR, positions[trusted]) / REACH) + 10
    weights = np.linalg.solve(kernel[trusted] + OWN * np.eye(trusted.sum()), kernel[~trusted].T)
    logs = np.log(measured.clip(TINY))
    usual = logs.mean(axis=1, keepdims=True)
    kriged = usual + (logs - usual) @ weights
    return np.exp(KRIGED * kriged + (1 - KRIGED) * np.log(mean + error))


def bin_shares(waves: Sample) -> np.ndarray:
    """Return the share of its band's power that each frequency bin has in a usual channel."""
    seen = ~waves.hidden.any(axis=0)
    spectra = waves.spectra[:, seen if seen.any() else slice(None)][:, ::4]
    power = (abs(spectra - spectra.mean(axis=0)) ** 2).sum(axis=1) + TINY
    bins = np.interp(np.arange(waves.columns[-1]), waves.columns, waves.edges).round()
    logs = np.log(
        power / np.repeat(np.diff(waves.edges) / np.diff(waves.columns), np.diff(waves.columns))
    )
    shape = np.exp(np.interp(np.arange(waves.edges[-1]), bins, logs.mean(axis=0)))
    return shape / np.repeat(np.add.reduceat(shape, waves.edges[:-1]), np.diff(waves.edges))
