"""What a folder of outputs remembers, in `.nasion/`: which files nasion made, and from what.

With that a second run redoes just what has changed, and replaces no file that someone else made or
has edited. Files are known by their content, so a copy is the same file, and an edit that keeps the
size and the time is not.
"""

import csv
import hashlib
import io
import json
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator
from xxhash import xxh3_128

from nasion.atomic import Guard, Inputs, exclusive
from nasion.options import FILE_OPTIONS, OPTIONS, Kind
from nasion.recording import OUTPUT_ENDINGS, extension, files_of
from nasion.report import table
from nasion.store.mirror import Mirror, in_bucket
from nasion.wording import in_source, spelt

FOLDER = ".nasion"


class Stamp(BaseModel, frozen=True):
    """One state of a file."""

    content: str | None  # a digest, or none for a file that is missing
    stat: tuple[int, ...] = ()  # size, mtime, ctime and inode: while they stay, it is not reread


Stamps = dict[str, Stamp]


class Recipe(BaseModel):
    """All that decides a result. It holds no path, since a folder may be named after a patient."""

    origin: str  # a digest of the recording's path, which tells it from a namesake
    recording: Stamps  # its files, by their paths from the main one's folder
    named: Stamps  # the files that options name, as "montage/0"
    options: dict[str, Any]
    method: dict[str, str]  # METHOD_VERSION under "code", and the digest of each model's weights
    names: dict[str, str] = Field({}, exclude=True)  # of the files in `named`, for messages

    @property
    def key(self) -> str:
        contents = [_contents(self.recording), _contents(self.named)]
        return digest(repr([contents, sorted(self.options.items()), sorted(self.method.items())]))

    def changes_since(self, earlier: "Recipe") -> list[str]:
        if self.method.get("code") != earlier.method.get("code"):
            return ["nasion's method"]  # another release may also spell the rest differently
        recording = _differing(_contents(self.recording), _contents(earlier.recording))
        named = _differing(_contents(self.named), _contents(earlier.named))
        same_model = self.options["model"] == earlier.options["model"]
        return [
            *(Path(name).name for name in recording),
            *(self.names[key] for key in named if key in self.names),
            *(f"--{x.replace('_', '-')}" for x in _differing(self.options, earlier.options)),
            *(f"the weights of {x}" for x in _differing(self.method, earlier.method) if same_model),
        ]


def make_recipe(
    origin: Path, recording: Stamps, kind: Kind, options: Mapping[str, Any], method: dict[str, str]
) -> Recipe:
    """Describe a job on a recording, alike for the command's text and Python's values.

    `origin` is where the recording lies. `options` include the model and the precision.
    """
    plain = {name: x for name, x in options.items() if name not in (*FILE_OPTIONS, "precision")}
    parsed = OPTIONS[kind].parse(plain)
    described = parsed.model_dump(mode="json", exclude_defaults=True)
    described |= {"kind": kind, "model": parsed.model, "precision": options["precision"]}
    named: dict[str, Path] = {}
    for option in FILE_OPTIONS:
        value = options.get(option)
        if isinstance(value, list | tuple) and option == "channels":
            value = ",".join(value)  # as the command gives it
        if isinstance(value, str | os.PathLike):
            found = list(_files_in(files_of(value)))
            named |= {f"{option}/{number}": file for number, file in enumerate(found)}
            described[option] = f"{len(found)} file(s)" if found else os.fspath(value)
        elif value is not None:  # an array, a montage, a calibration or a Raw
            described[option] = hashlib.sha256(pickle.dumps(value)).hexdigest()
    return Recipe(
        origin=digest_of_place(origin),
        recording=recording,
        named={key: stamp(file) for key, file in named.items()},
        names={key: file.name for key, file in named.items()},
        options=described,
        method=method,
    )


