"""Kriging without delay: estimate a stream's missing samples from the present and the past.

A file's repair weights each band of an STFT, which looks ahead. A stream's weights apply to
*features* instead: each channel through a few low-pass filters, and as it is. `OnlineCovariance`
keeps the covariances up to date, `WienerFilter` turns them into weights, and `CausalInterpolator`
applies those. For `fill=scaled` its result passes an equaliser, made of the same features.
Samples are (n_samples, n_channels) here, in volts.
"""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
import scipy
from cachetools import LRUCache
from scipy import linalg

from nasion.dsp import LEVEL, TINY, Bands, Derivation, Pairs
from nasion.dsp.gaussian import diagonal, submatrices
from nasion.dsp.kernels import field_kernels
from nasion.dsp.mains import MAINS_HERTZ
from nasion.repair import (
    MAX_POWER_RATIO,
    MIN_KNOWN_CHANNELS,
    Blend,
    CalibrationFit,
    fit_field,
    scaling_matrices,
)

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
N_FIT_STEPS = 5
#: The first rounds take one hop each, so that a calibration that does not fit is soon found out.
N_HASTY_ROUNDS = 8
#: The calibration counts as (this / the number of channels)² measurements: a dense cap shows
#: sooner whether it fits.
EVIDENCE_CHANNELS = 32

#: A channel's recent level is what passes this cutoff: about its last half second.
LEVEL_HZ = 0.3
#: What an estimate missed at a gap's start fades in this time.
FADE_SECONDS = 0.1
#: A channel that comes back off by this multiple of its amplitude has a new offset.
OFFSET_JUMP_RATIO = 5
#: Scaling sets in over this time, since the start of a gap is mostly known from before it.
SCALING_ONSET_SECONDS = 0.25
#: Mains is kept out of what scaling adds by notches of this width.
NOTCH_WIDTH_HZ = 4


class Solution(NamedTuple):
    """How to rebuild one set of hidden channels. Errors and powers are in V², below 45 Hz."""

    weights: np.ndarray  # (n_features * n_channels, n_hidden), give the mean
    scaling: np.ndarray  # the same, on features that hold that mean: what scaling adds to it
    closing: np.ndarray  # (n_channels, n_hidden), give the hidden ones with their loops closed
    errors: np.ndarray  # (n_hidden,), of what is written
    power: np.ndarray  # (n_hidden,), the true one


