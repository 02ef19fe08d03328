"""Marks that are limited to a band: rebuild that band, and keep the channel's other frequencies.

    mended = recorded + bandpass(rebuilt - recorded)

Every model first rebuilds such samples at all frequencies, without reading them. What is *kept*
is then the recorded samples less the rebuilt ones, with the marked band filtered out.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from nasion.dsp import Hertz
from nasion.repair.gaps import SHORT_REACH, UNKNOWN_RESIDUAL, insert_estimate

#: All of a marked band is rebuilt, and the repair fades out over this width on either side.
FADE_HZ = 1.0
#: The fade is narrower below a band that begins under 1 Hz, but never narrower than this.
MIN_FADE_HZ = 0.25
#: By how much the filter weakens what was recorded in the band, and what it changes outside.
ATTENUATION_DB = 80
#: A band is continued past the end of the data for at most this number over its width, in seconds.
CONTINUED_CYCLES = 20
#: For that, the fault is taken to have this multiple of the power that the rest has in one hertz.
FAULT_POWER_RATIO = 100_000
#: What is kept of a span comes to meet its neighbouring samples in at most this time.
MAX_RAMP_SECONDS = 1.0


def band_margin(bands: Iterable[Hertz], sfreq: float) -> int:
    """Return how many samples on either side can affect a sample of a channel with these bands."""
    filters = sum(len(_bandpass(hertz, sfreq)) // 2 + 1 for hertz in bands)
    return filters + max(math.ceil(MAX_RAMP_SECONDS * sfreq), SHORT_REACH.samples(sfreq))


@dataclass(frozen=True, eq=False)
class BandMarks:
    """The band marks within a repaired segment. All spans count the samples of `recorded`."""

    bands: dict[Hertz, np.ndarray]  # the spans of each band
    recorded: dict[int, np.ndarray]  # volts by row, with NaN where all frequencies are marked
    offsets: dict[int, float]  # volts by row: its usual level less that of its estimate
    sfreq: float

    def keep_other_frequencies(self, row: int, rebuilt: np.ndarray) -> None:
        """Turn one channel that was rebuilt at all frequencies into the mended one, in place."""
        if row not in self.recorded:
            return
        kept = self.recorded[row] - rebuilt
        runs = [
            (hertz, start, stop)
            for hertz, found in sorted(self.bands.items(), reverse=True)
            for _, start, stop in found[found[:, 0] == row].tolist()
        ]
        for hertz, start, stop in runs:
            kept[start:stop] = bandstop(kept[start:stop], hertz, self.sfreq)
        for hertz, start, stop in runs:
            self._meet_neighbours(kept, hertz, start, stop)

        # A span that is marked at all frequencies must meet the mended samples beside it.
        gap, offset = np.isnan(kept), np.full(len(kept), self.offsets[row])
        if gap.any():
            insert_estimate(kept, offset, gap, UNKNOWN_RESIDUAL, self.sfreq)
        rebuilt += kept

    def _meet_neighbours(self, kept: np.ndarray, hertz: Hertz, start: int, stop: int) -> None:
        """Take out the step at a span's ends, by a ramp of half a period of the band's edge."""
        low, high = hertz
        seconds = min(MAX_RAMP_SECONDS, 1 / (2 * (low or high)))
        length = min(stop - start, math.ceil(seconds * self.sfreq))
        ramp = 1 - np.arange(length) / length
        if start > 0 and np.isfinite(step := kept[start] - kept[start - 1]):
            kept[start : start + length] -= step * ramp
        if stop < len(kept) and np.isfinite(step := kept[stop - 1] - kept[stop]):
            kept[stop - length : stop] -= step * ramp[::-1]


def bandstop(samples: np.ndarray, hertz: Hertz, sfreq: float) -> np.ndarray:
    """Filter a band out of one run of samples (n_samples,), with no shift of phase.

    The filter reaches past both ends, where the samples are mirrored. A mirror would break the
    phase of hum and the slope of drift, and spill them into other frequencies. So what lies in the
    band is continued instead, for as long as it can be foreseen.
    """
    taps = _bandpass(hertz, sfreq)
    reach = len(taps) // 2
    padded = np.pad(samples, reach, "symmetric")
    before, after = np.split(_waves_in_band(hertz, sfreq), 2)
    length, after = len(before), after[: len(samples)]
    fading_in = scipy.signal.get_window("hann", length)[: length // 2]
    # Ridge regression on the waves is the mean of a Gaussian process with its power in the band.
    normal = after.T @ after + np.eye(after.shape[1]) / FAULT_POWER_RATIO
    for inwards in (padded, padded[::-1]):
        known = inwards[reach : reach + len(after)]
        weights = np.linalg.solve(normal, after.T @ (known - known.mean()))
        change = before @ weights - np.pad(after @ weights, (length, 0), "symmetric")[:length]
        change[: len(fading_in)] *= fading_in
        inwards[reach - length : reach] += change
    return samples - scipy.signal.oaconvolve(padded, taps, "valid")


@lru_cache(maxsize=32)
def _bandpass(hertz: Hertz, sfreq: float) -> np.ndarray:
    """Return the taps of a windowed sinc, as the difference of two low-passes (Kaiser's window).

    Each of those passes a constant exactly, so an offset is either kept or rebuilt, however large.
    """
    low, high = hertz
    fade = np.clip(low, MIN_FADE_HZ, FADE_HZ) if low else FADE_HZ
    length, beta = scipy.signal.kaiserord(ATTENUATION_DB, 2 * fade / sfreq)
    length += 1 - length % 2

    def lowpass(cutoff: float) -> np.ndarray:
        if cutoff >= sfreq / 2:
            return scipy.signal.unit_impulse(length, "mid")
        return scipy.signal.firwin(length, cutoff, window=("kaiser", beta), fs=sfreq)

    return lowpass(high + fade / 2) - (lowpass(max(low - fade / 2, low / 2)) if low else 0)


@lru_cache(maxsize=8)
def _waves_in_band(hertz: Hertz, sfreq: float) -> np.ndarray:
    """Return sines and cosines across a band, as columns that lie half before an end of the data.

    With independent weights of variance 1, their sum has the power that white noise of variance 1
    has in one hertz.
    """
    low, high = min(hertz[0], sfreq / 2), min(hertz[1], sfreq / 2)
    reach = len(_bandpass(hertz, sfreq)) // 2
    length = 2 * min(reach, math.ceil(CONTINUED_CYCLES * sfreq / max(high - low, FADE_HZ)))
    count = 2 + math.ceil(2 * (high - low) * length / sfreq)
    phases = 2 * np.pi * np.outer(np.arange(length) / sfreq, np.linspace(low, high, count))
    return np.hstack([np.cos(phases), np.sin(phases)]) * np.sqrt(2 / sfreq / count)
