"""The cross-spectra and offsets of the trusted channels, measured on the sample.

A cross-spectrum is a band's complex covariance, in V²; its imaginary part holds time lags. Channels
with a common reference are in the average reference. A channel that is hidden in a frame is
replaced by its conditional mean, and its conditional covariance is added: a step of expectation
maximisation (Dempster, Laird and Rubin 1977).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nasion.dsp import LEVEL, TINY, Spectra, stft
from nasion.dsp.gaussian import add_diagonal, condition, diagonal
from nasion.dsp.kernels import generic_covariance

#: A frame counts as at most this multiple of the typical power, so that no artefact sets the fit.
MAX_POWER_RATIO = 10
#: The first estimate rests on the frames with the fewest hidden channels, at least this share of
#: all. Each further hidden channel multiplies a frame's weight by this factor.
CLEANEST_SHARE, HIDDEN_CHANNEL_FACTOR = 1 / 8, 0.01
#: The frames are cut into so many runs, which go to the two halves in turn.
N_RUNS = 4
#: Added to the frames' total weight, so that a sample without frames can be cut too.
WEIGHT_FLOOR = 1e-3
#: Added to each channel's variance, as a share of the mean, so that any sample can be inverted.
NOISE_FLOOR_SHARE = 1e-7
#: The shares by which a band may be shrunk toward its target. Cross-validation picks one.
SHRINKAGES = np.array([0.003, 0.03, 0.15, 0.4, 0.8])
#: All frames need only this share of the shrinkage that was best for half of them.
FULL_SAMPLE_SHRINKAGE = 0.7
#: The field's share of the target. The neighbouring bands give the rest.
FIELD_SHARE = 0.08
#: The share of the neighbouring bands' time lags that the target keeps.
NEIGHBOUR_LAG_SHARE = 0.5
#: A band's weight in its own target, which matters only where it has no neighbour.
OWN_BAND_WEIGHT = 1e-9
#: This share of a channel's leave-one-out variance is added as noise, as such noise comes and goes.
EXTRA_NOISE_SHARE = 0.1
#: Keeps the offset of a channel that is hidden in every frame solvable, in frames.
OFFSET_RIDGE = 1e-9


class ShrunkCovariance(NamedTuple):
    """What `shrink` returns. Matrices are (n_bands, n_channels, n_channels)."""

    measured: np.ndarray  # the real part, before shrinking
    shrunk: np.ndarray  # the real part, after it
    precision: np.ndarray  # complex, after it
    test_error: np.ndarray  # (n_bands, n_channels), leave-one-out error on held-out frames, in V²


def initial_cross_spectra(waves: Spectra) -> np.ndarray:
    """Return `cross_spectra` before any precision is known, from the cleanest frames."""
    n_hidden = waves.hidden.sum(axis=0)
    few = np.sort(n_hidden)[: 1 + int(CLEANEST_SHARE * len(n_hidden))].max(initial=0)
    # The guess has no scale. So large a precision adds no conditional covariance.
    derivation = waves.derivation
    guess = (
        derivation.invert(derivation.covariance(generic_covariance(derivation.positions))) / TINY
    )
    precision = np.broadcast_to(guess, (len(waves.bands.hertz), *guess.shape))
    return cross_spectra(waves, precision, HIDDEN_CHANNEL_FACTOR ** np.maximum(0, n_hidden - few))


def cross_spectra(
    waves: Spectra, precision: np.ndarray, frame_weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the mean of x xᴴ over each of two halves of the frames, for cross-validation.

    The shape is (2, n_bands, n_channels, n_channels). `precision` predicts the hidden channels,
    which are written into `waves`.
    """
    spectra, (size, n_frames) = waves.spectra, waves.hidden.shape
    emphasis = np.ones(n_frames) if frame_weights is None else frame_weights
    run = np.floor(N_RUNS * (emphasis.cumsum() - emphasis / 2) / (emphasis.sum() + WEIGHT_FLOOR))
    half = run % 2
    shares = (half == [[0], [1]]) * emphasis
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), TINY)
    result = np.zeros((2, len(precision), size, size), complex)
    for rows, frames in stft.groups(waves.hidden):
        weights, errors = condition(precision, rows)
        spectra[:, frames[:, None], rows] = stft.weigh(weights, spectra[:, frames], waves.columns)
        result[:, :, rows[:, None], rows] += np.multiply.outer(shares[:, frames].sum(1), errors)
    reference = waves.derivation.reference_weights(np.ones((size, 1), bool))
    for band, (low, high) in enumerate(pairwise(waves.columns if n_frames else [])):
        parts = (spectra[low:high] - spectra[low:high] @ reference).view(float)
        power = np.vecdot(parts, parts).sum(axis=0) + TINY
        limiting = np.minimum(1, MAX_POWER_RATIO * np.median(power) / power)
        parts *= np.sqrt(shares.sum(axis=0) * limiting)[:, None]
        for side in (0, 1):
            result[side, band] += _outer_sum(parts.compress(half == side, axis=1))
    result[:, -1].imag = 0  # the top band is weighted without a transform, so it has no lags
    floor = NOISE_FLOOR_SHARE * diagonal(result).mean(axis=-1) + TINY
    for of_half in add_diagonal(result, floor[..., None]):
        of_half[:] = waves.derivation.centre(of_half)
    return result


