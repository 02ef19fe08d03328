"""ZUNA's windows: where they lie in a recording, and how interpolated samples become tokens.

A window's onset and length count samples at 256 Hz, from the start of its segment's extent.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from nasion import spans
from nasion.dsp import Piece, Segment, sample_at
from nasion.options import WindowOptions
from nasion.zuna import recipes
from nasion.zuna.recipes import SFREQ, TOKEN, WINDOW, WINDOW_SECONDS, TrainingRecipe

if TYPE_CHECKING:
    from nasion.repair import RepairedSegment, SpatialFit

#: What ZUNA1.1 sees on either side of a short span.
CONTEXT_SECONDS = 1
#: A channel's variance is scaled up for its marked share, but as if at least this much were left.
MIN_UNMARKED_SHARE = 0.1


class Placement(NamedTuple):
    """Where one window lies."""

    number: int
    onset: int
    length: int


class Tokenised(NamedTuple):
    """One window as the network takes it."""

    number: int
    onset: float  # seconds from the recording's first sample
    tokens: np.ndarray  # float32 (n_channels * n_steps, 32)
    tok_idx: np.ndarray  # int32 (n_channels * n_steps, 4)
    dropped: np.ndarray  # bool (n_channels, n_steps)
    real: int  # how many samples are data; the rest is padding
    mean: np.ndarray  # (n_channels,), in volts
    scale: np.ndarray  # (n_channels,), in volts


def length_at_256(extent: Piece, sfreq: float) -> int:
    return max(1, round((extent[1] - extent[0]) * SFREQ / sfreq))


def spans_at_256(marked: np.ndarray, origin: int, sfreq: float) -> np.ndarray:
    """Return the samples at 256 Hz that some spans at the recording's own rate touch."""
    start, stop = ((marked[:, 1:] - origin) / (sfreq / SFREQ)).T
    return np.column_stack([marked[:, 0], np.floor(start), np.ceil(stop)]).astype(np.int64)


def place_windows(
    total: int, recipe: TrainingRecipe, options: WindowOptions
) -> list[tuple[int, int]]:
    """Return the onset and the length of each window of a dataset, in `total` samples."""
    windows: list[tuple[int, int]] = []
    while (onset := round(len(windows) * options.stride * SFREQ)) + WINDOW <= total:
        windows.append((onset, WINDOW))
    covered = windows[-1][0] + WINDOW if windows else 0
    if max(onset, covered) < total:
        if options.tail == "pad":
            windows.append((onset, WINDOW))
        elif options.tail == "recipe" and recipe.any_length and total - onset >= TOKEN:
            windows.append((onset, (total - onset) // TOKEN * TOKEN))
    return windows


def repair_windows(
    recipe: TrainingRecipe, segment: Segment, sfreq: float, rebuilt: np.ndarray
) -> Iterator[tuple[int, int, Placement]]:
    """For each 5 s of a segment with samples to rebuild, yield their bounds and a window over them.

    A network that takes any length gets a shorter window around a short span.
    """
    extent = segment.extent
    total = length_at_256(extent, sfreq)
    number = round((segment.start - extent[0]) / sfreq / WINDOW_SECONDS)
    while (start := sample_at(extent, number * WINDOW_SECONDS, sfreq)) < segment.stop:
        work = spans.clip(rebuilt, start, sample_at(extent, (number + 1) * WINDOW_SECONDS, sfreq))
        if len(work):
            onset, length = number * WINDOW, WINDOW
            if recipe.any_length:
                touched = spans_at_256(work, extent[0], sfreq)
                first = max(0, touched[:, 1].min() // TOKEN * TOKEN - CONTEXT_SECONDS * SFREQ)
                needed = _whole_tokens(touched[:, 2].max() + CONTEXT_SECONDS * SFREQ - first)
                if needed < WINDOW:
                    onset, length = int(first), needed
                length = min(length, _whole_tokens(total))
            window = Placement(number, max(0, min(onset, total - length)), length)
            yield int(work[:, 1].min()), int(work[:, 2].max()), window
        number += 1


def _whole_tokens(samples: int) -> int:
    return math.ceil(samples / TOKEN) * TOKEN


class Tokeniser:
    """An interpolated segment as ZUNA sees it: at 256 Hz, high-passed and average-referenced.

    Parameters
    ----------
    n_recorded : int
        The rows that make the average. Later ones are added electrodes.
    deviation : float
        The standard deviation of the whole recording in volts, for a recipe that scales by it.

    Attributes
    ----------
    volts, marked : array, shape (n_channels, n_times)
        From the extent's sample number `first` on, at 256 Hz.
    """

    def __init__(
        self,
        recipe: TrainingRecipe,
        filled: "RepairedSegment",
        spatial: "SpatialFit",
        n_recorded: int,
        deviation: float,
    ) -> None:
        self.recipe, self.spatial, self.deviation = recipe, spatial, deviation
        self.origin = filled.segment.extent[0]
        sfreq, data = spatial.sensors.sfreq, filled.data
        step, offset = sfreq / SFREQ, filled.first - self.origin
        self.first = math.ceil(offset / step)
        stop = length_at_256((self.origin, filled.first + data.shape[1]), sfreq)
        resampled = recipes.resample(data, self.first * step - offset, step, stop - self.first)
        self.volts = recipes.highpass(resampled)
        self.volts -= self.volts[:n_recorded].mean(axis=0)
        touched = spans.shift(spans_at_256(filled.marked, self.origin, sfreq), -self.first)
        self.marked = spans.to_mask(touched, self.volts.shape)

    def tokenise(
        self, window: Placement, padding: Literal["constant", "reflect"]
    ) -> tuple[Tokenised, np.ndarray]:
        """Return the window, and the centred volts that it held before tokens were dropped.

        A token is dropped, that is set to zero, if any of its samples is marked.
        """
        start, sensors = window.onset - self.first, self.spatial.sensors
        volts, marked = (x[:, start : start + window.length] for x in (self.volts, self.marked))
        real, mean = volts.shape[1], volts.mean(axis=1)
        scale = self.recipe.scale(self._variance(volts, marked), self.deviation)
        widths = ((0, 0), (0, window.length - real))
        centred = np.pad(volts - mean[:, None], widths, padding)
        dropped = np.pad(marked, widths, padding).reshape(len(volts), -1, TOKEN).max(axis=2)
        onset = self.origin / sensors.sfreq + window.onset / SFREQ
        tokens = self.recipe.tokens(centred, scale, dropped)
        tok_idx = self.recipe.tok_idx(sensors.positions, dropped.shape[1])
        return Tokenised(window.number, onset, tokens, tok_idx, dropped, real, mean, scale), centred

    def _variance(self, volts: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Estimate each channel's true variance, in V².

        An interpolation has less variance than the signal that it estimates, by its own expected
        squared error. So: var(true) = var(interpolated) + marked share * error variance.
        """
        variance, share = volts.var(axis=1), marked.mean(axis=1)
        missing = share > 0
        if not self.recipe.per_channel or not missing.any():
            return variance
        if missing.all():
            return variance / np.maximum(1 - share, MIN_UNMARKED_SHARE)
        return variance + share * np.where(missing, self.spatial.error_variance(missing), 0)
