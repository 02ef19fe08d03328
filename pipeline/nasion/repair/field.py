"""A band's covariance as a field on the scalp, which reaches the channels that were not seen.

    C = D (sum over k of w_k K_k + diag(noise)) Dᵀ

D makes channels of electrodes (`dsp.Derivation`), and the K_k are `dsp.field_kernels`. The weights
w_k and each electrode's noise are fitted to the covariance of the channels that were seen, as the
most probable under log-normal priors (Rasmussen and Williams 2006, section 5.4.1).
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nasion.dsp import TINY, Derivation
from nasion.dsp.gaussian import (
    add_diagonal,
    cache_sized,
    centre,
    diagonal,
    difference_power,
    submatrices,
)
from nasion.dsp.kernels import LEFT_RIGHT, field_kernels

#: The prior means of the natural logarithms of the weights, as shares of a band's power.
PRIOR_LOG_WEIGHTS = {
    "narrow": -2.5,
    "wide": -1,
    "smooth": -2.5,
    "bilateral": -1.5,
    "near_eyes": -3,
    "muscle": -3.5,
    "temporalis": -3.5,
    "glances": -3.5,
    "blinks": -3.5,
}
PRIOR_LOG_NOISE = -3.5
#: Their standard deviations: of a weight, of one channel's noise, and of all channels' together.
LOG_WEIGHT_SD, LOG_NOISE_SD, LOG_SHARED_NOISE_SD = 1.2, 0.6, 1.5
#: That of a reference's noise. A reference lies on other skin, and is the first to come loose.
LOG_REFERENCE_NOISE_SD = 2.5
#: How far, from 0 to 1, each band's prior moves toward the mean of all bands' fits.
BAND_COUPLING = 0.7
#: A covariance of n channels counts as SAMPLES * (CHANNELS / n) ** EXPONENT samples. That is few,
#: since the kernels are only roughly right and the priors must matter.
EVIDENCE_SAMPLES, EVIDENCE_CHANNELS, EVIDENCE_EXPONENT = 15, 20, 0.6
#: A band's power counts as at most this multiple of the median power between two channels.
MAX_POWER_RATIO = 2
#: A channel that differs from all others by this multiple of the band's power starts as noise.
LOUD_NOISE_RATIO = 5
N_STEPS = 8
#: A cap with more channels is first fitted on half so many, and then takes only the last steps.
DENSE_CHANNELS, N_LAST_STEPS = 96, 3
#: With more channels than this, hiding a few changes the weights too little to fit them again.
MAX_REFIT_CHANNELS = 32
#: Electrodes this near to each other's mirror image are moved to be exact mirror images.
MIRROR_TOLERANCE_M = 0.012
#: Of what the kernels leave unexplained on one side of the head, this share holds on the other.
MIRRORED_SHARE = 0.5
#: A kernel's variance in the average reference counts as at least this share of its largest entry.
MIN_KERNEL_VARIANCE = 1e-9


class Field(NamedTuple):
    """A fitted field. Covariances and noise are in V²."""

    covariance: np.ndarray  # (n_bands, n_channels, n_channels), to predict the channels not seen
    seen_covariance: np.ndarray  # (n_bands, n_seen, n_seen), the fitted sum itself
    seen_precision: np.ndarray  # its inverse
    excess_noise: np.ndarray  # (n_bands, n_seen_electrodes), each one's noise less a typical one's
    log_weights: np.ndarray  # (n_bands, n_kernels)
    log_noise: np.ndarray  # (n_bands, n_electrodes), typical where one was not seen


def fit_field(
    measured: np.ndarray,
    derivation: Derivation,
    seen: np.ndarray,
    earlier: tuple[np.ndarray, np.ndarray] | None = None,
) -> Field:
    """Fit a field to each band's covariance.

    Parameters
    ----------
    measured : array, shape (n_bands, n_seen, n_seen)
        Real covariances in V², as `derivation.centre` gives them.
    derivation : Derivation
        Of all channels.
    seen : array of bool, shape (n_channels,)
    earlier : tuple of arrays, or None
        `log_weights` and `log_noise` of a fit that saw more channels, to save time on large caps.
    """
    among, rows = derivation.pick(seen), derivation.electrodes_of(seen)
    measured, positions = among.on_electrodes(measured), _symmetrised(derivation.positions)
    kernels = _stacked(field_kernels(positions))
    across = _stacked(field_kernels(positions * LEFT_RIGHT, positions[rows]))
    sizes = diagonal(kernels).mean(axis=1) - kernels.mean(axis=(1, 2))
    sizes = np.maximum(sizes, MIN_KERNEL_VARIANCE * kernels.max(axis=(1, 2)) + TINY)
    kernels /= sizes[:, None, None]
    across /= sizes[:, None, None]

    if earlier is not None and len(rows) > MAX_REFIT_CHANNELS:
        log_weights, log_noise = earlier
        seen_log_noise = log_noise[:, rows]
    else:
        # One loud channel must not set the scale of the priors.
        typical = np.array([np.median(difference_power(band)) for band in measured])
        power = diagonal(measured)[:, among.on_scalp].mean(axis=1)
        scale = np.minimum(power, MAX_POWER_RATIO * typical)[:, None]
        of_seen = centre(submatrices(kernels, rows))
        logs = _most_probable(measured / scale[..., None], of_seen, among)
        log_weights, seen_log_noise = np.split(logs + np.log(scale), [len(kernels)], axis=1)
    typical_log_noise = seen_log_noise[:, among.on_scalp].mean(axis=1, keepdims=True)
    log_noise = typical_log_noise.repeat(len(positions), axis=1)
    log_noise[:, rows] = seen_log_noise

    weights, noise = np.exp(log_weights), np.exp(log_noise)
    covariance = add_diagonal(np.tensordot(weights, kernels, 1), noise)
    fitted = submatrices(covariance, rows)
    precision = among.electrode_precision(fitted)
    # A head is nearly symmetric. So krige the unexplained covariance to the mirror images.
    for some in cache_sized(measured):
        mirrored = np.tensordot(weights[some], across, 1)
        to_images = (mirrored - fitted[some].mean(axis=1, keepdims=True)) @ precision[some]
        unexplained = measured[some] - fitted[some]
        covariance[some] += MIRRORED_SHARE * to_images @ unexplained @ to_images.mT
    excess_noise = noise[:, rows] - np.exp(typical_log_noise)
    covariance, fitted = derivation.covariance(covariance), among.covariance(fitted)
    precision = precision if derivation.common else among.invert(fitted)
    return Field(covariance, fitted, precision, excess_noise, log_weights, log_noise)


def _stacked(kernels: dict[str, np.ndarray]) -> np.ndarray:
    return np.array([kernels[name] for name in PRIOR_LOG_WEIGHTS])


def _symmetrised(positions: np.ndarray) -> np.ndarray:
    images = positions * LEFT_RIGHT
    distance = cdist(positions, images)
    paired = distance.min(axis=1, keepdims=True) < MIRROR_TOLERANCE_M
    return np.where(paired, (positions + images[distance.argmin(axis=1)]) / 2, positions)


def _most_probable(measured: np.ndarray, kernels: np.ndarray, derivation: Derivation) -> np.ndarray:
    """Return the logs (n_bands, n_kernels + n_electrodes) of the weights and then of the noise.

    This is Fisher scoring. With P the inverse of the fitted sum and N samples, the slope of the
    log likelihood in log w_k is N/2 w_k tr((P C P - P) K_k). A fixed number of damped steps
    keeps the result a smooth function of the data.
    """
    k, n, _ = kernels.shape
    n_samples = EVIDENCE_SAMPLES * (EVIDENCE_CHANNELS / n) ** EVIDENCE_EXPONENT
    prior_mean = np.r_[list(PRIOR_LOG_WEIGHTS.values()), np.full(n, PRIOR_LOG_NOISE)]
    prior_precision = np.zeros((k + n, k + n))
    prior_precision[:k, :k] = np.eye(k) / LOG_WEIGHT_SD**2
    scalp = ~derivation.references
    shared = np.outer(scalp, scalp) / (scalp.sum() + (LOG_NOISE_SD / LOG_SHARED_NOISE_SD) ** 2)
    deviations = np.where(scalp, LOG_NOISE_SD, LOG_REFERENCE_NOISE_SD)
    prior_precision[k:, k:] = (np.eye(n) - shared) / deviations**2

    logs, n_steps = np.tile(prior_mean, (len(measured), 1)), N_STEPS
    if n > DENSE_CHANNELS and derivation.common:
        part = np.linspace(0, n - 1, DENSE_CHANNELS // 2).astype(int)
        fewer_measured, fewer_kernels = (centre(submatrices(x, part)) for x in (measured, kernels))
        rough = _most_probable(fewer_measured, fewer_kernels, derivation.pick(part))
        logs[:, :k], logs[:, k:] = rough[:, :k], rough[:, k:].mean(axis=1, keepdims=True)
        n_steps = N_LAST_STEPS
    nearest = np.array([np.partition(difference_power(band), 1)[:, 1] for band in measured])
    logs[:, k:] = np.where(nearest > LOUD_NOISE_RATIO, np.log(nearest), logs[:, k:])

    flat, narrow = kernels.reshape(k, -1), kernels.astype(np.float32)
    for _ in range(n_steps):
        centred = logs - prior_mean - BAND_COUPLING * (logs.mean(axis=0) - prior_mean)
        pull = centred @ prior_precision
        for some in cache_sized(measured):
            weights = np.exp(logs[some])
            fields = (weights[:, :k] @ flat).reshape(-1, n, n)
            precision = derivation.electrode_precision(add_diagonal(fields, weights[:, k:]))
            excess = precision @ measured[some] @ precision - precision
            slope = np.hstack([excess.reshape(-1, n * n) @ flat.T, diagonal(excess)])
            slope *= n_samples / 2 * weights
            curvature = _information(precision, narrow)
            curvature *= n_samples / 2 * weights[:, None] * weights[:, :, None]
            add_diagonal(curvature, abs(slope) / 2)  # the damping
            step = np.linalg.solve(curvature + prior_precision, (slope - pull[some])[..., None])
            logs[some] += step.squeeze(axis=-1)
    return logs


def _information(precision: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Return tr(P A P B) for all kernels and noises A and B. It only steers, so float32 does."""
    (n_bands, n, _), k, narrow = precision.shape, len(kernels), precision.astype(np.float32)
    products = (kernels.reshape(-1, n) @ narrow).reshape(n_bands, k, n, n)
    result = np.empty((n_bands, k + n, k + n))
    result[:, :k, :k] = products.reshape(n_bands, k, -1) @ products.mT.reshape(n_bands, k, -1).mT
    result[:, :k, k:] = np.einsum("bkij,bij->bkj", products, narrow)
    result[:, k:, :k] = result[:, :k, k:].mT
    result[:, k:, k:] = precision**2
    return result
