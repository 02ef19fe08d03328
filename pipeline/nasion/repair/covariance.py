"""How the trusted channels relate to each other, as the sample shows it."""

from itertools import pairwise

import numpy as np
from scipy import fft
from scipy.spatial.distance import cdist

from nasion.dsp import MAX_SCORED_HZ, TINY, Spectra, stft
from nasion.dsp.gaussian import (
    add_diagonal,
    centre,
    condition,
    diagonal,
    invert,
    left_out,
)
from nasion.repair.field import matern
from nasion.repair.gaps import FAR, FORGETFUL, LAGS, cell_length

LOUDEST = 10  # times the usual power, beyond which a frame counts for no more
SHRINKAGES = np.array([0.003, 0.03, 0.15, 0.4, 0.8])
ALL_FRAMES = 0.7  # of the shrinkage that was best for half of the frames
OWN_NOISE = 0.1  # of what a channel's prediction misses, added since such noise comes and goes
LAGS_BESIDE = 0.5  # of the time lags in the bands beside it, which a band is shrunk toward
POOLED = 0.5  # of a channel's memory is the mean one of all channels
LASTING = 1.0  # seconds, after which what is left of a level is drift
FROM_KERNELS = 0.08  # of what a band is shrunk toward; the bands beside it give the rest


def first_look(waves: Spectra, positions: np.ndarray) -> np.ndarray:
    """Return cross-spectra as `_halves` does, from the frames with the fewest channels hidden."""
    missing = waves.hidden.sum(axis=0)
    few = np.sort(missing)[: 1 + len(missing) // 8].max(initial=0)
    guess = invert(matern(cdist(positions, positions), 0.16) + 0.01 * np.eye(len(positions))) / TINY
    bands = np.broadcast_to(guess, (len(waves.bands.hertz), *guess.shape))
    return _halves(waves, bands, 0.01 ** np.maximum(0, missing - few))


def full_look(waves: Spectra, precision: np.ndarray) -> np.ndarray:
    """Return cross-spectra as `_halves` does, from all frames."""
    return _halves(waves, precision, np.ones(waves.hidden.shape[1]))


def _halves(waves: Spectra, precision: np.ndarray, emphasis: np.ndarray) -> np.ndarray:
    """Return the cross-spectra [2, bands, channels, channels] of two halves of the frames.

    Hidden channels are as `precision` expects them: a step of expectation maximisation.
    """
    spectra, size = waves.spectra.copy(), len(waves.spectra)
    quarter = np.floor(4 * (emphasis.cumsum() - emphasis / 2) / (emphasis.sum() + 1e-3))
    half = quarter % 2
    shares = (half == [[0], [1]]) * emphasis
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), TINY)
    result = np.zeros((2, len(waves.bands.hertz), size, size), complex)
    for rows, indices in stft.groups(waves.hidden):
        weights, errors = condition(precision, rows)
        spectra[rows[:, None], indices] = stft.weigh(weights, spectra[:, indices], waves.columns)
        result[:, :, rows[:, None], rows] += np.multiply.outer(shares[:, indices].sum(1), errors)
    spectra -= spectra.mean(axis=0)
    for band, (low, high) in enumerate(pairwise(waves.columns if len(half) else [])):
        part = np.ascontiguousarray(spectra[:, :, low:high])
        power = np.einsum("cfb,cfb->f", part.view(float), part.view(float)) + TINY
        quiet = np.minimum(1, LOUDEST * np.median(power) / power)
        for side, share in enumerate(shares):
            scaled = (part * np.sqrt(share * quiet)[:, None])[:, half == side].reshape(size, -1)
            result[side, band] += scaled @ scaled.conj().T
    result[:, -1].imag = 0  # the top band is weighted without a transform, so it has no lags
    floor = 1e-7 * diagonal(result).mean(axis=-1) + TINY
    for half_result in add_diagonal(result, floor[..., None]):
        half_result[:] = centre(half_result)
    return result


