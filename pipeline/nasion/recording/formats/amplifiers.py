"""Makers' own formats whose readers in MNE need a little help: Neuroelectrics, Nexstim, Nicolet,
Persyst, BCI2000 and Nihon Kohden."""

import re
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

import mne
import numpy as np

from nasion.atomic import TemporaryFolder
from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.clock import ROUNDING_SECONDS, SampleClock
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import (
    beside,
    follow,
    opening_bytes,
    respelled,
    truncated,
    with_companions,
)
from nasion.recording.names import is_electrode
from nasion.recording.text import decode, read_text
from nasion.recording.units import MICROVOLT, volts_in

#: In Persyst's times, a jump of less than this share of the time since the last is a clock's drift.
CLOCK_DRIFT = 1e-4

_EXIMIA_FRAME_BYTES = 128  # 64 channels of 16 bits
_BCI2000_SAMPLE_BYTES = {"int16": 2, "int32": 4, "float32": 4}
# A state's name, its bits, its first value, and the byte and the bit at which it starts.
_BCI2000_STATE = re.compile(r"^(\w+) (\d+) \d+ (\d+) (\d+)\s*$", re.M)
_NIHON_DEVICES = (b"EEG-", b"QI-4", b"DAE-")
_NIHON_WITHOUT = {".21E": "channels have their factory names", ".LOG": "there are no events"}
_NIHON_COMPANIONS = (*_NIHON_WITHOUT, ".PNT")


def read_neuroelectrics(source: SourceFile) -> mne.io.BaseRaw:
    try:
        # Loaded, since MNE reads only stretches that start at a multiple of five samples.
        return mne.io.read_raw_nedf(source.path, preload=True)
    except (AssertionError, IndexError):
        raise truncated(source.path) from None


def read_nexstim(source: SourceFile) -> mne.io.BaseRaw:
    if source.path.stat().st_size % _EXIMIA_FRAME_BYTES:
        raise truncated(source.path)
    raw = mne.io.read_raw_eximia(source.path)
    # MNE's steps, 5 mV over 16 bits for EEG, are in microvolts, and it calls them volts.
    mne_private.rescale(raw, mne.pick_types(raw.info, eeg=True, eog=True), MICROVOLT)
    return raw


def read_nicolet(source: SourceFile) -> mne.io.BaseRaw:
    source.format.files(source.path)  # names a missing header
    path = respelled(source, ".data", [".head"], as_utf8=True)
    return mne.io.read_raw_nicolet(path, ch_type="eeg")


def persyst_files(path: Path) -> list[Path]:
    named = re.findall(r"(?im)^\s*file=(.*\S)", read_text(path))
    if not named:
        raise InputError(f"{path.name} is not a recording: it names no file of samples.")
    # Persyst writes the folder of the machine that recorded.
    return [path, follow(path, PureWindowsPath(named[-1]).name, or_suffix=".dat")]


def read_persyst(source: SourceFile) -> mne.io.BaseRaw:
    layout, data = persyst_files(source.path)
    text = re.sub(r"(?im)^\s*file=.*", "File=samples.dat", read_text(layout))
    # MNE opens the samples by the name in the layout, and fails where a birthday is unreadable.
    text = re.sub(r"(?im)^\s*birthdate=.*", "BirthDate=1/1/00", text)
    scratch = TemporaryFolder()
    (scratch.path / "samples.dat").symlink_to(data.absolute())
    (scratch.path / "layout.lay").write_text(text, newline="")
    raw = mne.io.read_raw_persyst(scratch.path / "layout.lay")
    raw.filenames = [data]
    del raw.info["subject_info"]["birthday"]
    frame = mne_private.reader_state(raw)[0]["dtype"].itemsize * len(raw.ch_names)
    if data.stat().st_size % frame or not raw.n_times:
        raise truncated(data)
    source.notes += _persyst_clock(text, raw.info["sfreq"], raw.n_times).mark_gaps(raw)
    return raw


def _persyst_clock(layout: str, sfreq: float, n_times: int) -> SampleClock:
    """From the lines "sample=seconds" of SampleTimes."""
    section = re.search(r"(?i)\[SampleTimes\]([^\[]*)", layout)
    lines = re.findall(r"(\d+)\s*=\s*([\d.]+)", section[1] if section else "")
    samples, seconds = np.array(lines, float).reshape(-1, 2).T
    tolerance = ROUNDING_SECONDS + CLOCK_DRIFT * np.diff(samples) / sfreq
    return SampleClock.from_blocks(samples, seconds, sfreq, n_times, tolerance)


NEUROELECTRICS = Format(
    name="neuroelectrics", label="Neuroelectrics", suffixes=(".nedf",), read=read_neuroelectrics
)
NEXSTIM = Format(name="nexstim", label="Nexstim eXimia", suffixes=(".nxe",), read=read_nexstim)
NICOLET = Format(
    name="nicolet",
    label="Nicolet",
    suffixes=(".data",),
    companions=(".head",),
    files=lambda path: with_companions(path, needed=[".head"]),
    holds_recording=lambda path: bool(beside(path, [".head"])),
    read=read_nicolet,
)
PERSYST = Format(
    name="persyst",
    label="Persyst",
    suffixes=(".lay",),
    companions=(".dat",),
    files=persyst_files,
    # MNE's and FieldTrip's sensor layouts end in .lay too.
    holds_recording=lambda path: "[fileinfo]" in read_text(path).lower(),
    read=read_persyst,
)


