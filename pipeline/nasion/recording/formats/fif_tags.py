"""A FIF's tags: write a repair by copying its input's buffers, with the rebuilt samples put in."""

import struct
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
from mne.io.constants import FIFF

from nasion.recording import mne_private
from nasion.recording.lazy import RawRepaired
from nasion.recording.samples import BLOCK_CELLS, read_into
from nasion.recording.timeline import Inst

TAG = struct.Struct(">iIii")  # kind, type, size, next
_FLOAT = np.dtype(">f4")
_LARGEST = 2_000_000_000  # bytes. A longer recording must be split, which MNE's writer does.


def copy_repaired(inst: Inst, path: Path, write_one_sample: Callable[[Path], object]) -> bool:
    """Return whether it could be done so. MNE writes all but the samples, into a stand-in."""
    if not isinstance(inst, RawRepaired) or not (buffers := mne_private.float_buffers(inst.source)):
        return False
    if (size := len(inst.ch_names)) != len(inst.source.ch_names):
        return False
    if _FLOAT.itemsize * size * int(inst.n_times) > _LARGEST:
        return False
    write_one_sample(path)
    before, after = _around_the_buffer(path.read_bytes())
    with Path(inst.source.filenames[0]).open("rb") as source, path.open("wb") as target:
        target.write(before)
        for _, group in groupby(buffers, lambda buffer: buffer.start * size // BLOCK_CELLS):
            _copy(inst, list(group), source, target)
        target.write(after)
    read_into(np.empty((1, 1)), inst, np.array([0]), 0, 1)  # which fails if the input has changed
    return True


def _around_the_buffer(content: bytes) -> tuple[bytes, bytes]:
    at = 0
    while (tag := TAG.unpack_from(content, at))[0] != FIFF.FIFF_DATA_BUFFER:
        at += TAG.size + tag[2]
    return content[:at], content[at + TAG.size + tag[2] :]


def _copy(
    inst: RawRepaired, buffers: list[mne_private.Buffer], source: BinaryIO, target: BinaryIO
) -> None:
    first, last = buffers[0].start, buffers[-1].stop
    stored = np.empty((last - first, len(inst.ch_names)), _FLOAT)
    parts = [stored[buffer.start - first : buffer.stop - first] for buffer in buffers]
    for buffer, part in zip(buffers, parts, strict=True):
        source.seek(buffer.position + TAG.size)
        source.readinto(part)  # type: ignore[attr-defined]
    for column, at, volts in inst.cells(first, last):
        stored[at - first : at - first + len(volts), column] = (
            volts / inst.info["chs"][column]["cal"]
        )
    for part in parts:
        target.write(TAG.pack(FIFF.FIFF_DATA_BUFFER, FIFF.FIFFT_FLOAT, part.nbytes, 0))
        target.write(part.data)
