"""What a folder and a bucket both do.

A key is a relative path with forward slashes. It names a file, or all the files below it.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import pyarrow as pa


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
