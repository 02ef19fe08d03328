"""From recordings to what fits a screen. The report and the web page both draw from this."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import scipy

from nasion.datasets import found_in
from nasion.executors import RESULT, Workspace
from nasion.jobs import StoredCells
from nasion.recording import RebuiltSamples, Recording
from nasion.summary import Summary

STATES = ("sound", "mended in a band", "mended", "doubtful", "broken", "loud", "lost", "rejected")
Filter = Literal["none", "drift", "band"]
MOST_CELLS = 2**21  # of one read
LOWEST, HIGHEST = 0.5, 35.0  # Hz
SETTLING_SECONDS = 3
OUTLINE = np.radians(115)  # from the crown: just below the lowest ring of the 10-20 system


class Excerpt(NamedTuple):
    """A stretch. `after` and `rebuilt` hold only the `rows` that a repair touched."""

    before: np.ndarray
    rows: list[int]
    after: np.ndarray
    rebuilt: np.ndarray  # bool


def longest_read(recording: Recording) -> int:
    return max(1, MOST_CELLS // len(recording.names))


def cells_so_far(workspace: Workspace, known: dict[int, tuple[int, int]]) -> StoredCells:
    """What a job has rebuilt, even as it runs. `known` keeps its segments' bounds for next time."""
    stored = workspace.stored(RESULT)
    bounds = np.zeros((max(stored, default=0) + 1, 2), np.int64)
    for number in stored:
        if number not in known:
            rebuilt = found_in(workspace.load(RESULT, number)).rebuilt
            known[number] = (rebuilt[:, 1].min(), rebuilt[:, 2].max()) if len(rebuilt) else (0, 0)
        bounds[number] = known[number]
    return StoredCells(workspace, bounds)


def excerpt(
    recording: Recording,
    cells: RebuiltSamples | None,
    start: int,
    stop: int,
    filter: Filter = "none",
) -> Excerpt:
    """In µV. It reads margins for the filter, so that neighbouring excerpts meet without a step."""
    first, last = with_margins(recording, start, stop, filter)
    before, rows, after, rebuilt = in_volts(recording, cells, first, last)
    data = for_display(np.concatenate([before, after]), recording, first, filter)
    kept = slice(start - first, stop - first)
    return Excerpt(data[: len(before), kept], rows, data[len(before) :, kept], rebuilt[:, kept])


