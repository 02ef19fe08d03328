"""EDF and BDF, which are read, patched and exported here, and GDF, which MNE reads.

The formats are described at https://www.edfplus.info/specs/. `_edf_records` knows where the
samples lie, and `_edf_annotations` reads and edits the annotations of EDF+.
"""

import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private, provenance
from nasion.recording.formats._edf_annotations import (
    AnnotationEditor,
    TextReader,
    read_annotations,
    read_clock,
)
from nasion.recording.formats._edf_records import (
    HEADER_BYTES,
    EdfHeader,
    EdfSignals,
    at_stored_rates,
)
from nasion.recording.formats.clock import SampleClock
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated
from nasion.recording.formats.patching import (
    BLOCK_BYTES,
    FilePatcher,
    Patch,
    Remarks,
    Scale,
    Unit,
    range_remarks,
    ranges_to_change,
)
from nasion.recording.formats.scaling import bring_to_volts
from nasion.recording.names import is_electrode, is_not_eeg, listing
from nasion.recording.samples import RebuiltSamples
from nasion.recording.text import decode
from nasion.recording.timeline import Inst, mark_joins_at
from nasion.recording.units import volts_in

_MAGIC = {".bdf": b"\xffBIOSEMI", ".gdf": b"GDF"}
# Fields of the header's fixed part, in bytes.
_RECORDING_TEXT, _HEADER_SIZE = slice(88, 168), slice(184, 192)
_N_RECORDS, _N_SIGNALS = slice(236, 244), slice(252, 256)
_RANGE_FIELDS = ("physical_min", "physical_max", "digital_min", "digital_max")
_FIELD_CHARACTERS = 8  # of a number or a unit
# An EDF+ label begins with its signal's type, as in "ECG V1". MNE takes all signals for EEG, and
# so do our outputs. These are the types that `is_not_eeg` does not know.
_RARE_TYPES = re.compile(r"(ecog|seeg|dbs|erg|meg|mcg|light|sound|event)\b", re.I)
# In the reserved field of a signal, where no annotation says that it was rebuilt.
_WHOLE, _IN_PART = "nasion:rebuilt", "nasion:in-part"
_FEWEST_STEPS = 4095  # a channel that is rebuilt whole keeps a digital range of 12 bits or more
_MOST_VOLTS = 9.9  # from 10 V on, microvolts overflow the header
_ASCII = str.maketrans({"µ": "u", "μ": "u", "°": "deg", "²": "2"})
# GDF 2 codes a unit as ISO/IEEE 11073-10101 does: the volt is 4256, and the rest is its prefix.
_GDF_UNITS = {0: "", 512: "", 4256: "V", 4274: "mV", 4275: "uV", 4276: "nV"}
_GDF_NEW_SEGMENT = str(0x7FFE)  # the event that follows a break in the recording
_SHIFT_JIS_MICRO = b"\x83\xca"  # as Japanese systems write µ


# Reading


