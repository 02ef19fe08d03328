"""From a path, a zip, an upload or an object in memory to the recording that it holds."""

import math
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import mne

from nasion import limits
from nasion.errors import InputError
from nasion.options import Options
from nasion.recording import mne_private
from nasion.recording.formats import csv, fieldtrip, fif
from nasion.recording.formats.copies import COPIES, Copies
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import averaged, truncated
from nasion.recording.formats.table import INPUT_FORMATS, TOKENS, ZIP, format_of, main_names
from nasion.recording.names import listing
from nasion.recording.quiet import refusing
from nasion.recording.samples import STAMPS, Stamps
from nasion.recording.timeline import Inst

# Averages in the formats of Neuroscan, ANT and BESA, and ERPLAB.
_AVERAGE_SUFFIXES = (".avg", ".avr", ".erp")
# The formats that can hold far more than their size, also when they are not gzipped.
_PACKED_FORMATS = ("eeglab", "fieldtrip", "gdf")


class OpenedSource(NamedTuple):
    inst: Inst
    file: SourceFile | None  # none for a Raw or Epochs, which may have changed since it was read


def read_source(
    source: str | os.PathLike[str] | Inst | OpenedSource,
    options: Options,
    upload: Path | None = None,
) -> OpenedSource:
    """Read a recording's header, and its samples too where they cannot be read in stretches.

    Later changes to a lazy `source` do not reach the result. `upload` is the stored folder that
    holds `source`: what must be unpacked is kept there, so that all processes share it.
    """
    if isinstance(source, OpenedSource):  # as a BIDS run is, with what its sidecars say
        return source
    if isinstance(source, str | os.PathLike):
        with reading(Path(source)):
            inst, file = _read_path(Path(source), options, upload)
    elif isinstance(source, Inst):
        with refusing("The recording cannot be read", "Load it again."):
            inst, file = _own_copy(source), None
    elif isinstance(source, mne.Evoked):
        raise averaged("An Evoked")
    else:
        raise InputError(
            f"A {type(source).__name__} is not a recording. Give a path, a Raw or Epochs."
        )
    if not 0 < inst.info["sfreq"] < math.inf:
        raise InputError(f"The sampling rate is {inst.info['sfreq']}. Export the recording again.")
    if mne_private.is_complex(inst):
        raise InputError("The samples are complex numbers. Repair before the Hilbert transform.")
    return OpenedSource(inst, file)


def is_cheap_to_reread(inst: Inst) -> bool:
    """Whether another process can read stretches from the recording's own files."""
    if inst.preload:
        return False
    parts = mne_private.reader_state(inst)
    return not any(part[COPIES].are_temporary for part in parts if COPIES in part)


def recording_files(path: str | os.PathLike[str]) -> list[Path]:
    """Every file of a recording, the main one first. For a folder such as an MFF, its members."""
    path = Path(path)
    with reading(path):
        return require_format(path).files(path)


def main_file(
    upload: Path,
    *,
    ignore: Iterable[str] = (),
    admit: Callable[[list[Path]], None] = lambda files: None,
) -> Path:
    """Of the files of one upload, return the one to open. Zips are unpacked into the upload.

    `ignore` names the files that options use. `admit` is given the upload's files, and then each
    zip's members, before any name in their headers is followed. It raises to refuse them.
    """
    with _reading_an_upload():
        copies, ignored = Copies(upload), vet_upload(upload, ignore=ignore, admit=admit)
        files = [x for x in sorted(upload.iterdir()) if x.is_file() and x.name not in ignored]
        if format_of(main := _choose_among(files, copies)) is ZIP:
            admit(members := _unzipped(main, copies))
            return _choose_in_zip(main, [x for x in members if x.name not in ignored], copies)
        return main


def vet_upload(
    upload: Path, *, ignore: Iterable[str], admit: Callable[[list[Path]], None]
) -> set[str]:
    """Apply the limits and `admit`, as in `main_file`. Return all names that belong to options."""
    with _reading_an_upload():
        ignored, files = set(ignore), _files_within_limits(upload)
        admit(files)
        for named in [path for path in files if path.name in ignored and format_of(path)]:
            ignored |= {part.name for part in recording_files(named)}  # a calibration's
            if format_of(named) is ZIP:
                admit(_unzipped(named, Copies(upload, named)))
        return ignored


def _reading_an_upload() -> AbstractContextManager[None]:
    return refusing("The upload cannot be read", "If it is damaged, copy or export it again.")


def reading(path: Path) -> AbstractContextManager[None]:
    """Within this block, whatever a library raises becomes a refusal that names the file."""
    return refusing(f"{path.name} cannot be read", "If it is damaged, copy or export it again.")


def require_format(path: Path) -> Format:
    if not path.exists():
        raise InputError(f"There is no file {path.name}. Check the name and the folder.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path.name} is empty. Copy or export it again.")
    if format := format_of(path):
        return format
    if path.is_dir():
        raise InputError(f"{path.resolve().name} is a folder. Give one recording in it.")
    suffix = path.suffix.lower()
    if suffix in _AVERAGE_SUFFIXES or (suffix == ".mat" and fieldtrip.holds_average(path)):
        raise averaged(path.name)
    if names := main_names(path):
        names = [name for name in names if path.with_name(name).exists()] or names
        raise InputError(
            f"{path.name} is only part of a recording. Give {' or '.join(names)}, with its other "
            "files beside it."
        )
    labels = dict.fromkeys(format.label for format in INPUT_FORMATS if format is not TOKENS)
    raise InputError(f"{path.name} is not a recording that nasion reads: {', '.join(labels)}.")


