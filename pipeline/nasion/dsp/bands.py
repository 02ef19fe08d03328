"""The frames and bands in which a stream is measured."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from nasion.dsp import stft
from nasion.dsp.spectra import BAND_EDGES_HZ, FRAME_SECONDS, MAX_SCORED_HZ

LOWEST = 0.5  # Hz; slower than this is drift, which no neighbour can tell


class Bands:
    """The bands of a calibration, at a stream's rate. Band 0 is the change of a frame's level."""

    def __init__(self, sfreq: float) -> None:
        self.sfreq, self.hop = sfreq, round(FRAME_SECONDS * sfreq / 2)
        self.spacing = sfreq / (2 * self.hop)  # Hz between bins
        firsts = np.ceil(np.array(BAND_EDGES_HZ) / self.spacing).astype(int)
        self.edges = np.unique(np.r_[0, 1, firsts[firsts < self.hop], self.hop + 1])
        self.hertz = self.edges[:-1] * self.spacing
        self.scored = self.hertz < MAX_SCORED_HZ
        self._taper = stft.window(2 * self.hop)

    def split(self, data: np.ndarray) -> list[np.ndarray]:
        """Turn [samples, channels] into each band's real [channels, values].

        A band's products, summed, give its covariance. It takes three hops or more.
        """
        cut = sliding_window_view(data.T, 2 * self.hop, axis=1)[:, :: self.hop]
        levels = cut @ self._taper / self._taper.sum()
        spectra = 2 * fft.rfft((cut - levels[..., None])[:, 1:] * self._taper, norm="forward")
        spectra[..., 0] = np.diff(levels)
        spectra /= np.sqrt(spectra.shape[1])
        return [
            np.ascontiguousarray(spectra[..., low:high]).view(float).reshape(len(cut), -1)
            for low, high in pairwise(self.edges)
        ]

    def frequencies(self) -> np.ndarray:
        """Return [bands, points] in Hz. The points share a band's power, if it falls as 1/f."""
        bounds = (self.edges - 0.5) * self.spacing
        bounds[0], bounds[-1] = LOWEST, self.sfreq / 2
        return np.geomspace(bounds[:-1], bounds[1:], 16, axis=1)
