"""A finished repair: the original, with the stored segments put in. It is assembled only here."""

import json
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np

from nasion import spans
from nasion.datasets import Found
from nasion.jobs.kind import Request
from nasion.jobs.workspace import StoredCells
from nasion.recording import Changes, Inst, apply_changes, save
from nasion.summary import Summary


@dataclass(frozen=True, eq=False)
class Repair:
    request: Request
    inst: Inst  # lazy if the recording was
    summary: Summary

    def file_name(self, stem: str) -> str:
        return f"{stem}_repaired{'-epo' if isinstance(self.inst, mne.BaseEpochs) else '_raw'}.fif"

    def save(self, path: Path) -> list[Path]:
        return save(self.inst, path)


@dataclass(frozen=True, eq=False)
class RepairOutcome:
    summary: Summary
    found: Found
    bounds: np.ndarray  # [segments, 2], the own samples that each can touch
    bad_rows: tuple[int, ...]  # with those that detection marked
    marked_spans: np.ndarray

    def write(self, request: Request) -> Repair:
        recording, summary = request.recording, self.summary
        changes = Changes(
            rebuilt=self.found.rebuilt,
            left=self.found.left,
            still_bad=[recording.names.index(x.channel) for x in summary.rebuilt if x.still_bad],
            provenance=self._provenance(request),
            cells=StoredCells(request.workspace, self.bounds),
        )
        inst, warnings, notes = apply_changes(recording, changes)
        said = {"warnings": summary.warnings + warnings, "notes": summary.notes + notes}
        return Repair(request, inst, summary.model_copy(update=said))

    def _provenance(self, request: Request) -> str:
        recording = request.recording
        names, sfreq = recording.names, recording.sfreq
        marked = spans.merge(self.marked_spans).tolist()
        facts = self.summary.model_dump(include={"version", "model", "weights_sha256", "precision"})
        facts["options"] = request.options.model_dump(mode="json")
        facts["marks"] = {
            "channels": [names[x] for x in self.bad_rows if x < len(names) - recording.n_added],
            "spans": [[start / sfreq, stop / sfreq, names[row]] for row, start, stop in marked],
        }
        return f"nasion: {json.dumps(facts)}"
