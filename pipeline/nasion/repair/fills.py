"""`fill=draw`: add what a mean lacks, so that power and coherence come out right."""

from collections.abc import Sequence

import numpy as np

from nasion.dsp import TINY, stft
from nasion.dsp.gaussian import diagonal, invert, left_out
from nasion.repair import noise
from nasion.repair.base import join_at_ends
from nasion.repair.spatial_fit import Kriging

# Of the power that a whole channel lacks, in decibels, this share is put back by scaling its mean.
# Noise alone would leave it less like its neighbours than a real electrode is.
SCALED = 0.3


class Draw:
    """What to add to a linear model's mean. Kriging knows the power that a channel should have."""

    def __init__(
        self, kriging: Kriging, precision: np.ndarray, spread: np.ndarray, key: Sequence[int]
    ) -> None:
        """The model predicts spans by `precision`, and the other channels by `spread`."""
        self.kriging, self.key = kriging, tuple(key)
        self.margin = kriging.margin + kriging.margin_of_others

        written, wanted = kriging.power_of(spread).clip(TINY), kriging.true_power
        scaling = np.minimum((wanted / written) ** SCALED, wanted / written)
        scaling[0] = 1  # a level holds offsets and drift
        self.gains = np.sqrt(scaling) - 1
        lacking = (wanted - scaling * written).clip(0)
        sizes = np.sqrt(lacking / diagonal(kriging.error_covariance).clip(TINY))
        self.own_roots = noise.root(sizes[..., None] * kriging.error_covariance * sizes[:, None])

        usual = np.exp(np.log(kriging.calibration).mean(axis=1, keepdims=True))
        self.head_roots = noise.root(usual[..., None] * invert(kriging.precision))
        simulated = (usual / diagonal(kriging.precision))[kriging.scored]
        tested = (kriging.calibration / diagonal(kriging.precision))[kriging.scored]
        lacks = _lack_in_spans(kriging, precision)
        self.span_sizes = np.sqrt(lacks * np.exp(np.log(tested / simulated).mean(axis=0)))

    def add(self, data: np.ndarray, marked: np.ndarray, first: int, origin: int) -> None:
        """Change the `marked` cells of filled `data`, in place.

        `first` is the index of its first sample in the recording, and `origin` that of its piece.
        """
        kriging, length = self.kriging, data.shape[1]
        trusted, others = np.flatnonzero(kriging.trusted), np.flatnonzero(~kriging.trusted)
        added = self._scaling(data, first - origin)
        if marked[others].any():
            added += self._noise(others, self.own_roots, first, length)
        if marked[trusted].any():
            # What kriging misses of a made-up recording is like what it misses of the real one,
            # for any marks: it is less in a short gap, and nothing at a gap's ends.
            made_up = np.zeros_like(data)
            made_up[trusted] = self._noise(trusted, self.head_roots, first, length)
            made_up[trusted] += kriging.offsets[trusted, None]
            gaps, filled = marked & kriging.trusted[:, None], made_up.copy()
            kriging.rebuild(filled, gaps, gaps, first - origin)
            data[trusted] += self.span_sizes[:, None] * (made_up - filled)[trusted]
        for row, addition in zip(others.tolist(), added, strict=True):
            if marked[row].any():
                change = np.zeros(length)
                join_at_ends(kriging, row, change, addition, marked[row])
                data[row] += change

    def _scaling(self, data: np.ndarray, first: int) -> np.ndarray:
        """Return what scaling adds to the other channels, against the mean of the trusted ones."""
        kriging, others = self.kriging, ~self.kriging.trusted
        if not others.any():
            return np.empty((0, data.shape[1]))
        own = data[others] - (kriging.trusted / kriging.trusted.sum()) @ data
        padded, inside = stft.pad(own, first, kriging.frame, np.arange(len(own)))
        weights = self.gains[..., None] * np.eye(len(own))
        return stft.predict(weights, padded, kriging.frame, kriging.edges)[:, inside]

    def _noise(self, rows: np.ndarray, roots: np.ndarray, first: int, length: int) -> np.ndarray:
        kriging = self.kriging
        names = [kriging.sensors.names[row] for row in rows]
        bounds = first, first + length
        return noise.coloured(self.key, names, bounds, roots, kriging.edges, kriging.bin_shares)


def _lack_in_spans(kriging: Kriging, precision: np.ndarray) -> np.ndarray:
    """Return [trusted] the share of kriging's miss by which another model's spans are too quiet."""
    if precision is kriging.precision:
        return np.ones(kriging.trusted.sum())
    measured = kriging.measured[kriging.scored]
    weights = np.eye(measured.shape[1]) - precision / diagonal(precision)[..., None]
    written = (weights @ measured * weights).sum(axis=2)
    missed = left_out(kriging.precision[kriging.scored], measured)
    return ((diagonal(measured) - written) / missed).clip(0, 1).mean(axis=0)
