"""A store in a folder, which publishes by fsync and rename."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from nasion.atomic import TemporaryFolder, is_draft, remove, replacing, replacing_within_a_draft


@dataclass(frozen=True)
class FolderStore:
    root: Path
    is_remote = False

    @contextmanager
    def put(self, key: str) -> Iterator[Path]:
        self.local(key).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.local(key)) as draft:
            yield draft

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

    @contextmanager
    def put(self, key: str) -> Iterator[Path]:
        """With no lock and no fsync: the whole folder is a draft, and no crash is outlived."""
        self.local(key).parent.mkdir(parents=True, exist_ok=True)
        with replacing_within_a_draft(self.local(key)) as draft:
            yield draft

    def __deepcopy__(self, memo: object) -> "TemporaryStore":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        files = (path for path in self.root.rglob("*") if path.is_file())
        contents = {file.relative_to(self.root).as_posix(): file.read_bytes() for file in files}
        return TemporaryStore, (contents,)
