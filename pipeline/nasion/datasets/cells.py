"""Rebuilt cells as Arrow: one row per span of one channel, in volts, on the channel's own clock."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets.windows import FORMAT
from nasion.detection import Bursts, join_bursts

CELLS = pa.schema(
    [
        ("channel", pa.string()),
        ("row", pa.int32()),
        ("start", pa.int64()),
        ("samples", pa.list_(pa.float64())),
        ("figures", pa.list_(pa.float64())),  # for the summary; as many in each row, or none
    ],
    metadata={FORMAT: b"cells/1"},
)


class RepairSpans(NamedTuple):
    """What a repair met in a segment, or in all of them, as spans."""

    rebuilt: np.ndarray
    marked: np.ndarray  # the same, unless all EEG is denoised
    left: np.ndarray  # marked, but given back as recorded
    banded: np.ndarray  # rebuilt only in a band
    renewed: np.ndarray  # stored with `rebuilt`, but changed only by a new average reference
    bursts: Bursts

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "RepairSpans":
        bursts = {cause: change(cells) for cause, cells in self.bursts.items()}
        return RepairSpans._make([*map(change, self[:-1]), bursts])

    @classmethod
    def join(cls, each: Sequence["RepairSpans"]) -> "RepairSpans":
        *cells, met = zip(*each, strict=True)
        return cls._make([*(spans.merge(*groups) for groups in cells), join_bursts(met)])


def cell_batch(
    names: Sequence[str], samples: Sequence[np.ndarray], figures: np.ndarray, found: RepairSpans
) -> pa.RecordBatch:
    """Store the `samples` and `figures` of each rebuilt span, with all of `found` as metadata."""
    by_time = found.rebuilt[:, 1].argsort(kind="stable")
    rows, starts, _ = found.rebuilt[by_time].T
    ordered = [samples[index] for index in by_time.tolist()]
    columns = [
        pa.array([names[row] for row in rows], pa.string()),  # `take` imports pyarrow.compute
        pa.array(rows, pa.int32()),
        pa.array(starts),
        pa.ListArray.from_arrays(
            np.cumsum([0, *map(len, ordered)]), np.concatenate([np.zeros(0), *ordered])
        ),
        pa.ListArray.from_arrays(
            np.arange(len(rows) + 1) * figures.shape[1], figures[by_time].ravel()
        ),
    ]
    listed = json.dumps(found._asdict(), default=lambda cells: cells.ravel().tolist())
    return pa.record_batch(columns, schema=CELLS.with_metadata(CELLS.metadata | {b"found": listed}))


def found_in(batch: pa.RecordBatch) -> RepairSpans:
    listed = json.loads(batch.schema.metadata[b"found"])
    cells = [spans.as_spans(listed.get(x, ())) for x in RepairSpans._fields[:-1]]
    met = listed.get("bursts") or {}
    if isinstance(met, list):  # 0.1.0 gave them no cause
        met = {"lone": met}
    bursts = {cause: spans.as_spans(found) for cause, found in met.items()}
    return RepairSpans._make([*cells, bursts])


def figures_in(batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and first sample of each span, and its figures."""
    cells = np.c_[batch["row"].to_numpy(), batch["start"].to_numpy()]
    return cells, batch["figures"].values.to_numpy().reshape(len(cells), -1 if len(cells) else 0)


def cells_in(batch: pa.RecordBatch, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield the row, first sample and samples of each span, clipped to start:stop."""
    bounds, values = batch["samples"].offsets.to_numpy(), batch["samples"].values.to_numpy()
    rows, firsts = batch["row"].to_numpy(), batch["start"].to_numpy()
    table = np.c_[rows, firsts, bounds[:-1], bounds[1:]]
    for row, first, low, high in table[
        (firsts < stop) & (firsts + np.diff(bounds) > start)
    ].tolist():
        yield (
            row,
            max(first, start),
            values[low + max(0, start - first) : min(high, low + stop - first)],
        )