def _prior(
    measured: np.ndarray, fields: np.ndarray, gauge: np.ndarray, waves: Spectra
) -> np.ndarray:
    """What a band's covariance is shrunk toward: those of the bands beside it, and the kernels'."""
    sizes = np.tensordot(measured.real, gauge, 2)
    apart = abs(np.arange(len(fields))[:, None] - np.arange(len(fields)))
    worth = np.sqrt(np.diff(waves.columns)) * (waves.bands.hertz < MAX_SCORED_HZ)
    shares = np.where(apart, np.exp(-apart) * worth, 1e-9)
    shares *= (1 - FROM_KERNELS) * sizes[:, None] / sizes / shares.sum(axis=1, keepdims=True)
    prior = np.tensordot(shares, measured.view(float), 1).view(measured.dtype)
    if np.iscomplexobj(prior):
        prior.imag *= LAGS_BESIDE
        prior.imag[[0, -1]] = 0  # these two bands have no lags
    prior += FROM_KERNELS * fields
    return prior


def _test_shrinkage(
    waves: Spectra, split: np.ndarray, fields: np.ndarray, gauge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each band's best shrinkage, and the errors [bands, channels] that it leaves."""
    errors = np.full((len(SHRINKAGES), *fields.shape[:2]), np.inf)
    halves = split.real.copy()
    priors = [_prior(half, fields, gauge, waves) for half in halves]
    # The error has one valley, so each band goes downhill from the middle.
    tried = np.arange(len(SHRINKAGES))[:, None].repeat(len(fields), 1) == len(SHRINKAGES) // 2
    while tried.any():
        for choice, bands in enumerate(tried):
            errors[choice, bands] = 0
            for train, prior, test in zip(halves, priors, halves[::-1], strict=True):
                shrunk = train[bands] + SHRINKAGES[choice] * (prior[bands] - train[bands])
                errors[choice, bands] += left_out(invert(shrunk), test[bands]) / 2
        best = np.log(errors).mean(axis=2).argmin(axis=0)
        tried = (abs(np.arange(len(SHRINKAGES))[:, None] - best) == 1) & np.isinf(errors[..., 0])
    return SHRINKAGES[best], errors[best, np.arange(len(best))]


def regress(waves: Spectra, split: np.ndarray, fields: np.ndarray) -> tuple[np.ndarray, ...]:
    """Shrink each band as far as best predicts one half of the frames from the other.

    Returns the precision, the measured covariance, the errors [bands, channels] in that test, and
    the covariance as it was shrunk, without its lags.
    """
    gauge = invert((fields / diagonal(centre(fields)).sum(axis=1)[:, None, None]).mean(axis=0))
    shrinkages, errors = _test_shrinkage(waves, split, fields, gauge)

    def fitted(split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        measured = split.mean(axis=0)
        covariance = _prior(measured, fields, gauge, waves)
        covariance -= measured
        covariance *= ALL_FRAMES * shrinkages[:, None, None]
        covariance += measured
        del measured
        add_diagonal(covariance, OWN_NOISE / diagonal(invert(covariance)).clip(TINY))
        return invert(covariance), covariance.real.copy()

    precision, shrunk = fitted(split)
    if waves.hidden.any():  # now the frames with hidden channels can count too
        split = full_look(waves, precision)
        precision, shrunk = fitted(split)
    return precision, split.real.mean(axis=0), errors, shrunk


def offsets(sample: Spectra, precision: np.ndarray) -> np.ndarray:
    """Return the channels' usual levels, such that predictions of a level are right on average."""
    levels, seen = sample.spectra[..., 0].real, ~sample.hidden
    precision, complete = precision[0].real, seen.all(axis=0)
    normal, target = complete.sum() * precision, precision @ levels[:, complete].sum(axis=1)
    for rows, indices in stft.groups(sample.hidden & seen.any(axis=0)):
        without = precision + precision[:, rows] @ condition(precision[None], rows)[0][0]
        without[:, rows] = 0
        normal += len(indices) * without
        target += without @ levels[:, indices].sum(axis=1)
    ridge = 1e-9 * precision + np.trace(precision) / len(precision) ** 2
    usual = np.linalg.solve(normal + ridge, target)
    return usual + (seen * (levels - usual[:, None])).sum() / max(1, seen.sum())


def memory(
    sample: Spectra, usual: np.ndarray, precision: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Return the autocovariance of what each channel's prediction misses, for `continue_miss`."""
    slow = sample.bands.hertz < MAX_SCORED_HZ
    columns, precision = sample.columns[: slow.sum() + 1], precision[slow]
    spectra, hop = sample.spectra[..., : columns[-1]].copy(), columns[-1]
    spectra[..., 0] -= usual[:, None]
    seen = 1.0 * (~sample.hidden & ((~sample.hidden).sum(axis=0) > 1))  # one alone misses nothing
    for rows, indices in stft.groups(sample.hidden & seen.any(axis=0)):
        weights = condition(precision, rows)[0]
        spectra[rows[:, None], indices] = stft.weigh(weights, spectra[:, indices], columns)
    miss = stft.weigh(precision / diagonal(precision)[..., None], spectra, columns)
    miss[..., 0], lasting = _without_drift(miss[..., 0].real, seen, sample)
    power, counts = (abs(miss) ** 2).sum(axis=2) + TINY, seen.sum(axis=1, keepdims=True).clip(1)
    typical = np.exp((np.log(power) * seen).sum(axis=1, keepdims=True) / counts)
    miss *= (seen * np.sqrt(np.minimum(1, LOUDEST * typical / power)))[..., None]

    signal, rate = stft.synthesise(miss, 2 * hop), 2 * hop * sample.bands.sfreq / sample.bands.frame
    length = fft.next_fast_len(signal.shape[1] + 2 * round(FAR.fade * rate) + 4, real=True)
    lagged = fft.irfft(abs(fft.rfft(signal, length)) ** 2, length)
    lagged = np.array([np.interp(LAGS * rate, np.arange(length), row) for row in lagged])
    cell = cell_length(sample.bands.sfreq) / sample.bands.sfreq
    leak = np.minimum(1, (np.pi * sample.bands.hertz[~slow] * cell) ** -2)  # into a cell's mean
    lagged *= (1 - LAGS / FAR.fade) / (hop * counts)
    sizes = lagged[:, :1] + TINY
    lagged += POOLED * (sizes * (lagged / sizes).mean(axis=0) - lagged)
    return np.c_[np.c_[lagged, leak @ errors[~slow]] + FORGETFUL[:-1], lasting]


def _without_drift(
    levels: np.ndarray, seen: np.ndarray, sample: Spectra
) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels less their drift, and the share [channels] of a level that lasts."""
    between, frame = ~seen.any(axis=0), np.arange(seen.shape[1])
    bounds, block = np.r_[np.flatnonzero(between), len(frame)], between.cumsum()
    lag = round(LASTING * sample.bands.sfreq / (sample.bands.frame // 2))
    later = np.minimum(frame + lag, len(frame) - 1)
    pairs = seen * seen[:, later] * (block == block[later])
    change = (pairs * (levels[:, later] - levels) ** 2).sum(axis=1)
    size = (pairs * (levels[:, later] ** 2 + levels**2)).sum(axis=1)
    lasting = (1 - change / (size + TINY)).clip(0)

    low, high = np.clip([frame - lag, frame + lag + 1], bounds[block - 1], bounds[block])
    running = np.pad([levels * seen, seen], [(0, 0), (0, 0), (1, 0)]).cumsum(axis=2)
    sums, counts = running[..., high] - running[..., low]
    return levels - lasting[:, None] * sums / counts.clip(1), lasting
