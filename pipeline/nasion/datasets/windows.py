"""ZUNA's input as Arrow, one row per window. Its released name is `epochs/1`."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from nasion.zuna.inference import TOK_IDX_TYPE, TOKENS_TYPE, to_column
from nasion.zuna.recipes import SFREQ, TOKEN, WINDOW_SECONDS

if TYPE_CHECKING:  # reading a file needs none of the MNE that it loads
    from nasion.zuna.windows import Tokenised

FORMAT = b"nasion.format"
WINDOWS_FORMAT = b"epochs/1"

_ANNOTATION = pa.struct(
    [("onset", pa.float64()), ("duration", pa.float64()), ("description", pa.string())]
)
WINDOWS = pa.schema(
    [
        ("eeg_tokens", TOKENS_TYPE),
        ("tok_idx", TOK_IDX_TYPE),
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
        ("bad", pa.bool_()),
    ]
)


def window_schema(info: Mapping[str, Any], recipe: str) -> pa.Schema:
    facts = {b"info": json.dumps(info), b"recipe": json.dumps(recipe)}
    return WINDOWS.with_metadata({FORMAT: WINDOWS_FORMAT} | facts)


def fif_info(
    names: Sequence[str], positions: np.ndarray, sfreq: float, n_times: int, n_epochs: int
) -> dict[str, Any]:
    """Return zuna-rs's FifInfo."""
    return {
        "ch_names": list(names),
        "ch_pos_mm": (positions * 1000).tolist(),
        "sfreq": float(sfreq),
        "n_times_raw": int(n_times),
        "duration_s": float(n_times / sfreq),
        "n_epochs": n_epochs,
        "target_sfreq": float(SFREQ),
        "epoch_dur_s": float(WINDOW_SECONDS),
    }


def rejects(description: str) -> bool:
    """Whether an annotation makes a window bad. A boundary or a skip lies between windows."""
    text = description.lower()
    return text.startswith("bad") and not text.startswith(("bad boundary", "bad_acq_skip"))


def window_row(window: "Tokenised", names: Sequence[str], positions: np.ndarray) -> dict[str, Any]:
    """Return a window's row, as it is without any annotation."""
    n_channels, steps = window.dropped.shape
    return {
        "eeg_tokens": window.tokens,
        "tok_idx": window.tok_idx,
        "chan_pos": positions.astype(np.float32),
        "s": len(window.tokens),
        "tf": TOKEN,
        "n_channels": n_channels,
        "tc": steps,
        "window": window.number,
        "onset": window.onset,
        "channels": names,
        "dropped": window.dropped.ravel(),
        "valid": np.arange(steps * TOKEN) < window.real,
        "mean": window.mean,
        "scale": window.scale,
        "annotations": [],
        "bad": False,
    }


def to_batch(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.RecordBatch:
    """Build a batch from rows whose lists may be NumPy arrays."""
    columns = [to_column([row[field.name] for row in rows], field.type) for field in schema]
    return pa.record_batch(columns, schema=schema)
