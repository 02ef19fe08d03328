"""Which store a data folder goes with, and moving what it holds to another."""

import logging
import shutil
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from nasion.atomic import replacing
from nasion.errors import InputError, StoreError
from nasion.jobs import RESULT
from nasion.store import BucketStore, Store, Stored
from nasion_service.server.folder import OWNER_KEY, DataFolder, new_id

logger = logging.getLogger(__name__)

RECORD = "store.json"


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
    except StoreError as error:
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
