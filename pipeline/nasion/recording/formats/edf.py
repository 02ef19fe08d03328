"""EDF, BDF and GDF."""

import re
import struct
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated

_BLOCK = 256  # bytes of the header, and of each signal's
_MAGIC = {".edf": b"0", ".bdf": b"\xffBIOSEMI", ".gdf": b"GDF"}


def read(source: SourceFile) -> mne.io.BaseRaw:
    path, notes = source.path, source.notes
    raw, header = _read_header(path)
    if header[192:197] in (b"EDF+D", b"BDF+D"):
        notes += _mark_gaps(raw, path)
    if len(set(_record_lengths(raw))) > 1:
        # Read in stretches, the slower signals would depend on where each stretch begins.
        raw.load_data()
        notes.append(f"Signals of lower rates were brought to {raw.info['sfreq']:g} Hz by MNE.")
    return raw


def unpacked_sizes(path: Path) -> list[int]:
    """The file's bytes once every signal is at the highest rate."""
    lengths = _record_lengths(_read_header(path)[0])
    return [round(path.stat().st_size * lengths.max() / lengths.mean())]


def _record_lengths(raw: mne.io.BaseRaw) -> np.ndarray:
    layout = mne_private.reader_state(raw)[0]
    return layout["n_samps"][layout["sel"]]


def _read_header(path: Path) -> tuple[mne.io.BaseRaw, bytes]:
    with path.open("rb") as file:
        header = file.read(_BLOCK)
    _check_start(path, header)
    try:
        raw = mne.io.read_raw(path)
    except Exception as error:
        if not isinstance(error.__cause__, UnicodeDecodeError):
            raise
        raise InputError(
            f"The annotations of {path.name} are not UTF-8, as EDF+ demands. Open it with "
            "mne.io.read_raw_edf(path, encoding='latin1'), and give that Raw or save it as FIF."
        ) from None
    layout = mne_private.reader_state(raw)[0]
    # MNE takes the length from the file's size, without a word to the caller.
    if header.startswith(b"GDF"):
        whole = int(layout["n_records"]) * int(layout["bytes_tot"]) < path.stat().st_size
    else:
        whole = int(header[236:244].strip(b"\0 ")) <= layout["n_records"]
    if not whole:
        raise truncated(path)
    return raw, header


def _check_start(path: Path, header: bytes) -> None:
    kind = next((suffix for suffix, magic in _MAGIC.items() if header.startswith(magic)), None)
    if kind is None:
        raise InputError(f"{path.name} is not a recording: it has no {path.suffix} header.")
    if kind != path.suffix.lower():
        raise InputError(f"{path.name} holds {kind[1:].upper()} data. Rename it to end in {kind}.")
    if len(header) < _BLOCK:
        raise truncated(path)
    if kind == ".gdf":
        (signals,) = struct.unpack_from("<I" if header[4:5] == b"1" else "<H", header, 252)
    else:
        signals = int(header[252:].strip(b"\0 "))
    if path.stat().st_size <= _BLOCK * (signals + 1):
        raise truncated(path)


def _mark_gaps(raw: mne.io.BaseRaw, path: Path) -> list[str]:
    """MNE joins the records of a discontinuous file as if no time had passed between them."""
    layout = mne_private.reader_state(raw)[0]
    if not len(layout["tal_idx"]):
        return []
    offsets = np.cumsum([0, *layout["n_samps"]]) * layout["dtype_byte"]
    onsets = []
    with path.open("rb") as file:
        for record in range(layout["n_records"]):
            file.seek(layout["data_offset"] + record * offsets[-1] + offsets[layout["tal_idx"][0]])
            stamp = re.match(rb"[+-]\d+\.?\d*", file.read(32))
            onsets.append(float(stamp[0]) if stamp else np.nan)
    seconds = layout["max_samp"] / raw.info["sfreq"]
    after = np.flatnonzero(np.abs(np.diff(onsets) - seconds) > 1 / raw.info["sfreq"]) + 1
    if not len(after):
        return []
    for description in ("BAD boundary", "EDGE boundary"):
        raw.annotations.append(after * seconds, 0.0, description)
    return [
        f"The recording has {len(after)} gap(s), now marked as boundaries. MNE closes them without "
        "moving the file's annotations, so those after a gap lie late."
    ]


EDF = Format(name="edf", label="EDF", suffixes=(".edf",), read=read, unpacked_sizes=unpacked_sizes)
BDF = Format(name="bdf", label="BDF", suffixes=(".bdf",), read=read, unpacked_sizes=unpacked_sizes)
GDF = Format(name="gdf", label="GDF", suffixes=(".gdf",), read=read, unpacked_sizes=unpacked_sizes)
