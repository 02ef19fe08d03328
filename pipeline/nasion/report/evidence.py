"""The little that a report needs of a recording, however long that is."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from nasion import spans
from nasion.jobs import Request
from nasion.recording import Recording
from nasion.report import display
from nasion.report.display import Filter, cells_so_far, from_above, longest_read
from nasion.summary import Rebuilt, Summary
from nasion.wording import without_model_path

MOST_CASES = 8
NEIGHBOURS = 3
SHOWN_SECONDS = 8
STRETCHES = 6  # for a spectrum
SHORTEST_STRETCH = 0.5  # seconds


class Case(NamedTuple):
    """One rebuilt channel. Rows of its arrays, in µV: before, after, then the neighbours."""

    cells: Rebuilt
    neighbours: list[str]
    start: int
    traces: np.ndarray
    rebuilt: np.ndarray  # bool, for each sample of the traces
    stretches: list[np.ndarray]  # unfiltered, from within the rebuilt cells


@dataclass(frozen=True, eq=False)
class Evidence:
    name: str
    summary: Summary
    options: dict[str, Any]
    channels: list[str]
    n_added: int
    places: np.ndarray
    sfreq: float
    n_times: int
    n_epochs: int | None
    cases: list[Case]


def gather(request: Request, summary: Summary) -> Evidence:
    recording, workspace, options = request.recording, request.workspace, request.options
    summary = summary.at_rate(recording.sfreq)
    # Whole channels are all shown over the same stretches, which are then read once.
    read = lru_cache(STRETCHES + 1)(
        partial(display.in_volts, recording, cells_so_far(workspace, {}))
    )

    def case(channel: Rebuilt) -> Case:
        row = recording.names.index(channel.channel)
        start, stop = _shown(recording, channel)
        neighbours = _neighbours(recording, summary, row, start, stop)

        def picked(start: int, stop: int, filter: Filter) -> tuple[np.ndarray, np.ndarray]:
            first, last = display.with_margins(recording, start, stop, filter)
            before, rows, after, rebuilt = read(first, last)
            traces = np.array([before[row], after[rows.index(row)], *before[neighbours]])
            traces = display.for_display(traces, recording, first, filter)
            kept = slice(start - first, stop - first)
            return traces[:, kept].astype(np.float32), rebuilt[rows.index(row), kept].copy()

        stretches = [picked(*bounds, "none")[0] for bounds in _stretches(recording, channel)]
        names = [recording.names[other] for other in neighbours]
        return Case(channel, names, start, *picked(start, stop, "drift"), stretches)

    return Evidence(
        name=request.source.name,
        summary=Summary.model_validate(without_model_path(summary.model_dump())),
        options=without_model_path(recording.describe_options(options)),
        channels=recording.names,
        n_added=recording.n_added,
        places=from_above(recording),
        sfreq=recording.sfreq,
        n_times=recording.n_times,
        n_epochs=len(recording.inst.events) if hasattr(recording.inst, "events") else None,
        cases=[case(channel) for channel in worst_first(summary)[:MOST_CASES]],
    )


def worst_first(summary: Summary) -> list[Rebuilt]:
    return sorted(summary.rebuilt, key=lambda cells: (-(cells.expected_nmse or 0), -cells.seconds))


def _length(recording: Recording) -> int:
    return max(1, min(round(SHOWN_SECONDS * recording.sfreq), longest_read(recording)))


def _shown(recording: Recording, channel: Rebuilt) -> tuple[int, int]:
    """Centre on the span that is expected to be worst, or else on the longest."""
    length = _length(recording)
    middle = sum(channel.worst_span or max(channel.spans, key=lambda x: x[1] - x[0])) // 2
    start = max(0, min(middle - length // 2, recording.n_times - length))
    return start, min(start + length, recording.n_times)


def _stretches(recording: Recording, channel: Rebuilt) -> list[tuple[int, int]]:
    """Spread over the rebuilt cells, outside what is rejected and across no boundary."""
    length, edges = _length(recording), np.unique(recording.pieces)
    usable = spans.subtract(
        spans.on_rows([0], channel.spans), spans.on_rows([0], recording.rejected)
    )
    stretches = [
        (start, min(start + length, last))
        for _, begin, end in usable.tolist()
        for cuts in [edges[(begin < edges) & (edges < end)].tolist()]
        for first, last in zip([begin, *cuts], [*cuts, end], strict=True)
        for start in range(first, last, length)
        if last - start >= max(2, min(SHORTEST_STRETCH * recording.sfreq, length))
    ]
    count = min(STRETCHES, len(stretches))
    return [stretches[int((number + 0.5) * len(stretches) / count)] for number in range(count)]


def _neighbours(
    recording: Recording, summary: Summary, row: int, start: int, stop: int
) -> list[int]:
    """The nearest recorded channels, and of those the sound ones first."""
    doubtful = {suspect.channel for suspect in summary.suspects if suspect.whole}
    doubtful |= {recording.names[bad] for bad in recording.bad_rows}
    touched = {
        cells.channel
        for cells in summary.rebuilt
        if cells.whole or any(first < stop and last > start for first, last in cells.spans)
    }
    distance = np.linalg.norm(recording.positions - recording.positions[row], axis=1)
    names = recording.names[: len(recording.names) - recording.n_added]
    others = [other for other in range(len(names)) if other != row]
    others.sort(
        key=lambda other: (names[other] in doubtful, names[other] in touched, distance[other])
    )
    return others[:NEIGHBOURS]