class Entry(BaseModel):
    """One output. It is written before the output's files are put in place, and again after."""

    format: Literal[2] = 2
    recipe: Recipe
    # For the folder's table, and so within the study and the folder. 0.2.0 recorded neither.
    name: str = ""
    target: str = ""
    files: Stamps = {}  # by their names, the main one first
    replacing: Stamps = {}  # the earlier files, which a killed run may leave in place
    report: str | None = None  # the key of the recipe that the report beside it shows
    summary: dict[str, Any] | None = None  # none until all is in place

    @field_validator("files")
    @classmethod
    def _by_name(cls, files: Stamps) -> Stamps:
        """Given a relative path as `-o`, 0.2.0 recorded each file's path, and no digest."""
        return {Path(path).name: one for path, one in files.items()}

    def is_from(self, recipe: Recipe) -> bool:
        ours, theirs = (list(_contents(x.recording).values()) for x in (self.recipe, recipe))
        return self.recipe.origin == recipe.origin or ours == theirs

    def holds(self, file: Path) -> bool:
        """Whether a file of the output's folder is one of its own, as it was written."""
        known = (
            stamps[file.name] for stamps in (self.files, self.replacing) if file.name in stamps
        )
        return any(stamp(file, one).content == one.content for one in known)

    def lacks_digest_of(self, name: str) -> bool:
        """Whether this is one of its files, and `holds` has nothing to know it by."""
        return name in self.files and self.files[name].content is None

    def why_again(self, target: Path, recipe: Recipe, report: Path | None) -> str | None:
        """Why the output must be made again, or None if it is up to date."""
        if self.summary is None:
            return "the last run did not finish"
        if changes := recipe.changes_since(self.recipe):
            return f"{', '.join(changes)} changed"
        for file in [*(target.parent / name for name in self.files), *filter(None, [report])]:
            if not file.exists():
                return f"{file.name} is missing"
        return f"{report.name} is out of date" if report and self.report != recipe.key else None


class FirstEntry(BaseModel):
    """Format 1 knew only the main file, by its size and time, and did not know the method."""

    format: Literal[1]
    stamp: tuple[int, int]
    origin: str
    summary: dict[str, Any]

    def is_from(self, recipe: Recipe) -> bool:
        return self.origin == recipe.origin

    def holds(self, file: Path) -> bool:
        return file.exists() and self.stamp == _stat(file)[:2]

    def lacks_digest_of(self, name: str) -> bool:
        return name.endswith((".eeg", ".vmrk", "_channels.tsv", "_events.tsv", ".json"))

    def why_again(self, target: Path, recipe: Recipe, report: Path | None) -> str:
        return "nasion's method changed"


class SharedEntry(BaseModel):
    """A file of no one output: the study's table, or what the runs of a BIDS derivative share."""

    format: Literal["shared/1"] = "shared/1"
    contents: list[str | None]  # its digest, and meanwhile that of the file which it replaces


class FailedEntry(BaseModel):
    """A recording whose last run failed. It lies apart from the entry of any earlier output."""

    format: Literal["failed/1"] = "failed/1"
    name: str
    target: str
    error: str
    root: str  # a digest of the folder in which the recording was found
    source: str  # its path from there


AnyEntry = Entry | FirstEntry | SharedEntry | FailedEntry
_ANY_ENTRY: TypeAdapter[AnyEntry] = TypeAdapter(Annotated[AnyEntry, Field(discriminator="format")])


