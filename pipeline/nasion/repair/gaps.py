"""Kriging in time: make an estimate meet its channel at the ends of a gap.

A channel's residual is the channel less its estimate from the others. It is known beside a gap,
and continued into it as r(t) = k(t)ᵀ inv(K) r, where K and k hold its autocovariance among the
known times and from those to t (Rasmussen and Williams 2006, section 2.2). Drift, which no
autocovariance describes, is taken out first and drawn as a straight line.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from nasion.dsp import LEVEL, TINY, Spectra, gap_ends, stft
from nasion.dsp.gaussian import condition
from nasion.repair.covariance import MAX_POWER_RATIO
from nasion.spans import from_mask


class Reach(NamedTuple):
    """How far the end of a gap matters, in seconds."""

    context: float  # outside the gap, where the residual is read
    drift: float  # into the gap: drift runs straight across one that is no longer
    fade: float  # into the gap, until all correction is gone

    def samples(self, sfreq: float) -> int:
        """Return how far from a sample anything is read to correct it."""
        return math.ceil((self.context + self.fade) * sfreq) + _samples_per_point(sfreq) + 2


#: For a residual of which nothing is known, and for a measured one. Any further gains < 1%.
SHORT_REACH, LONG_REACH = Reach(0.3, 1.0, 1.0), Reach(1.0, 2.0, 3.0)
#: The lags at which an autocovariance is kept. Their rate is 88 Hz, about twice the top of EEG.
LAGS_SECONDS, LAG_STEP_SECONDS = np.linspace(0, LONG_REACH.fade, 265, retstep=True)
#: Across a gap this short, a straight line is as good as anything.
STRAIGHT_GAP_SECONDS = 0.025
#: A level with over this multiple of its usual variance is mostly drift, on any channel.
DRIFT_VARIANCE_RATIO = 100
#: The part of a level that is still there after this long is drift.
DRIFT_SECONDS = 1.0
#: The share of a channel's autocovariance that is replaced by the mean shape over all channels.
POOLED_SHARE = 0.5
#: Added to the known points' variance, as a share of it, to keep their system well conditioned.
RIDGE = 1e-3
#: An unknown residual is taken to decay in this time, and to have this share of fast variance.
UNKNOWN_DECAY_SECONDS, UNKNOWN_FAST_SHARE = 0.1, 0.1


class Residual(NamedTuple):
    """How one channel's residual behaves in time."""

    autocovariance: np.ndarray  # at LAGS_SECONDS, in V²
    fast_variance: float  # of what is too fast for those lags, in V²
    drift_share: float  # of a level, from 0 to 1
    reach: Reach


#: A residual that was never measured. Any level of it counts as drift.
UNKNOWN_RESIDUAL = Residual(
    TINY
    * np.exp(-LAGS_SECONDS / UNKNOWN_DECAY_SECONDS)
    * (1 - LAGS_SECONDS / SHORT_REACH.fade).clip(0),
    UNKNOWN_FAST_SHARE * TINY,
    1,
    SHORT_REACH,
)


def insert_estimate(
    channel: np.ndarray, estimate: np.ndarray, gap: np.ndarray, residual: Residual, sfreq: float
) -> None:
    """Write `estimate` and its continued residual into `channel`, wherever the mask `gap` is set.

    The three arrays have the shape (n_samples,). What `channel` holds in its gaps plays no part.
    """
    if gap.all():
        channel[:] = estimate
    else:
        known = np.where(gap, 0, channel - estimate)
        channel[gap] = estimate[gap] + _continue_residual(known, gap, residual, sfreq)


def _samples_per_point(sfreq: float) -> int:
    """Beside a gap, so many samples are averaged into one point."""
    return max(1, round(LAG_STEP_SECONDS * sfreq))


