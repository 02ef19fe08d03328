"""From an amplifier's own numbers to the same numbers, repaired."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from nasion.live.stream import Change, Live

PAUSE = 0.5  # seconds between two timestamps, beyond which the offsets may have changed


@dataclass(frozen=True)
class Layout:
    """A stream's channels. A source that restarts must keep them."""

    ch_names: list[str]
    eeg: list[bool]
    volts: list[float]  # of one unit of each channel
    sfreq: float


@dataclass
class Relay:
    """Repairs chunks [samples, channels] of any number type.

    With no `live` yet, chunks pass through, until `learn` has made one of the first `seconds`.
    """

    layout: Layout
    live: Live | None = None
    learn: Callable[[np.ndarray], Live] | None = None  # from volts [channels, samples]
    seconds: float = 0
    missing: int = 0  # cells that held no number, and were rebuilt
    _heard: list[np.ndarray] = field(default_factory=list)
    _count: int = 0
    _learning: Future[Live] | None = None
    _last_stamp: float = np.nan

    @property
    def seconds_left(self) -> float:
        """Of the calibration."""
        return max(0, self.seconds - self._count / self.layout.sfreq)

    def repair(
        self, samples: np.ndarray, stamps: np.ndarray
    ) -> tuple[np.ndarray, list[tuple[float, Change]]]:
        """Return the repaired samples, and each change with the timestamp of its first sample."""
        if self.live is None and self._learning and self._learning.done():
            self.live, self._count = self._learning.result(), 0
        # One sample of NaN stands for a pause, so that a new offset is not taken for signal.
        pauses = np.flatnonzero(abs(np.diff(stamps, prepend=self._last_stamp)) > PAUSE)
        volts = np.insert(samples * np.array(self.layout.volts), pauses, np.nan, axis=0)
        first, self._last_stamp = self._count, stamps[-1]
        self._count += len(volts)
        if self.live is None:
            self._listen(volts)
            return samples, []
        repaired, stamps = self.live.push(volts.T).T, np.insert(stamps, pauses, stamps[pauses])
        changes = [(float(stamps[change.sample - first]), change) for change in self.live.changes]
        real = np.insert(np.ones(len(samples), bool), pauses, False)
        repaired, volts = repaired[real], volts[real]
        rebuilt = (repaired != volts) & ~np.isnan(repaired)
        self.missing += int((rebuilt & ~np.isfinite(volts)).sum())
        values = (repaired / self.layout.volts)[rebuilt]
        if samples.dtype.kind == "i":
            values = values.round().clip(np.iinfo(samples.dtype).min, np.iinfo(samples.dtype).max)
        samples = samples.copy()
        samples[rebuilt] = values  # the others are never converted, so they stay bit for bit
        return samples, changes

    def _listen(self, volts: np.ndarray) -> None:
        if self._learning or not self.learn:
            return
        self._heard.append(volts)
        if not self.seconds_left:
            aside = ThreadPoolExecutor(1)  # so that samples go on passing meanwhile
            self._learning = aside.submit(self.learn, np.concatenate(self._heard).T)
            aside.shutdown(wait=False)
            self._heard = []
