"""The epoch batch: ZUNA's input as Arrow, one row per window, and its latents in the same form."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nasion.zuna.recipes import TOKEN

FORMAT = b"nasion.format"
EPOCHS_FORMAT = b"epochs/1"

_ANNOTATION = pa.struct(
    [("onset", pa.float64()), ("duration", pa.float64()), ("description", pa.string())]
)
EPOCHS = pa.schema(
    [
        ("eeg_tokens", pa.list_(pa.list_(pa.float32(), TOKEN))),
        ("tok_idx", pa.list_(pa.list_(pa.int32(), 4))),
        ("chan_pos", pa.list_(pa.list_(pa.float32(), 3))),
        ("s", pa.int32()),
        ("tf", pa.int32()),
        ("n_channels", pa.int32()),
        ("tc", pa.int32()),
        ("window", pa.int32()),
        ("onset", pa.float64()),
        ("channels", pa.list_(pa.string())),
        ("dropped", pa.list_(pa.bool_())),
        ("valid", pa.list_(pa.bool_())),
        ("mean", pa.list_(pa.float32())),
        ("scale", pa.list_(pa.float32())),
        ("annotations", pa.list_(_ANNOTATION)),
    ]
)


def epoch_schema(info: Mapping[str, Any]) -> pa.Schema:
    return EPOCHS.with_metadata({FORMAT: EPOCHS_FORMAT, b"info": json.dumps(info)})


def to_batch(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.RecordBatch:
    """Build a batch from rows whose lists may be NumPy arrays."""
    columns = [to_column([row[field.name] for row in rows], field.type) for field in schema]
    return pa.record_batch(columns, schema=schema)


def to_column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if not values or not isinstance(values[0], np.ndarray):
        return pa.array(values, kind)
    joined = np.concatenate(values)
    flat = pa.array(joined.ravel())
    items = pa.FixedSizeListArray.from_arrays(flat, joined.shape[1]) if joined.ndim == 2 else flat
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, items).cast(kind)


def matrices(batch: pa.RecordBatch, column: str) -> list[np.ndarray]:
    """Return each row of a column of vectors as a read-only [rows, width] view, with no copy."""
    lists = batch[column]
    joined = lists.values.flatten().to_numpy().reshape(-1, lists.type.value_type.list_size)
    bounds = lists.offsets.to_numpy()
    return [joined[start:stop] for start, stop in pairwise(bounds)]
