"""`fill=scaled`: scale each band of a mean until it has the power that its channel should have.

A conditional mean lacks the power of its own error. With weights W on the good channels, and m
the weights of their mean, the scaled estimate has the weights m + T (W - m). On an ordinary cap T
is diagonal, and holds each channel's gain: the root of its true power over its estimate's.
"""

from typing import TYPE_CHECKING

import numpy as np

from nasion.dsp import LEVEL, TINY, Bands
from nasion.dsp.gaussian import add_diagonal, condition, diagonal
from nasion.dsp.mains import MAINS_HERTZ

if TYPE_CHECKING:
    from nasion.repair.spatial_fit import SpatialFit

#: No band's amplitude is scaled by more. An estimate that is so weak is mostly a guess.
MAX_GAIN = 3
#: A band holds mains if it has this multiple of the power per hertz of the last band below 45 Hz.
MAINS_POWER_RATIO = 1.5
#: A sum of channels counts as measured if its error is well under this share of their power.
MEASURED_ERROR_SHARE = 1e-4
#: Where such sums tie the gains to each other, so many steps find them.
N_GAIN_STEPS = 4


def scalable_bands(bands: Bands, power: np.ndarray) -> np.ndarray:
    """Return which bands to scale, given their mean power (n_bands,) over the good channels.

    Offsets, drift and mains belong to each electrode, so a larger copy of the neighbours' would
    only be further off.
    """
    lines = np.round(np.array(MAINS_HERTZ) / bands.spacing)
    has_line = np.isin(np.arange(len(power)), np.searchsorted(bands.edges, lines, "right") - 1)
    density = power / np.diff(bands.edges)
    scalable = ~(has_line & (density > MAINS_POWER_RATIO * density[bands.scored][-1]))
    scalable[LEVEL] = False
    return scalable


def band_gains(
    true_power: np.ndarray, estimate_power: np.ndarray, scalable: np.ndarray
) -> np.ndarray:
    """Return the factors (n_bands, n) for the amplitudes of estimates, from two such powers."""
    gains = np.sqrt(true_power / estimate_power.clip(TINY)).clip(max=MAX_GAIN)
    return np.where(scalable[:, None], gains, 1)


def scaling_matrices(
    estimates: np.ndarray, errors: np.ndarray, true_power: np.ndarray, scalable: np.ndarray
) -> np.ndarray:
    """Return T (n_bands, n, n), which scales n estimates toward their `true_power` (n_bands, n).

    `estimates` and `errors` are the covariances (n_bands, n, n) of the estimates and of what they
    miss. Some sums of missing channels can be known exactly, as in a bipolar loop or a bridge. They
    have no error, so T changes the estimates only within the range of the errors E:

        T = I + E inv(E + a little) diag(gains - 1)
    """
    errors, identity = errors.real, np.eye(errors.shape[-1])
    little = MEASURED_ERROR_SHARE * true_power + TINY
    unknown = np.linalg.solve(add_diagonal(errors.copy(), little), errors).mT
    gains, matrices = np.ones_like(true_power), identity
    for _ in range(N_GAIN_STEPS):
        power = diagonal(matrices @ estimates @ matrices.mT)
        gains = band_gains(gains**2 * true_power, power, scalable)
        matrices = identity + unknown * (gains - 1)[:, None]
    return matrices


def scale_weights(spatial: "SpatialFit", weights: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Scale weights (n_bands, n_untrusted, n_trusted) toward a power (n_bands, n_untrusted)."""
    reference = spatial.among_.reference_weights(np.ones(weights.shape[-1], bool))
    return reference + _scale_untrusted(spatial, weights, power) @ (weights - reference)


def scale_matrix(spatial: "SpatialFit", matrix: np.ndarray) -> np.ndarray:
    """Scale weights (n_untrusted, n_trusted) for all bands, by their gains' geometric mean."""
    reference = spatial.among_.reference_weights(np.ones(matrix.shape[-1], bool))
    if not len(bands := np.flatnonzero(spatial.scalable_ & spatial.bands_.scored)):
        return matrix
    estimates = _covariance_of(matrix - reference, spatial.covariance_)
    gains = band_gains(spatial.true_power_, diagonal(estimates), spatial.scalable_)
    pooled, errors = (
        x[bands].sum(axis=0, keepdims=True) for x in (estimates, spatial.error_covariance_)
    )
    power = diagonal(pooled) * np.exp(2 * np.log(gains[bands]).mean(axis=0))
    (scaling,) = scaling_matrices(pooled, errors, power, np.array([True]))
    return reference + scaling @ (matrix - reference)


def scaled_gap_weights(spatial: "SpatialFit", hidden: np.ndarray) -> np.ndarray:
    """Return scaled weights (n_bands, n_hidden, n_trusted) for some of the trusted channels."""
    weights, reference, matrices = _scale_gaps(spatial, hidden)
    return reference + matrices @ (weights - reference)


def band_scaling(spatial: "SpatialFit", missing: np.ndarray) -> np.ndarray:
    """Return T (n_bands, n_missing, n_missing) for the channels in a mask, missing together.

    It is what kriging's mean of them gets, and applies to them less the mean of the others, and
    less their drift.
    """
    trusted = spatial.trusted_
    matrices = np.tile(np.eye(len(trusted)), (len(spatial.scalable_), 1, 1))
    rows = np.flatnonzero(~trusted)
    matrices[:, rows[:, None], rows] = _scale_untrusted(
        spatial, spatial.weights_, spatial.true_power_
    )
    if 0 < len(rows := np.flatnonzero(missing & trusted)) < trusted.sum():
        *_, of_gaps = _scale_gaps(spatial, np.flatnonzero(missing[trusted]))
        matrices[:, rows[:, None], rows] = of_gaps
    return matrices[:, missing][:, :, missing]


def _scale_untrusted(spatial: "SpatialFit", weights: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Return T for the untrusted channels. It scales the level too, whose drift has own weights."""
    scalable = spatial.scalable_ | (np.arange(len(power)) == LEVEL)
    estimates = _covariance_of(weights, spatial.covariance_)
    return scaling_matrices(estimates, spatial.error_covariance_, power, scalable)


def _scale_gaps(
    spatial: "SpatialFit", hidden: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return W, m and T for hidden trusted channels, whose error held-out frames have shown."""
    weights, errors = condition(spatial.precision_, hidden)
    reference = spatial.among_.reference_weights(~np.isin(np.arange(weights.shape[-1]), hidden))
    estimates = _covariance_of(weights - reference, spatial.covariance_)
    power = diagonal(estimates) + diagonal(errors) * spatial.variance_scale_[:, hidden]
    return weights, reference, scaling_matrices(estimates, errors, power, spatial.scalable_)


def _covariance_of(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the real part of w C wᴴ. Taking w apart spares C a complex copy."""
    real, imaginary = (part @ covariance @ part.mT for part in (weights.real, weights.imag))
    return real + imaginary
