"""BrainVision: a header (.vhdr) that names a file of samples (.eeg) and one of markers (.vmrk).

MNE reads the samples. The markers are read here, since MNE drops the channel that each is about.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from configparser import ConfigParser, SectionProxy
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, NamedTuple

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion.atomic import staging
from nasion.errors import InputError
from nasion.recording import mne_private, units
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import averaged, follow, truncated
from nasion.recording.formats.patching import (
    FilePatcher,
    Patch,
    Remarks,
    SampleMatrix,
    Scale,
    TextLayout,
    Unit,
    copy_lines,
    range_remarks,
    ranges_to_change,
)
from nasion.recording.provenance import REJECTED
from nasion.recording.text import decode, read_text
from nasion.recording.timeline import SampleAnnotation

_DTYPES = {"short": "<i2", "int": "<i4", "single": "<f4"}  # by MNE's `orig_format`
_VOLTAGES = {1.0: "V", 1e-3: "mV", 1e-6: "µV", 1e-9: "nV"}  # as MNE spells them
# A channel's line is "Ch1=name,reference,resolution,unit".
_UNIT_FIELD = re.compile(r"^(Ch\d+ *=(?:[^,\n]*,){3})([^,\r\n]+)", re.M | re.I)
# A marker's line is "Mk1=type,description,position,length,channel", and perhaps a date.
_MARKER_LINE = re.compile(r"^Mk(\d+)=(.*)\n?", re.M)
_MARKER_SECTION = re.compile(r"^\[Marker Infos\].*\n?(;.*\n)*", re.M | re.I)
_DATE = re.compile(r"^Mk\d+=New Segment,.*,(?!0{20})(\d{20})\s*$", re.M)
_COMMA = r"\1"  # stands for one within a field
# Types of marker that Recorder and Analyzer write. MNE reads a marker as "type/description".
_TYPES = ("Stimulus", "Response", "Comment", "New Segment", "SyncStatus", "Bad Interval", "Time 0")
_HEADROOM = 1.0001  # so that a resolution of six digits still holds the extremes
_EXPORTED_MICROVOLTS = 0.1  # that a stored 1 stands for, as in MNE's export


class Marker(NamedTuple):
    type: str
    description: str
    start: int  # samples, from 0
    length: int
    channel: int  # from 1, or 0 for all

    @property
    def text(self) -> str:
        return f"{self.type}/{self.description}"


# Reading


def links(path: Path) -> list[str]:
    common = _read_header(path)[1]
    return [name for key in ("DataFile", "MarkerFile") if (name := common.get(key))]


def files(path: Path) -> list[Path]:
    common = _read_header(path)[1]
    found = [path, follow(path, common["DataFile"], or_suffix=".eeg")]
    if markers := common.get("MarkerFile"):
        found.append(follow(path, markers, or_suffix=".vmrk"))
    return found


def _open(paths: list[Path], common: SectionProxy) -> mne.io.BaseRaw:
    """The header, the samples and the markers, of an ordinary recording or of a V-Amp's."""
    path, data, *markers = paths
    if common.get("Averaged", "").upper() == "YES":
        raise averaged(path.name)
    if common.get("DataType", "").upper().startswith(("FREQUENCY", "TIMEFREQUENCY")):
        raise InputError(f"{path.name} holds spectra, not samples. Give the recording itself.")
    with staging() as folder:
        copy = folder / f"copy{path.suffix.lower()}"
        copy.write_text(_header_for_mne(read_text(path)), "utf-8")
        overrides = {"data_fname": data.absolute(), "marker_fname": False}
        raw = mne.io.read_raw_brainvision(copy, overrides=overrides)
    if markers:
        _annotate(raw, markers[0], data)
    return raw


def read_v_amp(source: SourceFile) -> mne.io.BaseRaw:
    path, data, *_ = paths = files(source.path)
    raw = _open(paths, _read_header(path)[1])
    # Each sample has one channel more than the header lists.
    if data.stat().st_size % ((len(raw.ch_names) + 1) * (2 if raw.orig_format == "short" else 4)):
        raise truncated(data)
    return raw


def read(source: SourceFile) -> mne.io.BaseRaw:
    path, data, *_ = paths = files(source.path)
    header, common = _read_header(path)
    raw = _open(paths, common)
    source.patcher = patcher = _patcher(raw, header, common, paths)
    claimed, storage = common.getint("DataPoints", fallback=raw.n_times), patcher.storage
    if isinstance(storage, SampleMatrix):
        is_ragged = data.stat().st_size % (storage.dtype.itemsize * len(raw.ch_names))
        # Channel by channel, a wrong length would shift every channel but the first.
        if is_ragged or (not storage.multiplexed and raw.n_times != claimed):
            raise truncated(data)
    if raw.n_times < max(claimed, 1):
        raise truncated(data)
    return raw


