"""What a job learns of a recording's channels, whichever interpolator it then runs."""

import hashlib
from copy import copy
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from nasion.detection import Screening, screen
from nasion.dsp import LEVEL, TINY, Spectra, stft
from nasion.dsp.gaussian import (
    condition,
    diagonal,
    kriging_weights,
    marginal,
    submatrices,
    weighted_power,
)
from nasion.dsp.kernels import LEFT_RIGHT, over_temporalis
from nasion.repair.blend import blend_into_field
from nasion.repair.calibration import CalibrationFit
from nasion.repair.covariance import estimate_offsets, initial_cross_spectra, shrink
from nasion.repair.field import Field, fit_field
from nasion.repair.gaps import UNKNOWN_RESIDUAL, measure_residuals
from nasion.repair.scaling import scalable_bands

#: A straight line across a brief gap follows most of what is slower than this.
BRIEF_GAP_HZ = 15
#: A piece has offsets of its own if a level is off by this multiple of its channel's amplitude.
OFFSET_SHIFT_RATIO = 3
#: A typical channel's error over the predicted one, which a few poor channels pull up.
TYPICAL_ERROR_RATIO = 0.95
#: A neighbour's say in a channel's expected error is its weight in the repair to this power.
NEIGHBOUR_SAY_EXPONENT = 1.5

#: The logarithm of power is kriged as a field of variance 1 with this length scale. To that are
#: added the variances of an unknown mean, of the other side of the head, and of one electrode.
POWER_SCALE_M = 0.06
POWER_MEAN_VARIANCE, POWER_MIRRORED_VARIANCE, POWER_NOISE_VARIANCE = 10, 0.7, 0.05
#: Right over a temporal muscle, that logarithm is expected to be higher by this much. The rise
#: begins at the first of these frequencies, and is complete at the second.
MUSCLE_LOG_POWER, MUSCLE_HZ = 1.5, (10, 30)
#: The weight of that kriged power in `true_power_`, against `modelled_power_`. It falls as a
#: calibration gains weight, since that has seen the channel itself.
KRIGED_POWER_SHARE = 0.4
#: One frame in so many is enough to show the shape of the spectrum.
SPECTRUM_FRAME_STEP = 4
#: So many pairs of samples are compared for a fingerprint, of which so many bytes are kept.
FINGERPRINT_PAIRS, FINGERPRINT_BYTES = 512, 16


