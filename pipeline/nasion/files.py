"""Writing files so that they are there whole or not at all."""

import os
import re
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Self


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def is_draft(name: str) -> bool:
    return re.fullmatch(r"\.[0-9a-f]{32}\.part", name) is not None


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give a path to make a file or a folder at, which becomes `path` if the block ends well.

    A file replaces an earlier one. Of two folders the first stays, since a reader may be in it.
    """
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        for written in [*draft.rglob("*"), draft] if durable else ():
            sync(written)
        try:
            draft.replace(path)
        except OSError:
            if not (draft.is_dir() and path.is_dir()):
                raise
        if durable:
            sync(path.parent)
    finally:
        remove(draft)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, gone afterwards."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".nasion-") as name:
        yield Path(name)


def publish(files: list[Path], folder: Path) -> None:
    """Move files into a folder, in order, so that the last one is there only if all are."""
    for file in files:
        sync(file)
    if len(files) > 1:
        (folder / files[-1].name).unlink(missing_ok=True)
    for file in files:
        file.replace(folder / file.name)
    sync(folder)


class TemporaryFolder:
    """A folder that lasts as long as this object does. Copies of its holder share it."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="nasion-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __deepcopy__(self, memo: object) -> Self:
        return self