def _continue_residual(
    known: np.ndarray, gap: np.ndarray, residual: Residual, sfreq: float
) -> np.ndarray:
    """Return the residual at the samples of `gap`, from the `known` one around them."""
    reach, result = residual.reach, np.zeros(len(gap))
    straight, step = max(2, round(STRAIGHT_GAP_SECONDS * sfreq)), _samples_per_point(sfreq)
    longest_drift, furthest = round(reach.drift * sfreq), round(reach.fade * sfreq)
    result[gap] = sum(weight * known[end] for end, weight in gap_ends(gap, straight))
    lags = np.arange(furthest + 2) / sfreq
    by_lag = np.interp(lags, LAGS_SECONDS, residual.autocovariance, right=0)
    noise = residual.fast_variance + RIDGE * by_lag[0]

    def covariance(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return by_lag.take(abs(these[:, None] - those), mode="clip")

    _, starts, stops = from_mask(gap[None]).T
    for start, stop in np.c_[starts, stops][stops - starts >= straight]:
        near = np.arange(start - 1, stop + 1)
        near = near[np.minimum(near - start, stop - near) <= furthest]
        ends = [(end, way) for end, way in ((start - 1, -1), (stop, 1)) if 0 <= end < len(gap)]
        fade = min(longest_drift, stop - start + 1) if len(ends) == 2 else longest_drift
        context = round(sfreq * np.clip((stop - start) / sfreq, SHORT_REACH.context, reach.context))

        # Each end's drift fades along a straight line.
        line, times, values = np.zeros(len(near)), [], []
        for end, outwards in ends:
            when, means = _points_beside(known, gap, end, outwards, step, context)
            closest = when[abs(when - end) <= max(step, SHORT_REACH.context * sfreq)]
            level, variance = means[: len(closest)].mean(), covariance(closest, closest).mean()
            unusual = 1 - DRIFT_VARIANCE_RATIO * variance / (level**2 + TINY)
            drift = level * max(residual.drift_share, unusual)
            line += drift * np.maximum(0, 1 - abs(near - end) / fade)
            times.append(when)
            values.append(means - drift)

        # The rest is kriged, on a coarse grid from each end inwards.
        points = np.concatenate(times)
        among = covariance(points, points) + noise * np.eye(len(points))
        shares = np.split(np.linalg.solve(among, np.concatenate(values)), [len(times[0])])
        for (end, outwards), when, share in zip(ends, times, shares, strict=False):
            depths = np.arange(0, min(furthest, stop - start + 1) + step, step)
            heights = covariance(end - outwards * depths, when) @ share
            line += np.interp(abs(near - end), depths, heights, right=0)

        for end, _ in ends:  # land on the end samples themselves
            ramp = np.maximum(0, 1 - abs(near - end) / straight)
            line += (known[end] - line[near == end]) * ramp
        result[near[1:-1]] = line[1:-1]
    return result[gap]


def _points_beside(
    known: np.ndarray, gap: np.ndarray, end: int, outwards: int, step: int, context: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and means of runs of `step` samples, from a gap's end outwards."""
    runs = end + outwards * np.arange(step * max(1, context // step)).reshape(-1, step)
    clean = ~gap.take(runs, mode="clip") & (runs >= 0) & (runs < len(gap))
    runs, clean = runs[clean.any(axis=1)], clean[clean.any(axis=1)]
    return runs[:, step // 2], np.mean(known.take(runs, mode="clip"), axis=1, where=clean)


def measure_residuals(
    sample: Spectra, offsets: np.ndarray, precision: np.ndarray, test_error: np.ndarray
) -> list[Residual]:
    """Measure each channel's leave-one-out residual, (P x)_i / P_ii, in the sample.

    `sample` holds the scored bands, and is overwritten. `offsets`, `precision` and `test_error` are
    those of `covariance.py`, for the same channels.
    """
    bands, slow, spectra, columns = (
        sample.bands,
        sample.bands.scored,
        sample.spectra,
        sample.columns,
    )
    precision, hop = precision[slow], len(spectra)
    spectra[LEVEL] -= offsets
    seen = 1.0 * (~sample.hidden & ((~sample.hidden).sum(axis=0) > 1))  # one alone has no residual
    for rows, frames in stft.groups(sample.hidden & seen.any(axis=0)):
        weights, _ = condition(precision, rows)
        spectra[:, frames[:, None], rows] = stft.weigh(weights, spectra[:, frames], columns)
    residuals = stft.weigh(sample.derivation.residual_weights(precision), spectra, columns)
    lag = round(DRIFT_SECONDS * bands.sfreq / bands.hop)
    levels, drift_shares = _remove_drift(residuals[LEVEL].real.T, seen, lag)
    residuals[LEVEL] = levels.T
    power = np.sum([stft.power(column) for column in residuals], axis=0).T + TINY
    n_frames = seen.sum(axis=1, keepdims=True).clip(1)
    typical = np.exp((np.log(power) * seen).sum(axis=1, keepdims=True) / n_frames)
    residuals *= (seen * np.sqrt(np.minimum(1, MAX_POWER_RATIO * typical / power))).T.copy()

    # The autocovariance is the inverse transform of the power spectrum, under a Bartlett window.
    signal, rate = stft.synthesise(residuals, 2 * hop), 2 * hop * bands.sfreq / bands.frame
    padding = 2 * (round(LONG_REACH.fade * rate) + 2)
    length = fft.next_fast_len(signal.shape[1] + padding, real=True)
    lagged = fft.irfft(stft.power(fft.rfft(signal, length)), length)[:, :padding]
    lagged = np.array([np.interp(LAGS_SECONDS * rate, np.arange(padding), row) for row in lagged])
    lagged *= (1 - LAGS_SECONDS / LONG_REACH.fade) / (hop * n_frames)
    variances = lagged[:, :1] + TINY
    lagged += POOLED_SHARE * (variances * (lagged / variances).mean(axis=0) - lagged)

    # A mean over T seconds passes at most 1 / (pi f T)² of the power at f.
    seconds = _samples_per_point(bands.sfreq) / bands.sfreq
    fast = np.minimum(1, (np.pi * bands.hertz[~slow] * seconds) ** -2) @ test_error[~slow]
    lagged += UNKNOWN_RESIDUAL.autocovariance  # so that silence can be solved too
    fast += UNKNOWN_RESIDUAL.fast_variance
    return [Residual(*each, LONG_REACH) for each in zip(lagged, fast, drift_shares, strict=True)]


def _remove_drift(levels: np.ndarray, seen: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Return levels (n_channels, n_frames) less their drift, and each channel's share of drift.

    The share is the levels' autocorrelation at `lag` frames, and scales their running mean.
    """
    between, frame = ~seen.any(axis=0), np.arange(seen.shape[1])
    bounds, block = np.r_[np.flatnonzero(between), len(frame)], between.cumsum()
    later = np.minimum(frame + lag, len(frame) - 1)
    pairs = seen * seen[:, later] * (block == block[later])
    change = (pairs * (levels[:, later] - levels) ** 2).sum(axis=1)
    size = (pairs * (levels[:, later] ** 2 + levels**2)).sum(axis=1)
    shares = (1 - change / (size + TINY)).clip(0)

    low, high = np.clip([frame - lag, frame + lag + 1], bounds[block - 1], bounds[block])
    running = np.pad([levels * seen, seen], [(0, 0), (0, 0), (1, 0)]).cumsum(axis=2)
    sums, counts = running[..., high] - running[..., low]
    return levels - shares[:, None] * sums / counts.clip(1), shares
