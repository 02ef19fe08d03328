"""The job `detect`: search a whole recording for faults. Nothing is fitted or repaired."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from nasion import detection, spans
from nasion.dsp import Reader, Segment, Sensors, Signal
from nasion.errors import InputError
from nasion.executors import Executor, Work
from nasion.jobs.request import Request
from nasion.options import Options
from nasion.recording import Recording
from nasion.summary import MOST_SPANS, Cells, Suspect

MAX_DELAY_SECONDS = 10


def detect(request: Request, executor: Executor) -> detection.Findings:
    """Judge whole channels on a sample of the recording, then search all of it for bursts."""
    search = executor.call("plan", _plan_search_for, request)
    work = Work("search", partial(_search_segments, search), search.batches)
    [stored] = executor.map(request.workspace, work)
    return search.findings([executor.call("plan", _join_bursts, stored)])


def find_faults(recording: Recording, options: Options) -> detection.Findings:
    """Do the same in this thread, for a recording that is open already."""
    return _plan_search(recording, recording, options).run()


def find_suspects(recording: Recording, options: Options) -> list[Suspect]:
    """List what `find_faults` finds. `repaired` tells what `detect=true` would repair."""
    describe = partial(describe_spans, recording.names, recording.sfreq, recording.epoch_length)
    findings = find_faults(recording, options)
    return detection.list_suspects(describe, findings, options.detect_kinds, True, spans.as_spans())


def marked_signal(recording: Recording, reader: Reader, options: Options) -> tuple[Signal, Sensors]:
    """Return the recording as every method sees it: aligned in time, with the user's marks NaN."""
    delays, bad_rows = read_delays(recording, options), tuple(recording.bad_rows)
    return (
        Signal(reader, bad_rows, recording.spans, delays, recording.rebuilt_before),
        Sensors(recording.names, recording.positions, recording.origin, recording.sfreq),
    )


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


def describe_spans(
    names: Sequence[str], sfreq: float, epoch_length: int | None, found: np.ndarray
) -> dict[int, Cells]:
    """Describe some spans as a summary does, for each row that has any."""

    def epochs_of(own: np.ndarray) -> list[int] | None:
        if epoch_length is None:
            return None
        return np.unique(spans.split(own, epoch_length)[:, 1] // epoch_length).tolist()

    merged = spans.merge(found)
    rows, firsts = np.unique(merged[:, 0], return_index=True)
    return {
        row: Cells(
            channel=names[row],
            seconds=np.diff(own[:, 1:]).sum() / sfreq,
            n_spans=len(own),
            spans=own[:MOST_SPANS, 1:].tolist(),
            epochs=epochs_of(own),
        )
        for row, own in zip(rows.tolist(), np.split(merged, firsts)[1:], strict=True)
    }


def _plan_search_for(request: Request) -> detection.Search:
    return _plan_search(request.recording, request.reader(), request.options)


def _plan_search(recording: Recording, reader: Reader, options: Options) -> detection.Search:
    signal, sensors = marked_signal(recording, reader, options)
    return detection.plan_search(signal, sensors, recording.pieces, recording.rejected)


def _search_segments(search: detection.Search, segments: list[Segment]) -> pa.RecordBatch:
    found = search.bursts_in(segments)
    flat = pa.array([one.ravel() for one in found.values()], pa.list_(pa.int64()))
    return pa.record_batch({"cause": pa.array(list(found), pa.string()), "spans": flat})


def _join_bursts(stored: Iterable[pa.RecordBatch]) -> detection.Bursts:
    rows = (row for batch in stored for row in batch.to_pylist())
    return detection.join_bursts({row["cause"]: spans.as_spans(row["spans"])} for row in rows)
