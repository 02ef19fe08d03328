"""Sources: folders and buckets whose recordings the server reads where they lie, and never writes.

A job from a source still has an upload. In place of the recording, that holds a `Pointer` to it,
and any files that options name. Each use confines the recording to its source again, and checks
that it is as it was. Whatever opens a file runs in an actor.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from nasion.atomic import staging
from nasion.errors import InputError, suggest
from nasion.jobs import Uploaded
from nasion.options import Options
from nasion.recording import INPUT_FORMATS, Recording, files_of, format_of, open_recording
from nasion.recording.formats.table import ZIP
from nasion.store import Stored
from nasion.store.copies import NodeCopies
from nasion.store.mirror import Mirror, Version, below, in_bucket, is_bare_name, version_of
from nasion.study import bids, buckets
from nasion.study.finding import NOWHERE, Item, find_repairs
from nasion.wording import spelt
from nasion_service.server import sandbox
from nasion_service.server.folder import new_id
from nasion_service.server.problems import NoSuchSource, SourceChanged

#: In an upload. No request can make a folder there, so none can forge this.
POINTER = ".source/pointer.json"
_SUFFIXES = tuple(x for format in INPUT_FORMATS if format.name != "tokens" for x in format.suffixes)
_FOLDER_SUFFIXES = tuple(x for format in INPUT_FORMATS if format.is_folder for x in format.suffixes)


class Pointer(BaseModel):
    format: Literal[1] = 1
    id: str = Field(default_factory=new_id)  # names a node's copy of a bucket's files
    source: str  # NAME/PATH
    versions: dict[str, Version] = {}  # of each file that is read, by its path in the source

    @classmethod
    def of(cls, upload: Path) -> "Pointer | None":
        file = upload / POINTER
        return cls.model_validate_json(file.read_bytes()) if file.exists() else None

    def write(self, upload: Path) -> None:
        (upload / POINTER).parent.mkdir()
        (upload / POINTER).write_text(self.model_dump_json())


class SourceEntry(BaseModel):
    name: str
    source: str = Field(description="NAME/PATH: what to give as `source`, or to list next.")
    folder: bool = Field(description="Whether it can be listed. An MFF is a recording instead.")
    recording: bool = Field(description="Whether it is named as a recording's main file is.")
    size: int | None = Field(None, description="Of a file, in bytes.")
    modified: datetime | None = None


class Found(BaseModel):
    """A recording of a study."""

    name: str = Field(description="As a study's table shows it.")
    source: str
    output: str = Field(description="Where `nasion reconstruct` puts its repair, within a folder.")
    version: str = Field(description="Changes when the size or time of any of its files does.")
    size: int = Field(description="Of its main file.")
    modified_ns: int


class Recordings(BaseModel):
    recordings: list[Found]
    left_out: list[tuple[str, str]] = Field(description="What was not read, each with the reason.")


@dataclass(frozen=True)
class Source:
    name: str
    root: Path

    def place(self, spelling: str) -> Path:
        """Where NAME/PATH lies. It is judged by its spelling first, and then by its links."""
        parts = spelling.rstrip("/").split("/")[1:]
        if not all(is_bare_name(part) and not part.startswith(".") for part in parts):
            raise InputError(
                f"{spelling!r:.200} is no path within a source. Write it as NAME/folder/file, "
                "with no part that is empty or begins with a dot."
            )
        if not (in_bucket(self.root) or self.root.is_dir()):
            raise InputError(f"The source {self.name} is not mounted on the node that reads it.")
        if not self.admits(path := self.root.joinpath(*parts)):
            raise InputError(f"{spelling!r:.200} is a link that leads outside its source.")
        return path

    def admits(self, path: Path) -> bool:
        if in_bucket(self.root):
            return path.is_relative_to(self.root)
        return Path(os.path.realpath(path)).is_relative_to(self.root.resolve())

    def spell(self, path: Path) -> str:
        return Path(self.name, path.relative_to(self.root)).as_posix()

    def respell(self, message: str) -> str:
        """A client is not told where a source lies."""
        if " outside the upload" in message:
            return f"{message.partition(' outside the upload')[0]} outside its source."
        return message.replace(spelt(self.root), self.name)

    @contextmanager
    def speaking(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(self.respell(str(error))) from None
        except PermissionError:
            raise InputError(f"The server's user may not read that part of {self.name}.") from None


def source_of(spelling: str, roots: Mapping[str, str]) -> Source:
    if (name := spelling.partition("/")[0]) not in roots:
        known = f"It has {', '.join(roots)}." if roots else "Start it with --source NAME=FOLDER."
        raise NoSuchSource(f"This server has no source {name!r:.80}.{suggest(name, roots)} {known}")
    root = Path(roots[name])
    return Source(name, root if in_bucket(root) else root.expanduser().absolute())


def _missing(spelling: str) -> NoSuchSource:
    return NoSuchSource(f"There is no {spelling!r:.200}. GET /sources/NAME lists what there is.")


def entries(spelling: str, roots: Mapping[str, str], after: str, limit: int) -> list[SourceEntry]:
    """A folder's entries whose names come after `after`. No file is opened."""
    source = source_of(spelling, roots)
    with source.speaking():
        if in_bucket(folder := source.place(spelling)):
            listed = below(folder, recursive=False)
        else:
            listed = dict.fromkeys(folder.iterdir() if os.path.isdir(folder) else ())  # noqa: PTH112
    if not (listed or folder == source.root or os.path.isdir(folder)):  # noqa: PTH112
        raise _missing(spelling)

    def described(path: Path) -> Iterator[SourceEntry]:
        is_shown = path.name.isprintable() and is_bare_name(path.name) and path.name[0] != "."
        if not (is_shown and source.admits(path)):
            return
        version = listed[path] if in_bucket(path) else version_of(path)
        if version or in_bucket(path) or path.is_dir():
            is_recording = path.name.lower().endswith(_SUFFIXES if version else _FOLDER_SUFFIXES)
            yield SourceEntry(
                name=path.name,
                source=source.spell(path),
                folder=not (version or is_recording),
                recording=is_recording,
                size=version.size if version else None,
                modified=datetime.fromtimestamp(version.mtime_ns / 1e9, UTC) if version else None,
            )

    later = sorted((path for path in listed if path.name > after), key=lambda path: path.name)
    return list(islice((entry for path in later for entry in described(path)), limit))