def _read_header(path: Path) -> tuple[ConfigParser, SectionProxy]:
    """The header's sections, and among them the common one."""
    header = ConfigParser(interpolation=None)
    # The first line names the format, and the comment is free text.
    header.read_file(
        re.split(r"\r\n?|\n", read_text(path).partition("[Comment]")[0])[1:], path.name
    )
    common = header["Common Infos" if "Common Infos" in header else "Common infos"]  # NeurOne's
    if int(common["NumberOfChannels"]) > len(header["Channel Infos"]):
        raise InputError(f"{path.name} claims more channels than it lists. Export it again.")
    if header.get("Binary Infos", "UseBigEndianOrder", fallback="").upper() == "YES":
        raise InputError(
            f"{path.name} has big-endian samples, which MNE would misread. Export it little-endian."
        )
    return header, common


def _header_for_mne(text: str) -> str:
    """To be saved as UTF-8, with each voltage in the one spelling that MNE knows for one."""

    def respelled(line: re.Match[str]) -> str:
        return line[1] + _VOLTAGES.get(units.volts_in(line[2]) or 0, line[2])

    text = re.sub(r"(?im)^Codepage=.*", "Codepage=UTF-8", re.sub(r"\r\n?", "\n", text))
    return _UNIT_FIELD.sub(respelled, text)


def _parse_marker(fields: str) -> Marker:
    kind, description, position, *rest = fields.rstrip("\r").split(",")
    length, channel = (int(x) if x.strip().isdigit() else 0 for x in [*rest, "", ""][:2])
    kind, description = kind.replace(_COMMA, ","), description.replace(_COMMA, ",")
    return Marker(kind, description, int(position) - 1, length, channel)


def _annotate(raw: mne.io.BaseRaw, path: Path, data: Path) -> None:
    """Give `raw` the date and the markers in `path`."""
    text, sfreq, names = read_text(path), raw.info["sfreq"], dict(enumerate(raw.ch_names, 1))
    if date := _DATE.search(text):
        with suppress(ValueError):  # an anonymiser may write digits that are no date
            raw.set_meas_date(datetime.strptime(date[1], "%Y%m%d%H%M%S%f").replace(tzinfo=UTC))
    markers = [_parse_marker(line[2]) for line in _MARKER_LINE.finditer(text)]
    if markers and markers[0].type == "New Segment" and markers[0].start <= 0:
        del markers[0]  # it only holds the date
    if any(marker.start > raw.n_times > 0 for marker in markers):
        raise InputError(
            f"{data.name} is cut short: {path.name} has markers past its end. Copy it again."
        )
    annotations = mne.Annotations(
        [marker.start / sfreq for marker in markers],
        [marker.length / sfreq for marker in markers],
        [marker.text for marker in markers],
        ch_names=[(names[one.channel],) if one.channel in names else () for one in markers],
    )
    raw.set_annotations(annotations)


def _patcher(
    raw: mne.io.BaseRaw, header: ConfigParser, common: SectionProxy, paths: list[Path]
) -> "BrainVisionPatcher":
    (path, data, *markers), channels = (one.absolute() for one in paths), raw.info["chs"]
    resolutions, gains = ([channel[key] for channel in channels] for key in ("cal", "range"))
    storage: SampleMatrix | TextLayout
    if common["DataFormat"] == "BINARY":
        dtype = np.dtype(_DTYPES[raw.orig_format])
        storage = SampleMatrix(data, dtype, common["DataOrientation"] == "MULTIPLEXED")
    else:
        storage = _text_layout(
            header["ASCII Infos"], data, np.multiply(resolutions, gains).tolist()
        )
    lines = [header["Channel Infos"].get(f"Ch{k + 1}", "") for k in range(len(channels))]
    _, references, _, stated = zip(*(f"{line},,,".split(",")[:4] for line in lines), strict=True)
    texts = [read_text(file) for file in (path, *markers)]
    held = {
        "each channel's reference": any(references),
        "the time at which each segment began": len(_DATE.findall(texts[-1])) > 1,
        "the amplifier's settings and comments": texts[0].partition("[Comment]")[2].strip(),
    }
    return BrainVisionPatcher(
        endings=[".vhdr"],
        provenance="\n".join(texts),
        units={
            channel["ch_name"]: Unit(text.removeprefix("n/a"), channel["range"])
            for channel, text in zip(channels, stated, strict=True)
            if channel["unit"] != FIFF.FIFF_UNIT_V and text and not units.volts_in(text)
        },
        particulars=[what for what, there in held.items() if there],
        header=path,
        data=data,
        markers=markers[0] if markers else None,
        resolutions=resolutions,
        gains=gains,
        storage=storage,
    )


