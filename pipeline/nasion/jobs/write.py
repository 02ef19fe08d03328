"""The write stage: stream the stored segments, and for a repair the original, into the result."""

import json
from typing import TypeAlias

import mne
import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.jobs.plan import Plan
from nasion.jobs.prepare import AnyPlan
from nasion.jobs.summarise import Found
from nasion.jobs.workspace import RESULT, StoredCells, Workspace
from nasion.recording import Changes, Recording, apply_changes
from nasion.summary import Summary

Instance: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs
MOST_LISTED = 1000  # a file opens quickly only while its metadata are small


def repaired(
    plan: AnyPlan, recording: Recording, workspace: Workspace, found: Found, summary: Summary
) -> tuple[Instance, Summary]:
    """Return the recording with its rebuilt cells, lazy if it was, and the completed summary."""
    assert isinstance(plan, Plan)
    bounds = [plan.signal.own_range(s.piece, s.start, s.stop) for s in plan.segments]
    names = plan.sensors.names
    changes = Changes(
        rebuilt=found["rebuilt"],
        left=found["left"],
        still_bad=[names.index(cells.channel) for cells in summary.rebuilt if cells.still_bad],
        provenance=_provenance(plan, summary),
        cells=StoredCells(workspace, np.array(bounds)),
    )
    result = apply_changes(recording, changes)
    said = {"warnings": summary.warnings + result.warnings, "notes": summary.notes + result.notes}
    return result.inst, summary.model_copy(update=said)


def stored_windows(plan: AnyPlan, workspace: Workspace, summary: Summary) -> pa.RecordBatchReader:
    """Read the result of a `preprocess` or `embed` job from its segments."""
    schema = with_summary(workspace.load(RESULT, 0).schema, plan, summary)
    batches = (workspace.load(RESULT, index) for index in range(len(plan.segments)))
    return pa.RecordBatchReader.from_batches(schema, batches)


def with_summary(schema: pa.Schema, plan: AnyPlan, summary: Summary) -> pa.Schema:
    """Add what the whole job knows to the schema of one of its segments."""
    annotations = plan.annotations if isinstance(plan, Plan) else []
    descriptions = sorted({description for _, _, description in annotations})
    facts = {
        b"summary": summary.model_dump_json(),
        b"options": plan.options.model_dump_json(),
        b"descriptions": json.dumps(descriptions if len(descriptions) <= MOST_LISTED else None),
    }
    return schema.with_metadata(schema.metadata | facts)


def _provenance(plan: Plan, summary: Summary) -> str:
    names, sfreq = plan.sensors.names, plan.sensors.sfreq
    marked_spans = spans.merge(plan.signal.spans).tolist()
    facts = summary.model_dump(include={"version", "model", "weights_sha256", "precision"})
    facts["options"] = plan.options.model_dump(mode="json")
    facts["marks"] = {
        "channels": [names[row] for row in plan.signal.bad_rows if row < plan.n_recorded],
        "spans": [[start / sfreq, stop / sfreq, names[row]] for row, start, stop in marked_spans],
    }
    return f"nasion: {json.dumps(facts)}"
