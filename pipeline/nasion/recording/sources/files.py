"""Which files make a recording, and which of a folder's files is the one to open."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path

from nasion.errors import InputError, TooLargeError
from nasion.recording.formats import archive, csv, fif
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.format import Format
from nasion.recording.formats.links import require_inside
from nasion.recording.formats.table import INPUT_FORMATS, TOKENS, format_of, main_names
from nasion.recording.names import listing
from nasion.recording.quiet import refusing


def reading(path: Path) -> AbstractContextManager[None]:
    return refusing(f"{path.name} cannot be read", "If it is damaged, copy or export it again.")


def require_format(path: Path) -> Format:
    if not path.exists():
        raise InputError(f"There is no file {path.name}. Check the name and the folder.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path.name} is empty. Copy or export it again.")
    if format := format_of(path):
        return format
    if path.is_dir():
        raise InputError(f"{path.name} is a folder. Give one recording in it.")
    if names := main_names(path):
        names = [name for name in names if path.with_name(name).exists()] or names
        raise InputError(
            f"{path.name} is only part of a recording. Give {' or '.join(names)}, with its other "
            "files beside it."
        )
    labels = dict.fromkeys(format.label for format in INPUT_FORMATS if format is not TOKENS)
    raise InputError(f"{path.name} is not a recording that nasion reads: {', '.join(labels)}.")


def require_reader(format: Format, path: Path) -> None:
    if format.needs and not find_spec(format.needs):
        raise InputError(
            f"{path.name} is in {format.label}'s format, whose reader is not installed where the "
            f"job runs. Install it there: pip install {format.needs}"
        )


def recording_files(path: str | os.PathLike[str], confine: Path | None = None) -> list[Path]:
    """Every file of a recording, the main one first. For an MFF folder, its members."""
    path = Path(path)
    with reading(path):
        require_inside(path, confine)
        return require_format(path).files(path, confine)


def main_file(folder: Path, max_bytes: float, ignore: Iterable[str] = ()) -> Path:
    """Of the files of one upload, the one to open. `ignore` names those that options use."""
    with refusing("The upload cannot be read", "If it is damaged, copy or export it again."):
        copies, ignored = Copies(folder), set(ignore)
        files = _checked_files(folder, max_bytes)
        for named in [path for path in files if path.name in ignored and format_of(path)]:
            ignored |= {part.name for part in recording_files(named, folder)}  # a calibration's
        main = _choose_among(files, copies, ignored, folder)
        if format_of(main) is archive.ZIP:
            return choose_in_zip(main, copies, max_bytes, ignored, folder)
        return main


def choose_in_zip(
    path: Path, copies: Copies, max_bytes: float, ignore: set[str], confine: Path | None
) -> Path:
    members = _checked_files(archive.unzipped(path, copies), max_bytes)
    main = _choose_among(members, copies, ignore, confine)
    if format_of(main) is archive.ZIP:
        raise InputError(f"{path.name} holds another zip. Give the inner one.")
    return main


def _checked_files(folder: Path, max_bytes: float) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    total = 0
    for path in files:
        require_inside(path, folder)
        with reading(path):
            for size in (
                _unpacked_sizes(path) if max_bytes < float("inf") and path.stat().st_size else ()
            ):
                if (total := total + size) > max_bytes:
                    raise TooLargeError(
                        f"Once decompressed, {path.name} takes the upload past the limit of "
                        f"{max_bytes:,.0f} bytes. Send a shorter recording, or raise the limit."
                    )
    return files


def _unpacked_sizes(path: Path) -> Iterable[int]:
    if fif.is_gzipped(path):
        return fif.unpacked_sizes(path)
    if path.suffix.lower() == ".npz":  # a mask
        return archive.member_sizes(path)
    format = format_of(path)
    return format.unpacked_sizes(path) if format else [path.stat().st_size]


def _choose_among(
    files: list[Path], copies: Copies, ignore: set[str], confine: Path | None
) -> Path:
    files = [path for path in files if path.name not in ignore]
    if not files:
        raise InputError("No recording came with the request. Send one as `file`.")
    for format in INPUT_FORMATS:
        if folder := format.gather(files, copies):
            format.files(folder, confine)
            return folder
    mains = [path for path in files if format_of(path)]
    # Beside another recording, a table is a sidecar.
    mains = [path for path in mains if format_of(path) is not csv.CSV] or mains
    if not mains:
        require_format(next((path for path in files if main_names(path)), files[0]))
    parts = {part for main in mains for part in recording_files(main, confine)[1:]}
    mains = [path for path in mains if path not in parts]
    if len(mains) > 1:
        raise InputError(
            f"These are several recordings: {listing(path.name for path in mains)}. Send one at a "
            "time, and name a positions file in montage."
        )
    return mains[0]
