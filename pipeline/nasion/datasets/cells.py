"""Rebuilt cells as Arrow: one row per run of one channel, in volts, on the channel's own clock."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets.windows import FORMAT, to_batch

CELLS = pa.schema(
    [
        ("channel", pa.string()),
        ("row", pa.int32()),
        ("start", pa.int64()),
        ("samples", pa.list_(pa.float64())),
    ],
    metadata={FORMAT: b"cells/1"},
)


def cell_batch(
    names: Sequence[str], samples: Sequence[np.ndarray], found: Mapping[str, np.ndarray]
) -> pa.RecordBatch:
    """Store the `samples` of each run of found["rebuilt"], with all of `found` as metadata."""
    rows = [
        {"channel": names[row], "row": row, "start": start, "samples": values}
        for (row, start, _), values in zip(found["rebuilt"].tolist(), samples, strict=True)
    ]
    listed = json.dumps({name: cells.tolist() for name, cells in found.items()})
    by_time = sorted(rows, key=lambda row: row["start"])
    return to_batch(by_time, CELLS.with_metadata(CELLS.metadata | {b"found": listed}))


def found_in(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    listed = json.loads(batch.schema.metadata[b"found"])
    return {name: spans.as_spans(cells) for name, cells in listed.items()}


def cells_in(batch: pa.RecordBatch, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield the row, first sample and samples of each run, clipped to start:stop."""
    bounds, values = batch["samples"].offsets.to_numpy(), batch["samples"].values.to_numpy()
    rows, firsts = batch["row"].to_numpy(), batch["start"].to_numpy()
    for index in np.flatnonzero((firsts < stop) & (firsts + np.diff(bounds) > start)):
        first = int(firsts[index])
        samples = values[bounds[index] : bounds[index + 1]]
        yield int(rows[index]), max(first, start), samples[max(0, start - first) : stop - first]