def read(source: SourceFile) -> mne.io.BaseRaw:
    """Check the header, and open the file to be read in stretches."""
    header, info, layout = _read_header(source.path)
    sfreq, lengths = info["sfreq"], header.lengths[header.channels]
    length = round(sfreq * layout["record_length"][0])
    stated = [_unit_text(header, signal) for signal in header.channels]
    calibration = np.column_stack([layout["cal"], layout["offsets"], np.ones(len(stated))])
    volts = _stated_volts(info, stated, source.notes)
    bring_to_volts(source, info.ch_names, volts, calibration[:, 2])
    clock, texts = read_clock(header, sfreq, length, source.notes), TextReader(info.ch_names)
    triggers = layout["stim_channel_idxs"]
    signals = EdfSignals(header, lengths, calibration, triggers, clock.edges // length)
    raw = signals.as_raw(info, length)
    voltages = {info.ch_names[channel] for channel in volts}
    others = {n: text for n, text in zip(info.ch_names, stated, strict=True) if n not in voltages}
    mne_private.put_units(raw, others | dict.fromkeys(voltages, "V"))
    mne_private.put_annotations(raw, read_annotations(header, clock, texts, info["meas_date"]))
    source.notes += clock.mark_gaps(raw)
    if texts.unknown:
        source.notes.append(
            f"The annotations {listing(texts.unknown)} name no one channel, so they mark none."
        )
    if len(set(lengths)) > 1:
        source.notes.append(
            f"The signals have different rates. As a Raw or in another format, all are at "
            f"{sfreq:g} Hz."
        )
    reserved = np.array(header.texts("reserved"))[header.channels]
    flagged = [name for name, text in zip(info.ch_names, reserved, strict=True) if _WHOLE in text]
    source.patcher = EdfPatcher(
        endings=[source.path.suffix.lower()],
        provenance=provenance.note({"rebuilt": {"channels": flagged}}),
        units={name: Unit(text) for name, text in others.items()},
        particulars=_particulars(signals, clock),
        signals=signals,
        clock=clock,
    )
    return raw


def _unit_text(header: EdfHeader, signal: int) -> str:
    return decode(header.field("unit", signal).replace(_SHIFT_JIS_MICRO, b"u"))[0]


def _stated_volts(
    info: mne.Info, stated: Sequence[str], notes: list[str]
) -> dict[int, float | None]:
    """The channels that hold a voltage, each with the volts of its unit if that is known.

    `stated` has each channel's unit. An electrode that states another quantity becomes misc.
    """
    names, kinds = info.ch_names, dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    texts = {n: text for n, text in zip(names, stated, strict=True) if kinds[n] != "stim"}
    volts = {name: gain for name, text in texts.items() if (gain := volts_in(text))}
    if typed := [name for name in texts if _RARE_TYPES.match(name)]:
        notes.append(
            f"{listing(typed)}: not scalp EEG by the label, though as a Raw or in another format "
            "each has the type EEG, as in MNE."
        )
    eeg = [name for name in texts if name not in typed and not is_not_eeg(name)]
    known = [name for name in eeg if name in volts]
    # On a numbered cap, "E7" is an electrode if "E6" holds a voltage.
    series = {re.sub(r"\d+", "0", name) for name in known}
    electrodes = [n for n in eeg if is_electrode(n) or re.sub(r"\d+", "0", n) in series]
    unstated = {name for name in electrodes or eeg if name not in volts}
    if known:  # then "%" or "mmHg" is meant, while "?V" is a micro sign that got lost
        others = {name: "misc" for name in unstated if texts[name][-1:] not in "Vv"}
        info.set_channel_types(others, on_unit_change="ignore")
        unstated -= set(others)
    return {k: volts.get(name) for k, name in enumerate(names) if name in volts or name in unstated}


def _particulars(signals: EdfSignals, clock: SampleClock) -> list[str]:
    header = signals.header
    about_recording = header.content[_RECORDING_TEXT].split()
    if about_recording[:1] == [b"Startdate"]:
        del about_recording[:2]
    held = {
        "each signal's own rate": len(set(signals.lengths)) > 1,
        "the length of each pause": clock.n_gaps,
        "the status bits above the 17th": header.is_bdf and len(signals.triggers),
        "the header's text about the recording": set(about_recording) - {b"X"},
        "the transducers": any(header.texts("transducer")),
        "each signal's own filter text": len(set(header.texts("prefiltering")) - {""}) > 1,
    }
    return [what for what, there in held.items() if there]


def _read_header(path: Path) -> tuple[EdfHeader, mne.Info, dict]:
    """With MNE's reading of it: the info, and the layout of the records."""
    content = _checked_header(path)
    if not EdfHeader(path, content, 0).channels:
        raise InputError(
            f"{path.name} holds annotations and no signals. Give the recording that they belong to."
        )
    info, layout = mne_private.edf_header(path)
    # MNE takes the length from the file's size, without a word to the caller.
    if not 0 < layout["n_records"] >= _integer(content[_N_RECORDS]):
        raise truncated(path)
    return EdfHeader(path.absolute(), content, int(layout["n_records"])), info, layout


def _checked_header(path: Path) -> bytes:
    """The header's bytes, if the file is what its name says and holds more than a header."""
    with path.open("rb") as file:
        start = file.read(HEADER_BYTES)
        kind = next((suffix for suffix, magic in _MAGIC.items() if start.startswith(magic)), None)
        # Some headsets write a date for the version, so the size of the header tells an EDF too.
        if kind is None and (start.startswith(b"0") or start[_HEADER_SIZE].strip(b"\0 ").isdigit()):
            kind = ".edf"
        if kind is None:
            raise InputError(f"{path.name} is not a recording: it has no {path.suffix} header.")
        if kind != path.suffix.lower():
            raise InputError(
                f"{path.name} holds {kind[1:].upper()} data. Rename it to end in {kind}."
            )
        if len(start) < HEADER_BYTES:
            raise truncated(path)
        if kind == ".gdf":
            (n_signals,) = struct.unpack_from("<I" if _is_gdf_1(start) else "<H", start[_N_SIGNALS])
        else:
            n_signals = _integer(start[_N_SIGNALS])
        if not 0 < HEADER_BYTES * (n_signals + 1) < path.stat().st_size:
            raise truncated(path)
        return start + file.read(HEADER_BYTES * n_signals)


def _integer(field: bytes) -> int:
    return int(field.strip(b"\0 "))


def _holds_signals(path: Path) -> bool:
    """A hypnogram holds none. A damaged file counts, so that its job fails and says why."""
    try:
        return bool(EdfHeader(path, _checked_header(path), 0).channels)
    except ValueError:
        return True


def _unpacked_sizes(path: Path) -> list[int]:
    """The file's bytes once every signal is at the highest rate."""
    if path.suffix.lower() == ".gdf":
        lengths = _open_gdf(path)[1]
    elif _holds_signals(path):
        header = _read_header(path)[0]
        lengths = header.lengths[header.channels]
    else:
        lengths = np.ones(1)
    return [round(path.stat().st_size * lengths.max() / lengths.mean())]


def _read_gdf(source: SourceFile) -> mne.io.BaseRaw:
    raw, lengths = _open_gdf(source.path)
    layout, header = mne_private.reader_state(raw)[0], _checked_header(source.path)
    # The fields lie where an EDF has them, but GDF 2 has six characters and then a code for each.
    as_edf, count = EdfHeader(source.path, header, 0), len(header) // HEADER_BYTES - 1
    if _is_gdf_1(header):
        stated = [_unit_text(as_edf, signal) for signal in range(count)]
    else:
        codes = np.frombuffer(header, "<u2", count, as_edf.place("unit", 0).start + 6 * count)
        stated = [_GDF_UNITS.get(code, str(code)) for code in codes.tolist()]
    volts = _stated_volts(raw.info, [stated[k] for k in layout["sel"]], source.notes)
    (values := layout["units"])[:] = 1  # MNE's gains
    mark_joins_at(raw, [_GDF_NEW_SEGMENT])
    if len(set(lengths)) > 1:
        # Read in stretches, the slower signals would depend on where each stretch begins.
        values = mne_private.loaded_samples(raw.load_data())
        source.notes.append(
            f"Signals of lower rates were brought to {raw.info['sfreq']:g} Hz by MNE."
        )
    bring_to_volts(source, raw.ch_names, volts, values)
    return raw


def _is_gdf_1(header: bytes) -> bool:
    return header.startswith(b"GDF 1")


def _open_gdf(path: Path) -> tuple[mne.io.BaseRaw, np.ndarray]:
    """With each signal's samples in a record."""
    _checked_header(path)
    raw = mne.io.read_raw(path)
    layout = mne_private.reader_state(raw)[0]
    if int(layout["n_records"]) * int(layout["bytes_tot"]) >= path.stat().st_size:
        raise truncated(path)
    return raw, layout["n_samps"][layout["sel"]]


# Patching


@dataclass(eq=False, kw_only=True)
class EdfPatcher(FilePatcher):
    """Copies an EDF or BDF record by record, and changes only what a repair did."""

    signals: EdfSignals
    clock: SampleClock

    def write(self, patch: Patch, path: Path) -> None:
        header, old = self.signals.header, self._scales()
        new, fields = self._new_ranges(patch, old)
        fields |= self._flags(patch)
        editor = AnnotationEditor(header, self.clock, patch)
        if editor.extra_bytes:
            last = header.annotation_signals[-1]
            fields["samples", last] = str(header.lengths[last] + editor.extra_bytes // header.width)
        with header.path.open("rb") as source, path.open("wb") as target:
            target.write(header.with_fields(fields))
            for first, last in header.blocks():
                records = header.records(first, last)
                self._put_rebuilt(records, first, patch, old, new)
                target.write(editor.edit(records, first).data)
            source.seek(len(header.content) + header.n_records * header.record_bytes)
            target.writelines(iter(lambda: source.read(BLOCK_BYTES), b""))

    def remarks(self, patch: Patch) -> Remarks:
        old = self._scales()
        return range_remarks(patch, old, self._new_ranges(patch, old)[0])

    @property
    def holds_annotations(self) -> bool:
        return bool(self.signals.header.annotation_signals)

    def records(self, patch: Patch) -> bool:
        # A flag can say that a whole channel was rebuilt, but not which of its samples were.
        flagged = {signal for _, signal in self._flags(patch)}
        return all(
            channel in patch.whole and self.signals.header.channels[channel] in flagged
            for channel in self._not_annotated(patch)
        )

    def at_rate_of(self, inst: Inst, channels: np.ndarray) -> Inst:
        if not len(channels):
            return inst
        length = int(self.signals.lengths[channels].max())
        return inst if length == self._length(inst) else self._raw(inst, self.signals, length)

    def without(self, inst: Inst, marked: np.ndarray) -> Inst:
        length = self._length(inst)
        slower = marked[self.signals.lengths[marked[:, 0]] != length]
        return self._raw(inst, self.signals.hiding(slower, length), length) if len(slower) else inst

    def repaired(
        self, inst: Inst, n_times: int, rebuilt: RebuiltSamples, n_added: int
    ) -> Inst | None:
        if (self.signals.lengths == self._length(inst)).all():
            return None
        signals = self.signals.repaired(rebuilt, n_times // self.signals.header.n_records, n_added)
        return self._raw(inst, signals, self._length(inst), n_added)

    def _length(self, inst: Inst) -> int:
        return int(inst.n_times) // self.signals.header.n_records

    def _raw(self, inst: Inst, signals: EdfSignals, length: int, n_added: int = 0) -> Inst:
        """Like `inst`. Of added channels it has the samples, and stand-ins for their names."""
        names = [*inst.ch_names, *(f"\0{number}" for number in range(n_added))]
        kinds = [*inst.get_channel_types(), *["eeg"] * n_added]
        info = mne.create_info(names, inst.info["sfreq"] * length / self._length(inst), kinds)
        return mne_private.take_after(signals.as_raw(info, length), inst)

    def _put_rebuilt(
        self, records: np.ndarray, first: int, patch: Patch, old: list[Scale], new: list[Scale]
    ) -> None:
        """Change [records, bytes], from record `first` on, in place."""
        header, lengths = self.signals.header, self.signals.lengths
        last, length = first + len(records), patch.n_times // header.n_records

        def stored(channel: int) -> np.ndarray:
            own = records[:, header.bytes_of(header.channels[channel])]
            # Into the high bytes of 32 bits, from where the shift brings the sign along.
            content = np.zeros((own.size // header.width, 4), np.uint8)
            content[:, 4 - header.width :] = own.reshape(-1, header.width)
            return content.view("<i4").ravel() >> 8 * (4 - header.width)

        changed = {
            channel: new[channel].encode(old[channel].decode(stored(channel))).astype("<i4")
            for channel in (*patch.whole, *patch.in_part, *patch.shifted)
            if new[channel] != old[channel]
        }
        rebuilt = patch.rebuilt(first * length, last * length)
        for channel, at, volts in at_stored_rates(rebuilt, length, lengths):
            if channel not in changed:
                changed[channel] = stored(channel)
            at -= first * lengths[channel]
            changed[channel][at : at + len(volts)] = new[channel].encode(volts)
        for channel, values in changed.items():
            own = records[:, header.bytes_of(header.channels[channel])]
            content = values.view(np.uint8).reshape(len(records), -1, 4)
            for byte in range(header.width):
                own[:, byte :: header.width] = content[..., byte]

    def _scales(self) -> list[Scale]:
        header = self.signals.header
        texts = [header.texts("digital_min"), header.texts("digital_max")]
        limits = np.strings.replace(texts, ",", ".").astype(float).T[header.channels]
        return [
            Scale(step * gain, offset * gain, *map(int, np.sort(own).clip(*header.widest_range)))
            for (step, offset, gain), own in zip(self.signals.calibration, limits, strict=True)
        ]

    def _new_ranges(
        self, patch: Patch, old: list[Scale]
    ) -> tuple[list[Scale], dict[tuple[str, int], str]]:
        """Each channel's scale, and the fields of the header that change for it."""
        header, new, fields = self.signals.header, list(old), {}
        signals = self.signals.repaired(patch.rebuilt, patch.n_times // header.n_records, 0)

        def repaired(channel: int) -> Iterator[np.ndarray]:
            return (signals.stored_volts(channel, *block) for block in header.blocks())

        for channel, (low, high) in ranges_to_change(patch, old, repaired).items():
            _, _, gain = signals.calibration[channel]
            least, most = old[channel].least, old[channel].most
            # With all the steps that there are, the samples that stay move the least.
            if most - least < _FEWEST_STEPS or channel not in patch.whole:
                least, most = header.widest_range
            bottom = _as_field(low / gain, ROUND_FLOOR)
            top = _as_field(
                max(high / gain, math.nextafter(float(bottom), math.inf)), ROUND_CEILING
            )
            step = (float(top) - float(bottom)) / (most - least)
            new[channel] = Scale(step * gain, (float(bottom) - least * step) * gain, least, most)
            for name, text in zip(_RANGE_FIELDS, (bottom, top, least, most), strict=True):
                fields[name, header.channels[channel]] = str(text)
        return new, fields

    def _not_annotated(self, patch: Patch) -> list[int]:
        """The rebuilt channels of which no annotation in the file will say so."""
        added = patch.added if self.holds_annotations else ()
        annotated = {name for one in added for name in one.channels}
        rebuilt = (*patch.whole, *patch.in_part) if patch.note else ()
        return [channel for channel in rebuilt if patch.names[channel] not in annotated]

    def _flags(self, patch: Patch) -> dict[tuple[str, int], str]:
        """The reserved fields that say which channels were rebuilt, where they have room."""
        header = self.signals.header
        reserved, fields = header.texts("reserved"), {}
        for channel in self._not_annotated(patch):
            signal, flag = header.channels[channel], _WHOLE if channel in patch.whole else _IN_PART
            place, text = header.place("reserved", signal), reserved[signal]
            text = text if flag in text else f"{text} {flag}".strip()
            if len(text) <= place.stop - place.start:
                fields["reserved", signal] = text
        return fields


def _as_field(value: float, rounding: str) -> str:
    """The number with as many decimals as a field of the header holds."""
    for decimals in range(_FIELD_CHARACTERS - len("0."), -1, -1):
        text = f"{Decimal(value).quantize(Decimal(10) ** -decimals, rounding):f}"
        if len(text) <= _FIELD_CHARACTERS:
            return text
    raise ValueError(f"{value:g} does not fit the header")


# Exporting a recording that was read from another format


def exported_rate(sfreq: float) -> float:
    """The nearest rate that an export has: whole samples in a record whose length fits a field."""
    samples = math.floor(sfreq)
    return samples / round(samples / sfreq, _FIELD_CHARACTERS - len("0."))


def export(raw: mne.io.RawArray, path: Path, other_units: Mapping[str, str]) -> None:
    """Changes `raw`. The channels in `other_units` are stored as they are, and the rest in µV."""
    samples = mne_private.loaded_samples(raw)
    np.nan_to_num(samples, copy=False, posinf=0, neginf=0)
    triggers = mne.pick_types(raw.info, stim=True, exclude=())
    rows = zip(raw.ch_names, samples, strict=True)
    texts = {name: "V" for name, row in rows if np.abs(row).max() > _MOST_VOLTS} | dict(other_units)
    # MNE scales by a channel's type.
    kinds = {name: "misc" if name in texts else "eeg" for name in raw.ch_names}
    raw.set_channel_types(kinds, on_unit_change="ignore")
    raw.info["device_info"] = None
    for key, value in dict(raw.info["subject_info"] or {}).items():
        if isinstance(value, str):
            raw.info["subject_info"][key] = "_".join(_in_ascii(value).split())
    # So that events stay on their samples, however late they come.
    for seconds in (raw.annotations.onset, raw.annotations.duration):
        seconds *= raw.info["sfreq"] / exported_rate(raw.info["sfreq"])
    raw.export(path, physical_range="channelwise")

    content = _checked_header(path)
    header, fields = EdfHeader(path, content, _integer(content[_N_RECORDS])), {}
    for signal, name in enumerate(raw.ch_names):
        if name in texts:
            fields["unit", signal] = _in_ascii(texts[name])[:_FIELD_CHARACTERS]
            fields["prefiltering", signal] = ""
    with path.open("r+b") as file:
        # Scaled like a voltage, the code 5 would be read back as 4.9999, and so as 4.
        for signal in (k for k in triggers if np.array_equal(samples[k], samples[k].round())):
            stored, limits = _as_codes(samples[signal].astype(np.int64), header)
            named = zip(_RANGE_FIELDS, limits, strict=True)
            fields |= {(name, signal): str(limit) for name, limit in named}
            for record, values in enumerate(stored.reshape(header.n_records, -1, header.width)):
                file.seek(len(content) + record * header.record_bytes + header.offsets[signal])
                file.write(values.tobytes())
        file.seek(0)
        file.write(header.with_fields(fields))


def _as_codes(codes: np.ndarray, header: EdfHeader) -> tuple[np.ndarray, tuple[int, ...]]:
    """Trigger codes as bytes, [samples, width], and a range whose steps are 1."""
    least, most = header.widest_range
    n_codes = most - least + 1
    if np.ptp(codes) >= n_codes:
        codes = codes % n_codes
    offset = 0 if least <= codes.min() and codes.max() <= most else int(codes.min()) - least
    if offset and header.is_bdf:  # MNE reads a BDF's codes as they are stored
        codes, offset = (codes - least) % n_codes + least, 0
    stored = (codes - offset).astype("<i4").view(np.uint8).reshape(-1, 4)[:, : header.width]
    return stored, (offset + least, offset + most, least, most)


def _in_ascii(text: str) -> str:
    return text.translate(_ASCII).encode("ascii", "replace").decode()


EDF, BDF = (
    Format(
        name=name,
        label=name.upper(),
        suffixes=(f".{name}",),
        read=read,
        files=provenance.with_repairs_table,
        unpacked_sizes=_unpacked_sizes,
        holds_recording=_holds_signals,
        is_patched=True,
        takes=("unit",),
    )
    for name in ("edf", "bdf")
)
GDF = Format(
    name="gdf",
    label="GDF",
    suffixes=(".gdf",),
    read=_read_gdf,
    unpacked_sizes=_unpacked_sizes,
    takes=("unit",),
)
