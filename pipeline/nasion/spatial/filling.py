"""Fill the marked cells of one stretch of a recording."""

import math
from dataclasses import dataclass

import numpy as np

from nasion import runs
from nasion.spatial import bursts, frames
from nasion.spatial.gaps import CONTEXT, FADE, meet, patch
from nasion.spatial.kriging import Kriging
from nasion.spatial.model import Model, condition

BATCH = 64  # frames transformed at once, to stay in the cache


@dataclass(frozen=True, eq=False)
class Filled:
    """A stretch without gaps. Runs are rows (channel, start, stop), counted within the stretch."""

    data: np.ndarray
    rebuilt: np.ndarray  # runs estimated from other channels
    bridged: np.ndarray  # runs, one for each channel, where every channel was marked
    bursts: np.ndarray  # runs that look broken


def margin(model: Model, watch: Kriging | None = None) -> int:
    """Return how many samples on either side of a cell can affect what `fill` makes of it."""
    sfreq, hop = model.sensors.sfreq, model.frame // 2
    meeting = math.ceil((model.hold + CONTEXT) * sfreq) + 2
    spans = max(math.ceil(FADE * sfreq), _beside(model) * hop) + model.frame + meeting
    others = 0 if model.trusted.all() else model.frame + math.ceil((FADE + CONTEXT) * sfreq) + 2
    return spans + others + (bursts.reach(sfreq) if watch else 0)


def fill(
    model: Model,
    data: np.ndarray,
    first: int,
    watch: Kriging | None = None,
    repair_bursts: bool = False,
) -> Filled:
    """Replace the NaN in `data`, in place. `first` is its first sample's index in its piece.

    Bursts that `watch` finds never feed a kriging repair, and are replaced with `repair_bursts`.
    """
    marked = ~np.isfinite(data)
    blackout = marked.all(axis=0)
    found = watch.find_bursts(data, first) if watch else runs.as_runs()
    unusable = marked
    if len(found) and (repair_bursts or isinstance(model, Kriging)):
        unusable = marked | runs.to_mask(found, data.shape)
    marked = unusable if repair_bursts else marked
    rows = np.flatnonzero(marked.any(axis=1))
    if len(rows):
        _rebuild(model, data, marked, unusable, first)
    rebuilt, bridged = (runs.from_mask(marked[rows] & part) for part in (~blackout, blackout))
    rebuilt[:, 0], bridged[:, 0] = rows[rebuilt[:, 0]], rows[bridged[:, 0]]
    return Filled(data, rebuilt, bridged, found)


def _rebuild(
    model: Model, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
) -> None:
    """Complete the trusted channels, then predict the others from them all.

    So the weights of a channel that is bad throughout never change, and it takes no steps.
    """
    trusted, others = np.flatnonzero(model.trusted), np.flatnonzero(~model.trusted)
    padded, inside = frames.pad(data, first, model.frame, trusted)
    padded -= model.offsets[trusted, None]
    if np.isin(np.flatnonzero(unusable.any(axis=1)), trusted).any():
        _complete(model, padded, frames.pad(unusable, first, model.frame, trusted)[0], inside)
    wanted = np.asarray(marked.any(axis=1))
    for index in np.flatnonzero(wanted[trusted]):
        row = trusted[index]
        np.add(padded[index, inside], model.offsets[row], out=data[row], where=marked[row])
    if wanted[others].any():
        rows, weights = others[wanted[others]], model.spread[:, wanted[others]]
        estimates = np.repeat(model.offsets[rows, None], padded.shape[1], axis=1)
        every = np.arange(padded.shape[1] // (model.frame // 2) - 1)
        _add(estimates, np.arange(len(rows)), model, weights, padded, every)
        for row, estimate in zip(rows, estimates[:, inside], strict=True):
            _meet(model, row, data[row], estimate, marked[row])


def _complete(model: Model, padded: np.ndarray, gaps: np.ndarray, inside: slice) -> None:
    """Fill the gaps of the trusted channels from each other, in place."""
    rows = np.flatnonzero(gaps.any(axis=1))
    padded[rows] = np.where(gaps[rows], 0, padded[rows])
    hidden, patched = frames.hide(gaps, model.frame, _beside(model))
    if patched.any():
        patch(padded, gaps, round(FADE * model.sensors.sfreq))
    estimates = padded[rows]
    for group, indices in frames.groups(hidden):
        weights = condition(model.precision, group)[0]
        weights[:, np.arange(len(group)), group] = -1  # so it is the change that is added
        _add(estimates, np.searchsorted(rows, group), model, weights, padded, indices)
    channels = np.flatnonzero(model.trusted)
    for row, estimate in zip(rows, estimates, strict=True):
        _meet(model, channels[row], padded[row, inside], estimate[inside], gaps[row, inside])
    frames.mirror(padded, inside)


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
    breaks = (np.diff(indices) > 1) | (indices[1:] % BATCH == 0)
    for batch in np.split(indices, np.flatnonzero(breaks) + 1):
        stretch = slice(batch[0] * hop, (batch[-1] + 2) * hop)
        out[rows, stretch] += frames.predict(weights, padded[:, stretch], model.frame, model.edges)


def _meet(
    model: Model, row: int, channel: np.ndarray, estimate: np.ndarray, gap: np.ndarray
) -> None:
    """Put the estimate into the channel's gaps, corrected to meet it at their ends."""
    if gap.all():
        channel[:] = estimate
    else:
        hold = model.hold if model.trusted[row] else FADE
        miss = meet(channel - estimate, gap, model.memory[row], hold, model.sensors.sfreq)
        channel[gap] = estimate[gap] + miss


def _beside(model: Model) -> int:
    """Frames beside a gap in which the estimate is needed too."""
    return math.ceil(CONTEXT * model.sensors.sfreq / (model.frame // 2))