class WienerFilter:
    """The weights on the features with the least squared error, for any set of hidden channels.

    They solve the normal equations R w = p (Wiener 1949). With H_k the response of the pass band
    between two neighbouring features, R_kl sums H_k conj(H_l) C over the bands, and p_k sums
    conj(H_k) C. Here C is a band's part of `covariances`, (n_bands, n_channels, n_channels) in V².
    Only the channels in the mask `known` serve as neighbours.

    If `scaled`, the mean m then gets the sum over k of G_k H_k m added. The G_k are fitted by least
    squares to the scaling T − I of each band, as in a file. The slowest pass band has none, since
    it holds the drift.
    """

    def __init__(
        self,
        covariances: np.ndarray,
        bands: Bands,
        derivation: Derivation,
        known: np.ndarray,
        scaled: bool,
    ) -> None:
        self.covariances, self.derivation, self.known = covariances, derivation, known
        self._scored, self._scaled = bands.scored, scaled
        pole = _poles(CUTOFFS_HZ, bands.sfreq)[:, None, None]
        delay = np.exp(-2j * np.pi * bands.frequencies() / bands.sfreq)  # (n_bands, n_points)
        low_passes = np.concatenate([(1 - pole) / (1 - pole * delay), np.ones((1, *delay.shape))])
        responses = np.diff(low_passes, axis=0)
        self._products = np.einsum("kbf,lbf->bkl", responses, responses.conj()) / delay.shape[1]
        self._means = responses.conj().mean(axis=2).T
        variances = derivation.leave_one_out_variance(derivation.invert(covariances.real))
        errors = np.median(variances, axis=1)
        fast_weights = MAX_FAST_SHARE * errors[bands.scored].sum() / errors
        self._band_weights = np.where(bands.scored, 1, fast_weights.clip(max=1))
        self._solved: LRUCache[bytes, Solution] = LRUCache(N_CACHED_WEIGHTS)

    def solution(self, hidden: np.ndarray) -> Solution:
        """Return how to rebuild the channels in a mask."""
        if (key := hidden.tobytes()) not in self._solved:
            self._solved[key] = self._solve(hidden)
        return self._solved[key]

    def _solve(self, hidden: np.ndarray) -> Solution:
        good, n_hidden = self.known & ~hidden, hidden.sum()
        if not n_hidden:
            nothing = np.zeros(((len(CUTOFFS_HZ) + 1) * len(good), 0))
            return Solution(nothing, nothing, np.zeros((len(good), 0)), np.zeros(0), np.zeros(0))
        reference = self.derivation.reference_weights(good)
        spectra = self.covariances - (reference @ self.covariances)[:, None]
        spectra -= (spectra @ reference)[..., None]
        of_good = self._mean_weights(spectra, good, hidden)
        true, estimates, errors = self._expect(spectra[self._scored], of_good, good, hidden)
        gains = self._equaliser(true, estimates, errors)

        # What scaling adds is independent of the mean's error.
        products = self._products[self._scored].real
        added = np.einsum(
            "bkl,kbij,lij->i", products, gains[:, None] @ estimates, gains, optimize=True
        )
        squared_errors = (diagonal(errors).sum(axis=0) + added).clip(TINY)
        mean, closing = np.zeros((len(CUTOFFS_HZ), len(good), n_hidden)), np.eye(len(good))
        mean[:, good] = of_good
        weights = _on_features(mean)
        weights[-len(good) :] += reference[:, None]  # so the result is in the stream's reference
        scaling = _on_features((gains @ (closing[hidden] - reference)).mT)
        if isinstance(self.derivation, Pairs):
            marked = np.broadcast_to(hidden[:, None], closing.shape)
            self.derivation.close_loops(closing, marked, good)
        power = diagonal(true).sum(axis=0)
        return Solution(weights, scaling, closing[hidden].T, squared_errors, power)

    def _mean_weights(
        self, spectra: np.ndarray, good: np.ndarray, hidden: np.ndarray
    ) -> np.ndarray:
        """Return weights (n_pass_bands, n_good, n_hidden), blind to a common reference."""
        shape, common = (len(CUTOFFS_HZ), good.sum(), hidden.sum()), self.derivation.common
        if good.sum() <= common:
            return np.zeros(shape)
        with_good = self._band_weights[:, None, None] * spectra[:, :, good]
        size = len(CUTOFFS_HZ) * good.sum()
        among = np.tensordot(self._products, with_good[:, good], (0, 0)).real.swapaxes(1, 2)
        across = np.tensordot(self._means, with_good[:, hidden], (0, 0)).real.swapaxes(1, 2)
        among = among.reshape(size, size)
        among[np.diag_indices_from(among)] *= 1 + RIDGE
        factor = linalg.cho_factor(among, check_finite=False)
        weights = linalg.cho_solve(factor, across.reshape(size, -1)).reshape(shape)
        return weights - common * weights.mean(axis=1, keepdims=True)

    def _expect(
        self, spectra: np.ndarray, weights: np.ndarray, good: np.ndarray, hidden: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the real covariances (n_bands, n_hidden, n_hidden) of truth, mean and error."""
        products, means = self._products[self._scored], self._means[self._scored]
        passed = spectra[:, None, :, good] @ weights  # by band, pass band, channel and hidden one
        mixed = np.einsum("bkl,blgh->bkgh", products, passed[:, :, good]).real
        estimates = (weights.mT @ mixed).sum(axis=1)
        shared = np.einsum("bk,bkij->bij", means, passed[:, :, hidden]).real
        true = submatrices(spectra, hidden).real
        return true, estimates, true + estimates - shared - shared.mT

    def _equaliser(self, true: np.ndarray, estimates: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return the G_k, as (n_pass_bands, n_hidden, n_hidden)."""
        gains = np.zeros((len(CUTOFFS_HZ), *true.shape[1:]))
        if self._scaled:
            bands = np.arange(LEVEL + 1, len(true))
            wanted = scaling_matrices(
                estimates[bands], errors[bands], diagonal(true[bands]), np.ones(len(bands), bool)
            )
            among, across = self._products[bands, 1:, 1:].real, self._means[bands, 1:].real
            fit = np.linalg.solve(among.sum(axis=0), across.T)
            gains[1:] = np.tensordot(fit, wanted - np.eye(true.shape[1]), 1)
        return gains


def _on_features(weights: np.ndarray) -> np.ndarray:
    """Restate weights on the pass bands, each of which is one feature less the one before."""
    return -np.diff(weights, axis=0, prepend=0, append=0).reshape(-1, weights.shape[-1])


class OnlineCovariance:
    """Keeps weighing a calibration against what the good channels do now.

    It works in rounds of one small step for each hop: measure the covariances, fit each band's
    `blend_`, and then make a new `filter_`. So no chunk waits long, and the result depends on the
    count of samples, not on the clock. Only the first rounds are done at once.
    """

    def __init__(self, calibration: CalibrationFit, bands: Bands, scaled: bool) -> None:
        self.bands, self.known, self.scaled = bands, calibration.known, scaled
        self.derivation = derivation = calibration.derivation
        measured = calibration.spectra.real[calibration.bands_at(bands.hertz)]
        field = fit_field(measured, derivation, self.known).covariance
        kernels = list(field_kernels(derivation.positions).values())
        if not derivation.common:  # an electrode's own noise is in each of its channels
            kernels += [np.eye(len(derivation.positions)), np.diag(1.0 * derivation.references)]
        kernels = [derivation.covariance(kernel) for kernel in kernels if kernel.any()]
        fields = [field, *(np.broadcast_to(kernel, field.shape) for kernel in kernels)]
        self.blend_ = Blend(calibration, bands, fields, measured, np.flatnonzero(self.known))
        self.filter_ = self._new_filter()
        self.measured_ = self.filter_.covariances.real.copy()
        self._hops: list[np.ndarray] = []
        self._good, self._n_measurements = self.known, (EVIDENCE_CHANNELS / self.known.sum()) ** 2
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

    def _new_filter(self) -> WienerFilter:
        covariances = self.blend_.covariances()
        return WienerFilter(covariances, self.bands, self.derivation, self.known, self.scaled)

    def _rounds(self) -> Iterator[None]:
        for number in count():
            is_hasty = number < N_HASTY_ROUNDS
            while len(self._hops) < (
                min(number + 1, OVERLAP_HOPS + 1) if is_hasty else MIN_MEASURED_HOPS
            ):
                yield
            data, self._hops = np.concatenate(self._hops), self._hops[-OVERLAP_HOPS:]
            lacking = max(0, (OVERLAP_HOPS + 1) * self.bands.hop - len(data))
            data, rows = np.pad(data, ((lacking, 0), (0, 0)), "reflect"), np.flatnonzero(self._good)
            differences = data[:, rows] - self.derivation.common * data[:, rows[:1]]
            if len(rows) < MIN_KNOWN_CHANNELS or not np.ptp(differences, axis=0).any():
                yield
                continue
            self._measure(data, rows)
            for band, measured in enumerate(self.measured_):
                if not is_hasty:
                    yield
                of_good = self.derivation.centre(submatrices(measured, rows))
                self.blend_.partial_fit(band, of_good, rows, N_FIT_STEPS)
            if not is_hasty:
                yield
            self.filter_ = self._new_filter()
            yield

    def _measure(self, data: np.ndarray, rows: np.ndarray) -> None:
        """Move `measured_` toward the covariances of `data`, as a running mean that forgets."""
        self._n_measurements += 1
        share = max(1 / self._n_measurements, len(data) / self.bands.sfreq / FORGETTING_SECONDS)
        by_band = self.bands.split(
            data - self.derivation.common * data[:, rows].mean(axis=1, keepdims=True)
        )
        for measured, values in zip(self.measured_, by_band, strict=True):
            usual = np.trace(self.derivation.centre(submatrices(measured, rows)))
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
        self.amplitudes_ = np.sqrt(
            diagonal(wiener.derivation.centre(wiener.covariances)).sum(axis=0)
        )
        self._gap_ages = np.zeros(len(offsets), int)  # in samples
        lines = [line for line in MAINS_HERTZ if line + NOTCH_WIDTH_HZ < sfreq / 2]
        notches = [np.r_[scipy.signal.iirnotch(x, x / NOTCH_WIDTH_HZ, sfreq)] for x in lines]
        self._notches = np.reshape(notches, (-1, 6))
        self._notched = np.zeros((len(lines), 2, len(offsets)))  # their state
        # The features (n_features, n_channels) at the last sample, and through `LEVEL_HZ`.
        self._last = self._recent = np.zeros((len(CUTOFFS_HZ) + 1, len(offsets)))
        self._level = self._residual = np.zeros(len(offsets))
        self._residual_age, self._begun = 0, False  # in samples

    def use(self, wiener: WienerFilter) -> None:
        """Go on with other weights."""
        self.wiener = wiener
        self._meet_last_sample()

    def transform(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next samples without NaN, and their mean without offsets and their jumps."""
        gaps = np.isnan(data)
        changes = np.flatnonzero((gaps[1:] != gaps[:-1]).any(axis=1)) + 1
        repaired, levelled = np.empty(data.shape), np.empty(data.shape)
        for start, stop in pairwise([0, *changes, len(data)]):
            if (gaps[start] != self.hidden_).any():
                self._switch(data[start], gaps[start])
            features = self._advance(data[start:stop] - self.offsets_)
            levelled[start:stop] = features[:, -1]
            repaired[start:stop] = features[:, -1] + self.offsets_
            if self.hidden_.any():
                offsets = self.offsets_[self.hidden_]
                repaired[start:stop, self.hidden_] = self._written(features) + offsets
            self._gap_ages = (self._gap_ages + stop - start) * self.hidden_
        return repaired, levelled

    def _advance(self, data: np.ndarray) -> np.ndarray:
        hidden, length = self.hidden_, len(data)
        data[:, hidden] = 0
        features = self._features(data, self._last)
        if hidden.any():
            # One product a sample, so that not even the rounding depends on the size of a chunk.
            products = features.reshape(length, 1, -1) @ self.wiener.solution(hidden).weights
            estimate = products.squeeze(axis=1)
            ages = self._residual_age + np.arange(1, length + 1)[:, None]
            fading = np.maximum(0, 1 - ages / (FADE_SECONDS * self.sfreq))
            estimate += self._level[hidden] + fading * self._residual[hidden]
            features[:, :, hidden] = self._features(estimate, self._last[:, hidden])
        self._recent = _low_pass(features, _poles(LEVEL_HZ, self.sfreq), self._recent)[-1]
        self._last, self._residual_age = features[-1], self._residual_age + length
        return features

    def _written(self, features: np.ndarray) -> np.ndarray:
        """Return the hidden channels (n_samples, n_hidden), scaled and with their loops closed."""
        hidden, length, written = self.hidden_, len(features), features[:, -1].copy()
        _, scaling, closing, _, _ = self.wiener.solution(hidden)
        added = (features.reshape(length, 1, -1) @ scaling).squeeze(axis=1)
        if len(self._notches):
            state, self._notched = self._notched[..., hidden], np.zeros(self._notched.shape)
            added, self._notched[..., hidden] = scipy.signal.sosfilt(self._notches, added, 0, state)
        ages = self._gap_ages[hidden] + np.arange(length)[:, None]
        written[:, hidden] += np.minimum(1, ages / (SCALING_ONSET_SECONDS * self.sfreq)) * added
        return (written[:, None] @ closing).squeeze(axis=1)

    def _features(self, data: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Return (n_samples, n_features, n_channels). The last feature is the sample itself."""
        features, poles = np.empty((len(data), *last.shape)), _poles(CUTOFFS_HZ, self.sfreq)
        features[:, :-1] = _low_pass(data[:, None], poles[:, None], last[:-1])
        features[:, -1] = data
        return features

    def _switch(self, sample: np.ndarray, hidden: np.ndarray) -> None:
        """Hide other channels, from `sample` on."""
        self.offsets_ = self._absorb_jumps(sample) if self._begun else self._first_offsets(sample)
        # Other weights follow other drifts, so each estimate goes on from its recent level.
        self._level = self._residuals(self._recent, hidden)
        self.hidden_, self._begun = hidden, True
        self._meet_last_sample()

    def _first_offsets(self, sample: np.ndarray) -> np.ndarray:
        """A hidden channel takes the calibration's offset, as far as the others have theirs."""
        seen, common = ~np.isnan(sample), self.wiener.derivation.common
        usual = self.offsets_ - common * self.offsets_[seen].mean()
        mean = common * sample[seen].mean()
        kept = usual[seen] @ (sample[seen] - mean) / (usual[seen] @ usual[seen] + TINY)
        offsets = np.where(seen, sample, mean + np.clip(kept, 0, 1) * usual)
        offsets[~seen] = offsets @ self.wiener.solution(~seen).closing
        return offsets

    def _absorb_jumps(self, sample: np.ndarray) -> np.ndarray:
        """Keep the step of a channel that comes back from reaching those that are rebuilt."""
        step, seen = sample - self.offsets_ - self._last[-1], ~np.isnan(sample)
        if not (seen & self.hidden_).any():
            return self.offsets_
        stayed = seen & ~self.hidden_
        step -= self.wiener.derivation.common * np.median(step[stayed if stayed.any() else seen])
        is_new = abs(step) > OFFSET_JUMP_RATIO * self.amplitudes_
        return self.offsets_ + np.where(self.hidden_ & is_new, step, 0)

    def _meet_last_sample(self) -> None:
        self._residual = self._residuals(self._last, self.hidden_) - self._level
        self._residual_age = 0

    def _residuals(self, features: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Return each hidden channel's value less its estimate, and zero for the others."""
        residuals = np.zeros(len(hidden))
        weights = self.wiener.solution(hidden).weights
        residuals[hidden] = features[-1, hidden] - features.ravel() @ weights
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