def recordings(
    spellings: list[str], roots: Mapping[str, str], format: str | None, adds_channels: bool
) -> Recordings:
    """What `nasion reconstruct` finds in these files and folders of one source."""
    source = source_of(spellings[0], roots)
    if any(source_of(other, roots) != source for other in spellings):
        raise InputError("A study lies in one source. Run each source's into the same folder.")
    with source.speaking():
        items, left_out = _find(source, list(map(source.place, spellings)), format, adds_channels)
    files = {file for item in items for file in item.files if source.admits(file)}
    with ThreadPoolExecutor(buckets.REQUESTS) as pool:
        known = dict(zip(files, pool.map(version_of, files), strict=True))
    found = []
    for item in items:
        main, target = item.files[0], item.target.relative_to(NOWHERE)
        versions = [known.get(file) for file in item.files]
        size, modified_ns = versions[0] or (0, 0)
        found += [
            Found(
                name=item.name,
                source=source.spell(main),
                output=target.as_posix(),
                version=hashlib.sha256(repr(versions).encode()).hexdigest()[:32],
                size=size,
                modified_ns=modified_ns,
            )
        ]
    said = [(source.spell(path), source.respell(reason)) for path, reason in left_out]
    return Recordings(recordings=found, left_out=said)


def _find(
    source: Source, paths: list[Path], format: str | None, adds_channels: bool
) -> tuple[list[Item], list[tuple[Path, str]]]:
    search = partial(find_repairs, format=format, adds_channels=adds_channels)
    if not in_bucket(source.root):
        search = partial(search, admits=source.admits)
    items, left_out = buckets.find(paths, NOWHERE, search)
    return items, [*left_out]


def point_at(spelling: str, roots: Mapping[str, str]) -> Pointer:
    """Return a pointer to a recording as it is now, if none of its files leads outside."""
    source, pointer = source_of(spelling, roots), Pointer(source=spelling.rstrip("/"))
    with source.speaking():
        if in_bucket(path := source.place(spelling)):
            return _point_into_bucket(pointer, source, path)
        if not os.path.exists(path):  # noqa: PTH110 (pathlib raises for a name that is too long)
            raise _missing(spelling)
        files = _confined_files(path, source.root, with_zip=True)
    versions = {x.relative_to(source.root).as_posix(): version_of(x) for x in files}
    pointer.versions = {name: version for name, version in versions.items() if version}
    return pointer


def _point_into_bucket(pointer: Pointer, source: Source, path: Path) -> Pointer:
    if not (version_of(path) or path.name.lower().endswith(_FOLDER_SUFFIXES)):
        raise _missing(pointer.source)
    [item, *_], _ = _find(source, [path], "fif", adds_channels=False)

    def fetch(folder: Path) -> None:
        with (mirror := Mirror(folder)).respelling():
            mirror.fetch(*([mirror.local(item.root / bids.DESCRIPTION)] if item.run else []))
            main = buckets.fetch_files(item, mirror).files[0]
            _confined_files(main, root := mirror.local(source.root), with_zip=True)
        found = ((x.relative_to(root).as_posix(), y) for x, y in mirror.versions.items())
        pointer.versions = {name: version for name, version in found if version}
        root.rename(folder / ".files")

    copies().copy(pointer.id, pointer.id, item.size, fetch)
    return pointer


def copies() -> NodeCopies:
    """This node's copies of recordings from sources that are buckets."""
    return NodeCopies.here("sources")


