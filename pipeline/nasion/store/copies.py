"""One machine's copies of what lies in a bucket. Its processes share them.

Each copy is a folder named for its key and version. Past the limit, those that were used longest
ago go first, but never one that a running call holds.
"""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

import psutil
from filelock import FileLock

from nasion.atomic import clear_abandoned_drafts, exclusive, remove, staging
from nasion.errors import InputError

DEFAULT_MB = 20_000
_held: list[set[Path]] = []  # for each open `holding_copies`, the files that say what it holds


@contextmanager
def holding_copies() -> Iterator[None]:
    """Keep every copy that this process uses in the block: readers reopen their files by name."""
    _held.append(holds := set[Path]())
    try:
        yield
    finally:
        _held.pop()
        for hold in holds:
            hold.unlink(missing_ok=True)


@dataclass(frozen=True)
class NodeCopies:
    root: Path
    most_bytes: int

    @classmethod
    def here(cls, store_name: str) -> Self:
        folder = Path(os.environ.get("NASION_CACHE_DIR") or "~/.cache/nasion").expanduser()
        megabytes = os.environ.get("NASION_CACHE_MB") or str(DEFAULT_MB)
        if not megabytes.isdecimal():
            raise InputError(f"NASION_CACHE_MB must be a whole number, not {megabytes!r}.")
        (root := folder / store_name).mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(root, int(megabytes) * 1_000_000)

    def copy(self, key: str, version: str, size: int, fill: Callable[[Path], object]) -> Path:
        """Return a folder with this version's files. `version` is 32 hex digits."""
        entry = self.root / f"{quote(key, safe='')}@{version}@{size}"
        if found := self._use(entry):
            return found
        with exclusive(self.root, version, lambda: None):  # one fetches, and the others wait
            if found := self._use(entry):
                return found
            self._make_room(size)
            with staging(self.root) as draft:
                # A new name each time, so that what a process remembers of an evicted copy is void.
                (files := draft / f"files-{uuid.uuid4().hex[:8]}").mkdir()
                fill(files)
                with self._lock():
                    remove(entry)
                    draft.rename(entry)
                    self._hold(entry)
        return entry / files.name

    def keys(self) -> set[str]:
        return {_key_of(entry) for entry in self._entries()}

    def drop(self, *keys: str) -> None:
        """Remove the copies of these keys and of all below them, held or not."""
        below = tuple(f"{key}/" for key in keys)
        with self._lock():
            for entry in self._entries():
                if f"{_key_of(entry)}/".startswith(below):
                    self._remove(entry)
        clear_abandoned_drafts(self.root)

    def _use(self, entry: Path) -> Path | None:
        with self._lock():
            if files := next(entry.glob("files-*"), None):
                self._hold(entry)
            return files

    def _hold(self, entry: Path) -> None:
        entry.touch()
        if _held:
            (hold := entry / f"held-{os.getpid()}").touch()
            _held[-1].add(hold)

    def _make_room(self, size: int) -> None:
        with self._lock():
            entries = self._entries()
            if (excess := size + sum(map(_size_of, entries)) - self.most_bytes) <= 0:
                return
            for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime_ns):
                if excess > 0 and not _is_held(entry):
                    excess -= _size_of(entry)
                    self._remove(entry)

    def _remove(self, entry: Path) -> None:
        # Moved first, so that no half of a copy is ever found. Windows refuses while it is open.
        with staging(self.root) as draft, suppress(PermissionError):
            entry.rename(draft / "gone")

    def _entries(self) -> list[Path]:
        return [self.root / name for name in os.listdir(self.root) if "@" in name]  # noqa: PTH208

    def _lock(self) -> FileLock:
        return FileLock(self.root / "lock")


def _key_of(entry: Path) -> str:
    return unquote(entry.name.partition("@")[0])


def _size_of(entry: Path) -> int:
    return int(entry.name.rpartition("@")[2])


def _is_held(entry: Path) -> bool:
    holders = (int(hold.name.removeprefix("held-")) for hold in entry.glob("held-*"))
    return any(map(psutil.pid_exists, holders))