def _text_layout(section: SectionProxy, data: Path, steps: list[float]) -> TextLayout:
    """Of samples that are stored as text, which MNE splits at spaces or else at commas."""
    skipped = int(section["SkipLines"])
    with data.open("rb") as file:
        first = next(line for number, line in enumerate(file) if number >= skipped)
    delimiter = None if b" " in first.strip() else ","
    mark = section.get("DecimalSymbol", ".")
    return TextLayout([(0, skipped + 1)], delimiter, mark, range(len(steps)), steps)


# Patching


@dataclass(eq=False, kw_only=True)
class BrainVisionPatcher(FilePatcher):
    """Copies the three files, and changes only what a repair did and the names of the files."""

    holds_note: ClassVar[bool] = True

    header: Path
    data: Path
    markers: Path | None
    resolutions: list[float]  # in each channel's unit
    gains: list[float]  # the volts of that unit
    storage: SampleMatrix | TextLayout  # of binary samples, or of text

    def write(self, patch: Patch, path: Path) -> None:
        resolutions = self._new_resolutions(patch)
        data, markers = path.with_suffix(".eeg"), path.with_suffix(".vmrk")
        if isinstance(self.storage, TextLayout):
            copy_lines(self.data, data, patch, self.storage)
        else:
            self.storage.copy(data, patch, self._scales({}), self._scales(resolutions))

        header, encoding = _renamed(self.header, DataFile=data.name, MarkerFile=markers.name)
        for channel, resolution in resolutions.items():
            field = rf"(?is)(\[Channel Infos\].*?\nCh{channel + 1} *=[^,\n]*,[^,\n]*,)[^,\r\n]*"
            number = np.format_float_positional(resolution)
            header = re.sub(field, rf"\g<1>{number}", header, count=1)
        # The note goes with our markers if there are any, so that only one file gains lines.
        has_new_markers = bool(self.markers and patch.added)
        if patch.note and not has_new_markers:
            section = [] if "[Comment]" in header else ["[Comment]"]
            header = _with_lines(header, len(header), ["", *section, patch.note])
        path.write_bytes(header.encode(encoding))
        if self.markers:
            text, encoding = _renamed(self.markers, DataFile=data.name)
            if has_new_markers:
                added, removed = (_as_markers(x, patch.names) for x in (patch.added, patch.removed))
                text = _with_markers(text, added, patch.note, removed)
            markers.write_bytes(text.encode(encoding))

    @property
    def holds_annotations(self) -> bool:
        return bool(self.markers)

    def remarks(self, patch: Patch) -> Remarks:
        return range_remarks(patch, self._scales({}), self._scales(self._new_resolutions(patch)))

    def _scales(self, new_resolutions: Mapping[int, float]) -> list[Scale]:
        dtype = np.dtype(float) if isinstance(self.storage, TextLayout) else self.storage.dtype
        own = enumerate(zip(self.resolutions, self.gains, strict=True))
        return [Scale.of(dtype, new_resolutions.get(k, step) * gain) for k, (step, gain) in own]

    def _new_resolutions(self, patch: Patch) -> dict[int, float]:
        if isinstance(matrix := self.storage, TextLayout) or matrix.dtype.kind == "f":
            return {}
        old, new = self._scales({}), {}
        ranges = ranges_to_change(patch, old, lambda k: matrix.repaired(k, patch, old[k]))
        for channel, extremes in ranges.items():
            step = _HEADROOM * max(map(abs, extremes)) / old[channel].most
            # Without an offset, a channel far from zero may gain nothing.
            if step and (step < abs(old[channel].step) or not old[channel].holds(extremes)):
                new[channel] = float(f"{step / self.gains[channel]:.6g}")
        return new


def _renamed(file: Path, **names: str) -> tuple[str, str]:
    """The file's text with other files named in it, and the encoding to write it in."""
    text, encoding = decode(file.read_bytes())
    if text.isascii() and "Codepage=ANSI" in text:
        encoding = "cp1252"
    try:
        "".join(names.values()).encode(encoding)
    except UnicodeEncodeError:  # the output's name is beyond the file's code page
        text, encoding = re.sub(r"(?im)^Codepage=[^\r\n]*", "Codepage=UTF-8", text), "utf-8"
    for key, name in names.items():
        if line := re.search(rf"(?im)^{key} *= *([^\r\n]+)", text):
            text = text[: line.start(1)] + name + text[line.end(1) :]
    return text, encoding


def _as_markers(annotations: Iterable[SampleAnnotation], names: Sequence[str]) -> list[Marker]:
    """One for each channel. A description with no type, as ours has, becomes a comment."""
    numbers, markers = {name: number for number, name in enumerate(names, 1)}, []
    for one in sorted(annotations):
        kind, slash, description = one.description.partition("/")
        if not slash:
            kind, description = "Bad Interval" if one.is_bad else "Comment", one.description
        for channel in [numbers[name] for name in one.channels] or [0]:
            markers.append(Marker(kind, description, one.start, one.stop - one.start, channel))
    return markers


