"""A store in an S3 bucket.

S3 has no rename, and pyarrow publishes what it has of a write that fails. So each put writes its
files below `KEY/VERSION/`, under a version of its own, and counts only once the small object
`KEY/.whole`, written after them, names that version. A late or a broken writer harms no reader.
"""

import hashlib
import io
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, cast

import pyarrow as pa
from cachetools import TTLCache
from pydantic import BaseModel, Field, ValidationError

from nasion.atomic import staging
from nasion.errors import InputError, StoreError, StoreRefusedError
from nasion.store.copies import NodeCopies

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, S3FileSystem

MARKER = ".whole"
CHUNK_BYTES = 16 << 20  # in one ranged read or one write
CONNECT_SECONDS, STALL_SECONDS = 5, 30
# A reader asks for the same key many times a second, and each look at its marker is two requests.
MARKER_SECONDS = 1
_URL = re.compile(r"s3://[\w.-]+(/[\w.=+-]+)*/?", re.ASCII)
# Of each request. The default strategy draws its retries from a quota that Arrow never refills,
# so after one outage it would retry nothing.
RETRIES = 3
FAILING_SECONDS = 60  # for which writes alone may fail before that counts as a refusal
# S3's answers, as Arrow words them. A request that broke off on its way gets a status 400 too.
_WRONG_KEYS = re.compile(r"(?i)INVALID_?ACCESS_?KEY|SIGNATURE|TOKEN|SKEWED|status 401")
_FORBIDDEN = re.compile(r"(?i)ACCESS.?DENIED|status 403")
_INTERNAL_ERROR = re.compile(r"INTERNAL_FAILURE|status 500")
_NOT_WRITABLE = re.compile(
    r"(?i)QUOTA|READ.?ONLY|status (405|413|501|507)|status 400(?!.*(Incomplete|Digest|Timeout))"
)


class PutMarker(BaseModel):
    """What `KEY/.whole` holds: the version that counts, and its files."""

    format: Literal[1] = 1
    version: str = Field(pattern="^[0-9a-f]{32}$")
    is_folder: bool
    sizes: dict[str, int]  # of each file, by its path below the version
    stored_at: float


class FoundKey(NamedTuple):
    """The put that a key belongs to. The key is the put's own, or that of a file in its folder."""

    key: str  # that was put
    marker: PutMarker
    name: str  # of the file that was asked for, or empty for a whole folder


_markers: TTLCache[tuple[str, str], PutMarker] = TTLCache(1024, MARKER_SECONDS)
_markers_lock = threading.Lock()