class SpatialFit:
    """The channels of one recording as jointly Gaussian in each band, fitted to its sample.

    *Trusted* channels were sound for long enough to show their covariance with each other. The
    *untrusted* ones, such as those marked throughout, are reached through a field on the scalp.
    Powers and errors are in V². With a common reference, they are against the mean of the trusted
    channels.

    Attributes
    ----------
    trusted_ : array of bool, shape (n_channels,)
    among_ : Derivation
        Of the trusted channels.
    has_signal_ : bool
        False if no frame could be learnt from. The fit then rests on positions, and has no scale.
    offsets_ : array, shape (n_channels,)
        Each channel's usual level, in volts.
    residuals_ : list of Residual
        For each channel, the autocovariance of what its prediction misses.
    covariance_, precision_ : arrays, shape (n_bands, n_trusted, n_trusted)
        The real covariance as measured, and the complex inverse of the shrunk one.
    step_precision_ : array, shape (n_trusted, n_trusted)
        The precision of the frequencies that a straight line across a brief gap would lose.
    variance_scale_ : array, shape (n_bands, n_trusted)
        Each channel's error on held-out frames, over the error that `precision_` claims.
    weights_ : array, shape (n_bands, n_untrusted, n_trusted)
        Predict the untrusted channels. They are complex with a calibration, which has time lags.
    matrix_ : array, shape (n_untrusted, n_trusted)
        The best single set of weights for all bands.
    error_covariance_ : array, shape (n_bands, n_untrusted, n_untrusted)
        Of what `weights_` miss, under the field.
    error_power_, estimate_power_, modelled_power_, true_power_ : arrays, (n_bands, n_untrusted)
        The error to expect, the power of the estimate, the sum of those two, and the best guess at
        the power that the channel really had.
    scalable_ : array of bool, shape (n_bands,)
        The bands that a fill may scale: not the level, nor one that holds mains.
    bin_shares_ : array, shape (n_bins,)
        The share of its band's power that each frequency bin has, in a typical channel.
    fingerprint_ : int
        A digest of the unmarked data, so that no two recordings share a draw.
    """

    def __init__(self, screening: Screening, calibration: CalibrationFit | None = None) -> None:
        self.sensors, self.suspects = screening.sensors, screening.suspects
        self.detector_, self.trusted_ = screening.detector, screening.trusted
        self.n_clean_frames_, self.calibration_ = screening.clean_frames, calibration
        self.fingerprint_ = _fingerprint(screening.blocks)
        waves = screening.spectra.waves(self.trusted_)
        self.bands_, self.among_ = waves.bands, waves.derivation
        self.has_signal_ = waves.hidden.size > 0

        halves = initial_cross_spectra(waves)
        field = self._fit_field(halves.mean(axis=0).real)
        fitted = shrink(waves, halves, field.seen_covariance)
        self.bin_shares_ = _bin_shares(waves)
        del halves, waves  # they are most of a fit's memory
        self.covariance_, self.precision_ = fitted.measured, fitted.precision
        claimed = self.among_.leave_one_out_variance(self.precision_)
        self.variance_scale_ = fitted.test_error / claimed
        lost_in_gap = np.minimum(1, (self.bands_.hertz + 1) / BRIEF_GAP_HZ) ** 2
        of_steps = np.tensordot(lost_in_gap, fitted.shrunk, 1)
        self.step_precision_ = self.among_.step_precision(of_steps)
        self.scalable_ = scalable_bands(self.bands_, diagonal(self.covariance_).mean(axis=1))

        sample = screening.spectra.scored(self.trusted_)
        offsets = estimate_offsets(sample, self.precision_)
        measured = iter(measure_residuals(sample, offsets, self.precision_, fitted.test_error))
        self.residuals_ = [next(measured) if one else UNKNOWN_RESIDUAL for one in self.trusted_]
        self._predict_untrusted(field, offsets)

    def refit(self, blocks: list[np.ndarray], calibration: CalibrationFit | None = None) -> Self:
        """Fit afresh to other blocks, with the same suspects, and this calibration or a new one."""
        screening = screen(blocks, self.sensors, self.suspects)
        return type(self)(screening, calibration or self.calibration_)

    def without(self, rows: list[int]) -> Self:
        """Return the fit with some trusted channels hidden throughout, in closed form."""
        if not rows:
            return self
        other, hidden = copy(self), np.isin(np.arange(len(self.trusted_)), rows)
        other.trusted_, kept = self.trusted_ & ~hidden, ~hidden[self.trusted_]
        other.detector_ = self.detector_.without(hidden)
        other.among_ = self.among_.pick(kept)
        other.covariance_ = other.among_.centre(submatrices(self.covariance_, kept))
        other.precision_ = marginal(self.precision_, kept)
        (other.step_precision_,) = marginal(self.step_precision_[None], kept)
        other.variance_scale_ = self.variance_scale_[:, kept]
        other.residuals_ = [
            UNKNOWN_RESIDUAL if row in rows else one for row, one in enumerate(self.residuals_)
        ]
        field = other._fit_field(other.covariance_, self._field_logs)
        other._predict_untrusted(field, self.offsets_[other.trusted_])
        return other

    def power_of(self, weights: np.ndarray) -> np.ndarray:
        """Return the power (n_bands, n_rows) of weighted sums of the trusted channels, w C wᴴ."""
        return weighted_power(weights, self.covariance_).clip(TINY)

    def error_variance(self, missing: np.ndarray) -> np.ndarray:
        """Return each channel's usual squared error in V², while those in a mask are missing.

        This sums all bands and knows no moment. A summary has `expected_error.py`'s instead.
        """
        hidden = np.flatnonzero(missing[self.trusted_])
        if len(hidden) == self.trusted_.sum():
            measured, modelled = diagonal(self.covariance_), self.modelled_power_
            return self._by_channel(measured.sum(axis=0), modelled.sum(axis=0))
        scale = np.sqrt(TYPICAL_ERROR_RATIO * self.variance_scale_[:, hidden, None])
        _, errors = condition(self.precision_, hidden)
        errors, weights = scale * errors.real * scale.mT, self.weights_[:, :, hidden].real
        passed_on = weighted_power(weights, errors)
        variances = self._by_channel(0, (self.error_power_ + passed_on).sum(axis=0))
        variances[self.trusted_ & missing] = diagonal(errors).sum(axis=0)
        return variances

    def offset_shift(self, levels: np.ndarray) -> np.ndarray | None:
        """Return how far a piece's `levels` lie from `offsets_`, or None if EEG could explain it.

        Both are (n_channels,), in volts. A level is NaN where its channel was not seen.
        """
        shift = (levels - self.offsets_)[self.trusted_]
        if (unseen := np.isnan(shift)).all():
            return None
        shift = np.nan_to_num(shift - self.among_.common * np.median(shift[~unseen]))
        if (shift**2 <= OFFSET_SHIFT_RATIO**2 * diagonal(self.covariance_).sum(axis=0)).all():
            return None
        (weights,), _ = condition(self.precision_[[LEVEL]].real, np.flatnonzero(unseen))
        shift[unseen] = weights @ shift
        return self._by_channel(shift, 0)

    def _fit_field(
        self, measured: np.ndarray, earlier: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Field:
        field = fit_field(measured, self.sensors.derivation, self.trusted_, earlier)
        self._field_logs, self.calibration_weight_ = (field.log_weights, field.log_noise), 0.0
        if self.calibration_:
            field, self.calibration_weight_ = blend_into_field(
                field, self.calibration_, self.bands_, measured, self.trusted_
            )
        return field

    def _predict_untrusted(self, field: Field, trusted_offsets: np.ndarray) -> None:
        """Set all that concerns the untrusted channels."""
        trusted, common = self.trusted_, self.among_.common
        self.weights_, self.error_covariance_ = kriging_weights(field.covariance, trusted, common)
        others = self._predict_offsets(trusted_offsets, field.seen_precision[LEVEL])
        self.offsets_ = self._by_channel(trusted_offsets, others)

        claimed = diagonal(self.error_covariance_)
        self.error_power_ = TYPICAL_ERROR_RATIO * claimed * self._local_error_ratio(field)
        self.estimate_power_ = self.power_of(self.weights_)
        self.modelled_power_ = self.estimate_power_ + self.error_power_
        # The two err in different ways, so their geometric mean is better than either.
        # A pair's power depends on both of its electrodes, so only the model can tell it.
        share = KRIGED_POWER_SHARE * (1 - self.calibration_weight_) * common
        self.true_power_ = np.exp(
            share * self._kriged_log_power() + (1 - share) * np.log(self.modelled_power_)
        )

        # One matrix should keep each band's relative error low, so pool the bands in those terms.
        shares = self.bands_.scored / claimed.sum(axis=1).clip(TINY)
        pooled = np.tensordot(shares / shares.sum(), field.covariance.real, 1)
        (self.matrix_,), _ = kriging_weights(pooled[None], trusted, common)

    def _predict_offsets(self, offsets: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Krige the trusted channels' offsets, as far as they predict each other."""
        level = self.among_.common * offsets.mean()
        centred = offsets - level
        residuals = self.among_.residual_weights(precision) @ centred
        explained = max(0, 1 - np.mean(residuals**2) / (np.mean(centred**2) + TINY))
        return level + explained * self.weights_[LEVEL].real @ centred

    def _local_error_ratio(self, field: Field) -> np.ndarray:
        """Return by what factor (n_untrusted,) the field misses each channel's neighbours.

        It is relative to a typical electrode. A repair is expected to be missed by as much.
        Neighbours are electrodes: in a bipolar loop, a channel has weight however far it lies.
        """
        among, derivation, trusted = self.among_, self.sensors.derivation, self.trusted_
        scored, precision = self.bands_.scored, field.seen_precision
        actual = among.electrode_error(precision, self.covariance_)
        claimed = among.electrode_variance(precision) - field.excess_noise
        ratios = np.sqrt(actual[scored].sum(axis=0) / claimed[scored].sum(axis=0).clip(TINY))
        # What a repair misses is the channel less its estimate.
        missed = np.eye(len(trusted), dtype=self.weights_.dtype)[~trusted]
        missed[:, trusted] = -self.weights_[scored].mean(axis=0)
        weights = derivation.electrode_weights(missed)[:, derivation.electrodes_of(trusted)]
        ratios, weights = ratios[among.on_scalp], weights[:, among.on_scalp]
        says = abs(weights) ** NEIGHBOUR_SAY_EXPONENT + TINY
        return (says @ ratios / says.sum(axis=1) / np.exp(np.log(ratios).mean())) ** 2

    def _kriged_log_power(self) -> np.ndarray:
        """Krige the trusted channels' log power to the others, within the range that they have."""
        positions, trusted = self.sensors.positions, self.trusted_
        direct, mirrored = (
            np.exp(-cdist(places, positions[trusted], "sqeuclidean") / POWER_SCALE_M**2)
            for places in (positions, positions * LEFT_RIGHT)
        )
        kernel = POWER_MEAN_VARIANCE + direct + POWER_MIRRORED_VARIANCE * mirrored
        noise = POWER_NOISE_VARIANCE * np.eye(trusted.sum())
        weights = np.linalg.solve(kernel[trusted] + noise, kernel[~trusted].T)
        rise = np.interp(self.bands_.hertz, MUSCLE_HZ, (0, MUSCLE_LOG_POWER))
        muscle = np.outer(rise, over_temporalis(positions))
        logs = np.log(diagonal(self.covariance_).clip(TINY)) - muscle[:, trusted]
        mean, low, high = (of(logs, axis=1, keepdims=True) for of in (np.mean, np.min, np.max))
        return (mean + (logs - mean) @ weights).clip(low, high) + muscle[:, ~trusted]

    def _by_channel(self, trusted: np.ndarray | float, untrusted: np.ndarray | float) -> np.ndarray:
        joined = np.empty(len(self.trusted_))
        joined[self.trusted_], joined[~self.trusted_] = trusted, untrusted
        return joined


def _bin_shares(waves: Spectra) -> np.ndarray:
    edges, seen = waves.bands.edges, ~waves.hidden[:, ::SPECTRUM_FRAME_STEP]
    spectra = waves.spectra[:, ::SPECTRUM_FRAME_STEP]
    reference = np.vecdot(waves.derivation.reference_weights(seen).T, spectra)
    power = stft.power(spectra - reference[..., None]) * seen.T
    logs = np.log(power.sum(axis=1) + TINY).mean(axis=1)
    widths, counts = np.diff(edges), np.diff(waves.columns)
    logs -= np.repeat(np.log(widths / counts), counts)  # a column may stand for several bins
    bins = np.interp(np.arange(len(logs)), waves.columns, edges).round()
    shape = np.exp(np.interp(np.arange(edges[-1]), bins, logs))
    return shape / np.repeat(np.add.reduceat(shape, edges[:-1]), widths)


def _fingerprint(blocks: list[np.ndarray]) -> int:
    """Digest where the data rise and fall, which rounding does not change."""
    digest = hashlib.sha256()
    for block in blocks:
        places = np.linspace(0, block.size - 1, 1 + FINGERPRINT_PAIRS // len(blocks)).astype(int)
        rows, times = np.divmod(places, block.shape[1])
        far = (times + block.shape[1] // 2) % block.shape[1]
        digest.update((block[rows, times] > block[rows, far]).tobytes())
    return int.from_bytes(digest.digest()[:FINGERPRINT_BYTES])
