"""Keep weighing a calibration against what the good channels do now."""

from collections.abc import Iterator

import numpy as np

from nasion.dsp import TINY, Bands
from nasion.live.wiener import Wiener
from nasion.models import Blend, Cap, Field, centre, kernels

MEMORY = 30  # seconds
LOUDEST = 10  # times the usual power, beyond which a stretch counts for no more
STEPS = 3  # of the fit of one band, each time round
FEWEST = 3  # good channels that can tell anything of their relations


class Tracker:
    """Works round in small steps, one a hop: measure, fit each band, then give new weights.

    So no chunk waits long, and the result depends on the count of samples and not on the clock.
    """

    def __init__(self, cap: Cap, bands: Bands) -> None:
        self.bands, self.known, rows = bands, cap.known, np.flatnonzero(cap.known)
        measured = cap.spectra.real[cap.bands_at(bands.hertz)]
        field = Field(measured, cap.positions, cap.known).everywhere
        shapes = np.broadcast_to(shapes := kernels(cap.positions), (len(field), *shapes.shape))
        self.blend = Blend(cap, bands.hertz, np.concatenate([field[:, None], shapes], axis=1))
        self.blend.start(measured, rows)
        self.wiener = Wiener(self.blend.covariances(), bands, self.known)
        self.measured = self.wiener.covariances.real.copy()  # [bands, channels, channels]
        self._hops: list[np.ndarray] = []
        self._good, self._rounds = self.known, 1
        self._work = self._go_round()

    def add(self, hop: np.ndarray, hidden: np.ndarray) -> None:
        """Take a hop of repaired [samples, channels], and the channels hidden at its end."""
        self._hops.append(hop)
        self._good = self.known & ~hidden
        next(self._work)

    def _go_round(self) -> Iterator[None]:
        while True:
            if len(self._hops) < 6:
                yield
                continue
            data, self._hops = np.concatenate(self._hops), self._hops[-2:]
            rows = np.flatnonzero(self._good)
            if len(rows) < FEWEST or not np.ptp(data[:, rows] - data[:, rows[:1]], axis=0).any():
                continue
            self._measure(data, rows)
            for band, measured in enumerate(self.measured):
                yield
                self.blend.fit(band, centre(measured[rows[:, None], rows]), rows, STEPS)
            yield
            self.wiener = Wiener(self.blend.covariances(), self.bands, self.known)
            yield

    def _measure(self, data: np.ndarray, rows: np.ndarray) -> None:
        self._rounds += 1
        share = max(1 / self._rounds, len(data) / self.bands.sfreq / MEMORY)
        parts = self.bands.split(data - data[:, rows].mean(axis=1, keepdims=True))
        for measured, values in zip(self.measured, parts, strict=True):
            usual = np.trace(centre(measured[rows[:, None], rows]))
            power = np.square(values[rows]).sum() + TINY
            # Nor does silence count for less, or a pause would leave nothing to invert.
            scale = np.clip(power, usual / LOUDEST, usual * LOUDEST) / power
            measured += share * (scale * values @ values.T - measured)
