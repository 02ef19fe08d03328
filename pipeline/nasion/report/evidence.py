"""The little that a report needs of a recording, however long that is."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from nasion import spans
from nasion.jobs import Request
from nasion.recording import Recording
from nasion.report import display
from nasion.report.display import Filter, cells_so_far, from_above, longest_read
from nasion.summary import Rebuilt, Summary, Suspect
from nasion.wording import Clock, without_model_path

MOST_CASES = 8
NEIGHBOURS = 3
SHOWN_SECONDS = 8
MAP_COLUMNS = 400
FINGERPRINT_LETTERS = 6
STRETCHES = 6  # for a spectrum
SHORTEST_STRETCH = 0.5  # seconds

Times = Sequence[tuple[int, int]]  # starts and stops, in samples


class Overview(NamedTuple):
    """Every channel as recorded, in µV: where the verdict points, and over the whole recording."""

    start: int
    traces: np.ndarray
    stretches: list[np.ndarray]  # unfiltered, for a spectrum
    states: np.ndarray  # as `display.states` gives them


class Case(NamedTuple):
    """One rebuilt or suspect channel. Rows of its arrays, in µV: before, after, the neighbours."""

    cells: Rebuilt | Suspect
    neighbours: list[str]
    start: int
    traces: np.ndarray
    rebuilt: np.ndarray  # bool, for each sample of the traces
    stretches: list[np.ndarray]  # unfiltered, from within the rebuilt cells


@dataclass(frozen=True, eq=False)
class Evidence:
    name: str
    fingerprint: str  # tells it from another recording of that name
    is_repair: bool  # or else what `detect` found
    summary: Summary
    options: dict[str, Any]
    channels: list[str]
    n_added: int
    places: np.ndarray
    lines: dict[str, list[list[float]]]  # of bipolar channels
    clock: Clock
    n_times: int
    n_epochs: int | None
    overview: Overview
    cases: list[Case]

    @property
    def sfreq(self) -> float:
        return self.clock.sfreq


def gather(request: Request, summary: Summary) -> Evidence:
    recording, workspace, options = request.recording, request.workspace, request.options
    summary = summary.at_rate(recording.sfreq)
    is_repair = request.kind == "reconstruct"
    cells = cells_so_far(workspace, {}) if is_repair else None
    lost = _lost(summary, recording.sfreq)
    # Whole channels are all shown over the same stretches, which are then read once.
    read = lru_cache(STRETCHES + 1)(partial(display.in_volts, recording, cells))

    def case(channel: Rebuilt | Suspect) -> Case:
        name = channel.channels[0] if isinstance(channel, Suspect) else channel.channel
        row = recording.names.index(name)
        longest = max(channel.spans, key=lambda span: span[1] - span[0])
        start, stop = _around(recording, getattr(channel, "worst_span", None) or longest)
        neighbours = _neighbours(recording, summary, row, start, stop)

        def picked(start: int, stop: int, filter: Filter) -> tuple[np.ndarray, np.ndarray]:
            first, last = display.with_margins(recording, start, stop, filter)
            before, rows, after, rebuilt = read(first, last)
            repaired = after[rows.index(row)] if is_repair else before[row]
            traces = np.array([before[row], repaired, *before[neighbours]])
            traces = display.for_display(traces, recording, first, filter)
            own = spans.shift(spans.on_rows([0], channel.spans), -first)
            shaded = rebuilt[rows.index(row)] if is_repair else spans.to_mask(own, traces.shape)[0]
            kept = slice(start - first, stop - first)
            return traces[:, kept].astype(np.float32), shaded[kept].copy()

        bounds = _stretches(recording, channel.spans, lost)
        stretches = [picked(*each, "none")[0] for each in bounds]
        names = [recording.names[other] for other in neighbours]
        return Case(channel, names, start, *picked(start, stop, "drift"), stretches)

    suspects = sorted(summary.suspects, key=lambda one: (one.kind == "doubtful", -one.seconds))
    shown = worst_first(summary) if is_repair else suspects
    return Evidence(
        name=request.source.name,
        fingerprint=_fingerprint(recording),
        is_repair=is_repair,
        summary=Summary.model_validate(without_model_path(summary.model_dump())),
        options=without_model_path(recording.describe_options(options)),
        channels=recording.names,
        n_added=recording.n_added,
        places=from_above(recording),
        lines=display.bipolar_lines(recording),
        clock=recording.clock,
        n_times=recording.n_times,
        n_epochs=len(recording.inst.events) if hasattr(recording.inst, "events") else None,
        overview=_overview(recording, summary),
        cases=[case(channel) for channel in shown[:MOST_CASES]],
    )


def _fingerprint(recording: Recording) -> str:
    """A digest of the samples in the middle. A path would do too, but may hold a person's name."""
    samples = recording.read(*_around(recording, (0, recording.n_times)))
    recorded = samples[: len(samples) - recording.n_added]
    return hashlib.sha256(recorded.tobytes()).hexdigest()[:FINGERPRINT_LETTERS]


def _overview(recording: Recording, summary: Summary) -> Overview:
    def excerpt(start: int, stop: int, filter: Filter) -> np.ndarray:
        return display.excerpt(recording, None, start, stop, filter).before.astype(np.float32)

    places = [(one.start or 0, one.stop) for one in summary.places if one.stop]
    around = np.multiply(places[0], recording.sfreq) if places else (0, recording.n_times)
    start, stop = _around(recording, around)
    lost = _lost(summary, recording.sfreq)
    # Where all is lost, a spectrum may tell why.
    bounds = _stretches(recording, recording.pieces, lost) or _stretches(
        recording, recording.pieces
    )
    states = display.states(summary, recording.names, recording.n_times, MAP_COLUMNS)
    stretches = [excerpt(*each, "none") for each in bounds[::2]]
    return Overview(start, excerpt(start, stop, "drift"), stretches, states)


def worst_first(summary: Summary) -> list[Rebuilt]:
    return sorted(summary.rebuilt, key=lambda cells: (-(cells.expected_nmse or 0), -cells.seconds))


def _length(recording: Recording) -> int:
    return max(1, min(round(SHOWN_SECONDS * recording.sfreq), longest_read(recording)))


def _around(recording: Recording, span: Iterable[float]) -> tuple[int, int]:
    """Return the samples to show, centred on a span."""
    length, middle = _length(recording), int(sum(span) // 2)
    start = max(0, min(middle - length // 2, recording.n_times - length))
    return start, min(start + length, recording.n_times)


def _lost(summary: Summary, sfreq: float) -> Times:
    """The stretches that are lost, or that this job rejects. They would swamp a spectrum."""
    found = (one for one in summary.stretches if one.kind == "lost" or one.marked)
    return [(round(one.start * sfreq), round(one.stop * sfreq)) for one in found]


def _stretches(recording: Recording, times: Times, without: Times = ()) -> Times:
    """Spread over some times, outside what is rejected and across no boundary."""
    length, edges = _length(recording), np.unique(recording.pieces)
    left_out = spans.on_rows([0], [*recording.rejected, *without])
    stretches = [
        (start, min(start + length, last))
        for _, begin, end in spans.subtract(spans.on_rows([0], times), left_out).tolist()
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
    doubtful = {name for suspect in summary.suspects if suspect.whole for name in suspect.channels}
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
