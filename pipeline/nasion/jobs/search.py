"""Run detection's search of a whole recording on a job's workers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.detection import Bursts, Findings, Search, join_bursts
from nasion.jobs.kind import Crew, Prepared, Work
from nasion.jobs.workspace import Workspace
from nasion.models import BASELINES

SEARCH = "search"  # its series


def run_search(search: Search, crew: Crew) -> Findings:
    segments = [batch[0] for batch in search.batches]
    crew.store({SEARCH: _SearchWork(model=BASELINES[0], segments=segments, search=search)})
    return search.findings([crew.call("plan", _stored_bursts, crew.workspace, len(segments))])


@dataclass(frozen=True, eq=False, kw_only=True)
class _SearchWork(Work):
    search: Search

    def prepare(self, number: int) -> Prepared:
        return Prepared(None, self.search.bursts_in(self.search.batches[number]))

    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        found: Bursts = prepared.draft
        cells = pa.array([one.ravel() for one in found.values()], pa.list_(pa.int64()))
        return pa.record_batch({"cause": pa.array(list(found), pa.string()), "spans": cells})


def _stored_bursts(workspace: Workspace, count: int) -> Bursts:
    rows = (row for number in range(count) for row in workspace.load(SEARCH, number).to_pylist())
    return join_bursts({row["cause"]: spans.as_spans(row["spans"])} for row in rows)
