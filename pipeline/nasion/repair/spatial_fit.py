"""Kriging: a model of the scalp's signals, band by band, fitted to one recording."""

from copy import copy

import numpy as np

from nasion.detection import Screening, screen
from nasion.dsp import MAX_SCORED_HZ, TINY
from nasion.dsp.gaussian import (
    centre,
    condition,
    diagonal,
    invert,
    left_out,
    marginal,
    predict,
)
from nasion.repair import covariance as relations
from nasion.repair import power
from nasion.repair.base import LinearFiller
from nasion.repair.blend import inform
from nasion.repair.calibration import Cap
from nasion.repair.field import Field
from nasion.repair.gaps import FAR, FORGETFUL

QUICK = 15  # Hz; a straight line across a brief gap follows most of what is slower
SHIFTED = 3  # times a channel's usual amplitude
TYPICAL = 0.95  # a typical error over the predicted one, which a few poor channels pull up


class Kriging(LinearFiller):
    """The conditional mean under covariances learnt from the recording's good channels.

    Trusted channels have shown how they relate to each other, and a span of one is predicted from
    that. The others are predicted from a field on the scalp.
    """

    avoids_bursts = True

    def __init__(self, screening: Screening, cap: Cap | None = None) -> None:
        sample, sensors = screening.spectra, screening.sensors
        self.sensors, self.suspects, self.reach = sensors, screening.suspects, FAR
        self.frame, self.edges, self.scored = (
            sample.bands.frame,
            sample.bands.edges,
            sample.bands.hertz < MAX_SCORED_HZ,
        )
        self.detector = screening.detector
        self.trusted = trusted = screening.trusted
        self.clean_frames, sample = screening.clean_frames, sample.pick(trusted)
        waves = sample.waves()
        self.learnt = waves.hidden.shape[1] > 0  # if not, all is as for any head, and has no scale

        split = relations.first_look(waves, sensors.positions[trusted])
        self.hertz, self.cap = sample.bands.hertz, cap
        field = self._fit_field(split.mean(axis=0).real)
        self.precision, self.measured, tested, blurred = relations.regress(
            waves, split, field.among
        )
        del split
        lost = np.minimum(1, (sample.bands.hertz + 1) / QUICK) ** 2
        self.moment_precision = invert(np.tensordot(lost, blurred, 1))
        # Errors are calibrated on how well the trusted channels predict each other.
        self.calibration = tested * diagonal(self.precision)
        self.bin_shares = power.bin_shares(waves)
        offsets = relations.offsets(sample, self.precision)
        self._predict_others(
            field, offsets, relations.memory(sample, offsets, self.precision, tested)
        )

    def without(self, rows: list[int]) -> "Kriging":
        """Return the fit with some trusted channels hidden throughout, in closed form."""
        if not rows:
            return self
        other, hidden = copy(self), np.isin(np.arange(len(self.trusted)), rows)
        other.trusted, kept = self.trusted & ~hidden, ~hidden[self.trusted]
        other.detector = self.detector.without(hidden)
        other.measured = centre(self.measured[:, kept][:, :, kept])
        other.precision = marginal(self.precision, kept)
        other.moment_precision = marginal(self.moment_precision[None], kept)[0]
        other.calibration = self.calibration[:, kept]
        field = other._fit_field(other.measured, self._logs)
        other._predict_others(field, self.offsets[other.trusted], self.memory[other.trusted])
        return other

    def _fit_field(self, covariances: np.ndarray, earlier: np.ndarray | None = None) -> Field:
        field = Field(covariances, self.sensors.positions, self.trusted, earlier)
        self._logs, self.cap_weight = field.logs, 0.0
        if self.cap:  # the field then has lags, so `spread` is complex
            self.cap_weight = inform(field, self.cap, self.hertz, covariances, self.trusted)
        return field

    def _predict_others(self, field: Field, offsets: np.ndarray, memory: np.ndarray) -> None:
        """Work out all about the other channels, given the trusted ones' levels and memory."""
        trusted, smooth = self.trusted, field.precision
        spread, errors = predict(field.everywhere, trusted)
        self.spread, self.error_covariance = spread, errors
        self.offsets = self._by_channel(offsets, self._spread_offsets(offsets, smooth[0]))
        self.memory = self._by_channel(memory, FORGETFUL)

        # [bands, others] in V², against the mean of the trusted channels.
        usual = 1 / diagonal(smooth) - field.extra_noise
        self.errors = diagonal(errors) * self._roughness(left_out(smooth, self.measured), usual)
        self.errors *= TYPICAL
        self.written = self.power_of(self.spread)
        self.power = self.written + self.errors
        self.true_power = power.true_power(
            self.sensors.positions, trusted, diagonal(self.measured), self.power
        )
        self.matrix = self._one_matrix(field.everywhere.real, errors.real)

    def shift_to(self, levels: np.ndarray) -> np.ndarray | None:
        """Return how far a piece's `levels` lie from the usual ones, if further than EEG goes."""
        shift = (levels - self.offsets)[self.trusted]
        if (unseen := np.isnan(shift)).all():
            return None
        shift = np.nan_to_num(shift - np.median(shift[~unseen]))
        if (shift**2 <= SHIFTED**2 * diagonal(self.measured).sum(axis=0)).all():
            return None
        shift[unseen] = condition(self.precision[:1].real, np.flatnonzero(unseen))[0][0] @ shift
        return self._by_channel(shift, 0)

    def power_of(self, weights: np.ndarray) -> np.ndarray:
        """Return the power [bands, rows] of weighted sums of the trusted channels."""
        return (weights @ self.measured * weights.conj()).real.sum(axis=2).clip(TINY)

    def _one_matrix(self, covariances: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return weights [others, trusted] for all bands. Each band's relative error counts."""
        worth = self.scored / diagonal(errors).sum(axis=1).clip(TINY)
        pooled = np.tensordot(worth / worth.sum(), covariances, 1)[None]
        return predict(pooled, self.trusted)[0][0]

    def as_matrix(self) -> "Kriging":
        """Return a copy whose expectations are those of `fill=matrix`."""
        other = copy(self)
        other.errors = self.errors + self.power_of(self.matrix - self.spread)
        other.written = self.power_of(self.matrix[None])
        return other

    def _by_channel(self, trusted: np.ndarray, others: np.ndarray | float) -> np.ndarray:
        """Join values for the trusted channels and for the others along the first axis."""
        joined = np.empty((len(self.trusted), *trusted.shape[1:]))
        joined[self.trusted], joined[~self.trusted] = trusted, others
        return joined

    def _spread_offsets(self, offsets: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """An electrode's own offset says nothing of its neighbours'; a smooth level does."""
        own = offsets - offsets.mean()
        missed = precision @ own / np.diag(precision)
        smoothness = max(0, 1 - np.mean(missed**2) / (np.mean(own**2) + TINY))
        return offsets.mean() + smoothness * self.spread[0].real @ own

    def _roughness(self, missed: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """A repair misses by more than the field says where its neighbours do."""
        ratios = np.sqrt(missed[self.scored].sum(0) / usual[self.scored].sum(0).clip(TINY))
        shares = abs(self.spread[self.scored].mean(axis=0)) ** 1.5
        return (shares @ ratios / shares.sum(axis=1) / np.exp(np.log(ratios).mean())) ** 2

    def refit(self, blocks: list[np.ndarray], cap: Cap | None = None) -> "Kriging":
        """Fit afresh to other blocks, with the same suspects, and the same calibration or `cap`."""
        return Kriging(screen(blocks, self.sensors, self.suspects), cap or self.cap)

    def error_variance(self, missing: np.ndarray) -> np.ndarray:
        """Return each channel's usual error in V², while the channels in `missing` are marked."""
        hidden, variances = np.flatnonzero(missing[self.trusted]), np.zeros(len(missing))
        if len(hidden) == self.trusted.sum():
            return self._by_channel(diagonal(self.measured).sum(axis=0), self.power.sum(axis=0))
        scale = np.sqrt(TYPICAL * self.calibration[:, hidden, None])
        errors = scale * condition(self.precision, hidden)[1].real * scale.mT
        variances[self.trusted & missing] = diagonal(errors).sum(axis=0)
        spread = self.spread[:, :, hidden].real
        variances[~self.trusted] = (self.errors + (spread @ errors * spread).sum(axis=2)).sum(0)
        return variances
