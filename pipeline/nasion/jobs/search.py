"""Search a whole recording for faults, before anything is fitted or repaired."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from nasion import detection, spans
from nasion.jobs.kind import Crew, Prepared, Work
from nasion.jobs.workspace import Workspace
from nasion.models import BASELINES
from nasion.sampling import (
    Piece,
    Segment,
    Sensors,
    Signal,
    bursts,
    cut_segments,
    windows_per_segment,
)
from nasion.zuna.recipes import WINDOW_SECONDS

SEARCH = "search"  # its series


@dataclass(frozen=True, eq=False)
class Search:
    """What the sample has shown, which is all that the search for bursts needs."""

    signal: Signal
    pieces: list[Piece]
    channels: list[detection.Suspect]
    watch: bursts.Watch

    @property
    def sensors(self) -> Sensors:
        return self.watch.sensors

    def run_here(self) -> detection.Findings:
        found = [_bursts_in(self.signal, self.watch, batch) for batch in self._batches()]
        return detection.Findings(self.channels, bursts.join(found))

    def run_on(self, crew: Crew) -> detection.Findings:
        batches = self._batches()
        work = _SearchWork(
            model=BASELINES[0],
            segments=[batch[0] for batch in batches],
            signal=self.signal,
            watch=self.watch,
            batches=batches,
        )
        crew.store({SEARCH: work})
        found = crew.call("plan", _stored_bursts, crew.workspace, len(batches))
        return detection.Findings(self.channels, found)

    def _batches(self) -> list[list[Segment]]:
        """Short pieces share a unit of work."""
        size = windows_per_segment(len(self.sensors.names), self.sensors.sfreq)
        segments = cut_segments(self.signal, self.pieces, self.sensors.sfreq, size)
        length = size * WINDOW_SECONDS * self.sensors.sfreq
        return [list(batch) for _, batch in groupby(segments, lambda one: one.start // length)]


def _bursts_in(signal: Signal, watch: bursts.Watch, batch: list[Segment]) -> bursts.Bursts:
    """Return spans on the channels' own clocks."""
    reach = bursts.reach(watch.sensors.sfreq)
    firsts = [max(one.extent[0], one.start - reach) for one in batch]
    stretches = [
        (signal.read(one.piece, first, min(one.extent[1], one.stop + reach)), first - one.extent[0])
        for one, first in zip(batch, firsts, strict=True)
    ]
    found = []
    for one, first, each in zip(batch, firsts, watch.find_all(stretches), strict=True):
        for cause, cells in each.items():
            aligned = spans.clip(spans.shift(cells, first), one.start, one.stop)
            found.append({cause: spans.clip(spans.shift(aligned, signal.delays), *one.piece)})
    return bursts.join(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class _SearchWork(Work):
    signal: Signal
    watch: bursts.Watch
    batches: list[list[Segment]]

    def prepare(self, number: int) -> Prepared:
        return Prepared(None, _bursts_in(self.signal, self.watch, self.batches[number]))

    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        found: bursts.Bursts = prepared.draft
        cells = pa.array([one.ravel() for one in found.values()], pa.list_(pa.int64()))
        return pa.record_batch({"cause": pa.array(list(found), pa.string()), "spans": cells})


def _stored_bursts(workspace: Workspace, count: int) -> bursts.Bursts:
    rows = (row for number in range(count) for row in workspace.load(SEARCH, number).to_pylist())
    return bursts.join({row["cause"]: spans.as_spans(row["spans"])} for row in rows)