def _outer_sum(parts: np.ndarray) -> np.ndarray:
    """Return Σ x xᴴ, for x (..., n) that is viewed as real. A real product costs half as much."""
    flat = parts.reshape(-1, parts.shape[-1])
    products = (flat.T @ flat).view(complex)
    return products[::2].conj() + 1j * products[1::2].conj()


def shrink(waves: Spectra, halves: np.ndarray, fields: np.ndarray) -> ShrunkCovariance:
    """Shrink each band's cross-spectrum C toward a steadier target T, to (1 - s) C + s T.

    The share s is the one with which each half of the frames best predicts the other. `halves` are
    the `initial_cross_spectra`, and `fields` the covariances that were fitted to them.
    """
    derivation = waves.derivation
    sizes = diagonal(derivation.centre(fields)).sum(axis=1)[:, None, None]
    whitening = derivation.step_precision((fields / sizes).mean(axis=0))
    shrinkages, test_error = _cross_validate(waves, halves, fields, whitening)

    def shrunk(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        measured = halves.mean(axis=0)
        covariance = _target(waves, measured, fields, whitening)
        covariance -= measured
        covariance *= FULL_SAMPLE_SHRINKAGE * shrinkages[:, None, None]
        covariance += measured
        del measured  # on a dense cap, these arrays are most of a job's memory
        derivation.add_noise(covariance, EXTRA_NOISE_SHARE)
        return covariance.real.copy(), derivation.invert(covariance)

    covariance, precision = shrunk(halves)
    if waves.hidden.any():  # now the frames with hidden channels can count too
        halves = cross_spectra(waves, precision)
        covariance, precision = shrunk(halves)
    return ShrunkCovariance(halves.real.mean(axis=0), covariance, precision, test_error)


def _target(
    waves: Spectra, measured: np.ndarray, fields: np.ndarray, whitening: np.ndarray
) -> np.ndarray:
    """Mix the field with the neighbouring bands, each scaled to this band's whitened size."""
    sizes = np.tensordot(measured.real, whitening, 2)
    shares = (1 - FIELD_SHARE) * band_mixture(sizes, np.diff(waves.columns) * waves.bands.scored)
    target = np.tensordot(shares, measured.view(float), 1).view(measured.dtype)
    if np.iscomplexobj(target):
        target.imag *= NEIGHBOUR_LAG_SHARE
        target.imag[[0, -1]] = 0  # the level and the top band have no lags
    target += FIELD_SHARE * fields
    return target


def band_mixture(sizes: np.ndarray, widths: np.ndarray, scale: float = 1) -> np.ndarray:
    """Return weights (n_bands, n_bands) that give each band its neighbours' shape, at its own size.

    A neighbour counts by the root of its width, and less by a factor of e every `scale` bands.
    """
    apart = abs(np.arange(len(sizes))[:, None] - np.arange(len(sizes)))
    shares = np.where(apart, np.exp(-apart / scale) * np.sqrt(widths), OWN_BAND_WEIGHT)
    return shares / shares.sum(axis=1, keepdims=True) * sizes[:, None] / sizes


def _cross_validate(
    waves: Spectra, halves: np.ndarray, fields: np.ndarray, whitening: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each band's best shrinkage, and the errors (n_bands, n_channels) that it leaves."""
    halves, choices = halves.real.copy(), np.arange(len(SHRINKAGES))[:, None]
    derivation = waves.derivation
    targets = [_target(waves, half, fields, whitening) for half in halves]
    errors = np.full((len(SHRINKAGES), *diagonal(fields).shape), np.inf)
    # The error has one minimum, so each band starts in the middle and goes downhill.
    to_try = choices.repeat(len(fields), 1) == len(SHRINKAGES) // 2
    while to_try.any():
        for choice, bands in enumerate(to_try):
            errors[choice, bands] = 0
            for train, target, test in zip(halves, targets, halves[::-1], strict=True):
                shrunk = train[bands] + SHRINKAGES[choice] * (target[bands] - train[bands])
                precision = derivation.invert(shrunk)
                errors[choice, bands] += derivation.leave_one_out_error(precision, test[bands]) / 2
        best = np.log(errors).mean(axis=2).argmin(axis=0)
        to_try = (abs(choices - best) == 1) & np.isinf(errors).all(axis=2)
    return SHRINKAGES[best], errors[best, np.arange(len(best))]


def estimate_offsets(sample: Spectra, precision: np.ndarray) -> np.ndarray:
    """Return each channel's usual level (n_channels,), in volts.

    These are the generalised least-squares means of the frames' levels, so a level that is
    predicted from the other channels is right on average, whichever of them are hidden.
    """
    levels, seen = sample.spectra[LEVEL].real.T, ~sample.hidden
    precision, complete = precision[LEVEL].real, seen.all(axis=0)
    normal, target = complete.sum() * precision, precision @ levels[:, complete].sum(axis=1)
    for rows, frames in stft.groups(sample.hidden & seen.any(axis=0)):
        (weights,), _ = condition(precision[None], rows)
        without = precision + precision[:, rows] @ weights
        without[:, rows] = 0
        normal += len(frames) * without
        target += without @ levels[:, frames].sum(axis=1)
    if not sample.derivation.common:
        return np.linalg.solve(normal + OFFSET_RIDGE * precision, target)
    ridge = OFFSET_RIDGE * precision + np.trace(precision) / len(precision) ** 2
    offsets = np.linalg.solve(normal + ridge, target)
    return offsets + (seen * (levels - offsets[:, None])).sum() / max(1, seen.sum())
