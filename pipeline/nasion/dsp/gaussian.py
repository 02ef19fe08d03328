"""What the spline and kriging share: a Gaussian model of the channels, blind to their reference."""

import numpy as np
from scipy.linalg import get_lapack_funcs

from nasion.dsp.signal import TINY


def invert(covariance: np.ndarray) -> np.ndarray:
    """Invert covariances [..., n, n] as if an infinite constant were added to them.

    Weights drawn from the result sum to one, so a repair comes out in the data's own reference.
    """
    size = covariance.shape[-1]
    matrices = covariance.reshape(-1, size, size)
    result = np.empty(matrices.shape, np.result_type(matrices, 1.0))
    for some in in_cache(matrices):
        shifted = centre(matrices[some])
        scale = diagonal(shifted).mean(axis=-1)[:, None, None] + TINY
        shifted += scale / size
        np.subtract(_inverses(shifted), 1 / (scale * size), out=result[some])
    return result.reshape(covariance.shape)


def _inverses(matrices: np.ndarray) -> np.ndarray:
    """By Cholesky's factors, which takes half the time once matrices are not small."""
    if matrices.shape[-1] >= 40:
        factorise, invert_factor = get_lapack_funcs(("potrf", "trtri"), (matrices,))
        factors, indefinite = zip(*(factorise(x.T, lower=True) for x in matrices), strict=True)
        if not any(indefinite):  # as rounding can make them, or lags that were shrunk on their own
            roots = [invert_factor(x, lower=True, overwrite_c=True)[0] for x in factors]
            return np.array([root.T @ root.conj() for root in roots])
    return np.linalg.inv(matrices)


def in_cache(matrices: np.ndarray) -> list[slice]:
    """Cut a stack into parts that stay in the cache, and whose temporary copies stay small."""
    step = max(1, 20_000 // matrices.shape[-1] ** 2)
    return [slice(first, first + step) for first in range(0, len(matrices), step)]


def add_diagonal(matrices: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """In place."""
    np.einsum("...ii->...i", matrices)[...] += values
    return matrices


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices).real


def centre(covariance: np.ndarray) -> np.ndarray:
    """Return covariances [..., n, n] of the same channels, referenced to their mean."""
    covariance = covariance - covariance.mean(axis=-1, keepdims=True)
    covariance -= covariance.mean(axis=-2, keepdims=True)
    return covariance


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


def predict(covariances: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights [bands, others, seen] that predict the other channels, and the errors."""
    parts = [
        condition(invert(covariances[x]), np.flatnonzero(~seen)) for x in in_cache(covariances)
    ]
    weights, errors = map(np.concatenate, zip(*parts, strict=True))
    return weights[:, :, seen], errors


def marginal(precision: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the precision [bands, kept, kept] of some channels, whatever the others do."""
    weights = condition(precision, np.flatnonzero(~kept))[0][:, :, kept]
    rows = precision[:, kept]
    return rows[:, :, kept] + rows[:, :, ~kept] @ weights
