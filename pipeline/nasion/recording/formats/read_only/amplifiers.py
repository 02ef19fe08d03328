"""Formats whose reader in MNE needs little help: mostly a check that the file is whole."""

import re
from pathlib import Path, PureWindowsPath

import mne

from nasion.atomic import TemporaryFolder
from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.brainvision import BRAINVISION
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import follow, truncated
from nasion.recording.formats.read_only.parts import as_text, beside, respelled, with_companions

_EXIMIA_FRAME = 128  # bytes: 64 channels of 16 bits


def read_neuroelectrics(source: SourceFile) -> mne.io.BaseRaw:
    try:
        # Loaded, since MNE reads only stretches that start at a multiple of five samples.
        return mne.io.read_raw_nedf(source.path, preload=True)
    except (AssertionError, IndexError):
        raise truncated(source.path) from None


def read_nexstim(source: SourceFile) -> mne.io.BaseRaw:
    if source.path.stat().st_size % _EXIMIA_FRAME:
        raise truncated(source.path)
    raw = mne.io.read_raw_eximia(source.path)
    # MNE's steps, 5 mV over 16 bits for EEG, are in microvolts, and it calls them volts.
    mne_private.rescale(raw, mne.pick_types(raw.info, eeg=True, eog=True), 1e-6)
    return raw


def read_nicolet(source: SourceFile) -> mne.io.BaseRaw:
    source.format.files(source.path)
    return mne.io.read_raw_nicolet(respelled(source, ".data", [".head"]), ch_type="eeg")


def persyst_files(path: Path) -> list[Path]:
    named = re.findall(r"(?im)^\s*file=(.*\S)", path.read_text("latin-1"))
    if not named:
        raise InputError(f"{path.name} is not a recording: it names no file of samples.")
    # Persyst writes the folder of the machine that recorded.
    return [path, follow(path, PureWindowsPath(named[-1]).name, or_suffix=".dat")]


def read_persyst(source: SourceFile) -> mne.io.BaseRaw:
    layout, data = persyst_files(source.path)
    text = re.sub(r"(?im)^\s*file=.*", "File=samples.dat", as_text(layout.read_bytes()))
    # MNE opens the samples by the name in the layout, and fails where a birthday is unreadable.
    text = re.sub(r"(?im)^\s*birthdate=.*", "BirthDate=1/1/00", text)
    scratch = TemporaryFolder()
    (scratch.path / "samples.dat").symlink_to(data.absolute())
    (scratch.path / "layout.lay").write_text(text)
    raw = mne.io.read_raw_persyst(scratch.path / "layout.lay")
    raw.filenames = [data]
    del raw.info["subject_info"]["birthday"]
    frame = mne_private.reader_state(raw)[0]["dtype"].itemsize * len(raw.ch_names)
    if data.stat().st_size % frame or not raw.n_times:
        raise truncated(data)
    return raw


def read_v_amp(source: SourceFile) -> mne.io.BaseRaw:
    _, data, *markers = source.format.files(source.path)
    marker_file = markers[0].absolute() if markers else False
    raw = mne.io.read_raw_brainvision(
        respelled(source, ".ahdr", ()),
        overrides={"data_fname": data.absolute(), "marker_fname": marker_file},
    )
    # Each sample has one channel more than the header lists.
    if data.stat().st_size % ((len(raw.ch_names) + 1) * (2 if raw.orig_format == "short" else 4)):
        raise truncated(data)
    return raw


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
    holds_recording=lambda path: "[fileinfo]" in path.read_text("latin-1").lower(),
    read=read_persyst,
)
V_AMP = Format(
    name="v_amp",
    label="BrainVision",
    suffixes=(".ahdr",),
    companions=(".eeg", ".amrk"),
    files=BRAINVISION.files,
    links=BRAINVISION.links,
    read=read_v_amp,
)