@dataclass(frozen=True)
class BucketStore:
    """Each process takes its keys and its endpoint from AWS's usual variables and files.

    Of a folder that was put, only the files directly in it have keys of their own.
    """

    url: str
    is_remote = True

    def __post_init__(self) -> None:
        if not _URL.fullmatch(self.url) or {".", ".."} & set(self.url.split("/")):
            raise InputError(
                "Write a store as s3://bucket/prefix, in letters, digits and - _ . = +. Its keys "
                "go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a server in AWS_ENDPOINT_URL."
            )
        object.__setattr__(self, "url", self.url.rstrip("/"))

    @contextmanager
    def put(self, key: str) -> Iterator[Path]:
        with staging(self._copies.root) as folder:
            yield (draft := folder / key.rpartition("/")[2])
            is_folder = draft.is_dir()
            root = draft if is_folder else folder
            files = [path for path in draft.rglob("*") if path.is_file()] if is_folder else [draft]
            sizes = {file.relative_to(root).as_posix(): file.stat().st_size for file in files}
            version = uuid.uuid4().hex
            for name in sizes:
                with (root / name).open("rb") as file:
                    self._write(f"{key}/{version}/{name}", file)
            marker = PutMarker(
                version=version, is_folder=is_folder, sizes=sizes, stored_at=time.time()
            )
            self._write(f"{key}/{MARKER}", io.BytesIO(marker.model_dump_json().encode()))
            self._forget_markers(key)

            def keep(copy: Path) -> None:
                for path in list(root.iterdir()):
                    path.rename(copy / path.name)

            self._copies.copy(key, version, sum(sizes.values()), keep)

    def open(self, key: str) -> pa.NativeFile:
        with suppress(FileNotFoundError):  # another process may just have evicted the copy
            return pa.memory_map(str(self.local(key)))
        return pa.memory_map(str(self.local(key)))

    def stream(self, key: str) -> BinaryIO:
        return self._stream(self._find(key))

    def local(self, key: str) -> Path:
        found = self._find(key)

        def fetch(copy: Path) -> None:
            for name in found.marker.sizes:
                if not (path := (copy / name).resolve()).is_relative_to(copy.resolve()):
                    raise InputError(f"The marker of {found.key} in {self.url} is damaged.")
                path.parent.mkdir(parents=True, exist_ok=True)
                with self._stream(found._replace(name=name)) as source, path.open("wb") as file:
                    shutil.copyfileobj(source, file, CHUNK_BYTES)

        size = sum(found.marker.sizes.values())
        return self._copies.copy(found.key, found.marker.version, size, fetch) / found.name

    def exists(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._find(key))
        return bool(self.list(key))

    def stored_at(self, key: str) -> float:
        return self._find(key).marker.stored_at

    def list(self, key: str, unfinished: bool = False) -> list[str]:
        below = len(self._path(key)) + 1
        paths = {file.path[below:] for file in self._files(key) if file.size}
        if MARKER in paths and (marker := self._marker(key)):
            return sorted({name.split("/")[0] for name in marker.sizes if marker.is_folder})
        whole = (path for path in paths if unfinished or path.endswith(f"/{MARKER}"))
        return sorted({path.split("/")[0] for path in whole})

    def delete(self, key: str) -> None:
        # Markers first: a delete that is cut short must leave nothing that counts.
        if self._marker(key):
            with reaching(self.url, writes=True), suppress(FileNotFoundError):
                s3().delete_file(self._path(f"{key}/{MARKER}"))
        with reaching(self.url, writes=True), suppress(FileNotFoundError):
            s3().delete_dir(self._path(key))
        self.drop_copies(key)

    def drop_copies(self, *keys: str) -> None:
        if not keys:  # jobs and uploads are deleted whole, so each is asked for once
            owners = {"/".join(key.split("/")[:2]) for key in self._copies.keys()}  # noqa: SIM118
            keys = tuple(owner for owner in owners if not self.exists(owner))
        self._forget_markers(*keys)
        self._copies.drop(*keys)

    def require_bucket(self) -> None:
        """Raise a StoreError unless the bucket is there and these keys may list it."""
        from pyarrow.fs import FileType

        bucket = self._path("").split("/")[0]
        self._files("jobs/none")  # a refused listing says why, which a refused HEAD cannot
        # Keys that are good for one prefix may not ask about the bucket itself.
        with suppress(OSError):
            if s3().get_file_info(bucket).type != FileType.NotFound:
                return
            bucket = ""
        if not bucket:
            raise StoreError(f"The bucket of {self.url} does not exist{_at_endpoint()}: make it.")

    @property
    def _copies(self) -> NodeCopies:
        return NodeCopies.here(hashlib.sha256(self.url.encode()).hexdigest()[:16])

    def _path(self, key: str) -> str:
        return f"{self.url.removeprefix('s3://')}/{key}".rstrip("/")

    def _files(self, key: str) -> "tuple[FileInfo, ...]":
        from pyarrow.fs import FileSelector

        with reaching(self.url):
            found = s3().get_file_info(FileSelector(self._path(key), True, recursive=True))
        return tuple(info for info in found if info.is_file)

    def _find(self, key: str) -> FoundKey:
        parent, _, name = key.rpartition("/")
        if marker := self._marker(key):
            return FoundKey(key, marker, "" if marker.is_folder else name)
        if parent and (marker := self._marker(parent)) and name in marker.sizes:
            return FoundKey(parent, marker, name)
        raise FileNotFoundError(key)

    def _marker(self, key: str) -> PutMarker | None:
        with _markers_lock:
            if marker := _markers.get((self.url, key)):
                return marker
        try:
            with reaching(self.url), s3().open_input_file(self._path(f"{key}/{MARKER}")) as file:
                marker = PutMarker.model_validate_json(file.read())
        except (FileNotFoundError, ValidationError):
            return None
        with _markers_lock:
            _markers[self.url, key] = marker
        return marker

    def _forget_markers(self, *keys: str) -> None:
        below = tuple(f"{key}/" for key in keys)
        with _markers_lock:
            for known in [known for known in _markers if f"{known[1]}/".startswith(below)]:
                _markers.pop(known, None)

    def _stream(self, found: FoundKey) -> BinaryIO:
        path = self._path(f"{found.key}/{found.marker.version}/{found.name}")
        with reaching(self.url):
            return cast(BinaryIO, _Reader(self, s3().open_input_file(path)))

    def _write(self, key: str, source: BinaryIO) -> None:
        """SeaweedFS answers a full quota or disk with status 500, as it does a passing fault.

        So a store that goes on doing so, while it answers listings, is taken to refuse for good.
        """
        deadline = time.monotonic() + FAILING_SECONDS
        while True:
            try:
                with (
                    reaching(self.url, writes=True),
                    s3().open_output_stream(self._path(key), compression=None) as file,
                ):
                    return shutil.copyfileobj(source, file, CHUNK_BYTES)
            except StoreError as error:
                if not _INTERNAL_ERROR.search(str(error)):
                    raise
            self._files(key)  # in an outage this fails too
            if time.monotonic() > deadline:
                raise _refusal(
                    self.url, f"status 500 for {FAILING_SECONDS} s, though it can be read"
                )
            time.sleep(1)
            source.seek(0)