@dataclass(frozen=True)
class Ledger:
    """The entries for all outputs in a folder and below it, one JSON file each.

    For a folder in a bucket, `folder` is its place in `mirror`, and entries pass through that.
    """

    folder: Path
    mirror: Mirror = field(default_factory=Mirror)

    @classmethod
    def of_file(cls, target: Path, mirror: Mirror) -> "Ledger":
        """For an output that is given by name: the ledger that knows it, or else its folder's."""
        if mirror.remote(target) != target:  # a bucket's keys may not be good for what lies above
            return cls(target.parent, mirror)
        # Without `..`, but with its links as they are.
        ledgers = [cls(folder) for folder in Path(os.path.normpath(target.absolute())).parents]
        return next((ledger for ledger in ledgers if ledger.recall(target)), ledgers[0])

    def recall(self, target: Path) -> Entry | FirstEntry | None:
        entry = self.read(self.place(target))
        return entry if isinstance(entry, Entry | FirstEntry) else None

    def record(self, target: Path, entry: AnyEntry, inputs: Inputs, apart: str = "") -> None:
        """An entry holds a summary, so it is as private as the output."""
        with Guard(inputs, overwrite=True).writing(place := self.place(target, apart)) as draft:
            # Python's own JSON, since a file's name need not be valid Unicode.
            draft.write_text(json.dumps(entry.model_dump()))
        self.mirror.push(place)

    def outputs_like(self, target: Path, recipe: Recipe) -> dict[Path, Entry | FirstEntry]:
        """The outputs that were made from this recording under the target's name, in any format."""
        stem = stem_of(target)
        paths = dict.fromkeys([target, *(target.with_name(stem + x) for x in OUTPUT_ENDINGS)])
        entries = {path: self.recall(path) for path in paths}
        return {path: entry for path, entry in entries.items() if entry and entry.is_from(recipe)}

    def made(self, file: Path, outputs: Mapping[Path, Entry | FirstEntry]) -> bool:
        """Whether a file is an unedited part of one of `outputs`. Two formats share a sidecar."""
        return any(
            entry.holds(file)
            or (entry.lacks_digest_of(file.name) and self._unedited_since_release(file, target))
            for target, entry in outputs.items()
        )

    def has_report(self, target: Path, report: Path) -> bool:
        """Whether nasion wrote `report` for this output. In format 1 it had an entry of its own."""
        entry = self.recall(target)
        return (isinstance(entry, Entry) and entry.report is not None) or bool(self.recall(report))

    def made_shared(self, file: Path) -> bool:
        content = stamp(file).content
        entries = (self.read(self.place(file, apart)) for apart in ("", content or ""))
        return any(isinstance(x, SharedEntry) and content in x.contents for x in entries)

    def publish_shared(self, draft: Path, path: Path, guard: Guard) -> None:
        """Put a shared file in place, once `guard` has allowed it. Hold `one_writer` meanwhile."""
        contents = [stamp(draft).content, stamp(path).content]
        # A bucket has no locks, so of two writers one's entry could end beside the other's file.
        apart = str(contents[0]) if self.mirror.remote(path) != path else ""
        self.record(path, SharedEntry(contents=contents), guard.inputs, apart)
        self.mirror.push(*guard.publish([draft], path.parent))
        self.record(path, SharedEntry(contents=contents[:1]), guard.inputs, apart)

    def one_writer(self) -> AbstractContextManager[bool]:
        """Wait for any other process that is writing the folder's shared files."""
        return exclusive(self.folder, digest("shared"), lambda: None)

    # Release 0.2.0 and those before it kept no digest of a report, a table or a shared file.
    # The methods below tell whether such a file is as they left it.

    def finished_by_release(self, target: Path) -> int:
        """When an earlier release had written all that goes with an output, in ns, or else 0.

        A file whose time is no later has not been edited since. A copy that has not kept the
        files' times gives 0, where the entry holds a time to tell that by.
        """
        entry = self.recall(target)
        if isinstance(entry, FirstEntry):
            recorded: tuple[int, ...] = entry.stamp
        elif entry and target.name in entry.files and "replacing" not in entry.model_fields_set:
            recorded = entry.files[target.name].stat[:2]
        else:
            return 0
        kept_times = target.exists() and recorded in ((), _stat(target)[:2])
        return _stat(self.place(target))[1] if kept_times else 0

    def _unedited_since_release(self, file: Path, target: Path) -> bool:
        return _stat(file)[1] <= self.finished_by_release(target)

    def release_made_report(self, target: Path, report: Path) -> bool:
        if isinstance(own := self.recall(report), FirstEntry):
            return own.holds(report)
        return self.has_report(target, report) and self._unedited_since_release(report, target)

    def adopt_released_table(self, path: Path, inputs: Inputs) -> None:
        """Record a study's table as ours, before the summaries that prove it are replaced."""
        if path.is_file() and not self.read(self.place(path)) and self._agrees_with(path):
            self.record(path, SharedEntry(contents=[stamp(path).content]), inputs)

    def _agrees_with(self, path: Path) -> bool:
        """Whether each row of a study's table says what a summary in this ledger does."""
        lines = []
        for entry in map(self.read, self.folder.glob(f"{FOLDER}/*.json")):
            with suppress(ValidationError):
                if summary := getattr(entry, "summary", None):
                    lines.append(table.line("", "done", summary, ""))
        columns, rows = _read_csv(path.read_bytes())
        if not (rows and {"status", "message"} <= set(columns) <= set(table.COLUMNS)):
            return False
        # The others are not in a summary, or are worded by each release in its own way.
        others = ("recording", "status", "verdict", "look_again", "output")
        facts = [x for x in columns if x not in others]
        known = {tuple(row[x] for x in facts) for row in _read_csv(table.as_csv(lines))[1]}
        return all(
            None not in row and (row["status"] == "failed" or tuple(row[x] for x in facts) in known)
            for row in rows
        )

    def read(self, place: Path) -> AnyEntry | None:
        self.mirror.fetch(place)
        try:
            return _ANY_ENTRY.validate_python(json.loads(place.read_text()))
        except (OSError, ValueError):  # none, another user's, a damaged one, or a later release's
            return None

    def within(self, target: Path) -> str:
        return Path(os.path.relpath(target, self.folder)).as_posix()

    def place(self, target: Path, apart: str = "") -> Path:
        """Where a file's entry lies. With `apart`, a further entry for the same file."""
        key = self.within(target) + (apart and f"\0{apart}")
        return self.folder / FOLDER / f"{digest(key)}.json"


