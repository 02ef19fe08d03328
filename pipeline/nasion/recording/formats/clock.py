"""From time stamps to samples, in a recording whose pauses and lost packets left no samples."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import mne
import numpy as np
from scipy.ndimage import minimum_filter1d

from nasion.recording.timeline import mark_gaps

#: Within so many seconds, some packet will have arrived without delay.
LOOK_AHEAD_SECONDS = 2.0
#: In a recording too short to show its jitter, a longer wait than this is a gap.
SHORT_RECORDING_GAP_SECONDS = 0.1
#: A longer step back in time than this is a clock that was set back.
SET_BACK_SECONDS = 1.0


@dataclass(frozen=True)
class SampleClock:
    """When each sample was taken: a straight line for each piece between two gaps."""

    edges: np.ndarray  # [pieces + 1]: each piece's first sample, and the recording's length
    starts: np.ndarray  # [pieces]: the time of each first sample, in seconds
    periods: np.ndarray  # [pieces]: seconds from sample to sample

    @classmethod
    def from_stamps(cls, stamps: np.ndarray, sfreq: float) -> Self:
        """One stamp for each sample. They may jitter, as they do when given on arrival."""
        edges = np.array([0, *_gaps(stamps, sfreq), len(stamps)])
        lines = [
            np.polyfit(np.arange(stop - start), stamps[start:stop], 1)
            if stop - start > LOOK_AHEAD_SECONDS * sfreq
            else (1 / sfreq, stamps[start])
            for start, stop in pairwise(edges)
        ]
        periods, starts = np.array(lines).T
        return cls(edges, starts, periods)

    @property
    def sfreq(self) -> float:
        return float(1 / np.average(self.periods, weights=np.diff(self.edges)))

    def in_samples(self, times: np.ndarray) -> np.ndarray:
        """What happened in a gap lies at its boundary. Other times may lie outside the samples."""
        piece = np.searchsorted(np.maximum.accumulate(self.starts), times, "right").clip(1) - 1
        samples = self.edges[piece] + (times - self.starts[piece]) / self.periods[piece]
        return np.minimum(samples, np.append(self.edges[1:-1], np.inf)[piece])

    def mark_gaps(self, raw: mne.io.BaseRaw) -> list[str]:
        """Make a boundary of each gap, and return a note on them."""
        joins = self.edges[1:-1] / raw.info["sfreq"]
        lost = self.starts[1:] - (self.starts + np.diff(self.edges) * self.periods)[:-1]
        return mark_gaps(raw, list(zip(joins, lost, strict=True)))


def _gaps(stamps: np.ndarray, sfreq: float) -> list[int]:
    """The samples that follow a gap. A late packet is soon made up for, and a lost one never."""
    if len(stamps) <= (reach := max(2, round(LOOK_AHEAD_SECONDS * sfreq))):
        waits = np.diff(stamps) - 1 / sfreq
        return (np.flatnonzero(waits > SHORT_RECORDING_GAP_SECONDS) + 1).tolist()
    # A lower quantile, since every stretch with a gap in it is longer.
    period = np.quantile(stamps[reach:] - stamps[:-reach], 0.25) / reach
    delays = stamps - stamps[0] - period * np.arange(len(stamps))
    least = minimum_filter1d(delays, reach, origin=-(reach // 2), mode="nearest")
    jitter = np.quantile(delays - least, 0.9)
    steps, rises = np.diff(delays), np.diff(least)
    found = set(np.flatnonzero(steps < -max(SET_BACK_SECONDS, 2 * jitter)).tolist())
    for k in np.flatnonzero(rises > max(period / 2, 2 * jitter)):
        # The least delay rises at the last prompt packet before the gap, so look on from there.
        found.add(int(k + np.argmax(steps[k : k + reach] > rises[k] / 2)))
    return [k + 1 for k in sorted(found)]
