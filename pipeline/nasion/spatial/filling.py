"""Fill the marked cells of one stretch of a recording."""

from dataclasses import dataclass

import numpy as np

from nasion.spatial import frames
from nasion.spatial.gaps import ends, patch, runs
from nasion.spatial.kriging import Kriging
from nasion.spatial.model import Model, condition

FADE = 1.0  # seconds within which a span leaves its channel's own level
BATCH = 1 << 18  # samples transformed at once, to stay in the cache


@dataclass(frozen=True, eq=False)
class Filled:
    """A stretch without gaps. Runs are rows (channel, start, stop), counted within the stretch."""

    data: np.ndarray
    rebuilt: np.ndarray  # runs estimated from other channels
    bridged: np.ndarray  # runs, one for each channel, where every channel was marked
    bursts: np.ndarray  # runs that look broken


def margin(model: Model, watch: Kriging | None = None) -> int:
    """Return how many samples on either side of a cell can affect what `fill` makes of it."""
    return 2 * _reach(model) + 2 * model.frame + 1


def fill(
    model: Model,
    data: np.ndarray,
    first: int,
    watch: Kriging | None = None,
    repair_bursts: bool = False,
) -> Filled:
    """Replace the NaN in `data`, in place. `first` is its first sample's index in its piece."""
    marked = ~np.isfinite(data)
    bursts = np.empty((0, 3), np.int64)
    trusted, others = np.flatnonzero(model.trusted), np.flatnonzero(~model.trusted)
    if marked.any():
        neighbours = data[trusted] - model.offsets[trusted, None]
        if marked[trusted].any():
            _complete(model, neighbours, marked[trusted], first)
            for index in np.flatnonzero(marked[trusted].any(axis=1)):
                row = trusted[index]
                data[row, marked[row]] = neighbours[index, marked[row]] + model.offsets[row]
        wanted = marked[others].any(axis=1)
        if wanted.any():
            padded, inside = frames.pad(neighbours, first, model.frame)
            estimates = np.zeros((wanted.sum(), padded.shape[1]))
            every = np.arange(frames.cut(padded, model.frame).shape[1])
            _add(
                estimates, np.arange(len(estimates)), model, model.spread[:, wanted], padded, every
            )
            for row, estimate in zip(others[wanted], estimates[:, inside], strict=True):
                _meet(data[row], estimate + model.offsets[row], marked[row], _reach(model))
    blackout = marked.all(axis=0)
    return Filled(data, runs(marked & ~blackout), runs(marked & blackout), bursts)


def _reach(model: Model) -> int:
    return max(1, round(FADE * model.sensors.sfreq))


def _complete(model: Model, data: np.ndarray, gaps: np.ndarray, first: int) -> None:
    """Fill the gaps of the trusted channels from each other, in place."""
    data[gaps] = 0
    patch(data, gaps, _reach(model))
    padded, inside = frames.pad(data, first, model.frame)
    hidden = frames.hide(frames.pad(gaps, first, model.frame)[0], model.frame)
    estimates = padded.copy()
    for rows, indices in frames.groups(hidden):
        weights = condition(model.precision, rows)[0]
        weights[:, np.arange(len(rows)), rows] = -1  # so it is the change that is added
        _add(estimates, rows, model, weights, padded, indices)
    for row in np.flatnonzero(gaps.any(axis=1)):
        _meet(data[row], estimates[row, inside], gaps[row], _reach(model))


def _add(
    out: np.ndarray,
    rows: np.ndarray,
    model: Model,
    weights: np.ndarray,
    padded: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Add some frames of `padded`, weighted band by band, to rows of `out`."""
    hop = model.frame // 2
    halves = out.reshape(len(out), -1, hop)
    step = max(1, BATCH // (len(padded) * model.frame))
    for batch in np.split(indices, range(step, len(indices), step)):
        spectra = frames.analyse(frames.cut(padded, model.frame)[:, batch])
        result = frames.synthesise(frames.weigh(weights, spectra, model.edges), model.frame)
        halves[rows[:, None], batch] += result[..., :hop]
        halves[rows[:, None], batch + 1] += result[..., hop:]


def _meet(channel: np.ndarray, estimate: np.ndarray, gap: np.ndarray, reach: int) -> None:
    """Put the estimate into the gaps, shifted to meet the channel at their ends."""
    miss = np.where(gap, 0, channel - estimate)
    channel[gap] = estimate[gap] + sum(weight * miss[end] for end, weight in ends(gap, reach))
