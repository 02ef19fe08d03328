"""Blackrock's NSx and MEF 3. MNE takes all their channels for depth electrodes."""

import re
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.clock import SampleClock
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated
from nasion.recording.names import listing, site, standard_sites
from nasion.recording.quiet import hushed_print

_MIDLINE = {"fz", "cz", "pz"}
_CONTACT = re.compile(r"(\D+)(\d+)")
_SEGMENT_FILE = re.compile(r"(.*)-\d{6}")
# From MEF 3's specification.
_ENTRY_COUNT_AT, _HEADER_BYTES, _METADATA_BYTES = 32, 1024, 16384
_INDEX_ENTRY = np.dtype([("offset", "<i8"), ("times", "V20"), ("size", "<u4"), ("rest", "V24")])


def read_nsx(source: SourceFile) -> mne.io.BaseRaw:
    return _with_scalp_eeg(mne.io.read_raw_nsx(source.path), source)


def _with_scalp_eeg(raw: mne.io.BaseRaw, source: SourceFile) -> mne.io.BaseRaw:
    """A shaft's contacts may be called C1 to C8, so a standard name alone does not tell."""
    sites = {name: site(name) for name in raw.ch_names}
    if not _MIDLINE & set(sites.values()):
        return raw
    contacts = {one: found.groups() for one in sites.values() if (found := _CONTACT.fullmatch(one))}
    # On the scalp a row has its midline electrode wherever it has the numbers 1, 2 and 3.
    shafts = {row for one, (row, _) in contacts.items() if one not in standard_sites()} - {"t"}
    shafts |= {
        row
        for row, _ in contacts.values()
        if {f"{row}{k}" for k in "123"} <= contacts.keys() and f"{row}z" not in sites.values()
    }
    scalp = [
        name
        for name, one in sites.items()
        if one in standard_sites() and contacts.get(one, [""])[0] not in shafts
    ]
    source.notes.append(f"Taken for scalp EEG, by their names: {listing(scalp, len(scalp))}.")
    return raw.set_channel_types(dict.fromkeys(scalp, "eeg"))


def mef_files(folder: Path) -> list[Path]:
    members = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    segments = {path.with_suffix("") for path in members if path.suffix[:2] == ".t"}
    parts = {Path(f"{stem}{ending}") for stem in segments for ending in (".tmet", ".tidx", ".tdat")}
    if missing := sorted(path.name for path in parts - set(members)):
        raise InputError(
            f"The MEF recording lacks {listing(missing)}. Keep or upload all its files."
        )
    return members


def gather_mef(members: list[Path], copies: Copies) -> Path | None:
    """Each file's name tells its place: CHANNEL.timd/CHANNEL-000000.segd/CHANNEL-000000.tdat."""
    stems = {member.stem for member in members if member.suffix in (".tmet", ".tidx", ".tdat")}
    segments = {stem: found[1] for stem in stems if (found := _SEGMENT_FILE.fullmatch(stem))}
    if not segments:
        return None
    folders = {channel: f"{channel}.timd/" for channel in segments.values()}
    folders |= {stem: f"{channel}.timd/{stem}.segd/" for stem, channel in segments.items()}
    records = (one.stem for one in members if one.suffix == ".rdat" and one.stem not in folders)
    places = {folders.get(member.stem, "") + member.name: member for member in members}
    return copies.gathered(f"{next(records, 'recording')}.mefd", places)


def read_mef(source: SourceFile) -> mne.io.BaseRaw:
    import pymef.mef_session

    pymef.mef_session.print = hushed_print
    members = mef_files(source.path)
    for index in (member for member in members if member.suffix == ".tidx"):
        _require_whole_segment(index)
    # Loaded, since the reader keeps an open session, which cannot be copied.
    stored = mne.io.read_raw_mef(source.path, preload=True)
    session = mne_private.reader_state(stored)[0]["session"]
    _, counts, _, microseconds = session.get_channel_toc(stored.ch_names[0])
    times, durations, texts, channels = mne_private.mef_events(session, int(microseconds[0]))
    session.close()
    raw = mne.io.RawArray(mne_private.loaded_samples(stored), stored.info)
    # Each block has a time. MNE lays the blocks end to end, and leaves events at the clock's time.
    firsts, starts = np.cumsum(counts) - counts, (microseconds - microseconds[0]) / 1e6
    clock = SampleClock.from_blocks(firsts, starts, raw.info["sfreq"], raw.n_times)
    onsets = clock.onsets(np.array(times))
    raw.set_annotations(mne.Annotations(onsets, durations, texts, ch_names=channels))
    source.notes += clock.mark_gaps(raw)
    return _with_scalp_eeg(raw, source)


def _require_whole_segment(index: Path) -> None:
    """pymef's C code trusts the index, and reads past the end of a cut file."""
    data, metadata = index.with_suffix(".tdat"), index.with_suffix(".tmet")
    claimed = np.fromfile(index, "<i8", 1, offset=_ENTRY_COUNT_AT)
    entries = np.fromfile(index, _INDEX_ENTRY, offset=_HEADER_BYTES)
    if claimed.tolist() != [len(entries)] or metadata.stat().st_size < _METADATA_BYTES:
        raise truncated(index)
    if (entries["offset"] + entries["size"] > data.stat().st_size).any():
        raise truncated(data)


NSX = Format(
    name="nsx", label="Blackrock", suffixes=tuple(f".ns{k}" for k in range(1, 7)), read=read_nsx
)
MEF = Format(
    name="mef",
    label="MEF 3",
    suffixes=(".mefd",),
    is_folder=True,
    files=mef_files,
    gather=gather_mef,
    read=read_mef,
    needs="pymef",
)