def _with_markers(
    text: str, added: Iterable[Marker], note: str, removed: Collection[Marker] = ()
) -> str:
    """Edit the text of a .vmrk.

    Markers are numbered without a gap, and other sections may refer to the numbers. So a new
    marker takes the number of a removed one, or else comes last. Only if too few are added do
    later markers get other numbers.
    """
    waiting, gone = iter(added), {(one.text, one.start, one.channel) for one in removed}
    new_numbers: dict[str, int] = {}
    n_dropped = 0

    def edited(line: re.Match[str]) -> str:
        nonlocal n_dropped
        fields, own = line[2].rstrip("\r"), _parse_marker(line[2])
        ending = line[0].partition("=")[2].removeprefix(fields)
        if (own.text, max(own.start, 0), own.channel) in gone:
            if (successor := next(waiting, None)) is None:
                n_dropped += 1
                return ""
            fields = _marker_fields(successor)
        new_numbers[line[1]] = int(line[1]) - n_dropped
        return f"Mk{new_numbers[line[1]] if n_dropped else line[1]}={fields}{ending}"

    text = _MARKER_LINE.sub(edited, text)
    if n_dropped:
        text = re.sub(
            r"(?m)^(Prop\d+=Mk)(\d+)", lambda x: f"{x[1]}{new_numbers.get(x[2], 0)}", text
        )
    lines = [f"; {line}" for line in note.splitlines()]
    for number, marker in enumerate(waiting, max(new_numbers.values(), default=0) + 1):
        lines.append(f"Mk{number}={_marker_fields(marker)}")
    last = [_MARKER_SECTION.search(text), *_MARKER_LINE.finditer(text)][-1]
    if last is None:
        return _with_lines(text, len(text), ["", "[Marker Infos]", *lines])
    return _with_lines(text, last.end(), lines)


def _marker_fields(marker: Marker) -> str:
    kind, description = marker.type.replace(",", _COMMA), marker.description.replace(",", _COMMA)
    return f"{kind},{description},{marker.start + 1},{marker.length},{marker.channel}"


def _with_lines(text: str, position: int, lines: list[str]) -> str:
    """Insert lines that end as the text's own do."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if lines and not text[:position].endswith("\n"):
        lines = ["", *lines]
    return text[:position] + "".join(line + newline for line in lines) + text[position:]


# Exporting a recording that was read from another format


def export(raw: mne.io.RawArray, path: Path, other_units: Mapping[str, str], note: str) -> None:
    """The channels in `other_units` are stored as they are, and the rest in µV."""
    import pybv

    names = raw.ch_names
    pybv.write_brainvision(
        data=mne_private.loaded_samples(raw),
        sfreq=raw.info["sfreq"],
        ch_names=names,
        fname_base=path.stem,
        folder_out=path.parent,
        resolution=np.array([1.0 if x in other_units else _EXPORTED_MICROVOLTS for x in names]),
        unit=[other_units.get(name, "µV").replace(",", _COMMA) or "n/a" for name in names],
        meas_date=raw.info["meas_date"],
    )
    markers = path.with_suffix(".vmrk")
    text = _with_markers(markers.read_text("utf-8"), _exported_markers(raw), note)
    markers.write_text(text, "utf-8")


def _exported_markers(raw: mne.io.RawArray) -> Iterator[Marker]:
    notes, sfreq = raw.annotations, raw.info["sfreq"]
    # Only what came from BrainVision has types: elsewhere, "left/target" is one description.
    typed = any(text.startswith(f"{kind}/") for text in set(notes.description) for kind in _TYPES)
    numbers = {name: number for number, name in enumerate(raw.ch_names, 1)}
    columns = notes.onset, notes.duration, notes.description, notes.ch_names
    for k, (onset, duration, text, channels) in enumerate(zip(*columns, strict=True)):
        kind, description = text.split("/", 1) if typed and "/" in text else ("Comment", text)
        kind = "Bad Interval" if text == REJECTED else kind  # so that MNE and Analyzer reject it
        if kind == "New Segment" and not k and raw.info["meas_date"] is None:
            yield Marker(kind, "", 0, 1, 0)  # readers take the first for the recording's start
        for channel in [numbers[name] for name in channels] or [0]:
            yield Marker(kind, description, round(onset * sfreq), round(duration * sfreq), channel)


BRAINVISION = Format(
    name="brainvision",
    label="BrainVision",
    suffixes=(".vhdr",),
    companions=(".eeg", ".vmrk"),
    read=read,
    files=files,
    links=links,
    is_patched=True,
)
V_AMP = Format(
    name="v_amp",
    label="BrainVision",
    suffixes=(".ahdr",),
    companions=(".eeg", ".amrk"),
    read=read_v_amp,
    files=files,
    links=links,
)
