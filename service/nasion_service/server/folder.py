"""The data folder: its layout, the store that it goes with, and moving to another store.

The version of the job table is the folder's too.
"""

import logging
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from nasion.atomic import remove, replacing
from nasion.errors import InputError, StoreError, StoreRefusedError
from nasion.executors import RESULT, Workspace
from nasion.store import BucketStore, FolderStore, Store, Stored

ID = re.compile("[0-9a-f]{32}")
OWNER_KEY = "owner"  # in a bucket: the id of the data folder that it belongs to
logger = logging.getLogger(__name__)

RECORD = "store.json"


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class DataFolder:
    """Where each thing that the server keeps lies. docs/service.md lists them."""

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
        """Create the folder, and keep other servers and other users out of it."""
        if self.root.is_dir() and not self._is_ours():
            raise InputError(f"{self.root} holds other files. Give --data-dir a folder of its own.")
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.root / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another nasion server is using {self.root}. Stop it, or give another --data-dir."
            ) from None
        with lock:
            # A volume's own folder may be another user's, so what lies in it is closed too.
            for path in (self.root, *self.root.iterdir()):
                with suppress(PermissionError):
                    path.chmod(0o700 if path.is_dir() else 0o600)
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


class StoreRecord(BaseModel):
    """A data folder without one is its own store."""

    format: Literal[1] = 1
    id: str = Field(default_factory=new_id)
    url: str | None = None


def open_store(root: Path, url: str | None, move: bool = False) -> DataFolder:
    """Return the data folder with this store, unless what it holds lies in another."""
    record = _read_record(root)
    old, new = (DataFolder(root, BucketStore(x) if x else None) for x in (record.url, url))
    if new.bucket:
        new.bucket.require_bucket()
    if old == new:
        if new.bucket and _owner_of(new.bucket) != record.id:
            raise InputError(
                f"{new.bucket.url} does not hold the files of {root}. Check AWS_ENDPOINT_URL: if "
                "the bucket has moved to another server, copy all of it there."
            )
        if new.bucket:
            _round_trip(new.bucket)  # keys that may only read stop the start too
        return new
    if not move and (old.bucket or old.uploads.list() or old.jobs.list()):
        raise InputError(
            f"{root} keeps its uploads and results in {record.url or 'the folder itself'}, not in "
            f"{url or 'the folder itself'}. Start {_flag(record.url)}, or add --move-store once to "
            "move them."
        )
    if old.bucket and _owner_of(old.bucket) != record.id:
        raise InputError(f"{record.url} does not hold the files to move: check AWS_ENDPOINT_URL.")
    if new.bucket:
        _write_record(root, record)  # first, so that a start that is cut short knows its own claim
        _claim(new.bucket, record.id, old.bucket)
    _copy(old, new)
    _write_record(root, record.model_copy(update={"url": new.bucket.url if new.bucket else None}))
    for key in (old.uploads.key, old.jobs.key, OWNER_KEY):
        old.store.delete(key)
    return new


def describe_bucket(bucket: BucketStore) -> tuple[str, bool]:
    """Say whether this machine can use the bucket, and if not, why."""
    try:
        bucket.require_bucket()
        seconds = _round_trip(bucket)
    except (StoreError, StoreRefusedError) as error:
        return str(error), False
    return f"a small object is written, read and deleted in {1000 * seconds:.0f} ms", True


def _round_trip(bucket: BucketStore) -> float:
    started, key = time.perf_counter(), f"trial-{new_id()}"
    try:
        with bucket.put(key) as draft:
            draft.write_text(key)
        with bucket.stream(key) as file:
            file.read()
    finally:
        bucket.delete(key)
    return time.perf_counter() - started


def _flag(url: str | None) -> str:
    return f"with --store {url}" if url else "without --store"


def _read_record(root: Path) -> StoreRecord:
    try:
        return StoreRecord.model_validate_json((root / RECORD).read_bytes())
    except FileNotFoundError:
        return StoreRecord()
    except ValidationError:
        raise InputError(f"{root} was written by a newer nasion: upgrade to open it.") from None


def _write_record(root: Path, record: StoreRecord) -> None:
    with replacing(root / RECORD) as draft:
        draft.write_text(record.model_dump_json())


def _owner_of(bucket: BucketStore) -> str | None:
    try:
        with bucket.stream(OWNER_KEY) as file:
            return file.read().decode()
    except FileNotFoundError:
        return None


def _claim(bucket: BucketStore, id: str, former: BucketStore | None) -> None:
    """The server deletes what it finds left over, so it takes no prefix with others' files."""
    if _owner_of(bucket) == id:
        return
    within_former = former and f"{bucket.url}/".startswith(f"{former.url}/")
    others = {*bucket.list("", unfinished=True)} - {OWNER_KEY}
    if within_former or others or bucket.exists(OWNER_KEY):
        raise InputError(
            f"{bucket.url} holds other files, or another server's. Give --store a prefix of "
            "its own."
        )
    with bucket.put(OWNER_KEY) as draft:
        draft.write_text(id)


def _copy(old: DataFolder, new: DataFolder) -> None:
    """A move that was cut short is made again from its start, since jobs may have run since."""
    new.uploads.delete()
    new.jobs.delete()
    uploads, jobs = old.uploads.list(), old.jobs.list()
    if uploads or jobs:
        logger.info("Moving %d uploads and the files of %d jobs.", len(uploads), len(jobs))
    for id in uploads:
        _copy_key(old.uploads / id, new.store)
    for id in jobs:
        work = Stored(old.store, old.workspace(id).key)
        files = [old.jobs / id / name for name in (old.jobs / id).list() if name != work.name]
        files += [work / name for name in work.list() if name.endswith(".json")]
        files += [work / RESULT / name for name in (work / RESULT).list()]
        for file in files:
            _copy_key(file, new.store)


def _copy_key(source: Stored, store: Store) -> None:
    with store.put(source.key) as draft:
        path = source.local()
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, draft)