def with_margins(recording: Recording, start: int, stop: int, filter: Filter) -> tuple[int, int]:
    margin = min(round(SETTLING_SECONDS * recording.sfreq), longest_read(recording) // 2)
    margin *= filter != "none"
    return max(0, start - margin), min(recording.n_times, stop + margin)


def in_volts(recording: Recording, cells: RebuiltSamples | None, first: int, last: int) -> Excerpt:
    before = recording.read(first, last)
    found = list(cells(first, last)) if cells else []
    rows = sorted({row for row, _, _ in found})
    after, places = before[rows], {row: place for place, row in enumerate(rows)}
    rebuilt = np.zeros(after.shape, bool)
    for row, at, samples in found:
        where = places[row], slice(at - first, at - first + len(samples))
        after[where], rebuilt[where] = samples, True
    return Excerpt(before, rows, after, rebuilt)


def for_display(data: np.ndarray, recording: Recording, first: int, filter: Filter) -> np.ndarray:
    """Turn volts from sample `first` on into filtered µV, in place."""
    data[~(np.abs(data) < 1e6)] = np.nan  # also what is too large to be volts, or to draw
    data *= 1e6
    if filter != "none":
        last = first + data.shape[1]
        cuts = [edge - first for piece in recording.pieces for edge in piece if first < edge < last]
        _filter(data, recording.sfreq, filter, sorted({0, *cuts, last - first}))
    return data


def extremes(data: np.ndarray, step: int) -> np.ndarray:
    """Keep the lowest and highest of every `step` samples, in their order: [rows, columns, 2]."""
    columns = in_columns(data, step)
    missing = np.isnan(columns)
    low = np.where(missing, np.inf, columns).argmin(axis=2)
    high = np.where(missing, -np.inf, columns).argmax(axis=2)
    return np.take_along_axis(columns, np.sort(np.stack([low, high], axis=2)), axis=2)


def in_columns(data: np.ndarray, step: int) -> np.ndarray:
    """Return [rows, columns, step]. The last sample fills the last column up."""
    count = -(-data.shape[1] // step)
    padded = np.pad(data, [(0, 0), (0, count * step - data.shape[1])], mode="edge")
    return padded.reshape(len(data), count, step)


def from_above(recording: Recording) -> np.ndarray:
    """Return each channel's place on a map of the head: nose up, and the outline at radius 1."""
    return _flattened(recording.positions - recording.origin)


def bipolar_lines(recording: Recording) -> dict[str, list[list[float]]]:
    """Return the places of the two electrodes of each bipolar channel, as `from_above` does."""
    if (wiring := recording.wiring) is None:
        return {}
    places = _flattened(wiring.positions - recording.origin)
    ends = (abs(wiring.matrix) == 1) & ~wiring.is_reference
    pairs = zip(recording.names, ends, strict=True)
    return {name: places[own].tolist() for name, own in pairs if own.sum() == 2}


def _flattened(positions: np.ndarray) -> np.ndarray:
    x, y, z = positions.T
    radius, angle = np.arctan2(np.hypot(x, y), z) / OUTLINE, np.arctan2(y, x)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def states(summary: Summary, names: list[str], n_times: int, n_columns: int) -> np.ndarray:
    """Return the map of channels by time, as indices (n_channels, n_columns) into `STATES`.

    `n_times` counts at the summary's rate. Of two states in a column, the later in `STATES` shows.
    """
    rows = {name: row for row, name in enumerate(names)}
    shown = np.zeros((len(names), n_columns), np.uint8)

    def paint(state: str, channels: Iterable[str], times: Iterable[Sequence[float]]) -> None:
        own = [rows[name] for name in channels if name in rows]
        for start, stop in times:
            columns = slice(
                int(start * n_columns // n_times), math.ceil(stop * n_columns / n_times)
            )
            shown[own, columns] = np.maximum(shown[own, columns], STATES.index(state))

    for one in summary.rebuilt:
        state = "broken" if one.still_bad else "mended in a band" if one.hertz else "mended"
        paint(state, [one.channel], [(0, n_times)] if one.whole else one.spans)
    for suspect in summary.suspects:
        state = "doubtful" if suspect.kind in ("doubtful", "hum") else "broken"
        if suspect.repaired:
            state = "mended in a band" if suspect.hertz else "mended"
        if suspect.kind != "reference" or suspect.channels[1:]:  # not the share of an average
            paint(state, suspect.channels, [(0, n_times)] if suspect.whole else suspect.spans)
    for left in summary.left:
        paint("broken", [left.channel], left.spans)
    for stretch in summary.stretches:
        times = np.array([[stretch.start, stretch.stop]]) * (summary.sfreq or 1)
        paint("rejected" if stretch.marked else stretch.kind, names, times.round().tolist())
    return shown


def _filter(data: np.ndarray, sfreq: float, filter: Filter, edges: list[int]) -> None:
    """In place and without phase shift, between each pair of edges. Gaps stay gaps."""
    if sfreq <= 2 * LOWEST:
        return
    missing = np.isnan(data)
    for row in np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1)):
        known = np.flatnonzero(~missing[row])
        data[row] = np.interp(np.arange(data.shape[1]), known, data[row, known])
    for start, stop in pairwise(edges):
        padding = min(stop - start - 1, round(sfreq))
        data[:, start:stop] = scipy.signal.sosfiltfilt(
            _sections(sfreq, filter), data[:, start:stop], padtype="even", padlen=padding
        )
    data[missing] = np.nan


@lru_cache
def _sections(sfreq: float, filter: Filter) -> np.ndarray:
    sections = [scipy.signal.butter(2, LOWEST, "highpass", fs=sfreq, output="sos")]
    if filter == "band" and sfreq > 2 * HIGHEST:
        sections.append(scipy.signal.butter(4, HIGHEST, fs=sfreq, output="sos"))
    return np.concatenate(sections)
