"""Read a BrainVision recording with MNE, from the files that its header may name."""

import shutil
from configparser import ConfigParser
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion.atomic import staging
from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.brainvision.patching import OriginalBrainVision
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import follow, truncated
from nasion.recording.formats.patching.patch import Unit
from nasion.recording.formats.patching.text import Layout

_DTYPES = {"short": "<i2", "int": "<i4", "single": "<f4"}


def files(path: Path) -> list[Path]:
    header, section = _header(path)
    common = header[section]
    found = [path, follow(path, common["DataFile"], or_suffix=".eeg")]
    if markers := common.get("MarkerFile"):
        found.append(follow(path, markers, or_suffix=".vmrk"))
    return found


def links(path: Path) -> list[str]:
    header, section = _header(path)
    return [name for key in ("DataFile", "MarkerFile") if (name := header[section].get(key))]


def read(source: SourceFile) -> mne.io.BaseRaw:
    path, data, *markers = files(source.path)
    # Copies, because MNE wants lower-case extensions; and it opens only the files checked above.
    with staging() as folder:
        copy = folder / "copy.vmrk"
        if markers:
            # MNE looks for the date as if in UTF-8, and only then heeds the file's code page.
            copy.write_text(markers[0].read_text("ascii", "ignore"), "ascii")
        raw = mne.io.read_raw_brainvision(
            shutil.copyfile(path, copy.with_suffix(".vhdr")),
            overrides={"data_fname": data.absolute(), "marker_fname": copy if markers else False},
        )
        if markers:
            shutil.copyfile(markers[0], copy)
            notes = mne.read_annotations(copy, raw.info["sfreq"])
            if len(notes) and round(notes.onset.max() * raw.info["sfreq"]) > raw.n_times > 0:
                raise InputError(
                    f"{data.name} is cut short: {markers[0].name} has markers past its end. Copy "
                    "it again."
                )
            raw.set_annotations(notes)
    source.original = original = _original(raw, path, data, markers[0] if markers else None)
    header, section = _header(path)
    claimed = header.getint(section, "DataPoints", fallback=raw.n_times)
    frame = getattr(original.storage, "itemsize", 0) * len(raw.ch_names) or 1
    # Channel by channel, a wrong length would shift every channel but the first.
    misfits = raw.n_times < claimed if original.multiplexed else raw.n_times != claimed
    if data.stat().st_size % frame or misfits or not raw.n_times:
        raise truncated(data)
    return raw


def _original(
    raw: mne.io.BaseRaw, path: Path, data: Path, markers: Path | None
) -> OriginalBrainVision:
    (header, section), channels = _header(path), raw.info["chs"]
    resolutions, gains = ([channel[key] for channel in channels] for key in ("cal", "range"))
    storage: np.dtype | Layout = np.dtype(_DTYPES[raw.orig_format])
    if header[section]["DataFormat"] != "BINARY":
        storage = _layout(header, data, np.multiply(resolutions, gains).tolist())
    listed = [
        header["Channel Infos"].get(f"Ch{k + 1}", "").split(",") for k in range(len(channels))
    ]
    texts = [file.read_text("latin-1") for file in (path, markers) if file]
    held = {
        "each channel's reference": any(any(fields[1:2]) for fields in listed),
        "the amplifier's settings and comments": texts[0].partition("[Comment]")[2].strip(),
    }
    return OriginalBrainVision(
        endings=[".vhdr"],
        provenance="\n".join(texts),
        units={
            channel["ch_name"]: Unit("".join(fields[3:4]).removeprefix("n/a"), channel["range"])
            for channel, fields in zip(channels, listed, strict=True)
            if channel["unit"] != FIFF.FIFF_UNIT_V and "".join(fields[3:4])[-1:] not in "V"
        },
        particulars=[what for what, there in held.items() if there],
        header=path.absolute(),
        data=data.absolute(),
        markers=markers and markers.absolute(),
        resolutions=resolutions,
        gains=gains,
        storage=storage,
        multiplexed=header[section]["DataOrientation"] == "MULTIPLEXED",
    )


def _layout(header: ConfigParser, data: Path, steps: list[float]) -> Layout:
    """Of samples as text, which MNE splits at spaces or else at commas."""
    text, skipped = header["ASCII Infos"], header.getint("ASCII Infos", "SkipLines")
    with data.open(encoding="latin-1") as file:
        first = next(line for number, line in enumerate(file) if number >= skipped)
    delimiter = None if " " in first.strip() else ","
    mark = text.get("DecimalSymbol", ".")
    return Layout([(0, skipped + 1)], delimiter, mark, range(len(steps)), steps)


def _header(path: Path) -> tuple[ConfigParser, str]:
    header, section = mne_private.brainvision_header(path)
    if header.getint(section, "NumberOfChannels") > len(header["Channel Infos"]):
        raise InputError(f"{path.name} claims more channels than it lists. Export it again.")
    if header.get("Binary Infos", "UseBigEndianOrder", fallback="").upper() == "YES":
        raise InputError(
            f"{path.name} has big-endian samples, which MNE would misread. Export it little-endian."
        )
    return header, section


BRAINVISION = Format(
    name="brainvision",
    label="BrainVision",
    suffixes=(".vhdr",),
    companions=(".eeg", ".vmrk"),
    files=files,
    links=links,
    is_patched=True,
    read=read,
)
