"""Where uploads, segments and results lie, by key.

A key is a relative path with forward slashes. It names a file, or all the files below it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from nasion.files import TemporaryFolder, remove, replacing


class Store(Protocol):
    """It pickles small, so that any process can reach the same keys."""

    def put(self, key: str) -> AbstractContextManager[Path]:
        """Give a path to make a file or a folder at. It is stored whole, or not at all."""

    def open(self, key: str) -> pa.NativeFile:
        """Open a file for reading at any place, or raise FileNotFoundError."""

    def local(self, key: str) -> Path:
        """Return a file or a folder as a path on this machine, for readers that need one."""

    def exists(self, key: str) -> bool: ...

    def list(self, key: str) -> list[str]:
        """Return the sorted names of what is stored directly below `key`."""

    def delete(self, key: str) -> None:
        """Remove a file or a folder, if it is there, with what was being written below it."""


@dataclass(frozen=True)
class FolderStore:
    root: Path
    durable: bool = True  # whether what is put must outlast a power cut

    @contextmanager
    def put(self, key: str) -> Iterator[Path]:
        self.local(key).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.local(key), durable=self.durable) as draft:
            yield draft

    def open(self, key: str) -> pa.NativeFile:
        return pa.memory_map(str(self.local(key)))

    def local(self, key: str) -> Path:
        return self.root / key

    def exists(self, key: str) -> bool:
        return self.local(key).exists()

    def list(self, key: str) -> list[str]:
        names = (path.name for path in self.local(key).glob("*"))
        return sorted(name for name in names if not (name[0] == "." and name.endswith(".part")))

    def delete(self, key: str) -> None:
        remove(self.local(key))


class TemporaryStore(FolderStore):
    """Lasts as long as a result that reads from it, and so pickles with its files."""

    def __init__(self, contents: dict[str, bytes] | None = None) -> None:
        self._folder = TemporaryFolder()
        super().__init__(self._folder.path, durable=False)
        for key, content in (contents or {}).items():
            with self.put(key) as draft:
                draft.write_bytes(content)

    def __deepcopy__(self, memo: object) -> "TemporaryStore":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        files = (path for path in self.root.rglob("*") if path.is_file())
        contents = {file.relative_to(self.root).as_posix(): file.read_bytes() for file in files}
        return TemporaryStore, (contents,)
