"""MEG systems that record EEG too: CTF's folder and KIT's file. The MEG passes through."""

from pathlib import Path

import mne
import numpy as np
from mne.io.kit.constants import KIT as KIT_CONSTANTS
from mne.io.kit.kit import get_kit_info

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import averaged, truncated
from nasion.recording.timeline import mark_joins


def ctf_files(folder: Path) -> list[Path]:
    members = sorted(path for path in folder.iterdir() if path.is_file())
    if missing := {".res4", ".meg4"} - {member.suffix for member in members}:
        raise InputError(
            f"The CTF recording lacks its {min(missing)} file. Keep or upload all files of its "
            "folder."
        )
    return members


def gather_ctf(members: list[Path], copies: Copies) -> Path | None:
    """MNE wants the folder to have the name of its files."""
    samples = [member for member in members if member.suffix in (".meg4", ".res4")]
    if not samples:
        return None
    # The largest, since a zip also holds the short recording that located the head.
    stem = max(samples, key=lambda member: member.stat().st_size).stem
    return copies.gathered(f"{stem}.ds", {member.name: member for member in members})


def read_ctf(source: SourceFile) -> mne.io.BaseRaw:
    folder, members = source.path, ctf_files(source.path)
    if folder.suffix != ".ds" or folder / f"{folder.stem}.res4" not in members:
        folder = gather_ctf(members, source.copies) or folder
    header = mne_private.ctf_header(folder)
    if header["nave"] > 1:
        raise averaged(source.path.name)
    raw = mne.io.read_raw_ctf(folder)
    stored = sum(part["n_samp_tot"] for part in mne_private.reader_state(raw))
    n_trials, length = int(header["no_trials"]), int(header["nsamp"])
    if stored < n_trials * length:
        raise truncated(source.path)
    # A continuous recording is stored as trials too, but those start at no trigger.
    if header["pre_trig_pts"]:
        mark_joins(raw, np.arange(length, raw.n_times, length))
    return raw


def read_kit(source: SourceFile) -> mne.io.BaseRaw:
    kind = get_kit_info(source.path, allow_unknown_format=False)[1]["acq_type"]
    if kind == KIT_CONSTANTS.EVOKED:
        raise averaged(source.path.name)
    if kind == KIT_CONSTANTS.EPOCHS:
        raise InputError(
            f"{source.path.name} holds epochs without their events. Read it with "
            "mne.read_epochs_kit, and give the Epochs or a FIF."
        )
    # No made-up trigger channel: the channels that it would be made from pass through.
    raw = mne.io.read_raw_kit(source.path, stim=None)
    layout = mne_private.reader_state(raw)[0]
    start = layout["dirs"][KIT_CONSTANTS.DIR_INDEX_RAW_DATA]["offset"]
    if (
        start + raw.n_times * layout["nchan"] * layout["dtype"].itemsize
        > source.path.stat().st_size
    ):
        raise truncated(source.path)
    return raw


CTF = Format(
    name="ctf",
    label="CTF",
    suffixes=(".ds",),
    is_folder=True,
    files=ctf_files,
    gather=gather_ctf,
    read=read_ctf,
)
KIT = Format(name="kit", label="KIT", suffixes=(".con", ".sqd"), read=read_kit)
