"""What every store does, and the stores that are folders.

A key is a relative path with forward slashes. It names a file, or all the files below it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from nasion.atomic import TemporaryFolder, is_draft, remove, replacing


class Store(Protocol):
    """It pickles small, so that any process can reach the same keys."""

    @property
    def is_remote(self) -> bool:
        """Whether any machine can reach it, and works on copies."""

    def put(self, key: str) -> AbstractContextManager[Path]:
        """Give a path to make a file or a folder at. It is stored whole, or not at all."""

    def open(self, key: str) -> pa.NativeFile:
        """Open a file for reading at any place, or raise FileNotFoundError."""

    def stream(self, key: str) -> BinaryIO:
        """The same, for one pass over a file of any size: nothing is kept in memory or fetched."""

    def local(self, key: str) -> Path:
        """Return a file or a folder as a path on this machine, for readers that need one."""

    def exists(self, key: str) -> bool: ...

    def stored_at(self, key: str) -> float:
        """Return when `key` was put, in Unix time, or raise FileNotFoundError."""

    def list(self, key: str, unfinished: bool = False) -> list[str]:
        """Return the sorted names directly below `key`, if asked with those of puts cut short."""

    def delete(self, key: str) -> None:
        """Remove a file or a folder, if it is there, with what was being written below it."""

    def drop_copies(self, *keys: str) -> None:
        """Remove this machine's copies of these keys or, given none, of all that was deleted."""


@dataclass(frozen=True)
class Stored:
    """A key with its store, to hand to any process in place of a path."""

    store: Store
    key: str

    def __truediv__(self, name: str) -> "Stored":
        return Stored(self.store, f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def put(self) -> AbstractContextManager[Path]:
        return self.store.put(self.key)

    def local(self) -> Path:
        return self.store.local(self.key)

    def exists(self) -> bool:
        return self.store.exists(self.key)

    def list(self, unfinished: bool = False) -> list[str]:
        return self.store.list(self.key, unfinished)

    def delete(self) -> None:
        self.store.delete(self.key)

    def delete_unfinished(self) -> None:
        """Remove what puts that were cut short left directly below. None may be under way."""
        for name in set(self.list(unfinished=True)) - set(self.list()):
            (self / name).delete()


@dataclass(frozen=True)
class FolderStore:
    """A store in a folder, which publishes by fsync and rename."""

    root: Path
    is_remote = False

    @contextmanager
    def put(self, key: str) -> Iterator[Path]:
        self.local(key).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.local(key)) as draft:
            yield draft
            for path in [draft, *draft.rglob("*")]:  # another node's actor has its own umask
                with suppress(PermissionError):  # a disk that has no modes
                    path.chmod(0o700 if path.is_dir() else 0o600)

    def open(self, key: str) -> pa.NativeFile:
        return pa.memory_map(str(self.local(key)))

    def stream(self, key: str) -> BinaryIO:
        return self.local(key).open("rb")

    def local(self, key: str) -> Path:
        return self.root / key

    def exists(self, key: str) -> bool:
        return self.local(key).exists()

    def stored_at(self, key: str) -> float:
        return self.local(key).stat().st_mtime

    def list(self, key: str, unfinished: bool = False) -> list[str]:
        try:
            names = sorted(path.name for path in self.local(key).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [name for name in names if unfinished or not is_draft(name)]

    def delete(self, key: str) -> None:
        remove(self.local(key))

    def drop_copies(self, *keys: str) -> None:
        pass


class TemporaryStore(FolderStore):
    """Lasts as long as a result that reads from it, and so pickles with its files."""

    def __init__(self, contents: dict[str, bytes] | None = None) -> None:
        self._folder = TemporaryFolder()
        super().__init__(self._folder.path)
        for key, content in (contents or {}).items():
            with self.put(key) as draft:
                draft.write_bytes(content)

    def __deepcopy__(self, memo: object) -> "TemporaryStore":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        files = (path for path in self.root.rglob("*") if path.is_file())
        contents = {file.relative_to(self.root).as_posix(): file.read_bytes() for file in files}
        return TemporaryStore, (contents,)
