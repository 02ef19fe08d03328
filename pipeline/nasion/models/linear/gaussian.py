"""What the spline and kriging share: a Gaussian model of the channels, blind to their reference."""

import numpy as np

from nasion.sampling import TINY


def invert(covariance: np.ndarray) -> np.ndarray:
    """Invert covariances [..., n, n] as if an infinite constant were added to them.

    Weights drawn from the result sum to one, so a repair comes out in the data's own reference.
    """
    covariance = centre(covariance)
    size = covariance.shape[-1]
    scale = diagonal(covariance).mean(axis=-1)[..., None, None] + TINY
    return np.linalg.inv(covariance + scale / size) - 1 / (scale * size)


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices).real


def centre(covariance: np.ndarray) -> np.ndarray:
    """Return covariances [..., n, n] of the same channels, referenced to their mean."""
    covariance = covariance - covariance.mean(axis=-1, keepdims=True)
    return covariance - covariance.mean(axis=-2, keepdims=True)


def apart(covariances: np.ndarray) -> np.ndarray:
    """Return the power of the difference between each two channels."""
    power = diagonal(covariances)
    return (power[..., None] + power[..., None, :] - 2 * covariances).clip(TINY)


def condition(precision: np.ndarray, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights [bands, hidden, n] that predict hidden channels, and their errors."""
    rows = precision[:, hidden]
    errors = np.linalg.inv(rows[:, :, hidden])
    weights = -errors @ rows
    weights[:, :, hidden] = 0
    return weights, errors


def left_out(precision: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the error [bands, channels] with which each channel is predicted from the others."""
    errors = np.einsum("bij,bji->bi", precision @ covariances, precision).real
    return (errors / diagonal(precision) ** 2).clip(TINY)
