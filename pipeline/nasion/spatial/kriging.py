"""Kriging: a model of the scalp's signals, band by band, fitted to one recording."""

from dataclasses import dataclass

import numpy as np

from nasion.spatial import field
from nasion.spatial.model import Model, Sensors, centre, condition, invert
from nasion.spatial.sample import TINY, Sample, covariances, measure

FEWEST_FRAMES = 4  # clean ones, for a channel to be trusted
SCORED_BELOW = 45.0  # Hz
SHRINK = 0.05


@dataclass(frozen=True, eq=False)
class Expected:
    """Expected errors for each channel, meaningful for the missing ones."""

    variance: np.ndarray  # V², above 0.5 Hz
    nmse: np.ndarray  # below 45 Hz, over the power against the mean of the remaining channels


class Kriging(Model):
    """The conditional mean under covariances learnt from the recording's good channels."""

    def __init__(self, sample: Sample, sensors: Sensors, suspect: np.ndarray) -> None:
        self.sensors, self.suspect = sensors, suspect
        self.frame, self.edges = sample.frame, sample.edges
        clean = (~sample.hidden).sum(axis=1) * ~suspect
        self.trusted = clean >= min(FEWEST_FRAMES, clean.max())
        trusted, others = np.flatnonzero(self.trusted), np.flatnonzero(~self.trusted)
        sample = sample.pick(self.trusted)
        self.offsets = np.full(len(suspect), sample.offsets.mean())
        self.offsets[trusted] = sample.offsets

        missing = sample.hidden.sum(axis=0)
        weights = 0.01 ** (missing - missing.min(initial=len(trusted)))
        guess = field.kernels(sensors.positions[trusted])[1] + 0.05 * np.eye(len(trusted))
        measured = covariances(sample, invert(guess)[None] / TINY, weights)
        fields = field.fit(measured.real, sensors.positions, self.trusted)
        among = fields[:, trusted[:, None], trusted]
        for _ in range(2):
            precision = invert(measured + SHRINK * (among - measured))
            measured = covariances(sample, precision, np.ones(len(missing)))
        self.precision = invert(measured + SHRINK * (among - measured))
        spread, errors = condition(invert(fields), others)
        self.spread, self.errors = spread[:, :, trusted], np.einsum("bii->bi", errors)

        self.scored = self.edges[:-1] * sensors.sfreq / self.frame < SCORED_BELOW
        mixing = np.zeros((len(fields), len(suspect), len(trusted)))
        mixing[:, trusted], mixing[:, others] = np.eye(len(trusted)), self.spread
        joint = mixing @ centre(measured.real) @ mixing.mT
        joint[:, others[:, None], others] += errors
        self.power = joint[self.scored][1:].sum(axis=0)

    def refit(self, blocks: list[np.ndarray]) -> "Kriging":
        """Fit afresh to other blocks, with the same suspects."""
        sample = measure(blocks, len(self.suspect), self.sensors.sfreq)
        return Kriging(sample, self.sensors, self.suspect)

    def expected(self, missing: np.ndarray) -> Expected:
        """Return the errors to expect while the channels in `missing` are marked."""
        hidden = np.flatnonzero(missing[self.trusted])
        visible = self.trusted & ~missing
        if not visible.any():
            return Expected(np.diag(centre(self.power)), np.ones(len(missing)))
        errors = condition(self.precision, hidden)[1].real
        variances = np.zeros((len(errors), len(missing)))
        variances[:, self.trusted & missing] = np.einsum("bii->bi", errors)
        spread = self.spread[:, :, hidden]
        variances[:, ~self.trusted] = self.errors + (spread @ errors * spread).sum(axis=2)
        contrast = np.eye(len(missing)) - visible / visible.sum()
        power = (contrast @ self.power * contrast).sum(axis=1)
        nmse = variances[self.scored][1:].sum(axis=0) / np.maximum(power, TINY)
        return Expected(variances[1:].sum(axis=0), nmse)
