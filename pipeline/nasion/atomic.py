"""Writing files: whole or not at all, and never at the cost of a file of the user's.

Whatever is not finished lies in a draft: a hidden file or folder beside a lock that its process
holds. A draft whose lock is free has lost its process, and anyone may clear it away. (The
standard library's temporary files would stay for ever after a SIGKILL.) What is written within a
draft goes with it, and so needs neither a lock of its own nor an fsync.

Every file that a user asks for is put in place by a `Guard`. `replacing` is for nasion's own.
"""

import errno
import hashlib
import os
import re
import shutil
import stat
import uuid
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, takewhile
from pathlib import Path
from tempfile import gettempdir
from typing import Self

from filelock import FileLock, Timeout

from nasion.errors import DiskFullError, InputError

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


def _is_in_draft(folder: Path) -> bool:
    return any(map(is_draft, folder.parts))


def _sync_for(folder: Path, paths: Iterable[Path]) -> None:
    """Sync what is moved into a folder, if that is to outlast a crash."""
    for path in () if _is_in_draft(folder) else paths:
        sync(path)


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
            yield draft.path if _is_in_draft(folder) else draft.take().path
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
        _sync_for(path.parent, chain(draft.rglob("*"), [draft]))
        try:
            draft.replace(path)
        except OSError:
            if not (draft.is_dir() and path.is_dir()):
                raise
        _sync_for(path.parent, [path.parent])


@contextmanager
def staging(folder: Path | None = None) -> Iterator[Path]:
    """A hidden folder within `folder`, or else among the temporary files, gone afterwards."""
    with _drafting(folder or temporary_files()) as draft:
        draft.mkdir(mode=0o700, parents=True)
        yield draft


@contextmanager
def folders_made(folder: Path) -> Iterator[None]:
    """Make a folder and those above it. Those that stay empty are removed again."""
    new = [x for x in (folder.absolute(), *folder.absolute().parents) if not x.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for made in new:
                made.rmdir()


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


class Inputs:
    """The files that a job reads. No output replaces one, or is more readable than one."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        found = _existing(files)
        # An inode also knows a file by another case of its name, where the disk ignores case.
        self._paths: MutableMapping[str | tuple[int, int], str] = {}
        for file, status in found.items():
            path = os.path.realpath(file)
            self._paths[path] = self._paths[status.st_dev, status.st_ino] = path
        self._permissions = {(x.st_mode, x.st_gid) for x in found.values()}

    def __contains__(self, path: Path) -> bool:
        with suppress(OSError, KeyError):
            found = path.stat()
            if os.path.realpath(path) in self._paths:
                return True
            # The inode of a deleted file is used again, so the input must still have it.
            return path.samefile(self._paths[found.st_dev, found.st_ino])
        return False

    def as_readable_as(self, files: Iterable[Path]) -> Self:
        """Protect the same files, for an output whose content comes from `files`."""
        inputs = copy(self)
        inputs._permissions = Inputs(files)._permissions
        return inputs

    def including(self, files: Iterable[Path]) -> Self:
        """Protect these files too, and be no more readable than they are."""
        inputs, more = copy(self), Inputs(files)
        inputs._paths = ChainMap(more._paths, self._paths)  # a copy would cost each recording all
        inputs._permissions = self._permissions | more._permissions
        return inputs

    def restrict(self, output: Path) -> None:
        """Close `output` to the group, and to others, unless they can read every input."""
        before = output.stat()
        mode = stat.S_IMODE(before.st_mode)
        # The groups of those inputs that not everyone can read.
        groups = {group for given, group in self._permissions if not given & stat.S_IROTH}
        if groups:
            mode &= ~stat.S_IRWXO
        if len(groups) == 1 and before.st_gid not in groups:
            with suppress(PermissionError):
                os.chown(output, -1, *groups)
        group_reads_all = all(given & stat.S_IRGRP for given, _ in self._permissions)
        if not group_reads_all or groups - {output.stat().st_gid}:
            mode &= ~stat.S_IRWXG
        if mode != stat.S_IMODE(before.st_mode):
            with suppress(PermissionError):  # a disk that has no modes, such as a FAT stick
                output.chmod(mode)


def _existing(files: Iterable[Path]) -> dict[Path, os.stat_result]:
    found = {}
    for file in files:
        with suppress(OSError, ValueError):
            found[file] = file.stat()
    return found


@dataclass(frozen=True)
class Guard:
    """Decides what an output may replace, and puts it in place.

    Attributes
    ----------
    inputs : Inputs
        Never replaced, even with `overwrite`.
    overwrite : bool
        Whether any other file may be replaced.
    is_ours : callable, optional
        Tells an earlier output of nasion's that nobody has edited, which needs no `overwrite`.
    """

    inputs: Inputs = field(default_factory=Inputs)
    overwrite: bool = False
    is_ours: Callable[[Path], bool] | None = None

    def check(self, *paths: Path) -> None:
        """Refuse the first of these paths that may not be written."""
        for path in paths:
            if path in self.inputs:
                raise InputError(
                    f"The output would overwrite the input {path.name}. Choose another name or "
                    "folder."
                )
        for path in paths:
            if path.is_dir():
                raise InputError(f"{path.name} is a folder. Give the output file another name.")
            if self.overwrite or not os.path.lexists(path):
                continue
            if not (self.is_ours and path.is_file() and self.is_ours(path)):
                why = ", and has been edited or is not an earlier output of this job"
                raise InputError(
                    f"{path} is already there{why if self.is_ours else ''}. Choose another name, "
                    "or give --overwrite (in Python, overwrite=True)."
                )

    def allows(self, path: Path) -> bool:
        try:
            self.check(path)
        except InputError:
            return False
        return True

    def publish(self, drafts: list[Path], folder: Path) -> list[Path]:
        """Move an output's files into a folder: all of them, or none if any is in the way.

        The first is the main file. It arrives last, so that it is there only if all are.
        """
        paths = [folder / draft.name for draft in drafts]
        self.check(*paths)
        for draft in drafts:
            self.inputs.restrict(draft)
        _sync_for(folder, drafts)
        folder.mkdir(parents=True, exist_ok=True)
        if len(drafts) > 1:
            paths[0].unlink(missing_ok=True)
        for draft in reversed(drafts):
            draft.replace(folder / draft.name)
        _sync_for(folder, [folder])
        return paths

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Give a draft of the same name, which becomes `path` if the block ends well."""
        self.check(path)
        with staging(path.parent) as folder:
            yield (draft := folder / path.name)
            self.publish([draft], path.parent)


def sealed(html: bytes) -> bytes:
    """End a report with its own checksum, by which `is_sealed` knows it as unedited."""
    return html + f"<!-- nasion {hashlib.sha256(html).hexdigest()} -->\n".encode()


def is_sealed(report: Path) -> bool:
    content = report.read_bytes()
    return content == sealed(content[: -len(sealed(b""))])
