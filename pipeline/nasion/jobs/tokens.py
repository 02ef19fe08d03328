"""A filled stretch as ZUNA sees it: which windows to cut, and each one's row of the epoch batch."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nasion import spans
from nasion.datasets.windows import epoch_row
from nasion.jobs import segments
from nasion.jobs.plan import Plan
from nasion.jobs.segments import Segment, Window
from nasion.options import WindowOptions
from nasion.zuna import filters
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import TOKEN, WINDOW, WINDOW_SECONDS

CONTEXT_SECONDS = 1  # what ZUNA1.1 sees on either side of a short span


class Epoch(NamedTuple):
    row: dict[str, Any]
    centred: np.ndarray
    scale: np.ndarray


class View:
    """`volts` and `marked` at 256 Hz, from the extent's sample number `first` on."""

    def __init__(
        self, plan: Plan, segment: Segment, first: int, data: np.ndarray, marked: np.ndarray
    ) -> None:
        assert plan.model.recipe
        self.plan, self.recipe, self.origin = plan, plan.model.recipe, segment.extent[0]
        self.end = segment.piece[1] / plan.sensors.sfreq  # a last 256 Hz sample can reach past it
        step, offset = plan.sensors.sfreq / SFREQ, first - self.origin
        self.first = math.ceil(offset / step)
        stop = segments.at_256((self.origin, first + data.shape[1]), plan.sensors.sfreq)
        resampled = filters.resample(data, self.first * step - offset, step, stop - self.first)
        self.volts = filters.highpass(resampled)
        self.volts -= self.volts[: plan.n_recorded].mean(axis=0)
        touched = spans.shift(_at_256(marked, self.origin, step), -self.first)
        self.marked = spans.to_mask(touched, self.volts.shape)

    def epoch(self, window: Window) -> Epoch:
        plan, start = self.plan, window.onset - self.first
        volts, marked = (x[:, start : start + window.length] for x in (self.volts, self.marked))
        real = volts.shape[1]
        mean = volts.mean(axis=1)
        scale = self.recipe.scale(self._variance(volts, marked), plan.deviation)
        # A dataset's padding is empty. In a repair zeros would ask the model to fill them in.
        mode: Any = "constant" if isinstance(plan.options, WindowOptions) else "reflect"
        padding = ((0, 0), (0, window.length - real))
        centred = np.pad(volts - mean[:, None], padding, mode)
        dropped = np.pad(marked, padding, mode).reshape(len(volts), -1, TOKEN).max(axis=2)
        onset = self.origin / plan.sensors.sfreq + window.onset / SFREQ
        tokens = self.recipe.tokens(centred, scale, dropped)
        row = epoch_row(self.recipe, tokens, dropped, plan.sensors.positions, real) | {
            "window": window.number,
            "onset": onset,
            "channels": plan.sensors.names,
            "mean": mean.astype(np.float32),
            "scale": scale.astype(np.float32),
            "annotations": _overlapping(plan, onset, min(onset + real / SFREQ, self.end)),
        }
        return Epoch(row, centred, scale)

    def _variance(self, volts: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """A fill is smaller than the signal that it estimates, by its own expected error."""
        variance, share = volts.var(axis=1), marked.mean(axis=1)
        missing = share > 0
        if not self.recipe.per_channel or not missing.any():
            return variance
        if missing.all():
            return variance / np.maximum(1 - share, 0.1)
        return variance + share * np.where(missing, self.plan.kriging.expected(missing).variance, 0)


def repair_windows(
    plan: Plan, segment: Segment, rebuilt: np.ndarray
) -> Iterator[tuple[int, int, Window]]:
    """For each 5 s slot with work in it, yield the bounds of that work and a window over it."""
    assert plan.model.recipe
    sfreq, extent = plan.sensors.sfreq, segment.extent
    total = segments.at_256(extent, sfreq)
    slot = round((segment.start - extent[0]) / sfreq / WINDOW_SECONDS)
    while (start := segments.slot_start(extent, slot, sfreq)) < segment.stop:
        work = spans.clip(rebuilt, start, segments.slot_start(extent, slot + 1, sfreq))
        if len(work):
            onset, length = slot * WINDOW, WINDOW
            if plan.model.recipe.any_length:
                touched = _at_256(work, extent[0], sfreq / SFREQ)
                first = max(0, touched[:, 1].min() // TOKEN * TOKEN - CONTEXT_SECONDS * SFREQ)
                needed = _whole_tokens(touched[:, 2].max() + CONTEXT_SECONDS * SFREQ - first)
                if needed < WINDOW:
                    onset, length = int(first), needed
                length = min(length, _whole_tokens(total))
            window = Window(slot, max(0, min(onset, total - length)), length)
            yield int(work[:, 1].min()), int(work[:, 2].max()), window
        slot += 1


def _whole_tokens(samples: int) -> int:
    return math.ceil(samples / TOKEN) * TOKEN


def _at_256(cells: np.ndarray, origin: int, step: float) -> np.ndarray:
    """Return the 256 Hz samples that runs at the recording's own rate touch."""
    start, stop = ((cells[:, 1:] - origin) / step).T
    return np.column_stack([cells[:, 0], np.floor(start), np.ceil(stop)]).astype(np.int64)


def _overlapping(plan: Plan, start: float, stop: float) -> list[dict[str, Any]]:
    onsets, ends = plan.annotation_bounds.T
    inside = (onsets < stop - 1e-9) & ((ends > start + 1e-9) | (onsets >= start - 1e-9))
    return [
        {"onset": onset, "duration": end - onset, "description": description}
        for onset, end, description in (plan.annotations[k] for k in np.flatnonzero(inside))
    ]
