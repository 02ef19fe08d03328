"""The recordings in a folder, and what is left out that might have been one."""

import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nasion.errors import InputError
from nasion.recording import sources
from nasion.recording.formats import archive, csv
from nasion.recording.formats.table import INPUT_FORMATS, format_of

_FIF = (".fif", ".fif.gz")
_PACKED = (".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar")


class LeftOut(NamedTuple):
    path: Path
    reason: str  # it reads on from the path


def is_folder(path: Path) -> bool:
    return path.is_dir() and format_of(path) is None


def walk(root: Path, output: Path, left_out: list[LeftOut]) -> list[Path]:
    """Linked folders come last, so that a folder that is reached twice goes by its own name."""
    seen, linked = {output.resolve(): output}, deque([root])
    found: list[Path] = []

    def within(folder: Path) -> Iterator[Path]:
        seen[folder.resolve()] = folder
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except OSError as error:
            left_out.append(LeftOut(folder, f"cannot be listed ({error.strerror})"))
            return
        for path in paths:
            if not is_folder(path):
                if _is_recording(path, left_out):
                    yield path
            elif path.is_symlink():
                linked.append(path)
            elif path.resolve() not in seen:
                yield from within(path)

    while linked:
        folder = linked.popleft()
        if folder != root and (known := seen.get(folder.resolve())):
            left_out.append(LeftOut(folder, f"is a link to {known}, which is not read twice"))
        elif folder != root and root.resolve().is_relative_to(folder.resolve()):
            left_out.append(LeftOut(folder, "is a link to a folder above the study"))
        else:
            found += within(folder)
    return sorted(found)


def _is_recording(path: Path, left_out: list[LeftOut]) -> bool:
    """Folders also hold notes, tables and MNE's other FIFs. A damaged file must be reported."""
    name = path.name.lower()
    if not path.exists():
        left_out.append(LeftOut(path, "is a link that leads nowhere"))
        return False
    try:
        with sources.reading(path):
            format = format_of(path)
            if format is archive.ZIP:
                return _is_one_zipped(path, left_out)
            if format:
                return format.holds_recording(path)
    except InputError as error:
        if not name.endswith(_FIF):
            left_out.append(LeftOut(path, f"was not read: {str(error).rstrip('.')}"))
    else:
        if name.endswith(_PACKED) and not name.endswith(_FIF):
            left_out.append(LeftOut(path, "is packed in a way that nasion does not read"))
    return name.endswith(_FIF)


def _is_one_zipped(path: Path, left_out: list[LeftOut]) -> bool:
    """By its members' names alone: a study's zips may be large, and hold anything."""
    unlikely = (csv.CSV, archive.ZIP)
    endings = tuple(x for one in INPUT_FORMATS if one not in unlikely for x in one.suffixes)
    with zipfile.ZipFile(path) as packed:
        members = [Path(name) for name in packed.namelist() if "/." not in f"/{name}"]
    mains = {x for one in members for x in (one, *one.parents) if x.name.lower().endswith(endings)}
    if ".mff" in path.name.lower():  # whose members may lie at the top
        return True
    if len(mains) != 1:
        holds = f"{len(mains)} recordings: unpack it" if mains else "no file named as a recording"
        left_out.append(LeftOut(path, f"is a zip with {holds}"))
    return len(mains) == 1
