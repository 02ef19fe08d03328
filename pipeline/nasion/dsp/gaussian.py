"""The algebra of jointly Gaussian channels, whose common reference is unknown if they have one.

Covariances are in V² and precisions in 1/V². Both come in stacks, usually one matrix for each
band, and are complex where they hold time lags. The source for conditioning is Rasmussen and
Williams (2006), Gaussian Processes for Machine Learning, appendix A.2 and section 5.4.2.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs

from nasion.dsp.signal import TINY

#: From this many channels on, Cholesky factors invert a matrix in half the time.
MIN_CHOLESKY_CHANNELS = 40
#: So many matrix entries, with their temporary copies, stay in a processor's cache.
CACHE_ENTRIES = 20_000


def diagonal(matrices: np.ndarray) -> np.ndarray:
    """Return the real diagonals (..., n) of matrices (..., n, n), as a view."""
    return np.einsum("...ii->...i", matrices).real


def add_diagonal(matrices: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """Add `values` to the diagonals of `matrices` in place, and return them."""
    np.einsum("...ii->...i", matrices)[...] += values
    return matrices


def submatrices(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the rows and columns of some channels, given by index or by mask."""
    indices = np.flatnonzero(rows) if rows.dtype == bool else rows
    return matrices[..., indices[:, None], indices]


def cache_sized(matrices: np.ndarray) -> list[slice]:
    """Cut a stack of matrices into parts that are quick to work on, one after the other."""
    step = max(1, CACHE_ENTRIES // matrices.shape[-1] ** 2)
    return [slice(first, first + step) for first in range(0, len(matrices), step)]


def centre(covariance: np.ndarray) -> np.ndarray:
    """Return covariances (..., n, n) in the average reference: H C H, where H = I - 1/n."""
    covariance = covariance - covariance.mean(axis=-1, keepdims=True)
    covariance -= covariance.mean(axis=-2, keepdims=True)
    return covariance


def difference_power(covariances: np.ndarray) -> np.ndarray:
    """Return the power (..., n, n) of each two channels' difference: C_ii + C_jj - 2 C_ij."""
    power = diagonal(covariances)
    return (power[..., None] + power[..., None, :] - 2 * covariances).clip(TINY)


def invert(covariance: np.ndarray, common: bool = True) -> np.ndarray:
    """Return precisions (..., n, n) that do not depend on the reference.

    This is the limit of inv(C + s) as the constant s grows, or the pseudo-inverse of `centre(C)`.
    Its rows sum to zero, so the weights drawn from it sum to one, as in ordinary kriging, and a
    prediction comes out in the data's own reference. Channels with no `common` reference, such as
    bipolar ones, get the plain inverse.
    """
    if not common:
        return np.linalg.inv(covariance)
    size = covariance.shape[-1]
    matrices = covariance.reshape(-1, size, size)
    result = np.empty(matrices.shape, np.result_type(matrices, 1.0))
    for some in cache_sized(matrices):
        shifted = centre(matrices[some])
        scale = diagonal(shifted).mean(axis=-1)[:, None, None] + TINY
        shifted += scale / size
        np.subtract(_inverses(shifted), 1 / (scale * size), out=result[some])
    return result.reshape(covariance.shape)


def _inverses(matrices: np.ndarray) -> np.ndarray:
    if matrices.shape[-1] >= MIN_CHOLESKY_CHANNELS:
        factorise, invert_factor = get_lapack_funcs(("potrf", "trtri"), (matrices,))
        factors, indefinite = zip(*(factorise(x.T, lower=True) for x in matrices), strict=True)
        if not any(indefinite):  # as rounding can make them, or lags that were shrunk on their own
            roots = [invert_factor(x, lower=True, overwrite_c=True)[0] for x in factors]
            return np.array([root.T @ root.conj() for root in roots])
    return np.linalg.inv(matrices)


def condition(precision: np.ndarray, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predict the hidden channels h from the others o: x_h = -inv(P_hh) @ P_ho @ x_o.

    Parameters
    ----------
    precision : array, shape (n_bands, n_channels, n_channels)
    hidden : array of int, shape (n_hidden,)

    Returns
    -------
    weights : array, shape (n_bands, n_hidden, n_channels)
        Zero in the hidden channels' columns.
    error_covariance : array, shape (n_bands, n_hidden, n_hidden)
        inv(P_hh), the covariance of what the prediction misses.
    """
    rows = precision[:, hidden]
    errors = np.linalg.inv(rows[:, :, hidden])
    weights = -errors @ rows
    weights[:, :, hidden] = 0
    return weights, errors


def kriging_weights(
    covariances: np.ndarray, seen: np.ndarray, common: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """`condition` for covariances and a mask. The weights are (n_bands, n_others, n_seen)."""
    others = np.flatnonzero(~seen)
    parts = [condition(invert(covariances[x], common), others) for x in cache_sized(covariances)]
    weights, errors = map(np.concatenate, zip(*parts, strict=True))
    return weights[:, :, seen], errors


def marginal(precision: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the precision of the channels in a mask k alone: P_kk - P_ko inv(P_oo) P_ok."""
    weights = condition(precision, np.flatnonzero(~kept))[0][:, :, kept]
    rows = precision[:, kept]
    return rows[:, :, kept] + rows[:, :, ~kept] @ weights


def weighted_power(weights: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return w C wᴴ (..., n_rows), the power of each row's weighted sum of the channels."""
    return np.einsum("...ij,...ij->...i", weights @ covariances, weights.conj()).real


def square_root(covariances: np.ndarray) -> np.ndarray:
    """Return the symmetric square root, which does not depend on the order of the channels."""
    values, vectors = np.linalg.eigh(covariances)
    return (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.conj().mT


def fit_mixture(
    covariance: np.ndarray,
    parts: np.ndarray,
    weights: np.ndarray,
    prior_shares: np.ndarray,
    prior_strength: float,
    n_steps: int,
    common: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a covariance C as a weighted sum of given parts K_k and of each channel's own noise.

    With P the precision of that sum, the likelihood is stationary where tr(P C P K_k) equals
    tr(P K_k). Each step multiplies weight k by the first over the second, so that it stays
    positive. The prior adds to both sides.

    Parameters
    ----------
    covariance : array, shape (n_channels, n_channels)
    parts : array, shape (n_parts, n_channels, n_channels)
    weights, prior_shares : arrays, shape (n_parts + n_channels,)
        The weights to start from, and the share of the variance that each is expected to have.
    prior_strength : float
        How many channels' worth of evidence the prior counts for.
    common : bool
        As for `invert`.

    Returns
    -------
    weights, shares : arrays, shape (n_parts + n_channels,)
        The shares sum to one, and are those from before the last step.
    """
    n_parts, flat = len(parts), (centre(parts) if common else parts).reshape(len(parts), -1)
    for _ in range(n_steps):
        fitted = (weights[:n_parts] @ flat).reshape(covariance.shape) + np.diag(weights[n_parts:])
        precision = invert(fitted, common)
        claimed, explained = (
            weights * np.r_[flat @ matrix.ravel(), matrix.diagonal()].clip(TINY)
            for matrix in (precision, precision @ covariance @ precision)
        )
        explained += prior_strength * prior_shares
        weights = weights * (explained / (claimed * (1 + prior_strength / claimed.sum())))
    return weights, claimed / claimed.sum()
