"""Writing files so that they are there whole or not at all, and leave nothing behind.

Whatever is not finished lies in a draft: a hidden file or folder beside a lock that its process
holds. A draft whose lock is free has lost its process, and anyone may clear it away.
"""

import errno
import os
import re
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from tempfile import gettempdir
from typing import Self

from filelock import FileLock, Timeout

from nasion.errors import DiskFullError

FULL_BYTES = 2**16  # less room than this, after a write has failed, is a full disk
_DRAFT_OR_LOCK = re.compile(r"\.(nasion-)?[0-9a-f]{32}\.(part|lock)")


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    if os.name != "nt":
        descriptor = os.open(path, os.O_RDONLY)
    elif path.is_file() and os.access(path, os.W_OK):
        descriptor = os.open(path, os.O_RDWR)
    else:  # Windows opens no folder, and flushes only what is open for writing
        return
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


def link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source.resolve())
    except OSError:  # another file system, or one with no hard links
        shutil.copyfile(source, target)


def is_draft(name: str) -> bool:
    return _DRAFT_OR_LOCK.fullmatch(name) is not None


class _Draft:
    """A name in a folder that is this process's until it is discarded. Nothing is made there."""

    def __init__(self, folder: Path, key: str | None = None) -> None:
        self.path = folder / f".nasion-{key or uuid.uuid4().hex}.part"
        self.lock = FileLock(self.path.with_suffix(".lock"), thread_local=False)

    def take(self, timeout: float = -1) -> Self:
        self.lock.acquire(timeout)
        _taken.add(self)
        return self

    def discard(self) -> None:
        _taken.discard(self)
        remove(self.path)
        # While it is still held: one who waits for it sees that it is gone, and makes another.
        with suppress(OSError):
            Path(self.lock.lock_file).unlink()
        self.lock.release()


_taken: set[_Draft] = set()


def discard_own_drafts() -> None:
    """For a process that is about to end without unwinding its threads."""
    for draft in list(_taken):
        draft.discard()


def clear_abandoned_drafts(folder: Path) -> None:
    """Remove what killed processes left in a folder. Other users' drafts are theirs to clear."""
    for lock in folder.glob(".nasion-*.lock"):
        if is_draft(lock.name):
            with suppress(OSError):  # a Timeout too: its process is alive
                _Draft(folder, lock.stem.removeprefix(".nasion-")).take(timeout=0).discard()


@contextmanager
def exclusive(folder: Path, key: str, waiting: Callable[[], object]) -> Iterator[bool]:
    """One process at a time for each key of 32 hex digits. Yields whether this one had to wait."""
    draft, waited = _Draft(folder, key), False
    with _naming_a_full_disk(folder):
        try:
            draft.take(timeout=0)
        except Timeout:
            waiting()
            waited = True
            draft.take()
    try:
        yield waited
    finally:
        draft.discard()


@contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    draft = _Draft(folder)
    try:
        with _naming_a_full_disk(folder):
            yield draft.take().path
    finally:
        draft.discard()


@contextmanager
def _naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Writers report a full disk in their own ways, many with no errno, so the disk is asked."""
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        refused = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if refused or (folder.is_dir() and shutil.disk_usage(folder).free < FULL_BYTES):
            lasting = Path(*takewhile(lambda part: not is_draft(part), folder.absolute().parts))
            raise DiskFullError(errno.ENOSPC, "The disk is full", str(lasting)) from error
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to make a file or a folder at, which becomes `path` if the block ends well.

    A file replaces an earlier one. Of two folders the first stays, since a reader may be in it.
    """
    path.parent.stat()  # a lock would make the folder again, after its owner has deleted it
    with _drafting(path.parent) as draft:
        yield draft
        for written in [*draft.rglob("*"), draft]:
            sync(written)
        try:
            draft.replace(path)
        except OSError:
            if not (draft.is_dir() and path.is_dir()):
                raise
        sync(path.parent)


@contextmanager
def replacing_within_a_draft(path: Path) -> Iterator[Path]:
    """The same for what is cleared away with its folder, at a fraction of the cost."""
    draft = path.with_name(f".nasion-{uuid.uuid4().hex}.part")
    try:
        with _naming_a_full_disk(path.parent):
            yield draft
            draft.replace(path)
    finally:
        remove(draft)


@contextmanager
def staging(folder: Path | None = None) -> Iterator[Path]:
    """A hidden folder within `folder`, or else among the temporary files, gone afterwards."""
    with _drafting(folder or temporary_files()) as draft:
        draft.mkdir(mode=0o700)
        yield draft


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
        draft = _Draft(temporary_files())
        weakref.finalize(self, draft.discard)
        with _naming_a_full_disk(draft.path.parent):
            self.path = draft.take().path
            self.path.mkdir(mode=0o700)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def temporary_files() -> Path:
    """The system's folder for them, cleared of abandoned drafts on first use."""
    return _cleared(Path(gettempdir()))


@cache
def _cleared(folder: Path) -> Path:
    clear_abandoned_drafts(folder)
    return folder
