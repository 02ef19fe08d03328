"""Faults that show in a channel's own samples: it barely moves, or it sits at a limit."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from nasion.detection import bursts
from nasion.detection.bursts import NEAR, median, power
from nasion.detection.suspects import SuspectChannel
from nasion.dsp import TINY, Sensors

FLAT = 0.07  # of the usual channel's range
DEAD, REFERENCE = 0.42, 0.55  # dead channels mostly score less in `_as_reference`, references more
SMOOTH = 0.06  # metres, the scale of the field from which a reference is predicted


def find_flat(levels: np.ndarray, sensors: Sensors) -> tuple[list[SuspectChannel], np.ndarray]:
    """Return the dead channels of `levels` [channels, frames, cells], and which are still at all.

    The reference is zero throughout, and no fault.
    """
    low, high = levels.min(axis=2), levels.max(axis=2)
    usual, seen = median(high - low, axis=0), np.isfinite(low).sum(axis=1)
    share = (high - low < FLAT * usual).sum(axis=1) / seen.clip(1)
    still = share > 1 - bursts.SOUND
    floor, ceiling = (
        f.reduce(x, axis=1, initial=np.nan) for f, x in ((np.fmin, low), (np.fmax, high))
    )
    dead = {
        row: SuspectChannel(
            row, "flat", f"It barely moves {share[row]:.0%} of the time.", useless=True
        )
        for row in np.flatnonzero(still).tolist()
    }
    # A file's rounding can leave a zero channel a little beside zero.
    if zero := [
        row
        for row in np.flatnonzero(still & (floor == ceiling)).tolist()
        if abs(floor[row]) < FLAT * np.nanmedian(usual)
    ]:
        others = np.flatnonzero(~still & (seen > seen.max() / 2))
        fits = [_as_reference(levels, sensors, row, others) for row in zero]
        best = int(zero[np.argmax(fits)])
        if max(fits) > REFERENCE:
            del dead[best]
        elif max(fits) > DEAD:
            reason = "It is zero throughout: it may be the reference, or dead."
            dead[best] = SuspectChannel(best, "doubtful", reason, useless=True)
    return list(dead.values()), still


def _as_reference(levels: np.ndarray, sensors: Sensors, row: int, others: np.ndarray) -> float:
    """Score a zero channel as the reference.

    The others grow with their distance from a reference, their prediction of it is small, and it
    misses by no more than their predictions of each other do.
    """
    if len(others) < 3:
        return 0
    grid, distance = bursts.Grid.at(sensors.sfreq), cdist(sensors.positions, sensors.positions)
    levels = levels[:, :: levels.shape[1] // 40 + 1]
    others = others[distance[row, others].argsort()]

    def log_size(waves: np.ndarray) -> np.ndarray:
        sizes = np.sqrt(waves.var(axis=-1) * power(grid.slopes(waves)))
        return np.log(median(sizes, axis=-1)[..., 0] + TINY)

    def missed(target: int) -> tuple[float, float]:
        """How far its neighbours' prediction is off, and how far a smooth field's would be."""
        among = others[others != target]
        near = np.r_[target, among[distance[target, among].argsort()[:NEAR]]]
        reduced = np.sqrt(3) * distance[np.ix_(near, near)] / SMOOTH
        kernel = (1 + reduced) * np.exp(-reduced) + 100  # the constant makes the weights sum to one
        weights = np.linalg.inv(kernel + 0.01 * np.eye(len(near)))[0]
        error = np.tensordot(weights / weights[0], levels[near], 1)
        return float(log_size(error)), -np.log(weights[0])

    sizes, (own, expected) = log_size(levels[others]), missed(row)
    usual = np.median([np.subtract(*missed(other)) for other in others[:6]])
    with np.errstate(invalid="ignore", divide="ignore"):
        grows = np.corrcoef(sizes, np.log(distance[row, others] + 1e-3))[0, 1]
    return float(np.nan_to_num(grows - (own - sizes[:3].mean() + own - expected - usual) / 5))


def find_restless(shares: dict[str, np.ndarray]) -> Iterator[SuspectChannel]:
    """Channels that are in a burst nearly all the time, given each cause's share [channels]."""
    total = sum(shares.values(), np.zeros(1))
    for row in np.flatnonzero(total > 1 - bursts.SOUND).tolist():
        kind, what = {
            "clipped": ("saturated", "It keeps reaching its limit"),
            "dropout": ("flat", "It drops out"),
        }.get(max(shares, key=lambda cause: shares[cause][row]), ("noisy", "It pops or hisses"))
        yield SuspectChannel(
            row, kind, f"{what}, {min(1, total[row]):.0%} of the time.", useless=True
        )
