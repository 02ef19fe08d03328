"""What the page shows of a recording. These functions run in actors.

Each actor keeps a few recordings open, so that scrolling does not read a header again and again.
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nasion.errors import InputError
from nasion.executors import Workspace
from nasion.jobs import Request
from nasion.options import FILE_OPTIONS, RepairOptions
from nasion.report import display
from nasion.store import Stored
from nasion_service.server import sandbox
from nasion_service.server.admission import ViewedUpload

KEPT_OPEN = 2  # recordings, by each actor
IDLE_SECONDS = 600  # after which one is closed
# The options that decide which file is the recording, which rows it has, and its files' marks.
READING = {*FILE_OPTIONS, "sfreq", "unit", "exclude", "add_channels"}
MOST_ANNOTATIONS = 20_000
MOST_COLUMNS = 1024


@dataclass
class OpenUpload:
    request: Request
    used_at: float = field(default_factory=time.monotonic)
    segments: dict[str, dict] = field(default_factory=dict)  # their bounds, by workspace


_kept: dict[tuple[Path, str], OpenUpload] = {}


def opened(source: ViewedUpload) -> OpenUpload:
    key = source.upload.local(), source.options.model_dump_json(include=READING)
    if (found := _kept.get(key)) is None:
        latest_first = sorted(_kept.copy().items(), key=lambda item: -item[1].used_at)
        for other, _ in latest_first[KEPT_OPEN - 1 :]:
            _kept.pop(other, None)
        reading = RepairOptions(**{name: x for name, x in source.options if name in READING})
        found = _kept[key] = OpenUpload(source._replace(options=reading).request())
        threading.Thread(target=_forget_in_time, args=[key], daemon=True).start()
    found.request.source.path()  # raises if it lies in a source, and has changed
    found.used_at = time.monotonic()
    return found


def _forget_in_time(key: tuple[Path, str]) -> None:
    """Some formats are read whole, and a deleted upload must not live on in memory."""
    while found := _kept.get(key):
        if not key[0].exists() or time.monotonic() - found.used_at > IDLE_SECONDS:
            _kept.pop(key, None)
        del found
        time.sleep(1)


def outline(source: ViewedUpload) -> dict[str, Any]:
    """All but the samples. Times count samples, and those of annotations seconds."""
    found = opened(source)
    recording, notes = found.request.recording, []
    if len(recording.annotations) > MOST_ANNOTATIONS:
        notes.append(f"Only the first {MOST_ANNOTATIONS:,} annotations are shown.")
    n_recorded = len(recording.names) - recording.n_added
    return {
        "name": found.request.source.name,
        "channels": recording.names,
        "n_recorded": n_recorded,
        "places": display.from_above(recording).round(3).tolist(),
        "lines": display.bipolar_lines(recording),
        **recording.clock._asdict(),
        "n_times": recording.n_times,
        "longest_read": display.longest_read(recording),
        "bad_rows": recording.bad_rows,
        "spans": recording.spans.tolist(),
        "rejected": recording.rejected.tolist(),
        "joins": [start for start, _ in recording.pieces[1:]],
        "annotations": [
            (a, b, text[:80]) for a, b, text in recording.annotations[:MOST_ANNOTATIONS]
        ],
        "passed": recording.passed,
        "warnings": recording.warnings,
        "notes": recording.notes + notes,
    }


def rows(source: ViewedUpload, names: list[str]) -> list[list[int] | str]:
    """The rows that a job would mark for each name, or why it would refuse that name."""
    recording = opened(source).request.recording

    def row(name: str) -> list[int] | str:
        try:
            return recording.rows(name, "Marks")
        except InputError as error:
            return str(error)

    return [row(name) for name in names]


def recordings(stored: Stored) -> list[list[str]]:
    """The files of each recording in an upload, the main one first, as their headers link them."""
    upload, found = stored.local(), []
    for path in sorted(upload.iterdir()):
        with suppress(InputError):  # opening it will say what is wrong
            found.append([file.name for file in sandbox.confined_files(path, upload)])
    parts = {name for files in found for name in files[1:]}
    return [files for files in found if files[0] not in parts]


def tile(
    source: ViewedUpload,
    workspace: Workspace | None,
    start: int,
    stop: int,
    step: int,
    filter: display.Filter,
) -> bytes:
    """A stretch as columns of `step` samples, in a layout that a browser reads without copying.

    In order: int32 n, and the n rows that were repaired here; float32 µV [rows + n, columns, 2],
    as recorded and then as repaired; uint8 [n, columns], whether a column holds rebuilt samples.
    """
    found = opened(source)
    recording = found.request.recording
    longest = min(display.longest_read(recording), MOST_COLUMNS * step)
    if not start < stop <= min(recording.n_times, start + longest) or step > longest:
        raise InputError(
            f"Ask for up to {longest} of the recording's {recording.n_times} samples at a time."
        )
    excerpt = None
    if workspace:
        with suppress(FileNotFoundError):  # a job that is canceled loses its segments
            cells = display.cells_so_far(workspace, found.segments.setdefault(workspace.key, {}))
            excerpt = display.excerpt(recording, cells, start, stop, filter)
    before, rows, after, rebuilt = excerpt or display.excerpt(recording, None, start, stop, filter)
    parts = [
        np.array([len(rows), *rows], "<i4"),
        display.extremes(np.concatenate([before, after], dtype="<f4"), step),
        display.in_columns(rebuilt, step).any(axis=2),
    ]
    return b"".join(part.tobytes() for part in parts)
