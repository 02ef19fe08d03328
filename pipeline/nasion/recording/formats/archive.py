"""A zip of one recording in any other format."""

import shutil
import zipfile
from pathlib import Path, PureWindowsPath
from typing import NoReturn

from nasion import limits
from nasion.errors import InputError
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.format import Format, SourceFile


def unzipped(path: Path, copies: Copies) -> Path:
    """A folder of the members by their bare names, so that none can land elsewhere."""

    def extract(folder: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = PureWindowsPath(member.filename).name
                if member.is_dir() or name.startswith(".") or not name:
                    continue
                if (folder / name).exists():
                    raise InputError(f"{path.name} holds {name!r} twice. Zip one recording.")
                with archive.open(member) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)

    return copies.folder("zip", extract)


def member_sizes(path: Path) -> list[int]:
    """The declared sizes, beyond which zipfile reads nothing. Too many members are refused."""
    with zipfile.ZipFile(path) as archive:
        limits.require_zip_members(len(archive.infolist()))
        return [member.file_size for member in archive.infolist()]


def _refuse(source: SourceFile) -> NoReturn:
    raise InputError(f"{source.path.name} is a zip inside a zip. Give the inner one.")


ZIP = Format(
    name="zip",
    label="zip",
    suffixes=(".zip", ".mff"),  # as a file, an MFF is its folder zipped
    read=_refuse,
    unpacked_sizes=member_sizes,
)
