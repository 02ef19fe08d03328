"""BrainVision: a header, its samples and its markers."""

import shutil
from configparser import SectionProxy
from pathlib import Path
from tempfile import TemporaryDirectory

import mne

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import follow, truncated

_SAMPLE_BYTES = {"short": 2, "int": 4, "single": 4}


def files(path: Path, confine: Path | None) -> list[Path]:
    common = _common(path)
    found = [path, follow(path, common["DataFile"], confine, or_suffix=".eeg")]
    if markers := common.get("MarkerFile"):
        found.append(follow(path, markers, confine, or_suffix=".vmrk"))
    return found


def read(source: SourceFile) -> mne.io.BaseRaw:
    path, data, *markers = files(source.path, source.confine)
    # Copies, because MNE wants lower-case extensions; and it opens only the files checked above.
    with TemporaryDirectory() as folder:
        copy = Path(folder, "copy.vmrk")
        if markers:
            # MNE looks for the date as if in UTF-8, and only then heeds the file's code page.
            copy.write_text(markers[0].read_text("ascii", "ignore"), "ascii")
        raw = mne.io.read_raw_brainvision(
            shutil.copyfile(path, copy.with_suffix(".vhdr")),
            overrides={"data_fname": data.absolute(), "marker_fname": copy if markers else False},
        )
        if markers:
            shutil.copyfile(markers[0], copy)
            raw.set_annotations(mne.read_annotations(copy, raw.info["sfreq"]))
    common = _common(path)
    frame = (
        _SAMPLE_BYTES[raw.orig_format] * len(raw.ch_names)
        if common["DataFormat"] == "BINARY"
        else 1
    )
    if data.stat().st_size % frame or raw.n_times < common.getint("DataPoints", 1):
        raise truncated(data)
    return raw


def _common(path: Path) -> SectionProxy:
    header, section = mne_private.brainvision_header(path)
    if header.getint(section, "NumberOfChannels") > len(header["Channel Infos"]):
        raise InputError(f"{path.name} claims more channels than it lists. Export it again.")
    return header[section]


BRAINVISION = Format(
    name="brainvision",
    label="BrainVision",
    suffixes=(".vhdr",),
    companions=(".eeg", ".vmrk"),
    files=files,
    read=read,
)
