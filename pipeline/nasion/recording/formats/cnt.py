"""Two unrelated formats that both end in .cnt: ANT Neuro's and Neuroscan's."""

import re
import struct
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from typing import Literal

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import (
    beside,
    opening_bytes,
    respelled,
    truncated,
    with_companions,
)
from nasion.recording.names import HEAD_RADIUS, is_electrode
from nasion.recording.text import read_text
from nasion.recording.timeline import mark_joins
from nasion.recording.units import MICROVOLT, volts_in

_RIFF_HEADERS = {b"RIFF": struct.Struct("<4xI"), b"RF64": struct.Struct("<4xQ")}  # bytes to come
_ANT_EVENTS = (".evt", ".trg", ".seg")
_ANT_SEGMENT = re.compile(r"^\s*\S+[ \t]+\S+[ \t]+(\d+)\s*$", re.M)  # day, seconds and samples
_ANT_TRIAL = """
import sys, antio
cnt = antio.read_cnt(sys.argv[1])
for start in range(0, count := cnt.get_sample_count(), 10_000):
    cnt.get_samples_as_nparray(start, min(start + 10_000, count))
print("unpacked", flush=True)
cnt.get_patient_info(encoding="latin-1")
"""
_SETUP = struct.Struct("<370xH492xi18xi10x")  # Neuroscan's channels, samples and events' offset
_ELECTRODE_BYTES = 75
_EVENT_TABLE = struct.Struct("<Bi4x")  # kind of event, and bytes
_EVENT_BYTES = {1: 8, 2: 19, 3: 19}  # by that kind
_BREAK_CODES = (11, 14)  # a DC reset and a discontinuity, as EEGLAB's pop_loadcnt reads them
_LONG_FILE = 2e9  # bytes; from here on the events' offset may have overflowed, and MNE ignores it
_COMPARED_SAMPLES = 2000  # from the middle of a file, to tell 16 bits from 32


def read_ant(source: SourceFile) -> mne.io.BaseRaw:
    path, status = source.path, source.path.stat()
    start = opening_bytes(path, 12)
    if _RIFF_HEADERS[start[:4]].unpack_from(start)[0] > status.st_size:
        raise truncated(path)
    path = respelled(source, ".cnt", _ANT_EVENTS)
    if fault := _fault_of(path.absolute(), status.st_size, status.st_mtime_ns):
        raise InputError(f"{path.name} {fault}")
    raw = mne.io.read_raw_ant(path)
    for channel, unit in enumerate(mne_private.reader_state(raw)[0]["orig_ch_units"]):
        if (volts := volts_in(unit)) and volts != MICROVOLT:  # MNE scales no other voltage
            mne_private.rescale(raw, np.array([channel]), volts)
    for segments in beside(source.path, [".seg"]).values():
        # The file lists all segments but the first, so they are counted back from the end.
        lengths = np.array(_ANT_SEGMENT.findall(read_text(segments)), int)
        joins = raw.n_times - np.cumsum(lengths[::-1])[::-1]
        if (joins <= 0).any():
            raise InputError(
                f"{segments.name} lists more samples than {path.name} holds. Copy both again."
            )
        mark_joins(raw, joins[joins < raw.n_times])
    return raw


@lru_cache
def _fault_of(path: Path, size: int, changed: int) -> str | None:
    """In another process: ANT's C library reports damage on stderr alone, or crashes."""
    command = [sys.executable, "-P", "-c", _ANT_TRIAL, str(path)]
    trial = subprocess.run(command, capture_output=True)
    if b"unpacked" not in trial.stdout or re.search(b"checksum error|unknown compr", trial.stderr):
        return "is damaged: its samples do not unpack. Copy it again."
    if trial.returncode:
        return "lacks the recording information that ANT's reader needs. Export it as BrainVision."
    return None


def read_neuroscan(source: SourceFile) -> mne.io.BaseRaw:
    number_format, breaks = _neuroscan_layout(source.path)
    raw = mne.io.read_raw_cnt(source.path, data_format=number_format)
    mark_joins(raw, breaks[(breaks > 0) & (breaks < raw.n_times)])
    if mne_private.reader_state(raw)[0]["channel_offset"] > 1:
        raw.load_data()  # stored in blocks, which MNE reads rightly only from their start
    # The file's positions are those of the traces on a screen, which MNE wraps round a sphere.
    drawn = {channel["ch_name"]: channel["loc"][:3] * HEAD_RADIUS for channel in raw.info["chs"]}
    raw.set_montage(None)
    named = sum(map(is_electrode, drawn))
    if 2 * named < len(drawn) and not source.options.montage:
        raw.set_montage(mne.channels.make_dig_montage(drawn, coord_frame="head"))
        source.notes.append(
            "Positions are estimated from the file's screen layout. Set montage for true ones."
        )
    return raw


def _neuroscan_layout(path: Path) -> tuple[Literal["int16", "int32"], np.ndarray]:
    """The format of the numbers, and the samples at which the recording or its offset starts anew.

    It refuses a file that ends before its table of events does.
    """
    size, kind, table = path.stat().st_size, 1, b""
    with path.open("rb") as file:
        if size < _SETUP.size:
            raise truncated(path)
        channels, samples, end = _SETUP.unpack(file.read(_SETUP.size))
        start = _SETUP.size + _ELECTRODE_BYTES * channels
        if size >= _LONG_FILE:
            end = size
        elif not channels or not start < end <= size - _EVENT_TABLE.size:
            raise truncated(path)
        else:
            file.seek(end)
            kind, table_bytes = _EVENT_TABLE.unpack(file.read(_EVENT_TABLE.size))
            if file.tell() + table_bytes > size:
                raise truncated(path)
            table = file.read(table_bytes - table_bytes % _EVENT_BYTES[kind])
    width = {2 * channels * samples: 2, 4 * channels * samples: 4}.get(end - start)
    width = width or _sample_bytes(path, start, end, channels)
    # An event's fourth byte holds its code in the upper half, and the next four its offset.
    events = np.frombuffer(table, np.uint8).reshape(-1, _EVENT_BYTES[kind])
    breaks = events[np.isin(events[:, 3] >> 4, _BREAK_CODES), 4:8].ravel().view("<i4")
    if kind != 3:  # whose offsets alone count samples, and not bytes
        breaks = (breaks - start) // (channels * width)
    return "int16" if width == 2 else "int32", breaks


def _sample_bytes(path: Path, start: int, end: int, channels: int) -> int:
    """By the samples between two bytes of the file, where its header does not tell."""
    count = (end - start) // (4 * channels)
    glance = min(count, _COMPARED_SAMPLES)
    middle = start + (count - glance) // 2 * 4 * channels
    wide = np.fromfile(path, "<i4", glance * channels, offset=middle).reshape(glance, channels)
    # Read as one number, a pair of 16-bit samples jumps by 65,536 whenever the second moves.
    steps = np.abs(np.diff(wide.astype(float), axis=0))
    return 4 if np.median(steps[steps > 0]) < 2**15 else 2


ANT = Format(
    name="ant",
    label="ANT Neuro",
    suffixes=(".cnt",),
    companions=_ANT_EVENTS,
    recognises=lambda path: opening_bytes(path, 4) in _RIFF_HEADERS,
    files=lambda path: with_companions(path, optional=_ANT_EVENTS),
    read=read_ant,
    needs="antio",
)
NEUROSCAN = Format(name="neuroscan", label="Neuroscan", suffixes=(".cnt",), read=read_neuroscan)
