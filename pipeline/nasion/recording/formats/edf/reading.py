"""Check a header, and open the file to be read in stretches."""

import struct
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private, provenance
from nasion.recording.formats.edf.annotations import Texts, read_annotations, read_clock
from nasion.recording.formats.edf.header import BLOCK, Header
from nasion.recording.formats.edf.patching import WHOLE, OriginalEdf
from nasion.recording.formats.edf.signals import RawEdf, Signals
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated
from nasion.recording.formats.patching.patch import Unit
from nasion.recording.names import listing
from nasion.recording.timeline import mark_gaps

_MAGIC = {".bdf": b"\xffBIOSEMI", ".gdf": b"GDF"}


def read(source: SourceFile) -> mne.io.BaseRaw:
    header, info, layout, units = _read_header(source.path)
    sfreq, lengths = info["sfreq"], header.lengths[header.channels]
    record_seconds = float(layout["record_length"][0])
    length = round(sfreq * record_seconds)
    clock, texts = read_clock(header, sfreq, record_seconds), Texts(info.ch_names)
    calibration = np.column_stack([layout["cal"], layout["offsets"], layout["units"]])
    signals = Signals(
        header, lengths, calibration, layout["stim_channel_idxs"], clock.first_records
    )
    raw = RawEdf(info, signals, length)
    mne_private.put_units(raw, units)
    mne_private.put_annotations(raw, read_annotations(header, clock, texts, info["meas_date"]))
    source.notes += mark_gaps(raw, clock.pauses)
    if texts.unknown:
        source.notes.append(
            f"The annotations {listing(texts.unknown)} name no one channel, so they mark none."
        )
    if mixed := len(set(lengths)) > 1:
        source.notes.append(
            f"The signals have different rates. As a Raw or in another format, all are at "
            f"{sfreq:g} Hz."
        )
    reserved = np.array(header.texts("reserved"))[header.channels]
    flagged = [name for name, text in zip(info.ch_names, reserved, strict=True) if WHOLE in text]
    source.original = OriginalEdf(
        endings=[source.path.suffix.lower()],
        loaded_if_small=mixed,
        provenance=provenance.note({"rebuilt": {"channels": flagged}}),
        units={
            name: Unit(text)
            for (name, text), gain in zip(units.items(), layout["units"], strict=True)
            if gain == 1 and text != "V"
        },
        particulars=_particulars(header, mixed=mixed, paused=bool(clock.pauses)),
        signals=signals,
        clock=clock,
    )
    return raw


def _particulars(header: Header, *, mixed: bool, paused: bool) -> list[str]:
    about_recording = header.content[88:168].split()
    if about_recording[:1] == [b"Startdate"]:
        del about_recording[:2]
    held = {
        "each signal's own rate": mixed,
        "the length of each pause": paused,
        "the header's text about the recording": set(about_recording) - {b"X"},
        "the transducers": any(header.texts("transducer")),
        "each signal's own filter text": len(set(header.texts("prefiltering")) - {""}) > 1,
    }
    return [what for what, there in held.items() if there]


def _read_header(path: Path) -> tuple[Header, mne.Info, dict, dict[str, str]]:
    start = _checked_start(path)
    info, layout, units = mne_private.edf_header(path)
    # MNE takes the length from the file's size, without a word to the caller.
    if not 0 < layout["n_records"] >= int(start[236:244].strip(b"\0 ")):
        raise truncated(path)
    with path.open("rb") as file:
        content = file.read(layout["data_offset"])
    return Header(path.absolute(), content, int(layout["n_records"])), info, layout, units


def _checked_start(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(BLOCK)
    kind = next((suffix for suffix, magic in _MAGIC.items() if start.startswith(magic)), None)
    # Some headsets write a date for the version, so the size of the header tells an EDF too.
    if kind is None and (start.startswith(b"0") or start[184:192].strip(b"\0 ").isdigit()):
        kind = ".edf"
    if kind is None:
        raise InputError(f"{path.name} is not a recording: it has no {path.suffix} header.")
    if kind != path.suffix.lower():
        raise InputError(f"{path.name} holds {kind[1:].upper()} data. Rename it to end in {kind}.")
    if len(start) < BLOCK:
        raise truncated(path)
    if kind == ".gdf":
        (signals,) = struct.unpack_from("<I" if start[4:5] == b"1" else "<H", start, 252)
    else:
        signals = int(start[252:].strip(b"\0 "))
    if path.stat().st_size <= BLOCK * (signals + 1):
        raise truncated(path)
    return start


def _sizes(path: Path) -> list[int]:
    header = _read_header(path)[0]
    return _at_highest_rate(path, header.lengths[header.channels])


def _at_highest_rate(path: Path, lengths: np.ndarray) -> list[int]:
    """The file's bytes once every signal is at the highest rate."""
    return [round(path.stat().st_size * lengths.max() / lengths.mean())]


def _read_gdf(source: SourceFile) -> mne.io.BaseRaw:
    raw, lengths = _open_gdf(source.path)
    if len(set(lengths)) > 1:
        # Read in stretches, the slower signals would depend on where each stretch begins.
        raw.load_data()
        source.notes.append(
            f"Signals of lower rates were brought to {raw.info['sfreq']:g} Hz by MNE."
        )
    return raw


def _open_gdf(path: Path) -> tuple[mne.io.BaseRaw, np.ndarray]:
    """With each signal's samples in a record."""
    _checked_start(path)
    raw = mne.io.read_raw(path)
    layout = mne_private.reader_state(raw)[0]
    if int(layout["n_records"]) * int(layout["bytes_tot"]) >= path.stat().st_size:
        raise truncated(path)
    return raw, layout["n_samps"][layout["sel"]]


EDF = Format(
    name="edf", label="EDF", suffixes=(".edf",), read=read, unpacked_sizes=_sizes, is_patched=True
)
BDF = Format(
    name="bdf", label="BDF", suffixes=(".bdf",), read=read, unpacked_sizes=_sizes, is_patched=True
)
GDF = Format(
    name="gdf",
    label="GDF",
    suffixes=(".gdf",),
    read=_read_gdf,
    unpacked_sizes=lambda path: _at_highest_rate(path, _open_gdf(path)[1]),
)