def read_bci2000(source: SourceFile) -> mne.io.BaseRaw:
    """MNE gives the converter's counts under made-up names, and one of the states."""
    path = source.path
    first_line = decode(opening_bytes(path, 256).partition(b"\n")[0])[0]
    layout = dict(re.findall(r"(\w+)=\s*(\S+)", first_line))
    channels, start = int(layout["SourceCh"]), int(layout["HeaderLen"])
    frame = channels * _BCI2000_SAMPLE_BYTES[layout.get("DataFormat", "int16")]
    frame += int(layout["StatevectorLen"])
    if (size := path.stat().st_size) <= start or (size - start) % frame:
        raise truncated(path)
    header = decode(opening_bytes(path, start))[0]
    raw = mne.io.read_raw_bci2k(path, preload=True)
    counts = mne_private.loaded_samples(raw)[:channels]
    counts -= np.array(_listed(header, "SourceChOffset")[:channels], float)[:, None]
    counts *= np.array([*map(_volts, _listed(header, "SourceChGain")[:channels])])[:, None]
    names = [unquote(name) for name in _listed(header, "ChannelNames")]
    raw.rename_channels(dict(zip(raw.ch_names[:channels], names, strict=False)))
    frames = np.fromfile(path, np.uint8, offset=start).reshape(-1, frame)
    if states := _changing_states(header, frames[:, frame - int(layout["StatevectorLen"]) :]):
        info = mne.create_info(list(states), raw.info["sfreq"], "misc")
        raw.add_channels([mne.io.RawArray(np.array(list(states.values()), float), info)])
    return raw


def _changing_states(header: str, vectors: np.ndarray) -> dict[str, np.ndarray]:
    """The experiment's variables, such as TargetCode, from [samples, bytes] of packed bits.

    The clocks are left out, and StimulusCode, of which MNE makes the trigger channel.
    """
    bits, states = np.unpackbits(vectors, axis=1, bitorder="little"), {}
    for name, width, byte, bit in _BCI2000_STATE.findall(header):
        own = bits[:, 8 * int(byte) + int(bit) :][:, : int(width)]
        values = own @ 2.0 ** np.arange(own.shape[1])
        if np.ptp(values) and name not in ("SourceTime", "StimulusTime", "StimulusCode"):
            states[name] = values
    return states


def _listed(header: str, parameter: str) -> list[str]:
    """A list's values, which follow their count or their labels in braces."""
    found = re.search(rf"\s{parameter}=\s*(?:(\d+)|\{{(.*?)\}})(.*)", header)
    if not found:
        return []
    count = int(found[1]) if found[1] else len(found[2].split())
    return found[3].split()[:count]


def _volts(gain: str) -> float:
    """Of one count. A bare number is in microvolts."""
    return volts_in(gain) or float(gain) * MICROVOLT


BCI2000 = Format(
    name="bci2000",
    label="BCI2000",
    suffixes=(".dat",),
    recognises=lambda path: opening_bytes(path, 9) in (b"BCI2000V=", b"HeaderLen"),
    read=read_bci2000,
)


def read_nihon_kohden(source: SourceFile) -> mne.io.BaseRaw:
    # Latin-1 keeps every byte. Under any other encoding MNE drops the events that do not fit.
    raw = mne.io.read_raw_nihon(
        respelled(source, source.path.suffix, _NIHON_COMPANIONS), encoding="latin-1"
    )
    texts = set(raw.annotations.description)
    raw.annotations.rename({text: decode(text.encode("latin-1"))[0] for text in texts})
    if "EDGE boundary" in texts:
        try:
            raw.load_data()  # MNE misreads a stretch that crosses a pause
        except ValueError:
            raise truncated(source.path) from None
    # MNE takes any name with a capital Z for no EEG, and so FZ, CZ and PZ.
    raw.set_channel_types({name: "eeg" for name in raw.ch_names if is_electrode(name)})
    source.notes.append("The marker word that the file stores beside each sample is not read.")
    for ending in sorted(_NIHON_WITHOUT.keys() - beside(source.path, _NIHON_WITHOUT).keys()):
        source.notes.append(f"The {ending} file is missing, so {_NIHON_WITHOUT[ending]}.")
    return raw


NIHON_KOHDEN = Format(
    name="nihon_kohden",
    label="Nihon Kohden",
    suffixes=(".eeg",),
    companions=tuple(ending.lower() for ending in _NIHON_COMPANIONS),
    recognises=lambda path: opening_bytes(path, 4) in _NIHON_DEVICES,
    files=lambda path: with_companions(path, optional=_NIHON_COMPANIONS),
    read=read_nihon_kohden,
)
