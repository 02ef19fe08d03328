"""What to expect of each span: its error, and how much of its power the repair keeps.

Both depend on which neighbours are marked with it, and on what the head is doing just then. They
are judged at probes, samples on a fixed grid, so the sums of a span's parts add up across segments.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.dsp import TINY, stft
from nasion.dsp.gaussian import condition, diagonal
from nasion.repair.spatial_fit import Kriging
from nasion.summary import BANDS

RANGES = ("all", "scored", *BANDS)  # of frequencies; "scored" is below 45 Hz
NEAR = 0.04  # metres over which a neighbour's surprise stops counting
# A moment's error over the usual one, as shares of: the usual one, the neighbours' surprise in
# that band, and their surprise in all bands.
MIX = (0.4, 0.3, 0.3)
LONG = 1.0  # seconds, beyond which a span's ends no longer help
MOST_ENTRIES = 2**18  # of the systems that are solved at once


class Sums(NamedTuple):
    """Powers [spans, RANGES] in V², against the mean of the remaining channels, over all probes."""

    probes: np.ndarray  # 1 for each, in every range that the rate allows
    error: np.ndarray
    power: np.ndarray  # of the true signal
    kept: np.ndarray  # by the repair


def expect(
    kriging: Kriging,
    data: np.ndarray,
    missing: np.ndarray,
    first: int,
    marked: np.ndarray,
    parts: np.ndarray,
) -> Sums:
    """Return the sums for `parts`, sorted spans, from the probes of the `marked` spans in them.

    Spans count the samples of filled `data`, whose first is sample `first` of its piece.
    `missing` is True where a cell could not serve the repair.
    """
    hop, sfreq = kriging.frame // 2, kriging.sensors.sfreq
    span, times = _probes(spans.shift(marked, first), hop)
    rows, times = marked[span, 0], times - first
    part = spans.holding(parts, rows, times)
    span, rows, times, part = (x[part >= 0] for x in (span, rows, times, part))

    error, alone = _usual_errors(kriging, missing, rows, times)
    power, kept = np.zeros_like(error), np.zeros_like(error)
    own, place = kriging.trusted[rows], np.cumsum(~kriging.trusted)[rows] - 1
    power[~own] = kriging.power.T[place[~own]]
    kept[~own] = (kriging.power * kriging.written / kriging.true_power).T[place[~own]]
    if own.any():
        local = _locally(kriging, data, missing, first, rows[own], times[own])
        scored = np.ix_(own, kriging.scored)
        error[scored] *= local.surprise
        power[scored] = local.power + local.hidden[:, None] * error[scored]
    error = np.where(alone[:, None], np.maximum(power, error), error)
    hertz = _limits(kriging)
    error *= _left_by_ends(hertz, (marked[span, 2] - marked[span, 1]) / sfreq)
    kept[own] = np.maximum(power - error, power / 20)[own]

    shares = _shares(kriging, hertz)
    values = np.ones_like(error) @ shares > 0, error @ shares, power @ shares, kept @ shares
    sums = np.zeros((len(parts), len(values), len(RANGES)))
    np.add.at(sums, part, np.stack(values, axis=1))
    return Sums(*sums.swapaxes(0, 1))


def _probes(marked: np.ndarray, hop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each probe's span and time. Short spans that overlap share times, and so the work."""
    _, start, stop = marked.T
    step = np.where(stop - start >= hop, hop, 2 ** np.log2(stop - start).astype(int))
    lowest = -(-start // step)
    counts = -(-stop // step) - lowest
    span = np.repeat(np.arange(len(marked)), counts)
    within = np.arange(counts.sum()) - (counts.cumsum() - counts)[span]
    return span, (lowest[span] + within) * step[span]


def _usual_errors(
    kriging: Kriging, missing: np.ndarray, rows: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the errors [probes, bands] of a usual moment, and the probes with no neighbour."""
    moments, moment = np.unique(times, return_inverse=True)
    hidden = np.ascontiguousarray(missing[:, moments][kriging.trusted].T)
    keys = hidden.view(f"V{hidden.shape[1]}")[:, 0]
    _, firsts, pattern = np.unique(keys, return_index=True, return_inverse=True)
    hidden, trusted = hidden[firsts], np.flatnonzero(kriging.trusted)
    sizes, bands = hidden.sum(axis=1), len(kriging.precision)
    errors = np.zeros((len(hidden), len(missing), bands))
    errors[:, ~kriging.trusted] = kriging.errors.T
    errors[np.ix_(sizes == len(trusted), trusted)] = diagonal(kriging.measured).T
    for size in np.unique(sizes[(sizes > 0) & (sizes < len(trusted))]).tolist():
        alike, others = np.flatnonzero(sizes == size), np.flatnonzero(~kriging.trusted)
        entries = len(alike) * bands * size * (size + len(others))
        for batch in np.array_split(alike, min(len(alike), 1 + entries // MOST_ENTRIES)):
            which = np.nonzero(hidden[batch])[1].reshape(-1, size)
            among = kriging.precision.real[:, which[:, :, None], which[:, None]]
            inverse, tested = np.linalg.inv(among), kriging.calibration[:, which]
            # The test hid one channel at a time, so a good score vouches for that part alone.
            alone = 1 / (diagonal(among) * diagonal(inverse))
            scale = np.sqrt(np.maximum(tested, tested ** np.sqrt(alone)))
            # Nor can a few frames show all that a large cluster does together.
            scale *= np.sqrt(1 + (size - 1) / kriging.clean_frames[trusted[which]].clip(1))
            inverse *= scale[..., None] * scale[..., None, :]
            errors[batch[:, None], trusted[which]] = diagonal(inverse).transpose(1, 2, 0)
            spread = kriging.spread.real[:, :, which].swapaxes(1, 2)  # [bands, batch, others, size]
            passed_on = (spread @ inverse * spread).sum(axis=3)
            errors[batch[:, None], others] += passed_on.transpose(1, 2, 0)
    return errors[pattern[moment], rows], (sizes == len(trusted))[pattern[moment]]


class _Local(NamedTuple):
    """For each probe of a trusted channel, from the frame around it."""

    surprise: np.ndarray  # [probes, scored bands], its error over the usual one
    power: np.ndarray  # [probes, scored bands], of the channel or, if `hidden`, of its mean
    hidden: np.ndarray  # bool [probes]


def _locally(
    kriging: Kriging,
    data: np.ndarray,
    missing: np.ndarray,
    first: int,
    rows: np.ndarray,
    times: np.ndarray,
) -> _Local:
    """Where the remaining channels predict each other badly, they predict a marked one badly."""
    hop, length, trusted = kriging.frame // 2, data.shape[1], np.flatnonzero(kriging.trusted)
    centres, frame = np.unique((times + first + hop // 2) // hop, return_inverse=True)
    edges = kriging.edges[: kriging.scored.sum() + 1]
    waves = _waves(data, trusted, centres, first, hop, edges[-1])
    hidden = missing[:, (centres * hop - first).clip(0, length - 1)][trusted]
    hidden &= ~hidden.all(axis=0)

    precision = kriging.precision[kriging.scored]
    usual = np.repeat(diagonal(precision).T[:, None], len(centres), axis=1)
    for group, indices in stft.groups(hidden):
        weights = condition(precision, group)[0]
        waves[group[:, None], indices] = stft.weigh(weights, waves[:, indices], edges)
        usual[:, indices] += (precision[:, group].conj() * weights).real.sum(axis=1).T[:, None]

    def power(spectra: np.ndarray) -> np.ndarray:
        return np.add.reduceat(spectra.real**2 + spectra.imag**2, edges[:-1], axis=2)

    usual *= kriging.calibration[kriging.scored].T[:, None]
    seen = 1.0 * ~hidden
    surprise = seen[..., None] * power(stft.weigh(precision, waves, edges)) / usual.clip(TINY)
    positions = kriging.sensors.positions[trusted]
    wanted, row = np.unique(np.searchsorted(trusted, rows), return_inverse=True)
    closeness = np.exp(-cdist(positions[wanted], positions) / NEAR)
    around = np.tensordot(closeness, surprise, 1)[row, frame] / (closeness @ seen)[row, frame, None]
    mixed = MIX[0] + MIX[1] * around + MIX[2] * around.mean(axis=1, keepdims=True)
    reference = np.einsum("cf,cfb->fb", seen / seen.sum(axis=0), waves)
    own = power(waves[wanted] - reference)
    return _Local(mixed, own[row, frame], hidden[wanted][row, frame])


def _waves(
    data: np.ndarray, rows: np.ndarray, centres: np.ndarray, first: int, hop: int, bins: int
) -> np.ndarray:
    """Return the frames around some multiples of `hop`, scaled as `Spectra.waves` scales them."""
    halves = np.unique(centres[:, None] + [-2, -1, 0])
    folded = ((halves[:, None] * hop + np.arange(hop)).ravel() - first) % (2 * data.shape[1])
    columns = np.minimum(folded, 2 * data.shape[1] - 1 - folded)
    spectra = stft.analyse(data.take(columns, axis=1)[rows], 2 * hop, tuple(range(bins)))
    at = np.searchsorted(halves, centres - 1)
    waves = 2 * spectra[:, at]
    waves[..., 0] = spectra[:, at, 0] - spectra[:, at - 1, 0]
    return waves


def _limits(kriging: Kriging) -> np.ndarray:
    """Return [bands, 2], the hertz from and to which each band reaches."""
    step = kriging.sensors.sfreq / kriging.frame
    limits = (np.c_[kriging.edges[:-1], kriging.edges[1:]] - 0.5) * step
    limits[0] = 0.25 * step, step
    return limits.clip(0, kriging.sensors.sfreq / 2)


def _left_by_ends(hertz: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the share [spans, bands] of an error that is left once a span meets its ends.

    A line between the ends follows a wave of which the span holds well under half a cycle.
    """
    cycles = (2 * np.r_[seconds.clip(0, LONG), LONG][:, None] * hertz.mean(axis=1)) ** 2
    left = cycles / (1 + cycles)
    return left[:-1] / left[-1]


def _shares(kriging: Kriging, hertz: np.ndarray) -> np.ndarray:
    """Return [bands, RANGES], how much of each fitted band lies in each range."""
    low, high = np.array(list(BANDS.values())).T
    overlap = np.minimum(hertz[:, 1:], high) - np.maximum(hertz[:, :1], low)
    named = kriging.scored[:, None] * overlap.clip(0) / np.diff(hertz)
    return np.c_[np.ones(len(hertz)), kriging.scored, named]
