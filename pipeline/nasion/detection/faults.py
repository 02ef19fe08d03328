"""Find the channels that look broken."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nasion.detection.stuck import measure_stuck
from nasion.models import (
    FEWEST_FRAMES,
    Field,
    Kriging,
    apart,
    centre,
    condition,
    diagonal,
    invert,
    left_out,
    relations,
)
from nasion.sampling import TINY, TOP, Sample, Sensors, measure

# Shares of the time that make a channel suspect.
FLAT_TIME, CLIPPED_TIME, RESTLESS_TIME = 0.15, 0.003, 0.25
BRIDGED = 20  # times less power between two channels than their places suggest
LIKE_A_REFERENCE = 0.62  # see `_LeaveOneOut.fit_as_reference`
ROUNDS = 3  # a gross fault hides slighter ones until the field is fitted without it
# A channel stands out in a range of Hz if the error of its prediction passes three limits: against
# the error expected there, a usual channel's power, and its own power. Eyes and muscle reach far
# in the lowest and the highest bands alone, so those ranges are lenient.
LIMITS = {
    (0, TOP): (7, 0.4, 0.01),
    (3, 19): (3, 1, 0.8),
    (0, 7): (30, 8, 0.01),
    (19, TOP): (30, 8, 0.01),
    (TOP, np.inf): (20, 8, 0.01),
}
HUM = (100, 0.5)  # the first two for any band above 45 Hz, against a usual channel's whole power
NEAR, LONELY = 0.08, 3  # with under two others this near, in metres, it takes this much more
USELESS = 0.7  # share of a channel's power that no other has, if it can tell them nothing
GROSS = 50  # times the expected error


class Suspect(NamedTuple):
    """A channel that looks broken, and why."""

    row: int
    kind: str  # flat, saturated, noisy, bridged or unrelated
    reason: str


def survey(blocks: list[np.ndarray], sensors: Sensors) -> tuple[Kriging, list[Suspect]]:
    """Find suspect channels, and fit kriging so that they cannot spoil the others' repairs.

    A suspect that still shows its part of the scalp, such as a bridged one, stays a neighbour.
    """
    size = len(sensors.names)
    sample = measure(blocks, sensors)
    flat, clipped, zero = measure_stuck(blocks, size, sample.frame)
    broken = {
        row: Suspect(row, "saturated", f"It sits at its limit {clipped[row]:.1%} of the time.")
        if clipped[row] > CLIPPED_TIME and flat[row] < 0.9
        else Suspect(row, "flat", f"It barely moves {flat[row]:.0%} of the time.")
        for row in np.flatnonzero((flat > FLAT_TIME) | (clipped > CLIPPED_TIME)).tolist()
    }
    doubtful: dict[int, Suspect] = {}
    bridged: dict[int, Suspect] = {}
    reference = np.zeros(size, bool)
    for _ in range(ROUNDS):
        judged = (~sample.hidden).sum(axis=1) >= FEWEST_FRAMES
        judged[list(broken)] &= zero[list(broken)]
        if judged.sum() < 3:
            break
        predictions = _LeaveOneOut(sample, sensors, judged)
        bridged |= {suspect.row: suspect for suspect in predictions.bridged(zero)}
        strays = list(predictions.strays(zero))
        broken |= {suspect.row: suspect for suspect, useless in strays if useless}
        others = [*predictions.humming(), *(suspect for suspect, _ in strays)]
        doubtful = {suspect.row: suspect for suspect in others}
        fits = predictions.fit_as_reference(zero)
        reference = (fits > LIKE_A_REFERENCE) & (np.arange(size) == fits.argmax())
        if not any(useless for _, useless in strays) and (reference == zero).all():
            break
        # Of several zero channels the others are dead, and the best is judged again without them.
        zero = reference if zero.sum() < 2 else zero & (fits == fits[zero].max())
    broken = {row: suspect for row, suspect in broken.items() if not reference[row]}
    kriging = Kriging(sample, sensors, np.isin(np.arange(size), list(broken)))
    for row in np.flatnonzero(sample.restless > RESTLESS_TIME).tolist():
        reason = f"It has bursts {sample.restless[row]:.0%} of the time."
        doubtful[row] = Suspect(row, "noisy", reason)
    return kriging, sorted((doubtful | broken | bridged).values())


class _LeaveOneOut:
    """Predicts each channel from the others, under a field that lets any of them be noisy."""

    def __init__(self, sample: Sample, sensors: Sensors, judged: np.ndarray) -> None:
        self.rows, self.names, self.hertz = np.flatnonzero(judged), sensors.names, sample.hertz
        positions = sensors.positions[judged]
        self.measured = relations.first_look(sample.pick(judged).waves(), positions).mean(0).real
        field = Field(self.measured, positions, np.ones(len(positions), bool), wary=True)
        self.fitted, self.extra_noise = field.among, field.extra_noise
        self.precision = invert(field.among)
        company = (cdist(sensors.positions, positions) < NEAR).sum(axis=1) - 1
        self.leniency = np.where(company < 2, LONELY, 1)
        self._weigh()

    def _weigh(self) -> None:
        self.error = left_out(self.precision, self.measured)
        ratio = self.error / (1 / diagonal(self.precision) - self.extra_noise).clip(TINY)
        self.surprise = ratio / np.median(ratio, axis=1, keepdims=True)
        self.power = diagonal(centre(self.measured)).clip(TINY)
        self.usual = np.median(self.power, axis=1, keepdims=True)

    def _dismiss(self, index: int) -> None:
        kept = np.delete(np.arange(len(self.rows)), index)
        weights = condition(self.precision, np.array([index]))[0]
        without = self.precision + self.precision[:, :, [index]] * weights
        self.precision, self.measured, self.fitted = (
            matrix[:, kept[:, None], kept] for matrix in (without, self.measured, self.fitted)
        )
        self.rows, self.extra_noise = self.rows[kept], self.extra_noise[:, kept]
        self._weigh()

    def _mean(self, values: np.ndarray, low: float = 0, high: float = TOP) -> np.ndarray:
        """Return the geometric mean over some bands, or 1 if the rate has none of them."""
        logs = np.log(values[(self.hertz >= low) & (self.hertz < high)])
        return np.exp(logs.sum(axis=0) / max(1, len(logs)))

    def _apart(self) -> np.ndarray:
        """Return the power between each two channels, as measured and as their places suggest."""
        expected = self.fitted - self.extra_noise[..., None] * np.eye(len(self.rows))
        return self._mean(apart(np.stack([self.measured, expected], axis=1)))

    def strays(self, zero: np.ndarray) -> Iterator[tuple[Suspect, bool]]:
        """Dismiss, worst first, the channels that stand out. Tell whether each is useless too."""
        while len(self.rows) >= 3:
            ratios = np.stack([self.surprise, self.error / self.usual, self.error / self.power], 2)
            excesses = [
                (self._mean(ratios, *hertz) / limits).min(axis=1)
                for hertz, limits in LIMITS.items()
            ]
            excess = np.max(excesses, axis=0) * (~zero / self.leniency)[self.rows]
            worst = int(excess.argmax())
            if excess[worst] <= 1:
                return
            if (self.power / self.usual)[:, worst].max() < 5:
                kind, reason = "unrelated", "It does not follow the channels around it."
            else:
                times = np.sqrt(self.surprise[:, worst].max())
                kind, reason = "noisy", f"It strays from its neighbours {times:.0f} times too far."
            own = 1 / diagonal(invert(self.measured + 0.05 * self.fitted)) / self.power
            useless = self._mean(own)[worst] > USELESS or self._mean(self.surprise)[worst] > GROSS
            yield Suspect(int(self.rows[worst]), kind, reason), bool(useless)
            self._dismiss(worst)

    def humming(self) -> Iterator[Suspect]:
        fast = self.hertz >= TOP
        loud = (self.surprise > HUM[0]) & (self.error > HUM[1] * self.usual[~fast].sum())
        for row in self.rows[loud[fast].any(axis=0)].tolist():
            yield Suspect(row, "noisy", "Its own mains hum or hiss is louder than the EEG.")

    def bridged(self, zero: np.ndarray) -> Iterator[Suspect]:
        measured, expected = self._apart()
        closeness = expected / measured * np.outer(~zero[self.rows], ~zero[self.rows])
        np.fill_diagonal(closeness, 0)
        for index in np.flatnonzero(closeness.max(axis=1) > BRIDGED):
            twin = self.names[self.rows[closeness[index].argmax()]]
            yield Suspect(int(self.rows[index]), "bridged", f"It is almost the same as {twin}.")

    def fit_as_reference(self, zero: np.ndarray) -> np.ndarray:
        """Return how well each zero channel fits as the reference.

        The others grow with their distance from a reference, and their prediction of it is small.
        """
        logs, silent, fits = np.log(self._apart()), zero[self.rows], np.zeros(len(zero))
        for index in np.flatnonzero(silent & ((~silent).sum() > 1)):
            power, distance = logs[:, index, ~silent]
            predicted = np.log(self._mean(self.error)[index]) - power[distance.argsort()[:3]].mean()
            with np.errstate(invalid="ignore"):
                fits[self.rows[index]] = np.corrcoef(power, distance)[0, 1] - predicted / 5
        return np.nan_to_num(fits)
