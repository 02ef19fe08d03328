"""ZUNA's latents as Arrow: pooled, and stored as float32 or affine int8."""

import json

import numpy as np
import pyarrow as pa

from nasion.epochs import FORMAT, to_column
from nasion.options import EmbedOptions

LATENTS_FORMAT = b"latents/1"
_INPUT_ONLY = ["eeg_tokens", "mean", "scale"]


def latent_batch(
    epochs: pa.RecordBatch, latents: list[np.ndarray], width: int, options: EmbedOptions
) -> pa.RecordBatch:
    """Return `epochs` with each window's latents [S, width] in place of its tokens."""
    pooled = [
        _pool(latent, valid.values.to_numpy(zero_copy_only=False), tc.as_py(), options.pool)
        for latent, valid, tc in zip(latents, epochs["valid"], epochs["tc"], strict=True)
    ]
    added = {"latent": to_column(pooled, pa.list_(pa.list_(pa.float32(), width)))}
    if options.latents == "int8":
        coded = [quantise(latent) for latent in pooled]
        added = {
            "latent": to_column([c[0] for c in coded], pa.list_(pa.list_(pa.int8(), width))),
            "latent_scale": to_column([c[1] for c in coded], pa.list_(pa.float32())),
            "latent_zero_point": to_column([c[2] for c in coded], pa.list_(pa.int8())),
        }
    batch = epochs.drop_columns(_INPUT_ONLY + ([] if options.pool == "token" else ["tok_idx"]))
    for name, column in added.items():
        batch = batch.append_column(name, column)
    marks = {FORMAT: LATENTS_FORMAT, b"pool": json.dumps(options.pool)}
    return batch.replace_schema_metadata(epochs.schema.metadata | marks)


def quantise(latent: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return int8 codes, and the window's one scale and zero point."""
    low, high = min(latent.min(), 0.0), max(latent.max(), 0.0)
    scale = np.float32((high - low) / 254 or 1)  # one step is spare, for the zero point's rounding
    zero_point = np.round(-127.5 - low / scale)
    codes = np.round(latent / float(scale)) + zero_point
    return codes.astype(np.int8), np.array([scale]), np.array([zero_point], np.int8)


def _pool(latent: np.ndarray, valid: np.ndarray, steps: int, pool: str) -> np.ndarray:
    if pool == "token":
        return latent
    real_steps = valid.reshape(steps, -1).any(axis=1)
    by_channel = latent.reshape(-1, steps, latent.shape[1])[:, real_steps].mean(axis=1)
    return by_channel if pool == "channel" else by_channel.mean(axis=0, keepdims=True)
