"""From time stamps to samples, in a recording whose pauses and lost packets left no samples."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import mne
import numpy as np
import scipy

from nasion.recording.timeline import mark_gaps

#: Within so many seconds, some packet will have arrived without delay.
LOOK_AHEAD_SECONDS = 2.0
#: In a recording too short to show its jitter, a longer wait than this is a gap.
SHORT_RECORDING_GAP_SECONDS = 0.1
#: A longer step back in time than this is a clock that was set back.
SET_BACK_SECONDS = 1.0
#: Where a file's times are not meant to be exact, a jump of fewer seconds is rounding.
ROUNDING_SECONDS = 0.05

_NANOSECOND = 1e-9


@dataclass(frozen=True)
class SampleClock:
    """When each sample was taken: a straight line for each piece between two gaps.

    A *time* is on the file's clock, which runs on through a gap. An *onset* counts only the samples
    that are there, as MNE's annotations do. Both are in seconds.
    """

    sfreq: float
    edges: np.ndarray  # [pieces + 1]: each piece's first sample, and the recording's length
    starts: np.ndarray  # [pieces]: the time of each first sample
    paces: np.ndarray  # [pieces]: the time that passes in one second of samples

    @classmethod
    def from_stamps(cls, stamps: np.ndarray, sfreq: float) -> Self:
        """One time for each sample. They may jitter, as they do when given on arrival."""
        edges = np.array([0, *_gaps(stamps, sfreq), len(stamps)])
        lines = [
            np.polyfit(np.arange(stop - start) / sfreq, stamps[start:stop], 1)
            if stop - start > LOOK_AHEAD_SECONDS * sfreq
            else (1, stamps[start])
            for start, stop in pairwise(edges)
        ]
        paces, starts = np.array(lines).T
        return cls(sfreq, edges, starts, paces)

    @classmethod
    def from_blocks(
        cls,
        firsts: np.ndarray,
        times: np.ndarray,
        sfreq: float,
        n_times: int,
        tolerance: float | np.ndarray = 0.0,
    ) -> Self:
        """The `times` of the samples `firsts`. A gap exceeds a sample, and `tolerance` seconds."""
        lags = times - firsts / sfreq
        (after,) = np.nonzero(np.abs(np.diff(lags)) > np.maximum(1 / sfreq, tolerance))
        edges = np.array([0, *firsts[after + 1], n_times], int)
        starts = np.array([lags[0] if len(lags) else 0, *times[after + 1]], float)
        return cls(sfreq, edges, starts, np.ones(len(starts)))

    @cached_property
    def _onsets(self) -> np.ndarray:
        return self.edges[:-1] / self.sfreq

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.starts + np.diff(self.edges) / self.sfreq * self.paces

    @cached_property
    def _latest(self) -> np.ndarray:
        return np.maximum.accumulate(self._ends)

    @property
    def n_gaps(self) -> int:
        return len(self.starts) - 1

    @property
    def duration(self) -> float:
        return float(self.edges[-1] / self.sfreq)

    @property
    def measured_rate(self) -> float:
        return float(self.sfreq / np.average(self.paces, weights=np.diff(self.edges)))

    def onsets(self, times: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """What happened in a gap lies at its boundary. Other onsets may lie outside the samples.

        A time comes twice if the clock was set back. It is then taken in the piece of `near`, the
        sample beside which the file stores it, or else in the first piece that has it.
        """
        if near is None:
            near = np.where(times < self.starts[0], self.edges[-1], 0)
        own = np.searchsorted(self.edges[1:-1], near, "right")
        fits = (self.starts[own] <= times) & (times <= self._ends[own])
        piece = np.where(fits, own, np.searchsorted(self._latest[:-1], times, "right"))
        since = (times - self.starts[piece]) / self.paces[piece]
        return self._onsets[piece] + np.where(piece > 0, np.maximum(since, 0), since)

    def times(self, onsets: np.ndarray, *, ending: bool = False) -> np.ndarray:
        """At a boundary, an `ending` lies before the gap, and a start after it."""
        nudged = onsets + (-_NANOSECOND if ending else _NANOSECOND)
        piece = np.searchsorted(self._onsets[1:], nudged)
        return self.starts[piece] + (onsets - self._onsets[piece]) * self.paces[piece]

    def mark_gaps(self, raw: mne.io.BaseRaw) -> list[str]:
        """Make a boundary of each gap, and return a note on them."""
        return mark_gaps(raw, self.edges[1:-1], self.starts[1:] - self._ends[:-1])


def _gaps(stamps: np.ndarray, sfreq: float) -> list[int]:
    """The samples that follow a gap. A late packet is soon made up for, and a lost one never."""
    if len(stamps) <= (reach := max(2, round(LOOK_AHEAD_SECONDS * sfreq))):
        waits = np.diff(stamps) - 1 / sfreq
        return (np.flatnonzero(waits > SHORT_RECORDING_GAP_SECONDS) + 1).tolist()
    # A lower quantile, since every stretch with a gap in it is longer.
    period = np.quantile(stamps[reach:] - stamps[:-reach], 0.25) / reach
    delays = stamps - stamps[0] - period * np.arange(len(stamps))
    least = scipy.ndimage.minimum_filter1d(delays, reach, origin=-(reach // 2), mode="nearest")
    jitter = np.quantile(delays - least, 0.9)
    steps, rises = np.diff(delays), np.diff(least)
    found = set(np.flatnonzero(steps < -max(SET_BACK_SECONDS, 2 * jitter)).tolist())
    for k in np.flatnonzero(rises > max(period / 2, 2 * jitter)):
        # The least delay rises at the last prompt packet before the gap, so look on from there.
        found.add(int(k + np.argmax(steps[k : k + reach] > rises[k] / 2)))
    return [k + 1 for k in sorted(found)]