def stem_of(target: Path) -> str:
    """An output's name without its ending, which the names of its other files begin with."""
    return target.name[: -len(ending)] if (ending := extension(target)) else target.stem


def stamp_all(folder: Path, files: Iterable[Path], known: Mapping[str, Stamp]) -> Stamps:
    """Stamp files, by their paths from `folder`."""
    names = {Path(os.path.relpath(file, folder)).as_posix(): file for file in _files_in(files)}
    return {name: stamp(file, known.get(name)) for name, file in names.items()}


def stamp(file: Path, known: Stamp | None = None) -> Stamp:
    if not file.is_file():
        return Stamp(content=None)
    stat = _stat(file)
    return known if known and known.stat == stat else _read_stamp(file, stat)


def after_moving(stamps: Stamps, folder: Path) -> Stamps:
    """The stamps of files that have just been moved into `folder`, without reading them again."""
    return {name: Stamp(content=x.content, stat=_stat(folder / name)) for name, x in stamps.items()}


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def digest_of_place(path: Path) -> str:
    """Tells a file or a folder from a namesake, wherever it lies and however it was spelt."""
    return digest(spelt(path if in_bucket(path) or in_source(path) else path.resolve()))


@lru_cache  # every recording of a study may name one large calibration
def _read_stamp(file: Path, stat: tuple[int, ...]) -> Stamp:
    with file.open("rb") as opened:
        return Stamp(content=hashlib.file_digest(opened, xxh3_128).hexdigest(), stat=stat)


def _stat(file: Path) -> tuple[int, int, int, int]:
    found = file.stat()
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """A recording that is a folder stands for the files in it."""
    for path in paths:
        yield from sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def _read_csv(content: bytes) -> tuple[list[str], list[dict[str, str]]]:
    with suppress(csv.Error):
        rows = csv.DictReader(io.StringIO(content.decode("utf-8-sig", "replace"), newline=""))
        return list(rows.fieldnames or ()), list(rows)
    return [], []


def _contents(stamps: Stamps) -> dict[str, str | None]:
    return {name: stamp.content for name, stamp in stamps.items()}


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*one, *other} if one.get(key) != other.get(key))
