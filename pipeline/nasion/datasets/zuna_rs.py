"""zuna-rs's safetensors files: its batches are read, and its batches and embeddings written."""

import json
import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nasion.datasets.latents import as_floats
from nasion.datasets.windows import FORMAT, WINDOWS_FORMAT
from nasion.errors import InputError
from nasion.zuna.inference import matrices
from nasion.zuna.recipes import TOKEN, WINDOW, WINDOW_SECONDS

SUFFIX = ".safetensors"
MOST_WINDOWS = 250_000  # safetensors allows 100 MB for the list of a file's tensors
_RECIPE = "nasion.recipe"
_STORED_AS = {"F32": "<f4", "BF16": "<u2", "I32": "<i4"}
_LAYOUT = f"A zuna-rs batch holds n_samples, eeg_0 [C, {WINDOW}], chan_pos_0 [C, 3] and so on."


class Tensor(NamedTuple):
    """Where a tensor lies. safetensors itself reads bfloat16 only through torch."""

    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self, path: Path) -> np.ndarray:
        values = np.fromfile(path, _STORED_AS[self.dtype], math.prod(self.shape), "", self.offset)
        if self.dtype == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch file's header. Each of its windows may have a montage of its own."""

    eeg: list[Tensor]
    chan_pos: list[Tensor]
    recipe: str | None  # known only if nasion wrote the file

    @property
    def n_channels(self) -> int:
        return max(tensor.shape[0] for tensor in self.eeg)

    def read(self, path: Path, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a window's normalised samples [C, 1280] and its positions [C, 3]."""
        eeg, positions = self.eeg[number].read(path), self.chan_pos[number].read(path)
        if not np.isfinite(eeg).all():
            raise InputError(
                f"{path.name}: eeg_{number} holds values that are not finite. "
                "Write zeros for a masked channel."
            )
        if not (abs(positions) < 1).all():
            raise InputError(
                f"{path.name}: chan_pos_{number} does not lie on a head. "
                "Give finite positions, in metres."
            )
        return eeg, positions


def is_ours(path: Path) -> bool:
    """Whether nasion wrote this file: zuna-rs itself notes no recipe."""
    try:
        with safe_open(path, "numpy") as file:
            return _RECIPE in (file.metadata() or {})
    except SafetensorError:
        return False


def is_named(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(SUFFIX)


def open_batch(path: Path) -> Batch:
    """Check a batch file's header, or raise an InputError."""
    if not path.is_file():
        raise InputError(f"There is no file {path.name}. Check the name and the folder.")
    with path.open("rb") as file:
        try:
            with safe_open(path, "numpy") as checked:
                recipe = (checked.metadata() or {}).get(_RECIPE)
        except SafetensorError as error:
            raise InputError(
                f"{path.name} is not a whole safetensors file ({error!s:.120}). Copy it again."
            ) from None
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))

    def find(name: str, dtypes: tuple[str, str], *shapes: tuple[int | None, ...]) -> Tensor:
        """None in a shape stands for any size but 0."""
        if name not in header:
            raise InputError(f"{path.name} has no {name}. {_LAYOUT}")
        dtype, shape = header[name]["dtype"], tuple(header[name]["shape"])
        if dtype not in dtypes:
            raise InputError(f"{path.name}: {name} is {dtype}. Save it as {' or '.join(dtypes)}.")
        if 0 in shape or not {shape, (None, *shape[1:])} & set(shapes):
            raise InputError(f"{path.name}: {name} has the shape {list(shape[:8])}. {_LAYOUT}")
        return Tensor(8 + size + header[name]["data_offsets"][0], dtype, shape)

    count = find("n_samples", ("I32", "F32"), (), (1,)).read(path).item()
    if not (count >= 1 and count % 1 == 0) or f"eeg_{count:.0f}" in header:
        raise InputError(f"{path.name}: n_samples is {count:g}. Set it to the number of windows.")
    floats = ("F32", "BF16")
    eeg = [find(f"eeg_{i}", floats, (None, WINDOW)) for i in range(int(count))]
    chan_pos = [find(f"chan_pos_{i}", floats, (one.shape[0], 3)) for i, one in enumerate(eeg)]
    return Batch(eeg, chan_pos, recipe)


def write(windows: pa.RecordBatchReader, draft: Path) -> None:
    """Write epochs in zuna-rs's batch layout, or per-token latents in its embeddings layout."""
    metadata = windows.schema.metadata
    if (pool := json.loads(metadata.get(b"pool", b'"token"'))) != "token":
        raise InputError(
            f"zuna-rs's layout holds one latent per token, not per {pool}: "
            "use pool=token, or Arrow."
        )
    if (count := json.loads(metadata[b"info"])["n_epochs"]) > MOST_WINDOWS:
        raise InputError(
            f"zuna-rs's layout holds up to {MOST_WINDOWS} windows, not {count}: "
            "use a longer stride, or Arrow."
        )
    # safetensors wants all tensors at once, so they wait on disk.
    with tempfile.TemporaryFile(dir=draft.parent) as spool:
        places = {}
        for name, values in _tensors(windows):
            places[name] = values.shape, values.dtype, spool.tell()
            spool.write(values.tobytes())
        spool.flush()
        stored = np.memmap(spool, mode="r")
        tensors = {
            name: np.ndarray(shape, dtype, stored, offset)
            for name, (shape, dtype, offset) in places.items()
        }
        draft.touch()
        usual = draft.stat().st_mode  # safetensors makes its files private
        save_file(tensors, draft, {_RECIPE: json.loads(metadata[b"recipe"])})
        draft.chmod(usual)


def _tensors(windows: pa.RecordBatchReader) -> Iterator[tuple[str, np.ndarray]]:
    epochs, count = windows.schema.metadata[FORMAT] == WINDOWS_FORMAT, 0
    for batch in as_floats(windows):
        columns = ("eeg_tokens" if epochs else "latent", "tok_idx", "chan_pos")
        for values, tok_idx, positions in zip(*(matrices(batch, c) for c in columns), strict=True):
            if (samples := len(values) // len(positions) * TOKEN) != WINDOW:
                raise InputError(
                    f"zuna-rs's layout holds whole windows of {WINDOW_SECONDS} s, and window "
                    f"{count} has {samples} of {WINDOW} samples: use tail=drop or tail=pad."
                )
            if epochs:
                yield f"eeg_{count}", values.reshape(-1, WINDOW)
            else:
                yield f"embeddings_{count}", values
                yield f"tok_idx_{count}", tok_idx.astype(np.int64)
            yield f"chan_pos_{count}", positions
            count += 1
    yield "n_samples", np.array([count], np.int32 if epochs else np.float32)
