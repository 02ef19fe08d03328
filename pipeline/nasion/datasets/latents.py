"""ZUNA's latents as Arrow: pooled, and stored as float32 or affine int8."""

import json
import math

import numpy as np
import pyarrow as pa

from nasion.datasets.windows import FORMAT
from nasion.options import EmbedOptions
from nasion.zuna.inference import matrices, to_column

LATENTS_FORMAT = b"latents/1"
INPUT_ONLY = ["eeg_tokens", "tok_idx", "mean", "scale"]
_CODING = ["latent_scale", "latent_zero_point"]


def latent_batch(
    windows: pa.RecordBatch, latents: list[np.ndarray], options: EmbedOptions
) -> pa.RecordBatch:
    """Return `windows` with each window's latents [S, width] in place of its tokens."""
    pooled = [
        _pool(latent, valid.values.to_numpy(zero_copy_only=False), tc.as_py(), options.pool)
        for latent, valid, tc in zip(latents, windows["valid"], windows["tc"], strict=True)
    ]
    added, width = {}, latents[0].shape[1]
    if options.pool == "token":  # as int32, the indices would be a third of an int8 file
        added["tok_idx"] = windows["tok_idx"].cast(_vectors(pa.int8(), 4))
    if options.latents == "int8":
        codes, scales, zero_points = zip(*map(quantise, pooled), strict=True)
        added["latent"] = to_column(codes, _vectors(pa.int8(), width))
        added["latent_scale"] = pa.array(scales, pa.float32())
        added["latent_zero_point"] = pa.array(zero_points, pa.int8())
    else:
        added["latent"] = to_column(pooled, _vectors(pa.float32(), width))
    batch = windows.drop_columns(INPUT_ONLY)
    for name, column in added.items():
        batch = batch.append_column(name, column)
    marks = {FORMAT: LATENTS_FORMAT, b"pool": json.dumps(options.pool)}
    return batch.replace_schema_metadata(windows.schema.metadata | marks)


def quantise(latent: np.ndarray) -> tuple[np.ndarray, float, int]:
    """Return int8 codes, and the window's one scale and zero point."""
    low, high = float(latent.min(initial=0)), float(latent.max(initial=0))
    # One step is spare, for the zero point's rounding.
    mantissa, exponent = math.frexp(max((high - low) / 254, 2.0**-126))
    # A scale of 16 bits times a code of 8 is exact in float32, so reading adds no error.
    scale = math.ldexp(math.ceil(mantissa * 2**16), exponent - 16)
    zero_point = -128 - round(low / scale)
    codes = np.round(latent.astype(np.float64) / scale) + zero_point
    return codes.astype(np.int8), scale, zero_point


def as_floats(windows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Turn int8 latents back into float32. Other windows pass as they are."""
    schema = decoded(pa.RecordBatch.from_pylist([], windows.schema)).schema
    return pa.RecordBatchReader.from_batches(schema, map(decoded, windows))


def decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    if _CODING[0] not in batch.schema.names:
        return batch
    coded = zip(matrices(batch, "latent"), *(batch[name].to_pylist() for name in _CODING))  # noqa: B905
    floats = [(codes.astype(np.float32) - zero_point) * scale for codes, scale, zero_point in coded]
    column = to_column(floats, _vectors(pa.float32(), batch["latent"].type.value_type.list_size))
    return batch.drop_columns(["latent", *_CODING]).append_column("latent", column)


def _vectors(kind: pa.DataType, width: int) -> pa.DataType:
    return pa.list_(pa.list_(kind, width))


def _pool(latent: np.ndarray, valid: np.ndarray, steps: int, pool: str) -> np.ndarray:
    if pool == "token":
        return latent
    real_steps = valid.reshape(steps, -1).any(axis=1)
    by_channel = latent.reshape(-1, steps, latent.shape[1])[:, real_steps].mean(axis=1)
    return by_channel if pool == "channel" else by_channel.mean(axis=0, keepdims=True)
