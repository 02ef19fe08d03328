"""Kriging: a model of the scalp's signals, band by band, fitted to one recording."""

from copy import copy

import numpy as np

from nasion.models.kriging import power, relations
from nasion.models.kriging.calibration import Cap, inform
from nasion.models.kriging.field import Field
from nasion.models.linear.filling import LinearFiller
from nasion.models.linear.gaps import FAR, FORGETFUL
from nasion.models.linear.gaussian import condition, diagonal, invert, left_out
from nasion.sampling import TINY, TOP, Sample, Sensors, measure

FEWEST_FRAMES = 8  # clean ones, for a channel to be trusted
QUICK = 15  # Hz; a straight line across a brief gap follows most of what is slower
TYPICAL = 0.95  # a typical error over the predicted one, which a few poor channels pull up


class Kriging(LinearFiller):
    """The conditional mean under covariances learnt from the recording's good channels.

    Trusted channels have shown how they relate to each other, and a span of one is predicted from
    that. The others are predicted from a field on the scalp.
    """

    avoids_bursts = True

    def __init__(
        self, sample: Sample, sensors: Sensors, distrusted: np.ndarray, cap: Cap | None = None
    ) -> None:
        self.sensors, self.distrusted, self.reach = sensors, distrusted, FAR
        self.frame, self.edges, self.scored = sample.frame, sample.edges, sample.hertz < TOP
        self.burst_limits = sample.burst_limits
        clean = np.where(distrusted, -1, (~sample.hidden).sum(axis=1))
        self.trusted = trusted = clean >= min(FEWEST_FRAMES, np.sort(clean)[-2])
        sample = sample.pick(trusted)
        waves = sample.waves()
        self.learnt = waves.hidden.shape[1] > 0  # if not, all is as for any head, and has no scale

        split = relations.first_look(waves, sensors.positions[trusted])
        field = Field(split.mean(axis=0).real, sensors.positions, trusted)
        self.cap, self.cap_weight = cap, 0.0
        if cap:  # the field then has lags, so `spread` is complex
            self.cap_weight = inform(field, cap, sample.hertz, split.mean(axis=0).real, trusted)
        self.precision, measured, tested = relations.regress(waves, split, field.among)
        lost = np.minimum(1, (sample.hertz + 1) / QUICK) ** 2
        self.moment_precision = invert(np.tensordot(lost, invert(self.precision).real, 1))
        spread, errors = condition(invert(field.everywhere), np.flatnonzero(~trusted))
        self.spread = spread[:, :, trusted]

        smooth = invert(field.among)
        offsets = relations.offsets(sample, self.precision)
        self.offsets = self._by_channel(offsets, self._spread_offsets(offsets, smooth[0]))
        self.memory = self._by_channel(
            relations.memory(sample, offsets, self.precision, tested), FORGETFUL
        )

        # Errors are calibrated on how well the trusted channels predict each other.
        self.calibration = tested * diagonal(self.precision)
        usual = 1 / diagonal(smooth) - field.extra_noise
        self.errors = diagonal(errors) * self._roughness(left_out(smooth, measured), usual)
        self.errors *= TYPICAL

        # For the others, [bands, others] in V², against the mean of the trusted channels.
        self.measured, self.error_covariance = measured, errors
        self.written = self.power_of(self.spread)
        self.power = self.written + self.errors
        self.true_power = power.true_power(
            sensors.positions, trusted, diagonal(measured), self.power
        )
        self.bin_shares = power.bin_shares(waves)
        self.matrix = self._one_matrix(field.everywhere.real, errors.real)

    def power_of(self, weights: np.ndarray) -> np.ndarray:
        """Return the power [bands, rows] of weighted sums of the trusted channels."""
        return (weights @ self.measured * weights.conj()).real.sum(axis=2).clip(TINY)

    def _one_matrix(self, covariances: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return weights [others, trusted] for all bands. Each band's relative error counts."""
        worth = self.scored / diagonal(errors).sum(axis=1).clip(TINY)
        pooled = np.tensordot(worth / worth.sum(), covariances, 1)[None]
        return condition(invert(pooled), np.flatnonzero(~self.trusted))[0][0][:, self.trusted]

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
        sample = measure(blocks, self.sensors)
        return Kriging(sample, self.sensors, self.distrusted, cap or self.cap)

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
