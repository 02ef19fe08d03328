"""EGI: the simple binary file, and the MFF folder."""

import struct
from pathlib import Path

import mne
import numpy as np
from defusedxml import ElementTree

from nasion.errors import InputError
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import averaged, truncated
from nasion.recording.quiet import hushed_print
from nasion.recording.timeline import mark_joins

_MFF_SIGNAL = "signal1.bin"
_MFF_NEEDS = (_MFF_SIGNAL, "info.xml", "info1.xml", "epochs.xml", "sensorLayout.xml")
_MOST_PAUSED = 1000  # times the recorded time
_HEADER = struct.Struct(">i18xh6xih")  # version, channels, samples, events


def read_binary(source: SourceFile) -> mne.io.BaseRaw:
    path = source.path
    with path.open("rb") as file:
        version, channels, samples, events = _HEADER.unpack(file.read(_HEADER.size))
    if version not in range(2, 8):
        raise InputError(f"{path.name} is not a recording: it has no header of EGI's .raw format.")
    if version % 2:
        raise InputError(
            f"{path.name} is segmented, so it holds epochs or averaged responses. Export the "
            "continuous recording instead."
        )
    # Versions 2, 4 and 6 have samples of 2, 4 and 8 bytes.
    if (channels + events) * samples * 2 ** (version // 2) > path.stat().st_size:
        raise truncated(path)
    return mne.io.read_raw_egi(path)


def mff_files(folder: Path) -> list[Path]:
    members = sorted(path for path in folder.iterdir() if path.is_file())
    if missing := [name for name in _MFF_NEEDS if folder / name not in members]:
        raise InputError(
            f"The MFF recording lacks {', '.join(missing)}. Keep or upload all files of its folder."
        )
    return members


def _as_mff(members: list[Path], copies: Copies) -> Path:
    """MNE knows the format only by a folder whose name ends in .mff, in lower case."""
    return copies.gathered("recording.mff", {member.name: member for member in members})


def gather_mff(members: list[Path], copies: Copies) -> Path | None:
    if any(member.name in (_MFF_SIGNAL, "info.xml") for member in members):
        return _as_mff(members, copies)
    return None


def read_mff(source: SourceFile) -> mne.io.BaseRaw:
    import mffpy.reader

    mffpy.reader.print = hushed_print  # it reports on stdout, where the CLI writes its results
    members = mff_files(source.path)
    folder = source.path if source.path.suffix == ".mff" else _as_mff(members, source.copies)
    is_segmented = (categories := folder / "categories.xml").is_file()
    # Net Station states in the key "#seg" how many segments went into an average.
    for key in ElementTree.parse(categories).iterfind(".//{*}key") if is_segmented else ():
        if key.findtext("{*}keyCode") == "#seg":
            raise averaged(source.path.name)
    epochs = ElementTree.parse(folder / "epochs.xml")
    begins, ends = (
        [int(node.text) for node in epochs.iterfind(f".//{{*}}{name}")]
        for name in ("beginTime", "endTime")
    )
    # MNE gives every sample of a pause its place in memory.
    if max(ends) > _MOST_PAUSED * (sum(ends) - sum(begins)):
        raise InputError("The MFF recording is over 99.9% pauses. Export each part on its own.")
    raw = mne.io.read_raw_egi(folder)
    if is_segmented:  # MNE marks the pauses, but not the segments that follow at once
        joins = np.intersect1d(begins, ends) / max(ends) * raw.n_times
        mark_joins(raw, joins.round())
    return raw


SIMPLE_BINARY = Format(name="egi", label="EGI", suffixes=(".raw",), read=read_binary)
MFF = Format(
    name="mff",
    label="EGI",
    suffixes=(".mff",),
    is_folder=True,
    files=mff_files,
    gather=gather_mff,
    read=read_mff,
)
