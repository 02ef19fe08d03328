"""The layout of the data folder. The database's version is the folder's too."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nasion.atomic import remove
from nasion.errors import InputError, StoreError
from nasion.jobs import Workspace
from nasion.store import BucketStore, FolderStore, Store, Stored

ID = re.compile("[0-9a-f]{32}")
OWNER_KEY = "owner"  # in a bucket: the id of the data folder that it belongs to


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class DataFolder:
    root: Path
    bucket: BucketStore | None = None  # holds the uploads and the jobs' files in its place

    @property
    def database(self) -> Path:
        return self.root / "jobs.sqlite"

    @property
    def ray_token(self) -> Path:
        return self.root / "ray-token"

    @property
    def store(self) -> Store:
        return self.bucket or FolderStore(self.root)

    @property
    def uploads(self) -> Stored:
        return Stored(self.store, "uploads")

    @property
    def jobs(self) -> Stored:
        return Stored(self.store, "jobs")

    def workspace(self, id: str) -> Workspace:
        return Workspace(self.store, (self.jobs / id / "work").key)

    def result(self, id: str, format: str = "") -> Stored:
        """The folder of a job's result, or of its copy in another format. It holds one file."""
        return self.jobs / id / (f"result-{format}" if format else "result")

    def require_access(self) -> None:
        """Run on a node before it takes work, and again after the store has failed it."""
        if self.bucket is None:
            if not self.database.exists():
                raise StoreError(
                    f"Its node does not see {self.root}: mount that folder there, or use --store."
                )
        elif not self.bucket.exists(OWNER_KEY):
            raise StoreError(
                f"Its node does not find this server's files in {self.bucket.url}: give every "
                "node the same AWS_ENDPOINT_URL."
            )
        self.store.drop_copies()  # of what was deleted while the node was away

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Create the folder, and keep other servers out of it."""
        if self.root.is_dir() and not self._is_ours():
            raise InputError(f"{self.root} holds other files. Give --data-dir a folder of its own.")
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = FileLock(self.root / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another nasion server is using {self.root}. Stop it, or give another --data-dir."
            ) from None
        with lock:
            remove(self.root / "incoming")
            (self.root / "incoming").mkdir()
            yield

    @contextmanager
    def incoming(self) -> Iterator[Path]:
        """A folder for an upload in progress, which is gone afterwards unless it is kept."""
        folder = self.root / "incoming" / new_id()
        folder.mkdir()
        try:
            yield folder
        finally:
            remove(folder)

    def keep(self, incoming: Path) -> None:
        """Make an upload safe from a power cut. Its folder's name is its id."""
        with (self.uploads / incoming.name).put() as draft:
            shutil.move(incoming, draft)

    def _is_ours(self) -> bool:
        """The server deletes what it finds left over, so it takes no folder with others' files."""
        files = (path for path in self.root.rglob("*") if path.is_file())
        return self.database.exists() or all(file == self.root / "lock" for file in files)
