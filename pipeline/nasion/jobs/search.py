"""The search of a whole recording for faults, and the recording as every method sees it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from nasion import detection, spans
from nasion.dsp import Pairs, Reader, Segment, Sensors, Signal
from nasion.errors import InputError
from nasion.executors import Executor, Work
from nasion.jobs.request import Request
from nasion.options import DETECT_KINDS, Options
from nasion.recording import STRETCH_KINDS, Fault, Recording
from nasion.recording.marks_table import Mark, marks_of

MAX_DELAY_SECONDS = 10


def search(request: Request, executor: Executor) -> detection.Detections:
    """Judge whole channels on a sample of the recording, then search all of it for bursts."""
    return _run(executor.call("plan", _plan_search_for, request), request, executor)


def findings_behind_table(request: Request, executor: Executor) -> detection.Detections | None:
    """Return the findings from which the job's table of marks was made, if it only answers them.

    A look at the marked recording would judge against other baselines, and tip borderline cases.
    With these findings, a table from `detect` gets the suspects and the verdict of `detect=true`.
    They are only listed, so no rebuilt sample depends on a marked one.
    """
    planned = request.options.marks and executor.call("plan", _plan_without_table, request)
    if not planned:
        return None
    return executor.call("plan", _if_answered, request, _run(planned, request, executor))


def find_faults(recording: Recording, options: Options) -> detection.Detections:
    """Do the same in this thread, for a recording that is open already."""
    return _plan_search(recording, marked_signal(recording, recording, options)).run()


def marked_signal(
    recording: Recording, reader: Reader, options: Options, faults: Sequence[Fault] | None = None
) -> Signal:
    """Return the recording aligned in time, with NaN in the user's marks and in some faults.

    By default those are the faults of its own table of marks.
    """
    delays, bad_rows = read_delays(recording, options), tuple(recording.bad_rows)
    signal = Signal(reader, bad_rows, recording.spans, delays, recording.rebuilt_before)
    for one in recording.faults if faults is None else faults:
        if one.kind == "reference" and recording.wiring is None:  # it marks a share of the average
            continue
        if one.whole:
            signal = signal.marking(one.rows, hertz=one.hertz)
        else:
            signal = signal.marking([], spans.shift(one.spans, -delays), one.hertz)
    return signal


def sensors_of(recording: Recording) -> Sensors:
    pairs, place = recording.wiring and Pairs(*recording.wiring), recording.positions
    averaged = recording.averaged
    return Sensors(recording.names, place, recording.origin, recording.sfreq, pairs, averaged)


def read_delays(recording: Recording, options: Options) -> np.ndarray:
    """Return each channel's delay, in samples at the rate of the recording's EEG."""
    delays: dict[int, int] = {}
    for name, given in options.channel_delays.items():
        delay = round(given * recording.sfreq / recording.inst.info["sfreq"])
        if abs(delay) > MAX_DELAY_SECONDS * recording.sfreq:
            raise InputError(
                f"channel_delays: {given} samples for {name!r} is past the limit of "
                f"{MAX_DELAY_SECONDS} s. Align the channels before the job."
            )
        if delays.setdefault(recording.row(name, "channel_delays"), delay) != delay:
            raise InputError(f"channel_delays: {name!r} has two delays. Give it one.")
    return np.array([delays.get(row, 0) for row in range(len(recording.names))], np.int64)


def _plan_search(recording: Recording, signal: Signal) -> detection.Search:
    sensors = sensors_of(recording)
    return detection.plan_search(signal, sensors, recording.pieces, recording.rejected)


def _plan_search_for(request: Request) -> detection.Search:
    recording = request.recording
    return _plan_search(recording, marked_signal(recording, request.reader(), request.options))


def _plan_without_table(request: Request) -> detection.Search | None:
    """A row of a kind that detection does not give is the user's own."""
    recording = request.recording
    table = recording.place(recording.table)
    if not table or not {one.kind for one in table} <= {*DETECT_KINDS, *STRETCH_KINDS}:
        return None
    signal = marked_signal(recording, request.reader(), request.options, faults=[])
    whole = {row for one in table if one.whole for row in one.rows}
    others = spans.subtract(signal.spans, spans.merge(*(one.spans for one in table)))
    bad_rows = tuple(row for row in signal.bad_rows if row not in whole)
    return _plan_search(recording, replace(signal, bad_rows=bad_rows, spans=others))


def _if_answered(request: Request, found: detection.Detections) -> detection.Detections | None:
    recording = request.recording

    def as_rows(faults: Iterable[Fault]) -> set[Mark]:
        marks = marks_of("", faults, (), recording.sfreq, recording.epoch_length)
        return {mark._replace(reason="") for mark in marks}

    found = found._replace(accepted=recording.place(recording.table))
    return found if as_rows(found.accepted) <= as_rows(found.listed(())) else None


def _run(planned: detection.Search, request: Request, executor: Executor) -> detection.Detections:
    work = Work("search", partial(_search_segments, planned), planned.batches)
    [stored] = executor.map(request.workspace, work)
    return planned.findings([executor.call("plan", _join_bursts, stored)])


def _search_segments(planned: detection.Search, segments: list[Segment]) -> pa.RecordBatch:
    found = planned.bursts_in(segments)
    flat = pa.array([one.ravel() for one in found.values()], pa.list_(pa.int64()))
    return pa.record_batch({"cause": pa.array(list(found), pa.string()), "spans": flat})


def _join_bursts(stored: Iterable[pa.RecordBatch]) -> detection.Bursts:
    rows = (row for batch in stored for row in batch.to_pylist())
    return detection.join_bursts({row["cause"]: spans.as_spans(row["spans"])} for row in rows)
