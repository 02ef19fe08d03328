"""Kriging without delay: estimate a stream's missing samples from the present and the past.

A file's repair weights each band of an STFT, which looks ahead. A stream's weights apply to
*features* instead: each channel through a few low-pass filters, and as it is. `OnlineCovariance`
keeps the covariances up to date, `WienerFilter` turns them into weights, and `CausalInterpolator`
applies those. Samples are (n_samples, n_channels) here, in volts.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from cachetools import LRUCache
from scipy import linalg

from nasion.dsp import TINY, Bands
from nasion.dsp.gaussian import centre, diagonal, invert, submatrices
from nasion.dsp.kernels import field_kernels
from nasion.repair import MAX_POWER_RATIO, MIN_KNOWN_CHANNELS, Blend, CalibrationFit, fit_field

#: The features' cutoffs. What is slower than the first is an electrode's own drift, so an estimate
#: follows only the mean of all channels there.
CUTOFFS_HZ = np.array([0.01, 1, 4, 16])
#: A band above 45 Hz counts as at most this share of the error below, or hum would set the fit.
MAX_FAST_SHARE = 0.05
#: Added to the diagonal of the normal equations, as a share of it.
RIDGE = 1e-6
#: The weights for so many sets of hidden channels are kept.
N_CACHED_WEIGHTS = 32

#: The time constant with which the measured covariances forget.
FORGETTING_SECONDS = 30
#: A measurement takes at least so many hops. The last two, one frame, begin the next as well.
MIN_MEASURED_HOPS, OVERLAP_HOPS = 6, 2
#: Steps of the fit of each band, after each measurement.
N_FIT_STEPS = 3

#: A channel's recent level is what passes this cutoff: about its last half second.
LEVEL_HZ = 0.3
#: What an estimate missed at a gap's start fades in this time.
FADE_SECONDS = 0.1
#: A channel that comes back off by this multiple of its amplitude has a new offset.
OFFSET_JUMP_RATIO = 5


class WienerFilter:
    """The weights on the features with the least squared error, for any set of hidden channels.

    They solve the normal equations R w = p (Wiener 1949). With H_k the response of the pass band
    between two neighbouring features, R_kl sums H_k conj(H_l) C over the bands, and p_k sums
    conj(H_k) C. Here C is a band's part of `covariances`, (n_bands, n_channels, n_channels) in V².
    Only the channels in the mask `known` serve as neighbours.
    """

    def __init__(self, covariances: np.ndarray, bands: Bands, known: np.ndarray) -> None:
        self.covariances, self.known, self._scored = covariances, known, bands.scored
        pole = _poles(CUTOFFS_HZ, bands.sfreq)[:, None, None]
        delay = np.exp(-2j * np.pi * bands.frequencies() / bands.sfreq)  # (n_bands, n_points)
        low_passes = np.concatenate([(1 - pole) / (1 - pole * delay), np.ones((1, *delay.shape))])
        responses = np.diff(low_passes, axis=0)
        self._products = np.einsum("kbf,lbf->bkl", responses, responses.conj()) / delay.shape[1]
        self._means = responses.conj().mean(axis=2).T
        errors = np.median(1 / diagonal(invert(covariances.real)), axis=1)
        fast_weights = MAX_FAST_SHARE * errors[bands.scored].sum() / errors
        self._band_weights = np.where(bands.scored, 1, fast_weights.clip(max=1))
        self._solved: LRUCache[bytes, np.ndarray] = LRUCache(N_CACHED_WEIGHTS)

    def weights(self, hidden: np.ndarray) -> np.ndarray:
        """Return weights (n_features * n_channels, n_hidden) for the channels in a mask."""
        if (key := hidden.tobytes()) not in self._solved:
            good = self.known & ~hidden
            weights = np.zeros((len(CUTOFFS_HZ) + 1, len(good), hidden.sum()))
            if good.any():
                of_pass_bands = self._solve(hidden)
                weights[1:, good] += of_pass_bands
                weights[:-1, good] -= of_pass_bands
                weights[-1, good] += 1 / good.sum()  # so the result is in the stream's reference
            self._solved[key] = weights.reshape(len(weights) * len(good), -1)
        return self._solved[key]

    def expected_errors(self, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the hidden channels' squared errors below 45 Hz: in V², and over their power."""
        if not (self.known & ~hidden).any():
            power = diagonal(self.covariances[self._scored]).sum(axis=0)[hidden]
            return power, np.ones(len(power))
        among, across, power = self._normal_equations(hidden, 1.0 * self._scored)
        weights = self._solve(hidden).reshape(across.shape)
        errors = (power + (weights * (among @ weights - 2 * across)).sum(axis=0)).clip(TINY)
        return errors, errors / power

    def _solve(self, hidden: np.ndarray) -> np.ndarray:
        """Return weights (n_pass_bands, n_good, n_hidden) that sum to zero over the good."""
        shape = len(CUTOFFS_HZ), (n_good := (self.known & ~hidden).sum()), hidden.sum()
        if n_good == 1 or not hidden.any():
            return np.zeros(shape)
        among, across, _ = self._normal_equations(hidden, self._band_weights)
        among[np.diag_indices_from(among)] *= 1 + RIDGE
        factor = linalg.cho_factor(among, check_finite=False)
        weights = linalg.cho_solve(factor, across).reshape(shape)
        return weights - weights.mean(axis=1, keepdims=True)

    def _normal_equations(
        self, hidden: np.ndarray, band_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return R, p and the hidden channels' power, against the mean of the good channels."""
        good = self.known & ~hidden
        spectra = band_weights[:, None, None] * self.covariances
        spectra -= spectra[:, good].mean(axis=1, keepdims=True)
        spectra -= spectra[:, :, good].mean(axis=2, keepdims=True)
        with_good, size = spectra[:, :, good], len(CUTOFFS_HZ) * good.sum()
        among = np.tensordot(self._products, with_good[:, good], (0, 0)).real.swapaxes(1, 2)
        across = np.tensordot(self._means, with_good[:, hidden], (0, 0)).real.swapaxes(1, 2)
        power = diagonal(spectra).sum(axis=0)[hidden]
        return among.reshape(size, size), across.reshape(size, hidden.sum()), power


class OnlineCovariance:
    """Keeps weighing a calibration against what the good channels do now.

    It works in rounds of one small step for each hop: measure the covariances, fit each band's
    `blend_`, and then make a new `filter_`. So no chunk waits long, and the result depends on the
    count of samples, not on the clock.
    """

    def __init__(self, calibration: CalibrationFit, bands: Bands) -> None:
        self.bands, self.known = bands, calibration.known
        measured = calibration.spectra.real[calibration.bands_at(bands.hertz)]
        field = fit_field(measured, calibration.derivation, self.known).covariance
        kernels = field_kernels(calibration.positions).values()
        fields = [field, *(np.broadcast_to(kernel, field.shape) for kernel in kernels)]
        self.blend_ = Blend(calibration, bands, fields, measured, np.flatnonzero(self.known))
        self.filter_ = WienerFilter(self.blend_.covariances(), bands, self.known)
        self.measured_ = self.filter_.covariances.real.copy()
        self._hops: list[np.ndarray] = []
        self._good, self._n_measurements = self.known, 1
        self._steps = self._rounds()

    def partial_fit(self, hop: np.ndarray, hidden: np.ndarray) -> None:
        """Take one hop of repaired samples, and the mask of the channels hidden at its end."""
        self._hops.append(hop)
        self._good = self.known & ~hidden
        next(self._steps)

    def sound_covariances(self) -> np.ndarray:
        """Return real covariances without the excess noise, in which a fault could hide."""
        excess = self.blend_.excess_noise()[..., None] * np.eye(len(self.known))
        return self.blend_.covariances().real - excess

    def _rounds(self) -> Iterator[None]:
        while True:
            if len(self._hops) < MIN_MEASURED_HOPS:
                yield
                continue
            data, self._hops = np.concatenate(self._hops), self._hops[-OVERLAP_HOPS:]
            rows = np.flatnonzero(self._good)
            differences = data[:, rows] - data[:, rows[:1]]
            if len(rows) < MIN_KNOWN_CHANNELS or not np.ptp(differences, axis=0).any():
                continue
            self._measure(data, rows)
            for band, measured in enumerate(self.measured_):
                yield
                self.blend_.partial_fit(
                    band, centre(submatrices(measured, rows)), rows, N_FIT_STEPS
                )
            yield
            self.filter_ = WienerFilter(self.blend_.covariances(), self.bands, self.known)
            yield

    def _measure(self, data: np.ndarray, rows: np.ndarray) -> None:
        """Move `measured_` toward the covariances of `data`, as a running mean that forgets."""
        self._n_measurements += 1
        share = max(1 / self._n_measurements, len(data) / self.bands.sfreq / FORGETTING_SECONDS)
        by_band = self.bands.split(data - data[:, rows].mean(axis=1, keepdims=True))
        for measured, values in zip(self.measured_, by_band, strict=True):
            usual = np.trace(centre(submatrices(measured, rows)))
            power = np.square(values[rows]).sum() + TINY
            # An artefact must not set the fit, nor a pause leave nothing to invert.
            scale = np.clip(power, usual / MAX_POWER_RATIO, usual * MAX_POWER_RATIO) / power
            measured += share * (scale * values @ values.T - measured)


class CausalInterpolator:
    """Replaces the NaN of a stream, with no step where a gap begins.

    An estimate is the weighted features, plus the level at which its channel lay, plus the residual
    at the last good sample, which fades. All state is relative to each channel's offset. No array
    is changed in place, so `copy.copy` keeps a moment that can be returned to.
    """

    def __init__(self, sfreq: float, wiener: WienerFilter, offsets: np.ndarray) -> None:
        self.sfreq, self.wiener, self.offsets_ = sfreq, wiener, offsets
        self.hidden_ = np.ones(len(offsets), bool)  # at the last sample
        amplitudes = np.sqrt(diagonal(centre(wiener.covariances)).sum(axis=0))
        self._max_jump = OFFSET_JUMP_RATIO * amplitudes
        # The features (n_features, n_channels) at the last sample, and through `LEVEL_HZ`.
        self._last = self._recent = np.zeros((len(CUTOFFS_HZ) + 1, len(offsets)))
        self._level = self._residual = np.zeros(len(offsets))
        self._residual_age, self._begun = 0, False  # in samples

    def use(self, wiener: WienerFilter) -> None:
        """Go on with other weights."""
        self.wiener = wiener
        self._meet_last_sample()

    def transform(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next samples without NaN, and the same without offsets and their jumps."""
        gaps = np.isnan(data)
        changes = np.flatnonzero((gaps[1:] != gaps[:-1]).any(axis=1)) + 1
        repaired, levelled = np.empty(data.shape), np.empty(data.shape)
        for start, stop in pairwise([0, *changes, len(data)]):
            if (gaps[start] != self.hidden_).any():
                self._switch(data[start], gaps[start])
            levelled[start:stop] = self._advance(data[start:stop] - self.offsets_)
            repaired[start:stop] = levelled[start:stop] + self.offsets_
        return repaired, levelled

    def _advance(self, data: np.ndarray) -> np.ndarray:
        hidden, length = self.hidden_, len(data)
        data[:, hidden] = 0
        features = self._features(data, self._last)
        if hidden.any():
            # One product a sample, so that not even the rounding depends on the size of a chunk.
            products = features.reshape(length, 1, -1) @ self.wiener.weights(hidden)
            estimate = products.squeeze(axis=1)
            ages = self._residual_age + np.arange(1, length + 1)[:, None]
            fading = np.maximum(0, 1 - ages / (FADE_SECONDS * self.sfreq))
            estimate += self._level[hidden] + fading * self._residual[hidden]
            features[:, :, hidden] = self._features(estimate, self._last[:, hidden])
        self._recent = _low_pass(features, _poles(LEVEL_HZ, self.sfreq), self._recent)[-1]
        self._last, self._residual_age = features[-1], self._residual_age + length
        return features[:, -1]

    def _features(self, data: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Return (n_samples, n_features, n_channels). The last feature is the sample itself."""
        features, poles = np.empty((len(data), *last.shape)), _poles(CUTOFFS_HZ, self.sfreq)
        features[:, :-1] = _low_pass(data[:, None], poles[:, None], last[:-1])
        features[:, -1] = data
        return features

    def _switch(self, sample: np.ndarray, hidden: np.ndarray) -> None:
        """Hide other channels, from `sample` on."""
        was, known, levels = self.hidden_, self.wiener.known, self._recent[-1]
        self.offsets_ = self._absorb_jumps(sample) if self._begun else self._first_offsets(sample)
        before, after = (
            levels[good].sum() / max(1, good.sum()) for good in (known & ~was, known & ~hidden)
        )
        # Levels are relative to the good channels' mean, which moves when they change.
        self._level = np.where(was, self._level + before - after, 0)
        self._level[hidden & ~was] = self._residuals(self._recent, hidden)[hidden & ~was]
        self.hidden_, self._begun = hidden, True
        self._meet_last_sample()

    def _first_offsets(self, sample: np.ndarray) -> np.ndarray:
        """A hidden channel takes the calibration's offset, as far as the others have theirs."""
        seen = ~np.isnan(sample)
        usual, mean = self.offsets_ - self.offsets_[seen].mean(), sample[seen].mean()
        kept = usual[seen] @ (sample[seen] - mean) / (usual[seen] @ usual[seen] + TINY)
        return np.where(seen, sample, mean + np.clip(kept, 0, 1) * usual)

    def _absorb_jumps(self, sample: np.ndarray) -> np.ndarray:
        """Keep the step of a channel that comes back from reaching those that are rebuilt."""
        step, seen = sample - self.offsets_ - self._last[-1], ~np.isnan(sample)
        if not (seen & self.hidden_).any():
            return self.offsets_
        stayed = seen & ~self.hidden_
        step -= np.median(step[stayed if stayed.any() else seen])
        return self.offsets_ + np.where(self.hidden_ & (abs(step) > self._max_jump), step, 0)

    def _meet_last_sample(self) -> None:
        self._residual = self._residuals(self._last, self.hidden_) - self._level
        self._residual_age = 0

    def _residuals(self, features: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Return each hidden channel's value less its estimate, and zero for the others."""
        residuals = np.zeros(len(hidden))
        residuals[hidden] = features[-1, hidden] - features.ravel() @ self.wiener.weights(hidden)
        return residuals


def _poles(cutoffs_hz: np.ndarray | float, sfreq: float) -> np.ndarray:
    """Return `a` of the low-pass filters y[t] = a y[t-1] + (1 - a) x[t]."""
    return np.exp(-2 * np.pi * np.asarray(cutoffs_hz) / sfreq)


def _low_pass(data: np.ndarray, pole: np.ndarray, last: np.ndarray) -> np.ndarray:
    """A loop, since `lfilter` takes one pole a call, and a call costs more than a chunk does."""
    passed, pole = (1 - pole) * data, np.full(last.shape, pole)
    for sample in passed:
        sample += pole * last
        last = sample
    return passed
