"""What every job on a recording works out once, whatever its model: marks, suspects, kriging."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from nasion import detection, spans
from nasion.datasets import fif_info
from nasion.dsp import Block, Piece, Reader, Sensors, Signal, choose_blocks, read_blocks
from nasion.errors import InputError
from nasion.jobs.kind import Crew, Header, Request
from nasion.jobs.limits import FEWEST_GOOD, Marks
from nasion.jobs.search import run_search
from nasion.models import Scalp, length_at_256
from nasion.options import Options
from nasion.recording import Recording
from nasion.repair import SpatialFit
from nasion.zuna.recipes import WINDOW

LONGEST_DELAY = 10  # seconds


@dataclass(frozen=True, eq=False)
class Survey:
    signal: Signal
    scalp: Scalp
    pieces: list[Piece]
    epoch_length: int | None
    rejected: np.ndarray  # [n, 2], times that no fit may learn from
    unfilled: np.ndarray  # [n, 2], the epochs with too little left
    blocks: list[Block]  # the sample that was fitted to
    suspects: list[detection.SuspectChannel]  # among the channels that are not marked
    searched: detection.Findings | None  # with `detect`, before any of it was marked
    passed: dict[str, str]
    warnings: list[str]
    notes: list[str]

    @property
    def sensors(self) -> Sensors:
        return self.scalp.spatial.sensors

    @property
    def digest(self) -> str:
        """On another processor, rounding could tip a borderline channel the other way."""
        decided = self.signal.bad_rows, self.signal.spans, self.scalp.spatial.trusted_
        parts = (np.asarray(part, np.int64).tobytes() for part in decided)
        return hashlib.sha256(b"|".join(parts)).hexdigest()[:16]


def header_of(recording: Recording, options: Options) -> Header:
    read_delays(recording, options)
    recording.require_few_spans()
    marks = Marks(recording, tuple(recording.bad_rows), recording.spans)
    marks.require_at_most(options.max_rebuilt)
    n_channels, n_spans = len(recording.names), len(recording.spans)
    return Header(describe(recording), list(recording.warnings), n_channels, n_spans)


def describe(recording: Recording) -> dict[str, Any]:
    """Return zuna-rs's FifInfo."""
    sfreq = recording.sfreq
    whole_windows = sum(length_at_256(piece, sfreq) // WINDOW for piece in recording.pieces)
    return fif_info(recording.names, recording.positions, sfreq, recording.n_times, whole_windows)


def read_delays(recording: Recording, options: Options) -> np.ndarray:
    delays: dict[int, int] = {}
    for name, given in options.channel_delays.items():
        delay = round(given * recording.sfreq / recording.inst.info["sfreq"])
        if abs(delay) > LONGEST_DELAY * recording.sfreq:
            raise InputError(
                f"channel_delays: {given} samples for {name!r} is past the limit of "
                f"{LONGEST_DELAY} s. Align the channels before the job."
            )
        if delays.setdefault(recording.row(name, "channel_delays"), delay) != delay:
            raise InputError(f"channel_delays: {name!r} has two delays. Give it one.")
    return np.array([delays.get(row, 0) for row in range(len(recording.names))], np.int64)


def survey_job(request: Request, crew: Crew) -> Survey:
    """With `detect`, the whole recording is searched first, its segments side by side."""
    searched = None
    if request.options.detect:
        searched = run_search(crew.call("plan", _begin_search, request), crew)
    return crew.call("plan", survey_request, request, searched)


def _begin_search(request: Request) -> detection.Search:
    return begin_search(request.recording, _reader(request), request.options)


def survey_request(request: Request, searched: detection.Findings | None = None) -> Survey:
    return survey_recording(request.recording, _reader(request), request.options, searched)


def _reader(request: Request) -> Reader:
    return request.source.reader(request.recording, request.options, request.workspace)


def begin_search(recording: Recording, reader: Reader, options: Options) -> detection.Search:
    signal, sensors = _as_marked(recording, reader, options)
    return detection.plan_search(signal, sensors, recording.pieces, recording.rejected)


def _as_marked(recording: Recording, reader: Reader, options: Options) -> tuple[Signal, Sensors]:
    delays = read_delays(recording, options)
    return (
        Signal(
            reader, tuple(recording.bad_rows), recording.spans, delays, recording.rebuilt_before
        ),
        Sensors(recording.names, recording.positions, recording.origin, recording.sfreq),
    )


def survey_recording(
    recording: Recording,
    reader: Reader,
    options: Options,
    searched: detection.Findings | None = None,
) -> Survey:
    """Merge the marks, look for suspects and fit kriging.

    What `detect` finds becomes marks like any other, so a table of them gives the same repair.
    """
    names, sfreq = recording.names, recording.sfreq
    signal, sensors = _as_marked(recording, reader, options)
    if options.detect:
        searched = searched or begin_search(recording, reader, options).run()
        rows, more = searched.marks(options.detect_kinds)
        signal = signal.marking(rows, spans.shift(more, -signal.delays))
    marks = Marks(recording, signal.bad_rows, signal.spans)
    marks.require_at_most(options.max_rebuilt)
    left_epochs, length = marks.left_epochs(), recording.epoch_length or 0
    unfilled = length * (np.array(left_epochs, np.int64)[:, None] + [0, 1])
    rejected = spans.merge(spans.on_rows([0], np.r_[recording.rejected, unfilled]))[:, 1:]
    blocks = choose_blocks(recording.pieces, rejected, sfreq, len(names))
    sample = read_blocks(signal, blocks, rejected)
    spatial = SpatialFit(detection.screen(sample, sensors))
    _require_good_channels(signal, blocks, names)
    return Survey(
        signal=signal,
        scalp=Scalp(
            spatial,
            len(names) - recording.n_added,
            n_pieces=len(recording.pieces),
        ),
        pieces=recording.pieces,
        epoch_length=recording.epoch_length,
        rejected=rejected,
        unfilled=unfilled,
        blocks=blocks,
        suspects=spatial.suspects,
        searched=searched,
        passed=recording.passed,
        warnings=recording.warnings,
        notes=recording.notes,
    )


def _require_good_channels(signal: Signal, blocks: list[Block], names: list[str]) -> None:
    """The header cannot show channels that hold only NaN, nor those that detection marks."""
    good = np.zeros(len(names), bool)
    for block in blocks:
        good |= np.isfinite(signal.read(*block)).any(axis=1)
        if good.sum() >= FEWEST_GOOD:
            return
    raise InputError(
        f"Only {good.sum()} of {len(names)} channels hold good samples, and a repair needs "
        f"{FEWEST_GOOD}: the others are marked, broken or not finite. Mark fewer."
    )
