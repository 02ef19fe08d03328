"""Patch samples that are stored as a bare matrix of numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nasion.recording.formats.patching.patch import BLOCK_BYTES, Patch
from nasion.recording.formats.patching.scales import Scale


def copy_samples(
    source: Path,
    target: Path,
    patch: Patch,
    dtype: np.dtype,
    old: Sequence[Scale],
    new: Sequence[Scale],
    multiplexed: bool = True,
) -> None:
    """They are stored sample by sample or else channel by channel."""
    count = len(old)
    step = BLOCK_BYTES // (count * dtype.itemsize) + 1
    with source.open("rb") as reading, target.open("wb") as writing:
        for start in range(0, patch.n_times, step):
            length = min(step, patch.n_times - start)
            block = np.empty((length, count) if multiplexed else (count, length), dtype)
            parts = [(start * count, block)]
            if not multiplexed:
                parts = [(k * patch.n_times + start, row) for k, row in enumerate(block)]
            for position, part in parts:
                reading.seek(position * dtype.itemsize)
                reading.readinto(part.data)
            put_cells(block.T if multiplexed else block, start, patch, old, new)
            for position, part in parts:
                writing.seek(position * dtype.itemsize)
                writing.write(part.data)
        for file in (reading, writing):
            file.seek(patch.n_times * count * dtype.itemsize)
        writing.writelines(iter(lambda: reading.read(BLOCK_BYTES), b""))


def put_cells(
    block: np.ndarray, start: int, patch: Patch, old: Sequence[Scale], new: Sequence[Scale]
) -> None:
    """Change stored values, [channels, samples] from sample `start` on, in place."""
    for channel in patch.whole:
        if new[channel] != old[channel]:
            block[channel] = new[channel].encode(old[channel].decode(block[channel]))
    for channel, first, volts in patch.cells(start, start + block.shape[1]):
        scale = new[channel]
        stored = volts / scale.step if block.dtype.kind == "f" else scale.encode(volts)
        block[channel, first - start : first - start + len(volts)] = stored