def into_bucket(upload: Stored, roots: Mapping[str, str]) -> Pointer | None:
    """An upload's pointer, if nodes may hold a copy of its recording."""
    with suppress(FileNotFoundError, NoSuchSource):
        has_pointer = roots and POINTER.partition("/")[0] in upload.list()
        if has_pointer and (pointer := Pointer.of(upload.local())):
            return pointer if in_bucket(source_of(pointer.source, roots).root) else None
    return None


def drop_copy(id: str) -> None:
    copies().drop(id)


def _confined_files(path: Path, root: Path, with_zip: bool = False) -> list[Path]:
    """All files that reading a recording involves, none of which may lead out of `root`."""
    if not (path.is_file() or format_of(path)):
        raise InputError(f"{path.name} is a folder. Give one recording in it.")
    files = sandbox.confined_files(path, root)
    sandbox.require_confined([path.resolve()], root)  # a reader may look beside the link's end
    run = bids.Datasets(lambda x: x.resolve().is_relative_to(root.resolve())).run_at(path)
    files += run.files if run else files_of(path)
    sandbox.require_inside(files, root)
    if with_zip and format_of(path) is ZIP:  # its members' headers, which cannot change alone
        with staging() as folder:
            shutil.copyfile(path, folder / path.name)
            sandbox.find_recording(folder)
    return files


def require_unchanged(pointer: Pointer, roots: Mapping[str, str]) -> None:
    root = source_of(pointer.source, roots).root
    for name, version in pointer.versions.items():
        if (now := version_of(root / name)) != version:
            raise _changed(pointer, name, now)


def _changed(pointer: Pointer, name: str, now: Version | None) -> SourceChanged:
    file = f"{pointer.source.partition('/')[0]}/{name}"
    return SourceChanged(
        f"{file} has {'changed' if now else 'gone'} since this recording was opened. Submit it "
        "again, for a job on what is there now."
    )


def warning_about(upload: Stored, roots: Mapping[str, str]) -> list[str]:
    """What to say of a job whose recording is no longer as it was."""
    try:
        with suppress(OSError):  # an outage is no change
            if pointer := Pointer.of(upload.local()):
                require_unchanged(pointer, roots)
    except InputError as error:
        return [str(error)]
    return []


@dataclass(frozen=True)
class InSource(Uploaded):
    """The recording that an upload points at. `roots` are the server's sources."""

    roots: Mapping[str, str] = field(default_factory=dict)

    def upload(self) -> Path:
        return self.store.local(self.folder)

    def path(self) -> Path:
        """Called for every segment. A bucket's copy cannot change, so it needs no asking."""
        return self._located()[0]

    def open(self, options: Options) -> Recording:
        path, root, source = self._located()
        with source.speaking():
            _confined_files(path, root)
            run = bids.Datasets().run_at(path)
            return open_recording(run.read() if run else path, options, self.upload())

    def _located(self) -> tuple[Path, Path, Source]:
        """The main file, and the folder that stands for its source on this node."""
        pointer = Pointer.of(self.upload())
        assert pointer
        source = source_of(pointer.source, self.roots)
        if not in_bucket(path := source.place(pointer.source)):
            require_unchanged(pointer, self.roots)
            return path, source.root, source

        def fetch(folder: Path) -> None:
            mirror = Mirror(folder)
            for name, version in pointer.versions.items():
                mirror.fetch(copy := mirror.local(source.root / name))
                if (now := mirror.versions[copy]) != version:
                    raise _changed(pointer, name, now)
            mirror.local(source.root).rename(folder / ".files")

        size = sum(version.size for version in pointer.versions.values())
        root = copies().copy(pointer.id, pointer.id, size, fetch) / ".files"
        return root / path.relative_to(source.root), root, source


def require_usable(roots: Mapping[str, str], data_dir: Path, store: str | None) -> None:
    """A source that cannot be read, or that the server would write to, stops it at its start."""
    own = [data_dir, *([Path(store)] if store else [])]
    for name in roots:
        root = source_of(name, roots).root
        if in_bucket(root):
            Mirror(Path()).local(root)  # refuses an odd spelling
        if not (below(root, recursive=False) if in_bucket(root) else root.is_dir()):
            raise InputError(f"--source {name}: there is no folder {spelt(root)}, or it is empty.")
        place = root if in_bucket(root) else root.resolve()
        if any(place.is_relative_to(x) or x.is_relative_to(place) for x in own):
            raise InputError(
                f"--source {name} overlaps the server's own files, and nothing may be written in "
                "a source. Put --data-dir and --store elsewhere."
            )
        subject = buckets.subject_folder(root)
        if subject and version_of(subject.parent / bids.DESCRIPTION):
            raise InputError(
                f"--source {name} lies inside a BIDS dataset, and its runs need the sidecars at "
                f"the top. Give {spelt(subject.parent)}."
            )
