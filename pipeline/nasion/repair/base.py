"""How the spline and kriging fill marked cells from their neighbours."""

import math
from typing import Protocol

import numpy as np

from nasion.dsp import BRIEF_GAP_SECONDS, CROWDED_GAP_SECONDS, Sensors, fill_brief, rough_fill, stft
from nasion.dsp.gaussian import condition
from nasion.repair.gaps import NEAR, Reach, continue_miss

PATCH = 0.4  # seconds in which the rough fill of a long gap leaves its ends
BATCH = 64  # frames transformed at once, to stay in the cache


class Filler(Protocol):
    """A model fitted to one recording. Arrays are [channels, samples], in volts."""

    @property
    def avoids_bursts(self) -> bool:
        """Whether a neighbour is left out during its bursts."""

    @property
    def margin(self) -> int:
        """How many samples on either side of a cell can affect what is made of it."""

    def rebuild(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        """Set the `marked` cells of `data`, reading none that is `unusable`, as all marked are.

        `first` is the index of the first sample in its piece.
        """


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
    reach: Reach  # of a trusted channel's memory
    moment_precision: np.ndarray  # [trusted, trusted], for the frequencies that a brief gap loses

    @property
    def margin(self) -> int:
        sfreq, hop = self.sensors.sfreq, self.frame // 2
        patching = max(math.ceil(PATCH * sfreq), _beside(self) * hop)
        brief = math.ceil((CROWDED_GAP_SECONDS + 0.02) * sfreq) + self.frame + 2
        of_trusted = brief + patching + self.frame + self.reach.samples(sfreq)
        return of_trusted + (0 if self.trusted.all() else self.margin_of_others)

    @property
    def margin_of_others(self) -> int:
        return self.frame + NEAR.samples(self.sensors.sfreq)

    def stretch_for(self, needed: slice, unusable: np.ndarray) -> slice:
        """Return the samples to rebuild for those `needed`. Whole channels need little margin."""
        reach, length = self.margin_of_others, unusable.shape[1]
        narrow = slice(max(0, needed.start - reach), min(length, needed.stop + reach))
        return (
            slice(0, length) if np.any(unusable[:, narrow].any(axis=1) & self.trusted) else narrow
        )

    def rebuild(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        """Complete the trusted channels, then predict the others from them all.

        So the weights of a channel that is bad throughout never change, and it takes no steps.
        """
        trusted, others = np.flatnonzero(self.trusted), np.flatnonzero(~self.trusted)
        padded, inside = stft.pad(data, first, self.frame, trusted)
        padded -= self.offsets[trusted, None]
        if np.isin(np.flatnonzero(unusable.any(axis=1)), trusted).any():
            gaps = stft.pad(unusable, first, self.frame, trusted)[0]
            _complete(self, padded, gaps, inside, first)
        wanted = np.asarray(marked.any(axis=1))
        for index in np.flatnonzero(wanted[trusted]):
            row = trusted[index]
            np.add(padded[index, inside], self.offsets[row], out=data[row], where=marked[row])
        if len(rows := others[wanted[others]]):
            for row, estimate in zip(rows, self._predict(rows, padded)[:, inside], strict=True):
                join_at_ends(self, row, data[row], estimate, marked[row])

    def rebuild_plain(
        self, data: np.ndarray, unusable: np.ndarray, pieces: list[slice]
    ) -> set[int]:
        """Rebuild at once the pieces that lack only whole channels, and return their numbers.

        Each is mirrored out to the grid, so no frame reaches from one into the next.
        """
        whole = unusable.all(axis=1) & ~self.trusted
        starts, stops = np.array([(piece.start, piece.stop) for piece in pieces]).T
        plain = ~np.logical_or.reduceat(unusable[~whole].any(axis=0), starts)
        for length in np.unique((stops - starts)[plain]) if whole.any() else ():
            alike = starts[plain & (stops - starts == length), None]
            within, inside = stft.pad(np.arange(length)[None], 0, self.frame, np.array([0]))
            padded = data[self.trusted].take((alike + within).ravel(), axis=1)
            padded -= self.offsets[self.trusted, None]
            estimates = self._predict(np.flatnonzero(whole), padded)
            estimates = estimates.reshape(len(estimates), len(alike), -1)[..., inside]
            for row, estimate in zip(np.flatnonzero(whole), estimates, strict=True):
                data[row, alike + np.arange(length)] = estimate
        return set(np.flatnonzero(plain).tolist())

    def _predict(self, rows: np.ndarray, padded: np.ndarray) -> np.ndarray:
        """Return some of the other channels, from the trusted ones less their offsets."""
        weights = self.spread[:, np.cumsum(~self.trusted)[rows] - 1]
        estimates = np.repeat(self.offsets[rows, None], padded.shape[1], axis=1)
        every = np.arange(padded.shape[1] // (self.frame // 2) - 1)
        _add(estimates, np.arange(len(rows)), self, weights, padded, every)
        return estimates


def _complete(
    model: LinearFiller, padded: np.ndarray, gaps: np.ndarray, inside: slice, first: int
) -> None:
    """Fill the gaps of the trusted channels from each other, in place."""
    sfreq, precision = model.sensors.sfreq, model.moment_precision
    np.copyto(padded, 0, where=gaps)
    crowded = np.repeat(stft.hide(gaps, model.frame)[1] > 0, model.frame // 2)
    longest = np.where(
        np.r_[crowded, crowded[-model.frame // 2 :]], CROWDED_GAP_SECONDS, BRIEF_GAP_SECONDS
    )[inside]
    gaps[:, inside] = fill_brief(
        padded[:, inside], gaps[:, inside], precision, sfreq, longest, first
    )
    stft.mirror(gaps, inside)
    stft.mirror(padded, inside)
    if not len(rows := np.flatnonzero(gaps.any(axis=1))):
        return
    hidden, patched = stft.hide(gaps, model.frame)
    if patched.any():
        rough_fill(padded, gaps, round(PATCH * sfreq))
    estimates = padded[rows]
    # Beside its gap a channel is predicted too, to see what that misses. It still serves others.
    watched = stft.hide(gaps, model.frame, _beside(model))[0]
    for group, indices in stft.groups(watched + 2 * hidden.view(np.int8)):
        weights, absent = condition(model.precision, group)[0], hidden[group, indices[0]]
        if absent.any() and not absent.all():
            weights[:, absent] = condition(model.precision, group[absent])[0]
        weights[:, np.arange(len(group)), group] = -1  # so it is the change that is added
        _add(estimates, np.searchsorted(rows, group), model, weights, padded, indices)
    channels = np.flatnonzero(model.trusted)
    for row, estimate in zip(rows, estimates, strict=True):
        join_at_ends(model, channels[row], padded[row, inside], estimate[inside], gaps[row, inside])
    stft.mirror(padded, inside)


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
        out[rows, stretch] += stft.predict(weights, padded[:, stretch], model.frame, model.edges)


def join_at_ends(
    model: LinearFiller, row: int, channel: np.ndarray, estimate: np.ndarray, gap: np.ndarray
) -> None:
    """Put the estimate into the channel's gaps, corrected to meet it at their ends."""
    if gap.all():
        channel[:] = estimate
    else:
        reach = model.reach if model.trusted[row] else NEAR
        miss = continue_miss(channel - estimate, gap, model.memory[row], reach, model.sensors.sfreq)
        channel[gap] = estimate[gap] + miss


def _beside(model: LinearFiller) -> int:
    """Frames beside a gap in which the estimate is needed too."""
    return math.ceil(model.reach.context * model.sensors.sfreq / (model.frame // 2))
