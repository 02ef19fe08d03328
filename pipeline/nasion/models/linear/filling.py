"""How the spline and kriging fill marked cells from their neighbours."""

import math

import numpy as np

from nasion.models.linear.gaps import CONTEXT, FADE, continue_miss
from nasion.models.linear.gaussian import condition
from nasion.sampling import Sensors, frames, patch

BATCH = 64  # frames transformed at once, to stay in the cache


class LinearFiller:
    """Fills by weighing the neighbours band by band. Only trusted channels serve as such."""

    avoids_bursts = False
    sensors: Sensors
    frame: int  # samples in a frame, which is even; frames overlap by half
    edges: np.ndarray  # [bands + 1], each band's first frequency bin; band 0 is a frame's level
    trusted: np.ndarray  # bool [channels]
    offsets: np.ndarray  # [channels], each electrode's usual level
    precision: np.ndarray  # [bands, trusted, trusted]
    spread: np.ndarray  # [bands, others, trusted], weights that predict the other channels
    memory: np.ndarray  # [channels, lags + 2], of what an estimate misses: see `gaps.continue_miss`
    hold: float  # seconds of a gap across which a channel's drift is followed

    @property
    def margin(self) -> int:
        sfreq, hop = self.sensors.sfreq, self.frame // 2
        joining = math.ceil((self.hold + CONTEXT) * sfreq) + 2
        of_trusted = max(math.ceil(FADE * sfreq), _beside(self) * hop) + self.frame + joining
        of_others = self.frame + math.ceil((FADE + CONTEXT) * sfreq) + 2
        return of_trusted + (0 if self.trusted.all() else of_others)

    def rebuild(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        """Complete the trusted channels, then predict the others from them all.

        So the weights of a channel that is bad throughout never change, and it takes no steps.
        """
        trusted, others = np.flatnonzero(self.trusted), np.flatnonzero(~self.trusted)
        padded, inside = frames.pad(data, first, self.frame, trusted)
        padded -= self.offsets[trusted, None]
        if np.isin(np.flatnonzero(unusable.any(axis=1)), trusted).any():
            _complete(self, padded, frames.pad(unusable, first, self.frame, trusted)[0], inside)
        wanted = np.asarray(marked.any(axis=1))
        for index in np.flatnonzero(wanted[trusted]):
            row = trusted[index]
            np.add(padded[index, inside], self.offsets[row], out=data[row], where=marked[row])
        if wanted[others].any():
            rows, weights = others[wanted[others]], self.spread[:, wanted[others]]
            estimates = np.repeat(self.offsets[rows, None], padded.shape[1], axis=1)
            every = np.arange(padded.shape[1] // (self.frame // 2) - 1)
            _add(estimates, np.arange(len(rows)), self, weights, padded, every)
            for row, estimate in zip(rows, estimates[:, inside], strict=True):
                _join_at_ends(self, row, data[row], estimate, marked[row])


def _complete(model: LinearFiller, padded: np.ndarray, gaps: np.ndarray, inside: slice) -> None:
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
        _join_at_ends(
            model, channels[row], padded[row, inside], estimate[inside], gaps[row, inside]
        )
    frames.mirror(padded, inside)


def _add(
    out: np.ndarray,
    rows: np.ndarray,
    model: LinearFiller,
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


def _join_at_ends(
    model: LinearFiller, row: int, channel: np.ndarray, estimate: np.ndarray, gap: np.ndarray
) -> None:
    """Put the estimate into the channel's gaps, corrected to meet it at their ends."""
    if gap.all():
        channel[:] = estimate
    else:
        hold = model.hold if model.trusted[row] else FADE
        miss = continue_miss(channel - estimate, gap, model.memory[row], hold, model.sensors.sfreq)
        channel[gap] = estimate[gap] + miss


def _beside(model: LinearFiller) -> int:
    """Frames beside a gap in which the estimate is needed too."""
    return math.ceil(CONTEXT * model.sensors.sfreq / (model.frame // 2))
