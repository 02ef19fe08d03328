"""A filled segment as ZUNA sees it: at 256 Hz, high-passed, referenced and cut into tokens."""

import math
from typing import Literal

import numpy as np

from nasion import spans
from nasion.models.base import Scalp, Tokenised
from nasion.models.zuna.windows import Window, length_at_256, spans_at_256
from nasion.repair import RepairedSegment
from nasion.zuna import filters
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import TOKEN, Recipe

LEAST_SEEN = 0.1  # share of a window, below which its variance is not scaled up any further


class View:
    """`volts` and `marked` at 256 Hz, from the extent's sample number `first` on."""

    def __init__(self, recipe: Recipe, scalp: Scalp, filled: RepairedSegment) -> None:
        self.recipe, self.scalp, self.origin = recipe, scalp, filled.segment.extent[0]
        self.sensors = scalp.spatial.sensors
        sfreq, data = self.sensors.sfreq, filled.data
        step, offset = sfreq / SFREQ, filled.first - self.origin
        self.first = math.ceil(offset / step)
        stop = length_at_256((self.origin, filled.first + data.shape[1]), sfreq)
        resampled = filters.resample(data, self.first * step - offset, step, stop - self.first)
        self.volts = filters.highpass(resampled)
        self.volts -= self.volts[: scalp.n_recorded].mean(axis=0)
        touched = spans.shift(spans_at_256(filled.marked, self.origin, sfreq), -self.first)
        self.marked = spans.to_mask(touched, self.volts.shape)

    def tokenise(
        self, window: Window, padding: Literal["constant", "reflect"]
    ) -> tuple[Tokenised, np.ndarray]:
        """Return the window, and the centred volts that it held before tokens were dropped."""
        start = window.onset - self.first
        volts, marked = (x[:, start : start + window.length] for x in (self.volts, self.marked))
        real, mean = volts.shape[1], volts.mean(axis=1)
        scale = self.recipe.scale(self._variance(volts, marked), self.scalp.deviation)
        widths = ((0, 0), (0, window.length - real))
        centred = np.pad(volts - mean[:, None], widths, padding)
        dropped = np.pad(marked, widths, padding).reshape(len(volts), -1, TOKEN).max(axis=2)
        onset = self.origin / self.sensors.sfreq + window.onset / SFREQ
        tokens = self.recipe.tokens(centred, scale, dropped)
        tok_idx = self.recipe.tok_idx(self.sensors.positions, dropped.shape[1])
        return Tokenised(window.number, onset, tokens, tok_idx, dropped, real, mean, scale), centred

    def _variance(self, volts: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """A fill is smaller than the signal that it estimates, by its own expected error."""
        variance, share = volts.var(axis=1), marked.mean(axis=1)
        missing = share > 0
        if not self.recipe.per_channel or not missing.any():
            return variance
        if missing.all():
            return variance / np.maximum(1 - share, LEAST_SEEN)
        expected = self.scalp.spatial.error_variance(missing)
        return variance + share * np.where(missing, expected, 0)
