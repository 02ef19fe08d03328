"""Which files make a recording, and which of a folder's files is the one to open."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from nasion.errors import InputError, TooLargeError
from nasion.recording.formats import brainvision, edf, eeglab, egi, fif
from nasion.recording.formats.links import follow, outside, require_inside
from nasion.recording.names import listing
from nasion.recording.quiet import refusing
from nasion.recording.sources.unpacking import Scratch

_BY_SUFFIX = {
    **dict.fromkeys((".edf", ".bdf", ".gdf"), "edf"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    ".vhdr": "brainvision",
    ".set": "eeglab",
    ".raw": "egi",
    ".safetensors": "tokens",  # a batch of zuna-rs, which `embed` reads by itself
    ".zip": "zip",
    ".mff": "zip",  # as a file, it is the folder zipped
}
_HEADER_OF = {".eeg": ".vhdr", ".vmrk": ".vhdr", ".fdt": ".set"}


def reading(path: Path) -> AbstractContextManager[None]:
    return refusing(f"{path.name} cannot be read", "If it is damaged, copy or export it again.")


def format_of(path: Path) -> str | None:
    if path.is_dir():
        return "mff" if path.suffix.lower() == ".mff" else None
    return "fif" if fif.is_fif(path) else _BY_SUFFIX.get(path.suffix.lower())


def require_format(path: Path) -> str:
    if not path.exists():
        raise InputError(f"There is no file {path.name}. Check the name and the folder.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path.name} is empty. Copy or export it again.")
    if kind := format_of(path):
        return kind
    if path.is_dir():
        raise InputError(f"{path.name} is a folder. Give one recording in it.")
    if header := _HEADER_OF.get(path.suffix.lower()):
        raise InputError(
            f"{path.name} is only part of a recording. Its header, {path.stem}{header}, is the "
            "file to give, with its other files beside it."
        )
    raise InputError(
        f"{path.name} is not a recording that nasion reads: FIF, EDF, BDF, GDF, BrainVision, "
        "EEGLAB, EGI or CSV. Open any other format with MNE and save it as FIF."
    )


def recording_files(path: str | os.PathLike[str], confine: Path | None = None) -> list[Path]:
    """Every file of a recording, the main one first. For an MFF folder, its members."""
    path = Path(path)
    with reading(path):
        require_inside(path, confine)
        match require_format(path):
            case "fif":
                return fif_parts(path, confine)[1]
            case "brainvision":
                return brainvision.files(path, confine)
            case "eeglab":
                return eeglab.files(path, confine)
            case "mff":
                return egi.mff_files(path, confine)
        return [path]


def fif_parts(path: Path, confine: Path | None) -> tuple[str, list[Path]]:
    """What kind of data a FIF holds, and its parts in order."""
    kind, following = fif.inspect(path)
    parts = [path]
    while following is not None:
        if confine is not None and following.parent != parts[-1].parent:
            raise outside(parts[-1])
        link = following.name if confine else str(following.absolute())
        part = follow(parts[-1], link, confine)
        if any(map(part.samefile, parts)):
            raise InputError(f"The parts of {path.name} lead in a circle. Save it again.")
        parts.append(part)
        following = fif.inspect(part)[1]
    return kind, parts


def main_file(folder: Path, max_bytes: float, ignore: Iterable[str] = ()) -> Path:
    """Of the files of one upload, the one to open. `ignore` names those that options use."""
    with refusing("The upload cannot be read", "If it is damaged, copy or export it again."):
        scratch, ignored = Scratch(folder), set(ignore)
        main = _choose_among(_checked_files(folder, max_bytes), scratch, ignored, folder)
        if format_of(main) == "zip":
            return choose_in_zip(main, scratch, max_bytes, ignored, folder)
        return main


def choose_in_zip(
    path: Path, scratch: Scratch, max_bytes: float, ignore: set[str], confine: Path | None
) -> Path:
    members = _checked_files(scratch.unzipped(path), max_bytes)
    main = _choose_among(members, scratch, ignore, confine)
    if format_of(main) == "zip":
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


def _unpacked_sizes(path: Path) -> Iterator[int]:
    if fif.is_gzipped(path):
        with fif.open_plain(path) as file:
            yield from map(len, iter(lambda: file.read(2**20), b""))
    elif format_of(path) == "eeglab":
        yield from eeglab.unpacked_sizes(path)
    elif format_of(path) == "edf":
        yield edf.unpacked_size(path)
    elif format_of(path) == "zip" or path.suffix.lower() == ".npz":
        # zipfile reads no more than a member declares.
        with zipfile.ZipFile(path) as archive:
            yield from (member.file_size for member in archive.infolist())
    else:
        yield path.stat().st_size


def _choose_among(
    files: list[Path], scratch: Scratch, ignore: set[str], confine: Path | None
) -> Path:
    files = [path for path in files if path.name not in ignore]
    if not files:
        raise InputError("No recording came with the request. Send one as `file`.")
    if any(path.name in (egi.MFF_SIGNAL, "info.xml") for path in files):
        egi.mff_files(files[0].parent, confine)
        return scratch.as_mff(files)
    mains = [path for path in files if format_of(path)]
    # Beside another recording, a table is a sidecar.
    mains = [path for path in mains if format_of(path) != "csv"] or mains
    if not mains:
        require_format(
            next((path for path in files if path.suffix.lower() in _HEADER_OF), files[0])
        )
    parts = {part for main in mains for part in recording_files(main, confine)[1:]}
    mains = [path for path in mains if path not in parts]
    if len(mains) > 1:
        raise InputError(
            f"These are several recordings: {listing(path.name for path in mains)}. Send one at a "
            "time, and name a positions file in montage."
        )
    return mains[0]