def _refusal(url: str, cause: str) -> StoreRefusedError:
    return StoreRefusedError(
        f"The store {url}{_at_endpoint()} refuses to be written to ({cause}). Check that "
        "the keys may write and delete there, and that its quota and its disk are not full."
    )


@contextmanager
def reaching(url: str, writes: bool = False) -> Iterator[None]:
    """Say why a request failed, and whether trying it again may help.

    Wrong keys count as an outage: they may be one node's alone, and can be put right.
    """
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        # What comes before names the key, and so a user's file.
        answer = re.search(r"(?s).*(?:AWS Error |- key '.*': )(.*)", str(error))
        cause = " ".join(answer[1].split())[:200].rstrip(".") if answer else "no answer"
        if "NO_SUCH_KEY" in cause:  # deleted while it was being read
            raise FileNotFoundError(url) from None
        store = f"The store {url}{_at_endpoint()}"
        if _WRONG_KEYS.search(cause) or (_FORBIDDEN.search(cause) and not writes):
            raise StoreError(
                f"{store} refuses these keys ({cause}). Check AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and that they may list, read, write and delete there."
            ) from None
        if writes and (_FORBIDDEN.search(cause) or _NOT_WRITABLE.search(cause)):
            raise _refusal(url, cause) from None
        raise StoreError(
            f"{store} cannot be used ({cause}). Check that it is up, AWS_ENDPOINT_URL and "
            "AWS_REGION."
        ) from None


class _Reader(io.RawIOBase):
    """An object as a file, whose failures are the store's."""

    def __init__(self, store: BucketStore, file: pa.NativeFile) -> None:
        self._store, self._file = store, file

    def read(self, size: int = -1) -> bytes:
        with reaching(self._store.url):
            return self._file.read(None if size < 0 else size)

    def seek(self, *where: Any) -> int:
        return self._file.seek(*where)


def _endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def _at_endpoint() -> str:
    return f" at {_endpoint()}" if _endpoint() else ""


def s3() -> "S3FileSystem":
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return _connected(_endpoint(), region or ("us-east-1" if _endpoint() else None))


@cache
def _connected(endpoint: str | None, region: str | None) -> "S3FileSystem":
    if os.environ.get("AWS_ACCESS_KEY_ID"):  # or the library asks EC2's metadata address too
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow.fs import AwsDefaultS3RetryStrategy, S3FileSystem

    return S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        connect_timeout=CONNECT_SECONDS,
        request_timeout=STALL_SECONDS,
        retry_strategy=AwsDefaultS3RetryStrategy(RETRIES),
        allow_delayed_open=True,  # a small object is then one request, and never partial
        background_writes=False,  # or a fast disk fills the memory with parts that wait
    )
