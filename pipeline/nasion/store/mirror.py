"""Users' own files in a bucket, and local copies of them for readers and writers that need paths.

These are plain objects under their own names. `BucketStore` has a layout of its own instead.
`Path("s3://bucket/key")` is how such a place is handed about: pathlib makes it `s3:/bucket/key`.
"""

import hashlib
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple, Self

import pyarrow as pa

from nasion.atomic import staging
from nasion.errors import InputError
from nasion.store.bucket import CHUNK_BYTES, reaching, s3
from nasion.wording import spelt

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo

SCHEME = "s3:"
#: pyarrow sends a smaller object in one request, and a larger one in parts of 10 MiB.
ONE_REQUEST_BYTES = 8 << 20
#: S3 copies no larger object in one request.
MAX_COPY_BYTES = 5 << 30


class Version(NamedTuple):
    """One state of a file or an object."""

    size: int
    mtime_ns: int


def in_bucket(path: Path) -> bool:
    return path.parts[:1] == (SCHEME,)


def version_of(path: Path) -> Version | None:
    """Of a file here or in a bucket, or None if there is none."""
    if not in_bucket(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                return Version(status.st_size, status.st_mtime_ns)
        return None
    with reaching(spelt(path.parent)):
        found = s3().get_file_info(_key(path))
    return _version(found) if found.is_file else None


def below(folder: Path, recursive: bool = True) -> dict[Path, Version | None]:
    """The objects below a prefix. Unless `recursive`, its own and its folders, which have None."""
    from pyarrow.fs import FileSelector

    with reaching(spelt(folder)):
        found = s3().get_file_info(FileSelector(_key(folder), True, recursive))
    return {
        Path(SCHEME, info.path): _version(info) if info.is_file else None
        for info in found
        if (info.is_file or not recursive) and all(map(is_bare_name, info.path.split("/")))
    }


@contextmanager
def opened(path: Path) -> Iterator[pa.NativeFile]:
    """An object, to read at any place."""
    with reaching(spelt(path.parent)), s3().open_input_file(_key(path)) as file:
        yield file


def is_bare_name(name: str) -> bool:
    """Whether a name, joined to a folder on any system, stays directly in it."""
    return name not in ("", ".", "..") and PureWindowsPath(name).name == name and "\0" not in name


@dataclass
class Mirror:
    """A folder in which `s3://bucket/key` lies at `bucket/key`, once it has been fetched.

    Other paths stay as they are, and asking to fetch one does nothing.
    """

    root: Path | None = None
    #: Of the objects that were fetched or pushed, by their local paths. None if one is missing.
    versions: dict[Path, Version | None] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        with staging() as folder:
            yield cls(folder)

    def local(self, path: Path) -> Path:
        if not (self.root and in_bucket(path)):
            return path
        if len(path.parts) < 2 or not all(map(is_bare_name, path.parts[1:])):
            raise InputError(f"Write {spelt(path)} as s3://bucket/prefix, without '..'.")
        return self.root.joinpath(*path.parts[1:])

    def remote(self, path: Path) -> Path:
        """The inverse of `local`."""
        inside = self.root and path.is_relative_to(self.root)
        return Path(SCHEME, path.relative_to(self.root)) if self.root and inside else path

    def respell(self, message: str) -> str:
        """Name the objects, where a message names their copies."""
        return message.replace(str(self.root / "_")[:-1], "s3://") if self.root else message

    @contextmanager
    def respelling(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(self.respell(str(error))) from None

    def exists(self, path: Path) -> bool:
        return path.exists() or version_of(self.remote(path)) is not None

    def fetch(self, *paths: Path) -> None:
        """Copy these objects to their local paths, if they exist. Each is asked for only once."""
        for path in paths:
            if path in self.versions or (remote := self.remote(path)) == path:
                continue
            version = None
            with suppress(FileNotFoundError), opened(remote) as source:
                version = version_of(remote)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file, CHUNK_BYTES)
            self.versions[path] = version

    def forget(self) -> None:
        """Drop all copies, so that what is asked for next is fetched anew."""
        while self.versions:
            self.versions.popitem()[0].unlink(missing_ok=True)

    def push(self, *paths: Path) -> None:
        """Make each object what its local path is: whole or not at all, or else deleted."""
        for path in paths:
            if in_bucket(remote := self.remote(path)):
                with reaching(spelt(remote.parent), writes=True):
                    if path.exists():
                        _upload(path, remote)
                    else:
                        _delete(remote)
                self.versions[path] = version_of(remote)

    def publish(self, paths: list[Path]) -> None:
        """Push an output's files. The first, its main one, is there only if all are."""
        if len(paths) > 1 and self.versions.get(paths[0]):
            with reaching(spelt(self.remote(paths[0].parent)), writes=True):
                _delete(self.remote(paths[0]))
        self.push(*reversed(paths))


def _delete(remote: Path) -> None:
    with suppress(FileNotFoundError):
        s3().delete_file(_key(remote))


def _upload(path: Path, remote: Path) -> None:
    """pyarrow publishes what it has of a write that fails, unless that was a single request.

    So a larger file goes by a hidden name first, which the next try at it would replace.
    """
    size, name = path.stat().st_size, hashlib.sha256(remote.name.encode()).hexdigest()[:32]
    by_draft = ONE_REQUEST_BYTES < size <= MAX_COPY_BYTES
    key = _key(remote.with_name(f".nasion-{name}.part") if by_draft else remote)
    with path.open("rb") as source:
        first = source.read(ONE_REQUEST_BYTES)
        try:
            with s3().open_output_stream(key, compression=None) as file:
                file.write(first)
                shutil.copyfileobj(source, file, CHUNK_BYTES)
        except BaseException:
            if size > ONE_REQUEST_BYTES:
                with suppress(OSError):
                    s3().delete_file(key)
            raise
    if by_draft:
        s3().move(key, _key(remote))


def _key(path: Path) -> str:
    return "/".join(path.parts[1:])


def _version(info: "FileInfo") -> Version:
    """To the second, which is all that S3 gives of one object. A listing may give more."""
    return Version(info.size, info.mtime_ns // 10**9 * 10**9)
