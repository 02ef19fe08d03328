"""ZUNA's windows: where they lie in a recording, and how interpolated samples become tokens.

A window's onset and length count samples at 256 Hz, from the start of its segment's extent.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from nasion import spans
from nasion.dsp import Piece, sample_at, without_lines
from nasion.options import WindowOptions
from nasion.repair import RepairedSegment, SpatialFit, band_scaling
from nasion.zuna import recipes
from nasion.zuna.electrodes import WindowChannels
from nasion.zuna.recipes import SFREQ, TOKEN, WINDOW, TrainingRecipe

#: What ZUNA1.1 sees on either side of a short span.
CONTEXT_SECONDS = 1
#: A repair's windows overlap by so many samples, 0.25 s, over which one fades into the next.
OVERLAP = 2 * TOKEN
STRIDE = WINDOW - OVERLAP
#: A channel's variance is scaled up for its marked share, but as if at least this much were left.
MIN_UNMARKED_SHARE = 0.1


class Placement(NamedTuple):
    """Where one window lies."""

    number: int
    onset: int
    length: int


class RepairWindow(NamedTuple):
    """A window, and its share in the samples from `start` on, at the recording's own rate."""

    placement: Placement
    start: int
    share: np.ndarray  # (n_times,), from 0 to 1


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
    recipe: TrainingRecipe,
    extent: Piece,
    covered: tuple[int, int],
    sfreq: float,
    wanted: np.ndarray,
    rebuilt: np.ndarray,
) -> Iterator[RepairWindow]:
    """Yield the windows that a segment needs for the spans that it has `rebuilt`.

    Windows overlap on a grid over the samples `covered`, and their shares add up to 1 everywhere.
    Each is placed by all the spans `wanted` in it, the segment's or not, so two segments that need
    the same window compute the same.
    """
    total, step = length_at_256(extent, sfreq), SFREQ / sfreq
    origin = math.floor((covered[0] - extent[0]) * step)
    length = math.floor((covered[1] - 1 - covered[0]) * step) + 1
    last = max(0, math.ceil((length - WINDOW) / STRIDE))
    low, high = (np.array([rebuilt[:, 1].min(), rebuilt[:, 2].max()]) - extent[0]) * step - origin
    for number in range(max(0, int(low // STRIDE) - 1), min(last, int(high // STRIDE)) + 1):
        onset = origin + number * STRIDE
        start = sample_at(extent, onset / SFREQ, sfreq)
        stop = covered[1] if number == last else sample_at(extent, (onset + WINDOW) / SFREQ, sfreq)
        if not len(own := spans.clip(rebuilt, start, stop)):
            continue
        samples = np.arange(own[:, 1].min(), own[:, 2].max())
        within = (samples - extent[0]) * step - onset
        share = np.ones(len(samples))
        if number > 0:
            share *= _fade_in(within)
        if number < last:
            share *= _fade_in(WINDOW - within)
        touched = spans_at_256(spans.clip(wanted, start, stop), extent[0], sfreq)
        yield RepairWindow(_place(recipe, number, onset, touched, total), int(samples[0]), share)


def _fade_in(samples: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * (samples / OVERLAP).clip(0, 1)) ** 2


def _place(
    recipe: TrainingRecipe, number: int, onset: int, touched: np.ndarray, total: int
) -> Placement:
    """A network that takes any length gets a shorter window around a short span."""
    length = WINDOW
    if recipe.any_length:
        first = max(0, touched[:, 1].min() // TOKEN * TOKEN - CONTEXT_SECONDS * SFREQ)
        needed = _whole_tokens(touched[:, 2].max() + CONTEXT_SECONDS * SFREQ - first)
        if needed < WINDOW:
            onset, length = int(first), needed
        length = min(length, _whole_tokens(total))
    return Placement(number, max(0, min(onset, total - length)), length)


def _whole_tokens(samples: int) -> int:
    return math.ceil(samples / TOKEN) * TOKEN


class Tokeniser:
    """An interpolated segment as ZUNA sees it: at 256 Hz, high-passed and average-referenced.

    Parameters
    ----------
    deviation : float
        The standard deviation of the whole recording in volts, for a recipe that scales by it.
    lines : tuple of float
        The frequencies of mains hum to remove, in Hz.

    Attributes
    ----------
    volts, marked : array, shape (n_electrodes, n_times)
        From the extent's sample number `first` on, at 256 Hz.
    """

    def __init__(
        self,
        recipe: TrainingRecipe,
        filled: RepairedSegment,
        spatial: SpatialFit,
        electrodes: WindowChannels,
        deviation: float,
        lines: tuple[float, ...] = (),
    ) -> None:
        self.recipe, self.spatial, self.deviation = recipe, spatial, deviation
        self.electrodes, self.origin = electrodes, filled.segment.extent[0]
        sfreq, data = spatial.sensors.sfreq, filled.data
        step, offset = sfreq / SFREQ, filled.first - self.origin
        self.first = math.ceil(offset / step)
        stop = length_at_256((self.origin, filled.first + data.shape[1]), sfreq)
        resampled = recipes.resample(data, self.first * step - offset, step, stop - self.first)
        touched = spans.shift(spans_at_256(filled.marked, self.origin, sfreq), -self.first)
        self._marked_channels = spans.to_mask(touched, resampled.shape)
        self.marked = electrodes.lost(self._marked_channels)
        if lines:
            resampled = without_lines(resampled, SFREQ, lines, self._marked_channels)
        self.volts = recipes.highpass(electrodes.from_channels @ resampled)

    def tokenise(
        self, window: Placement, padding: Literal["constant", "reflect"]
    ) -> tuple[Tokenised, np.ndarray]:
        """Return the window, and the centred volts that it held before tokens were dropped.

        A token is dropped, that is set to zero, if any of its samples is marked.
        """
        times = self._times(window)
        volts, marked = self.volts[:, times], self.marked[:, times]
        real, mean = volts.shape[1], volts.mean(axis=1)
        scale = self.recipe.scale(self._variance(times), self.deviation)
        widths = ((0, 0), (0, window.length - real))
        centred = np.pad(volts - mean[:, None], widths, padding)
        dropped = np.pad(marked, widths, padding).reshape(len(volts), -1, TOKEN).max(axis=2)
        onset = self.origin / self.spatial.sensors.sfreq + window.onset / SFREQ
        tokens = self.recipe.tokens(centred, scale, dropped)
        tok_idx = self.recipe.tok_idx(self.electrodes.positions, dropped.shape[1])
        return Tokenised(window.number, onset, tokens, tok_idx, dropped, real, mean, scale), centred

    def gains(self, window: Placement, rows: np.ndarray) -> np.ndarray:
        """Return kriging's scaling (n_bands, n_rows, n_rows) of some electrodes in a window.

        A gap of under half the window is mostly known from its two ends, and is not scaled.
        """
        missing = self._marked_channels[:, self._times(window)].mean(axis=1) > 1 / 2
        lost = self.electrodes.lost(missing)
        gains = np.tile(np.eye(len(lost)), (len(self.spatial.scalable_), 1, 1))
        if lost.any():
            scaling, own = band_scaling(self.spatial, missing), np.flatnonzero(lost)
            gains[:, own[:, None], own] = self.electrodes.gains(scaling, missing, lost)
        return gains[:, rows[:, None], rows]

    def _times(self, window: Placement) -> slice:
        return slice(window.onset - self.first, window.onset - self.first + window.length)

    def _variance(self, times: slice) -> np.ndarray:
        """Estimate each electrode's true variance, in V².

        An interpolation has less variance than the signal that it estimates, by its own expected
        squared error. So: var(true) = var(interpolated) + marked share * error variance.
        """
        variance, share = self.volts[:, times].var(axis=1), self.marked[:, times].mean(axis=1)
        if not self.recipe.per_channel or not share.any():
            return variance
        if (missing := np.asarray(self._marked_channels[:, times].any(axis=1))).all():
            return variance / np.maximum(1 - share, MIN_UNMARKED_SHARE)
        return variance + share * self.electrodes.variances(self.spatial.error_variance(missing))
