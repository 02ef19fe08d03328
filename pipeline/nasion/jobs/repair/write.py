"""A finished repair: the original, with the stored segments put in. It is assembled only here."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne
import numpy as np

from nasion import spans
from nasion.datasets import Found
from nasion.jobs.kind import Request
from nasion.jobs.workspace import StoredCells, Workspace
from nasion.options import RepairOptions
from nasion.recording import Changes, Inst, Writable, apply_changes, provenance
from nasion.store import Stored
from nasion.summary import Summary

CHANGES = "changes.json"  # in the workspace: with the segments, all that a repair did
CHANGES_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Repair:
    request: Request
    writable: Writable
    summary: Summary

    @property
    def inst(self) -> Inst:
        """Lazy if the recording was."""
        return self.writable.inst

    def file_name(self, stem: str) -> str:
        return f"{stem}_repaired{'-epo' if isinstance(self.inst, mne.BaseEpochs) else '_raw'}.fif"

    def save(self, path: Path) -> list[Path]:
        return self.writable.save(path)


@dataclass(frozen=True, eq=False)
class RepairOutcome:
    summary: Summary
    found: Found
    bounds: np.ndarray  # [segments, 2], the own samples that each can touch
    bad_rows: tuple[int, ...]  # with those that detection marked
    marked_spans: np.ndarray

    def write(self, request: Request) -> Repair:
        recording, summary = request.recording, self.summary
        kept = {
            "format": CHANGES_FORMAT,
            "rebuilt": self.found.rebuilt.tolist(),
            "left": self.found.left.tolist(),
            "still_bad": [recording.names.index(x.channel) for x in summary.rebuilt if x.still_bad],
            "provenance": self._provenance(request),
            "bounds": self.bounds.tolist(),
        }
        with _kept_in(request.workspace).put() as draft:
            draft.write_text(json.dumps(kept))
        writable, warnings, notes, outputs = apply_changes(recording, _changes(request, kept))
        said = {
            "sfreq": recording.sfreq,
            "warnings": summary.warnings + warnings + outputs[0].warnings,
            "notes": summary.notes + notes,
            "outputs": outputs,
        }
        summary = summary.model_copy(update=said).at_rate(recording.inst.info["sfreq"])
        return Repair(request, writable, summary)

    def _provenance(self, request: Request) -> str:
        recording = request.recording
        names, sfreq = recording.names, recording.sfreq
        marked = spans.merge(self.marked_spans).tolist()
        facts = self.summary.model_dump(include={"version", "model", "weights_sha256", "precision"})
        facts["options"] = recording.describe_options(request.options)
        facts["marks"] = {
            "channels": [names[x] for x in self.bad_rows if x < len(names) - recording.n_added],
            "spans": [[start / sfreq, stop / sfreq, names[row]] for row, start, stop in marked],
        }
        whole = [names.index(x.channel) for x in self.summary.rebuilt if x.whole]
        facts["rebuilt"] = provenance.describe_rebuilt(
            names, whole, self.found.rebuilt, sfreq, recording.n_times
        )
        return provenance.note(facts)


def reopen_repair(request: Request) -> Writable | None:
    """A repair that has ended, to write in another format. The first release kept too little."""
    if not (stored := _kept_in(request.workspace)).exists():
        return None
    kept = json.loads(stored.local().read_text())
    return apply_changes(request.recording, _changes(request, kept)).writable


def _kept_in(workspace: Workspace) -> Stored:
    return Stored(workspace.store, workspace.key) / CHANGES


def _changes(request: Request, kept: dict[str, Any]) -> Changes:
    options = RepairOptions.model_validate(request.options)
    return Changes(
        rebuilt=spans.as_spans(kept["rebuilt"]),
        left=spans.as_spans(kept["left"]),
        still_bad=kept["still_bad"],
        provenance=kept["provenance"],
        cells=StoredCells(request.workspace, np.array(kept["bounds"]).reshape(-1, 2)),
        annotate=options.annotate,
        exact=options.fill == "matrix",  # rounding would raise the rank
    )