def _read_path(path: Path, options: Options, upload: Path | None) -> OpenedSource:
    if upload and not path.is_relative_to(upload):  # it holds only the files that options name
        upload = None
    copies = Copies(upload)
    if require_format(path) is ZIP:
        copies = Copies(upload, path)
        path = _choose_in_zip(path, _unzipped(path, copies), copies)
    format = require_format(path)
    is_packed = path.is_file() and (format.name in _PACKED_FORMATS or fif.is_gzipped(path))
    if is_packed and upload is None:  # an upload was measured when it came
        limits.require_unpacked(_unpacked_sizes(path), path.stat().st_size)
    if format.needs and not find_spec(format.needs):
        raise InputError(
            f"{path.name} is in {format.label}'s format, whose reader is not installed where the "
            f"job runs. Install it there: pip install {format.needs}"
        )
    file = SourceFile(path, format, options, copies)
    inst = format.read(file)
    if not inst.preload:
        try:
            inst[:, inst.n_times - 1 :]
        except (ValueError, RuntimeError, AssertionError):
            raise truncated(path) from None
        for part in mne_private.reader_state(inst):
            part.setdefault(COPIES, copies)  # so they last as long as any copy of the Raw
    if upload is None:  # an upload never changes, though its store may fetch it anew
        inst = inst if inst.preload else _stamped(inst)
        if file.patcher:
            file.patcher.stamps = Stamps(format.files(path))
    if file.patcher:
        file.patcher.copies = copies
    for name in ("sfreq", "unit"):
        if getattr(options, name) and name not in file.format.takes:
            file.notes.append(f"{name} is for files that state none: this file's own was used.")
    return OpenedSource(inst, file)


def _own_copy(source: Inst) -> Inst:
    if source.preload:
        return source
    # Each read of a gzipped file would start from its beginning.
    if isinstance(source, mne.BaseEpochs) or any(str(f).endswith(".gz") for f in source.filenames):
        return source.copy().load_data()
    return _stamped(source.copy())


def _stamped(raw: mne.io.BaseRaw) -> mne.io.BaseRaw:
    """So that `read_into` refuses a file that is no longer the one that was opened."""
    for part, name in zip(mne_private.reader_state(raw), raw.filenames, strict=True):
        part.setdefault(STAMPS, Stamps([name] if name else []))
    return raw


def _unzipped(path: Path, copies: Copies) -> list[Path]:
    """A zip's members. The limits are checked before it is unpacked, and again on what it held."""

    def extract(folder: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = PureWindowsPath(member.filename).name  # bare, so that it lands nowhere else
                if member.is_dir() or name.startswith(".") or not name:
                    continue
                if (folder / name).exists():
                    raise InputError(f"{path.name} holds {name!r} twice. Zip one recording.")
                with archive.open(member) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)

    limits.require_unpacked(_member_sizes(path), path.stat().st_size)
    return _files_within_limits(copies.folder("zip", extract), path.stat().st_size)


def _member_sizes(path: Path) -> list[int]:
    """The declared sizes, beyond which zipfile reads nothing. Too many members are refused."""
    with zipfile.ZipFile(path) as archive:
        limits.require_zip_members(len(archive.infolist()))
        return [member.file_size for member in archive.infolist()]


def _files_within_limits(folder: Path, zip_bytes: int | None = None) -> list[Path]:
    """A folder's files, unless they unpack to too much, together or for their size."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    others = {path for path in files if path.suffix.lower() != ".npz"}
    packed_bytes, total = zip_bytes or sum(path.stat().st_size for path in others), 0
    # Masks come last, and their size on disk does not count: they rightly shrink to nothing.
    for path in sorted(files, key=lambda path: path not in others):
        with reading(path):
            sizes = chain([total], _unpacked_sizes(path))
            total = limits.require_unpacked(sizes, packed_bytes if path in others else None)
    return files


def _unpacked_sizes(path: Path) -> Iterable[int]:
    """The bytes that reading takes, a little at a time, so that a limit can stop it early."""
    if not path.stat().st_size:
        return []
    if fif.is_gzipped(path):
        return fif.unpacked_sizes(path)
    if (format := format_of(path)) is ZIP or path.suffix.lower() == ".npz":
        return _member_sizes(path)
    return format.unpacked_sizes(path) if format else [path.stat().st_size]


def _choose_in_zip(path: Path, members: list[Path], copies: Copies) -> Path:
    main = _choose_among(members, copies)
    if format_of(main) is ZIP:
        raise InputError(f"{path.name} holds another zip. Give the inner one.")
    return main


def _choose_among(files: list[Path], copies: Copies) -> Path:
    """The main file of the one recording that these files make, beside any sidecars."""
    if not files:
        raise InputError("No recording came with the request. Send one as `file`.")
    for format in INPUT_FORMATS:
        if folder := format.gather(files, copies):
            format.files(folder)
            return folder
    formats = {path: own for path in files if (own := format_of(path))}
    # Beside another recording, a table is a sidecar.
    mains = [path for path, format in formats.items() if format is not csv.CSV] or list(formats)
    if not mains:
        require_format(next((path for path in files if main_names(path)), files[0]))
    parts = {part for main in mains for part in recording_files(main)[1:]}
    mains = [path for path in mains if path not in parts]
    if len(mains) > 1:
        raise InputError(
            f"These are several recordings: {listing(path.name for path in mains)}. Send one at a "
            "time, and name a positions file in montage."
        )
    return mains[0]
