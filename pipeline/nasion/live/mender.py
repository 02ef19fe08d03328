"""Fill the NaN of a stream from the present and the past, with no step where a gap begins."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from nasion.dsp import TINY
from nasion.live.wiener import CUTOFFS, Wiener, poles

LEVEL = 0.3  # Hz; a channel's last level is what passes this, which is about its last half second
FADE = 0.1  # seconds in which what an estimate missed at the last sample fades


@dataclass(eq=False)
class Mender:
    """The state of a repair. Samples are [samples, channels], less each channel's `shift`.

    No array is changed in place, so a shallow copy is a moment that can be returned to.
    """

    sfreq: float
    wiener: Wiener
    jump: np.ndarray  # [channels], volts; a larger step after a gap is a new offset
    shift: np.ndarray  # [channels], each electrode's offset
    last: np.ndarray  # [features, channels], at the last sample
    recent: np.ndarray  # [features, channels], the same through the filter of LEVEL
    hidden: np.ndarray  # bool [channels], at the last sample
    level: np.ndarray  # [channels], added to a hidden channel's estimate
    miss: np.ndarray  # [channels], added too, and fading
    age: int = 0  # samples since `miss` was taken
    begun: bool = False

    @classmethod
    def start(cls, sfreq: float, wiener: Wiener, jump: np.ndarray, offsets: np.ndarray) -> "Mender":
        rest = np.zeros((len(CUTOFFS) + 1, len(offsets)))
        return cls(sfreq, wiener, jump, offsets, rest, rest, rest[0] == 0, rest[0], rest[0])

    def copy(self) -> "Mender":
        return replace(self)

    def use(self, wiener: Wiener) -> None:
        """Go on with other weights."""
        self.wiener = wiener
        self._meet_last_sample()

    def mend(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `data` with its NaN filled, and the same without offsets and their jumps."""
        gaps = np.isnan(data)
        changes = np.flatnonzero((gaps[1:] != gaps[:-1]).any(axis=1)) + 1
        filled, smooth = np.empty(data.shape), np.empty(data.shape)
        for start, stop in pairwise([0, *changes, len(data)]):
            if (gaps[start] != self.hidden).any():
                self._switch(data[start], gaps[start])
            smooth[start:stop] = self._advance(data[start:stop] - self.shift)
            filled[start:stop] = smooth[start:stop] + self.shift
        return filled, smooth

    def _advance(self, data: np.ndarray) -> np.ndarray:
        hidden, length = self.hidden, len(data)
        data[:, hidden] = 0
        features = self._features(data, self.last)
        if hidden.any():
            # One product a sample, so that not even the rounding depends on the size of a chunk.
            estimate = (features.reshape(length, 1, -1) @ self.wiener.weights(hidden))[:, 0]
            ages = self.age + np.arange(1, length + 1)[:, None]
            fading = np.maximum(0, 1 - ages / (FADE * self.sfreq))
            estimate += self.level[hidden] + fading * self.miss[hidden]
            features[:, :, hidden] = self._features(estimate, self.last[:, hidden])
        self.recent = _low_pass(features, poles(LEVEL, self.sfreq), self.recent)[-1]
        self.last, self.age = features[-1], self.age + length
        return features[:, -1]

    def _features(self, data: np.ndarray, last: np.ndarray) -> np.ndarray:
        features = np.empty((len(data), *last.shape))
        features[:, :-1] = _low_pass(data[:, None], poles(CUTOFFS, self.sfreq)[:, None], last[:-1])
        features[:, -1] = data
        return features

    def _switch(self, sample: np.ndarray, hidden: np.ndarray) -> None:
        """Hide other channels, from `sample` on."""
        was, known = self.hidden, self.wiener.known
        self.shift = self._absorb_jumps(sample) if self.begun else self._first_offsets(sample)
        levels = self.recent[-1]
        before, after = (
            levels[good].sum() / max(1, good.sum()) for good in (known & ~was, known & ~hidden)
        )
        # Levels are relative to the good channels' mean, which moves when they change.
        self.level = np.where(was, self.level + before - after, 0)
        self.level[hidden & ~was] = self._missed(self.recent, hidden)[hidden & ~was]
        self.hidden, self.begun = hidden, True
        self._meet_last_sample()

    def _first_offsets(self, sample: np.ndarray) -> np.ndarray:
        """A hidden channel takes the calibration's offset, as far as the others have theirs."""
        seen = ~np.isnan(sample)
        usual, mean = self.shift - self.shift[seen].mean(), sample[seen].mean()
        kept = usual[seen] @ (sample[seen] - mean) / (usual[seen] @ usual[seen] + TINY)
        return np.where(seen, sample, mean + np.clip(kept, 0, 1) * usual)

    def _absorb_jumps(self, sample: np.ndarray) -> np.ndarray:
        """Keep the step of a channel that comes back from reaching those that are rebuilt."""
        step, seen = sample - self.shift - self.last[-1], ~np.isnan(sample)
        if not (seen & self.hidden).any():
            return self.shift
        step -= np.median(step[seen & ~self.hidden] if (seen & ~self.hidden).any() else step[seen])
        return self.shift + np.where(self.hidden & (abs(step) > self.jump), step, 0)

    def _meet_last_sample(self) -> None:
        self.miss, self.age = self._missed(self.last, self.hidden) - self.level, 0

    def _missed(self, features: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Return [channels]: for the hidden ones, their value less their estimate."""
        missed = np.zeros(len(hidden))
        missed[hidden] = features[-1, hidden] - features.ravel() @ self.wiener.weights(hidden)
        return missed


def _low_pass(data: np.ndarray, pole: np.ndarray, last: np.ndarray) -> np.ndarray:
    """A loop, since `lfilter` takes one pole a call, and a call costs more than a chunk does."""
    passed, pole = (1 - pole) * data, np.full(last.shape, pole)
    for sample in passed:
        sample += pole * last
        last = sample
    return passed
