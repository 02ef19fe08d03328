"""A finished repair: the original recording, with the stored segments put in."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import mne
import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets import RepairSpans, cells_in
from nasion.dsp import Segment
from nasion.executors import RESULT, Workspace
from nasion.jobs.request import Request
from nasion.jobs.summarise import rebuilt_by_band
from nasion.jobs.survey import Survey
from nasion.options import RepairOptions
from nasion.recording import Changes, Writable, apply_changes, provenance
from nasion.store import Stored
from nasion.summary import Summary
from nasion.wording import without_model_path

#: A file in the workspace. With the segments, it holds all that a repair did.
CHANGES = "changes.json"
CHANGES_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Repair:
    """What `reconstruct` returns.

    Its properties open the recording. Until one is used it is small, so a server sends it to an
    actor, and uses it there.
    """

    request: Request
    draft_summary: Summary  # lacks what the output formats have to say

    @cached_property
    def _applied(self) -> tuple[Writable, Summary]:
        recording, summary = self.request.recording, self.draft_summary
        writable, warnings, notes, outputs = apply_changes(recording, _read_changes(self.request))
        added = {
            "sfreq": recording.sfreq,
            "warnings": summary.warnings + warnings + outputs[0].warnings,
            "notes": summary.notes + notes,
            "outputs": outputs,
        }
        return writable, summary.model_copy(update=added).at_rate(recording.inst.info["sfreq"])

    @property
    def writable(self) -> Writable:
        return self._applied[0]

    @property
    def summary(self) -> Summary:
        return self._applied[1]

    def file_name(self, stem: str) -> str:
        """Return what it is called as a FIF file."""
        is_epochs = isinstance(self.writable.inst, mne.BaseEpochs)
        return f"{stem}_repaired{'-epo' if is_epochs else '_raw'}.fif"

    def save(self, path: Path) -> list[Path]:
        """Write in the format of the path's extension. Return every file, the main one first."""
        return self.writable.save(path)


def reopen_repair(request: Request) -> Writable | None:
    """Open a repair that has ended, to write it in another format.

    Returns None for a job of the first release, which did not keep its changes.
    """
    if not _changes_file(request.workspace).exists():
        return None
    return apply_changes(request.recording, _read_changes(request)).writable


@dataclass(frozen=True)
class StoredCells:
    """Looks up rebuilt samples by time. `bounds` holds each segment's first and last sample."""

    workspace: Workspace
    bounds: np.ndarray
    _last: dict[int, pa.RecordBatch] = field(default_factory=dict)  # a file is written in blocks

    def __call__(self, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        overlaps = (self.bounds[:, 0] < stop) & (self.bounds[:, 1] > start)
        for index in np.flatnonzero(overlaps).tolist():
            if (batch := self._last.get(index)) is None:
                self._last.clear()
                batch = self._last[index] = self.workspace.load(RESULT, index)
            yield from cells_in(batch, start, stop)


def store_changes(
    request: Request, survey: Survey, segments: list[Segment], found: RepairSpans, summary: Summary
) -> None:
    names = list(survey.sensors.names)
    changes = {
        "format": CHANGES_FORMAT,
        "rebuilt": found.rebuilt.tolist(),
        "left": found.left.tolist(),
        "mended": [[hertz, x.tolist()] for hertz, x in rebuilt_by_band(survey, found).items()],
        "renewed": bool(len(found.renewed)),
        "rejected": survey.to_reject.tolist(),
        "still_bad": [names.index(one.channel) for one in summary.rebuilt if one.still_bad],
        "provenance": _provenance(request, survey, found, summary),
        "bounds": [survey.signal.own_range(one.piece, one.start, one.stop) for one in segments],
    }
    with _changes_file(request.workspace).put() as draft:
        draft.write_text(json.dumps(changes))


def _provenance(request: Request, survey: Survey, found: RepairSpans, summary: Summary) -> str:
    """Return the note in the output that says how it was made."""
    names, sfreq = list(survey.sensors.names), survey.sensors.sfreq
    signal = survey.signal.without_band_marks
    marked = spans.merge(signal.spans).tolist()
    facts = summary.model_dump(include={"version", "model", "weights_sha256", "precision"})
    facts["options"] = request.recording.describe_options(request.options)
    facts["marks"] = {
        "channels": [names[row] for row in signal.bad_rows if row < survey.n_recorded],
        "spans": [[start / sfreq, stop / sfreq, names[row]] for row, start, stop in marked],
    }
    whole = [names.index(one.channel) for one in summary.rebuilt if one.replaced]
    facts["rebuilt"] = provenance.describe_rebuilt(
        names, whole, spans.subtract(found.rebuilt, found.banded), sfreq, request.recording.n_times
    )
    if mended := rebuilt_by_band(survey, found):
        facts["mended"] = provenance.describe_mended(names, mended, sfreq)
    for fact, times in (("renewed", survey.joint.renewed), ("rejected", survey.to_reject)):
        facts |= {fact: (times / sfreq).tolist()} if len(times) else {}
    return provenance.note(without_model_path(facts))


def _read_changes(request: Request) -> Changes:
    options = RepairOptions.model_validate(request.options)
    stored = json.loads(_changes_file(request.workspace).local().read_text())
    return Changes(
        rebuilt=spans.as_spans(stored["rebuilt"]),
        left=spans.as_spans(stored["left"]),
        still_bad=stored["still_bad"],
        provenance=stored["provenance"],
        cells=StoredCells(request.workspace, np.array(stored["bounds"]).reshape(-1, 2)),
        annotate=options.annotate,
        exact=options.fill == "matrix",  # rounding would raise the rank
        renewed=stored.get("renewed", False),
        rejected=stored.get("rejected", ()),
        mended={tuple(hertz): spans.as_spans(x) for hertz, x in stored.get("mended", ())},
    )


def _changes_file(workspace: Workspace) -> Stored:
    return Stored(workspace.store, workspace.key) / CHANGES
