"""Sources: folders and buckets whose recordings the server reads where they lie, and never writes.

A job from a source still has an upload. In place of the recording, that holds a `Pointer` to it,
and any files that options name. Each use confines the recording to its source again, and checks
that it is as it was. Whatever opens a file runs in an actor.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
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
from nasion_service.server.problems import NoSuchSource, SourceChanged

#: In an upload. No request can make a folder there, so none can forge this.
POINTER = ".source/pointer.json"
_SUFFIXES = tuple(x for format in INPUT_FORMATS if format.name != "tokens" for x in format.suffixes)
_FOLDER_SUFFIXES = tuple(x for format in INPUT_FORMATS if format.is_folder for x in format.suffixes)


class Pointer(BaseModel):
    format: Literal[1] = 1
    source: str  # NAME/PATH
    versions: dict[str, Version]  # of each file that is read, by its path in the source

    @classmethod
    def of(cls, upload: Path) -> "Pointer | None":
        file = upload / POINTER
        return cls.model_validate_json(file.read_bytes()) if file.exists() else None

    def write(self, upload: Path) -> None:
        (upload / POINTER).parent.mkdir()
        (upload / POINTER).write_text(self.model_dump_json())

    def require(self, name: str, now: Version | None) -> None:
        """Refuse one of its files, unless that is as it was."""
        if now != self.versions[name]:
            raise SourceChanged(
                f"{self.source.partition('/')[0]}/{name} has {'changed' if now else 'gone'} since "
                "this recording was opened. Submit it again, for a job on what is there now."
            )

    def require_unchanged(self, root: Path) -> None:
        for name in self.versions:
            self.require(name, version_of(root / name))

    def local(self, upload: str, fill: Callable[[Path], object]) -> Path:
        """Return the folder that stands for a bucket on this node. `fill` makes it at first."""
        size = sum(version.size for version in self.versions.values())
        return _copies().copy(upload, upload, size, lambda x: fill(x / ".files")) / ".files"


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
        """Turn what goes wrong with a source's files into refusals that name it as clients do."""
        try:
            yield
        except InputError as error:
            raise type(error)(self.respell(str(error))) from None
        except PermissionError:
            raise InputError(f"The server's user may not read that part of {self.name}.") from None
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise NoSuchSource(f"No name in {self.name} is that long.") from None
            raise


def source_of(spelling: str, roots: Mapping[str, str]) -> Source:
    if (name := spelling.partition("/")[0]) not in roots:
        known = f"It has {', '.join(roots)}." if roots else "Start it with --source NAME=FOLDER."
        raise NoSuchSource(f"This server has no source {name!r:.80}.{suggest(name, roots)} {known}")
    return Source(name, Path(roots[name]))


def _missing(spelling: str) -> NoSuchSource:
    return NoSuchSource(f"There is no {spelling!r:.200}. GET /sources/NAME lists what there is.")


def entries(spelling: str, roots: Mapping[str, str], after: str, limit: int) -> list[SourceEntry]:
    """A folder's entries whose names come after `after`. No file is opened."""
    source = source_of(spelling, roots)
    with source.speaking():
        if in_bucket(folder := source.place(spelling)):
            listed = below(folder, recursive=False)
        else:
            listed = dict.fromkeys(folder.iterdir() if folder.is_dir() else ())
        if not (listed or folder == source.root or folder.is_dir()):
            raise _missing(spelling)
    later = sorted((path for path in listed if path.name > after), key=lambda path: path.name)
    return list(islice(filter(None, (_entry(source, x, listed[x]) for x in later)), limit))


def _entry(source: Source, path: Path, version: Version | None) -> SourceEntry | None:
    """A bucket's listing has each file's `version`. A folder's files are asked one by one."""
    name = path.name
    if not (name.isprintable() and is_bare_name(name) and name[0] != "." and source.admits(path)):
        return None
    try:
        if not (in_bucket(path) or path.is_dir() or (version := version_of(path))):
            return None
    except OSError:  # a link in a circle, or into a closed folder, must not hide all the others
        return None
    is_recording = name.lower().endswith(_SUFFIXES if version else _FOLDER_SUFFIXES)
    return SourceEntry(
        name=name,
        source=source.spell(path),
        folder=not (version or is_recording),
        recording=is_recording,
        size=version.size if version else None,
        modified=datetime.fromtimestamp(version.mtime_ns / 1e9, UTC) if version else None,
    )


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


def point_at(spelling: str, roots: Mapping[str, str], upload: str) -> Pointer:
    """Return a pointer to a recording as it is now, if none of its files leads outside."""
    source = source_of(spelling, roots)

    def pointer_to(versions: Mapping[Path, Version | None], root: Path) -> Pointer:
        named = {x.relative_to(root).as_posix(): one for x, one in versions.items() if one}
        return Pointer(source=spelling.rstrip("/"), versions=named)

    with source.speaking():
        if not in_bucket(path := source.place(spelling)):
            if not (path.is_file() or path.is_dir()):
                raise _missing(spelling)
            files = _confined_files(path, source.root, with_zip=True)
            return pointer_to({file: version_of(file) for file in files}, source.root)
        if not (version_of(path) or path.name.lower().endswith(_FOLDER_SUFFIXES)):
            raise _missing(spelling)
        # Only its headers tell which objects belong to it, so this node's copy is made at once.
        [item, *_], _ = _find(source, [path], "fif", adds_channels=False)
        with staging(_copies().root) as folder, (mirror := Mirror(folder)).respelling():
            mirror.fetch(*([mirror.local(item.root / bids.DESCRIPTION)] if item.run else []))
            main, root = buckets.fetch_files(item, mirror).files[0], mirror.local(source.root)
            _confined_files(main, root, with_zip=True)
            (pointer := pointer_to(mirror.versions, root)).local(upload, root.rename)
        return pointer


def has_bucket(roots: Mapping[str, str]) -> bool:
    return any(in_bucket(Path(root)) for root in roots.values())


def drop_copy(upload: str) -> None:
    _copies().drop(upload)


def _copies() -> NodeCopies:
    """This node's copies of recordings from sources that are buckets, by their uploads' ids."""
    return NodeCopies.here("sources")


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


def warning_about(upload: Stored, roots: Mapping[str, str]) -> list[str]:
    """What to say of a job whose recording is no longer as it was."""
    try:
        with suppress(OSError):  # an outage is no change
            if pointer := Pointer.of(upload.local()):
                pointer.require_unchanged(source_of(pointer.source, roots).root)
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
            opened = replace(run, unit=options.unit).read() if run else path
            return open_recording(opened, options, self.upload())

    def _located(self) -> tuple[Path, Path, Source]:
        """The main file, and the folder that stands for its source on this node."""
        pointer = Pointer.of(self.upload())
        assert pointer
        source = source_of(pointer.source, self.roots)
        if not in_bucket(path := source.place(pointer.source)):
            pointer.require_unchanged(source.root)
            return path, source.root, source

        def fetch(target: Path) -> None:
            mirror = Mirror(target.parent)
            for name in pointer.versions:
                mirror.fetch(copy := mirror.local(source.root / name))
                pointer.require(name, mirror.versions[copy])
            mirror.local(source.root).rename(target)

        root = pointer.local(Path(self.folder).name, fetch)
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
