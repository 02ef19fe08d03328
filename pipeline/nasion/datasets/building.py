"""The rows of a table of windows, from a recording or from a batch of zuna-rs.

The jobs `preprocess` and `embed` decide where this runs. Each source of windows here has
`segments`, and `rows(segment)`, which returns that segment's windows as one Arrow batch.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets import zuna_rs
from nasion.datasets.windows import (
    fif_info,
    rejects,
    to_batch,
    window_row,
    window_schema,
)
from nasion.dsp import Segment, segment_seconds
from nasion.errors import InputError, ModelError
from nasion.options import Options, WindowOptions
from nasion.recording import Recording, reading
from nasion.repair import Repairer
from nasion.zuna.recipes import SFREQ, TOKEN, WINDOW, WINDOW_SECONDS
from nasion.zuna.refiner import Refiner
from nasion.zuna.windows import Placement, Tokenised, length_at_256, place_windows

ROUNDING_SECONDS = 1e-9
#: The only options that can apply to a batch of zuna-rs.
BATCH_OPTIONS = ("model", "pool", "latents")
#: The standard deviations that a normalised window may have. It should be about 0.1.
PLAUSIBLE_DEVIATION = (1e-3, 2)


def describe_recording(recording: Recording) -> dict[str, Any]:
    """Return zuna-rs's FifInfo."""
    sfreq = recording.sfreq
    whole_windows = sum(length_at_256(piece, sfreq) // WINDOW for piece in recording.pieces)
    return fif_info(recording.names, recording.positions, sfreq, recording.n_times, whole_windows)


def require_windows(recording: Recording, refiner: Refiner, options: WindowOptions) -> None:
    """Refuse a recording that has too many channels, or is too short for one window."""
    refiner.require_room(len(recording.names))
    longest = max(length_at_256(piece, recording.sfreq) for piece in recording.pieces)
    if longest < WINDOW and not place_windows(longest, refiner.recipe, options):
        raise InputError(
            f"The recording's longest stretch, {longest / SFREQ:.4g} s, gives no window of "
            f"{WINDOW_SECONDS} s: use tail=pad."
        )


class _WindowGroup(NamedTuple):
    segment: Segment
    windows: list[Placement]


class RecordingWindows:
    """A recording's windows. `repairer` fills marked samples, whose tokens are then dropped.

    A window is `bad` if it overlaps the `rejected` times (n, 2), in samples.
    """

    def __init__(
        self,
        recording: Recording,
        repairer: Repairer,
        refiner: Refiner,
        options: WindowOptions,
        rejected: np.ndarray,
    ) -> None:
        require_windows(recording, refiner, options)
        self.repairer, self.refiner = repairer, refiner
        self._rejected = rejected / recording.sfreq
        self.segments = _group_windows(recording, refiner, options)
        self.count = sum(len(group.windows) for group in self.segments)
        assert refiner.electrodes
        shown = refiner.electrodes
        info = fif_info(
            shown.names, shown.positions, recording.sfreq, recording.n_times, self.count
        )
        self.schema = window_schema(info, refiner.version)
        self.options = recording.describe_options(options)
        self._annotations = recording.annotations  # start and stop in seconds, and description
        self._bounds = np.array([one[:2] for one in self._annotations]).reshape(-1, 2)
        self.descriptions = sorted({description for _, _, description in self._annotations})

    def rows(self, group: _WindowGroup) -> pa.RecordBatch:
        segment, spatial = group.segment, self.repairer.spatial
        sfreq = spatial.sensors.sfreq
        filled = self.repairer.mend(segment, *self.refiner.filter_margins(sfreq))
        signal = self.repairer.signal
        made = spans.clip(spans.shift(signal.unmeasured, -signal.delays), *filled.bounds)
        filled = filled._replace(marked=spans.merge(filled.marked, made))  # by an earlier repair
        tokeniser = self.refiner.tokeniser(filled, spatial)
        end = segment.piece[1] / sfreq  # a last sample at 256 Hz can reach past it
        rows = []
        for placement in group.windows:
            window, _ = tokeniser.tokenise(placement, "constant")  # a dataset's padding is empty
            stop = min(window.onset + window.real / SFREQ, end)
            annotations = self._overlapping(window.onset, stop)
            starts, stops = self._rejected.T
            bad = (starts < stop - ROUNDING_SECONDS) & (stops > window.onset + ROUNDING_SECONDS)
            instants = [x for x in annotations if not x["duration"] and rejects(x["description"])]
            row = window_row(window, tokeniser.electrodes.names, tokeniser.electrodes.positions)
            rows.append(row | {"annotations": annotations, "bad": bool(bad.any() or instants)})
        return to_batch(rows, self.schema)

    def _overlapping(self, start: float, stop: float) -> list[dict[str, Any]]:
        onsets, ends = self._bounds.T
        after_start = (ends > start + ROUNDING_SECONDS) | (onsets >= start - ROUNDING_SECONDS)
        inside = np.flatnonzero((onsets < stop - ROUNDING_SECONDS) & after_start)
        return [
            {"onset": onset, "duration": end - onset, "description": description}
            for onset, end, description in (self._annotations[index] for index in inside)
        ]


def _group_windows(
    recording: Recording, refiner: Refiner, options: WindowOptions
) -> list[_WindowGroup]:
    """Place every window, and give each segment as many as fit its usual length."""
    sfreq = recording.sfreq
    size = segment_seconds(len(recording.names), sfreq) // WINDOW_SECONDS
    size = max(1, round(size * min(1, WINDOW_SECONDS / options.stride)))
    groups, total = [], 0
    for piece in recording.pieces:
        placed = place_windows(length_at_256(piece, sfreq), refiner.recipe, options)
        windows = [Placement(number, *window) for number, window in enumerate(placed, total)]
        total += len(windows)
        for first in range(0, len(windows), size):
            own = windows[first : first + size]
            start = piece[0] + math.floor(own[0].onset * sfreq / SFREQ)
            stop = piece[0] + math.ceil((own[-1].onset + WINDOW) * sfreq / SFREQ)
            groups.append(_WindowGroup(Segment(piece, piece, start, min(stop, piece[1])), own))
    return groups


class BatchWindows:
    """The windows of a zuna-rs batch, which are already cut and normalised.

    They count as laid end to end. `locate` returns the file's path, in whichever process calls it.
    Without a `refiner`, only the header can be used.
    """

    def __init__(
        self, locate: Callable[[], Path], refiner: Refiner | None, options: Options
    ) -> None:
        self._locate, self.refiner = locate, refiner
        with reading(path := locate()):
            self._batch = zuna_rs.open_batch(path)
            for name in options.model_dump(exclude_defaults=True):
                if name not in BATCH_OPTIONS:
                    raise InputError(
                        f"Option {name} cannot apply to a zuna-rs batch, whose windows are already "
                        "cut and normalised: leave it out, or embed the recording itself."
                    )
            eeg, positions = self._batch.read(path, 0)
        self.count, self.n_channels = len(self._batch.eeg), self._batch.n_channels
        self.measured_channels = int(eeg.any(axis=1).sum())
        self.info = fif_info(
            _numbered(positions), positions, SFREQ, self.count * WINDOW, self.count
        )
        size = segment_seconds(self.n_channels, SFREQ) // WINDOW_SECONDS
        self.segments = [range(self.count)[at : at + size] for at in range(0, self.count, size)]

        self.options = options.model_dump(mode="json")
        self.descriptions: list[str] = []  # a batch has no annotations
        self.warnings = []
        least, most = PLAUSIBLE_DEVIATION
        if (deviation := eeg.std(dtype=float)) and not least < deviation < most:
            self.warnings.append(
                f"eeg_0 has a standard deviation of {deviation:.2g}, and ZUNA expects about 0.1. "
                "Check that the batch was z-scored and divided by 10."
            )
        if refiner:
            refiner.require_room(self.n_channels)
            self.warnings += _compare_recipes(path.name, self._batch.recipe, refiner.version)

    def rows(self, windows: range) -> pa.RecordBatch:
        assert self.refiner
        path, rows = self._locate(), []
        for number in windows:
            eeg, positions = self._batch.read(path, number)
            window = Tokenised(
                number=number,
                onset=number * WINDOW_SECONDS,
                tokens=eeg.reshape(-1, TOKEN),
                tok_idx=self.refiner.recipe.tok_idx(positions, WINDOW // TOKEN),
                dropped=np.count_nonzero(eeg.reshape(len(eeg), -1, TOKEN), axis=2) == 0,
                real=WINDOW,
                mean=(unknown := np.full(len(eeg), np.nan)),
                scale=unknown,
            )
            rows.append(window_row(window, _numbered(positions), positions))
        return to_batch(rows, window_schema(self.info, self.refiner.version))


def _compare_recipes(name: str, made_for: str | None, version: str) -> list[str]:
    """A batch was normalised for one version of ZUNA, and the other fails on it silently."""
    if made_for and made_for != version:
        raise ModelError(
            f"{name} was normalised for {made_for!r:.40}, and the model is a "
            f"{version}: name a model of that version."
        )
    if made_for or version == "zuna1":
        return []
    return [
        f"zuna-rs normalises its batches for zuna1, and the model is a {version}, so "
        "the latents may be poor. Use model=zuna1, or embed the recording itself."
    ]


def _numbered(positions: np.ndarray) -> list[str]:
    return [str(row) for row in range(len(positions))]
