"""What a folder of outputs remembers, so that a second run redoes just what has changed.

Files are known by their content, so a copy is the same file, and an edit that keeps the size and
the time is not.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter
from xxhash import xxh3_128

from nasion.atomic import replacing

FOLDER = ".nasion"


class Stamp(BaseModel, frozen=True):
    content: str | None  # a digest, or none for a file that is missing
    stat: tuple[int, ...] = ()  # while these are the same, the file need not be read again


Stamps = dict[str, Stamp]


class Recipe(BaseModel):
    """All that decides a result."""

    origin: str  # a digest of the recording's path, which tells it from a namesake
    recording: Stamps  # its files, by their paths from the main one's folder
    named: Stamps  # the files that options name
    options: dict[str, Any]
    method: dict[str, str]  # digests of the code, and of each model's weights

    @property
    def key(self) -> str:
        contents = [_contents(self.recording), _contents(self.named)]
        return digest(repr([contents, sorted(self.options.items()), sorted(self.method.items())]))

    def changes_since(self, earlier: "Recipe") -> Iterator[str]:
        files, earlier_files = (
            _contents(x.recording) | _contents(x.named) for x in (self, earlier)
        )
        yield from (Path(name).name for name in _differing(files, earlier_files))
        for option in _differing(self.options, earlier.options):
            yield f"--{option.replace('_', '-')}"
        for part in _differing(self.method, earlier.method):
            if part == "code":
                yield "nasion's method"
            elif self.options["model"] == earlier.options["model"]:
                yield f"the weights of {part}"


class Entry(BaseModel):
    """One output. It is written before the output, with no files yet, and again after it."""

    format: Literal[2] = 2
    recipe: Recipe
    files: Stamps = {}  # by their paths from the output's folder, the main one first
    report: str | None = None  # the key of the recipe that its report shows; empty until it does
    summary: dict[str, Any] | None = None

    def is_from(self, recipe: Recipe) -> bool:
        ours, theirs = (list(_contents(x.recording).values()) for x in (self.recipe, recipe))
        return self.recipe.origin == recipe.origin or ours == theirs

    def edited(self, target: Path) -> list[str]:
        """The names of its files that have been changed since."""
        now = stamp_all(target.parent, self.files, known=self.files)
        return [x for x in self.files if now[x].content not in (None, self.files[x].content)]

    def why_again(self, target: Path, recipe: Recipe, report: Path | None) -> str | None:
        if self.summary is None:
            return "the last run did not finish"
        if changes := list(recipe.changes_since(self.recipe)):
            return f"{', '.join(changes)} changed"
        for file in [*(target.parent / name for name in self.files), *filter(None, [report])]:
            if not file.exists():
                return f"{file.name} is missing"
        return f"{report.name} is out of date" if report and self.report != recipe.key else None


class FirstEntry(BaseModel):
    """Format 1 knew files by size and time, and did not know the method."""

    format: Literal[1]
    stamp: tuple[int, int]
    origin: str
    summary: dict[str, Any]

    def is_from(self, recipe: Recipe) -> bool:
        return self.origin == recipe.origin

    def edited(self, target: Path) -> list[str]:
        stat = target.stat()
        return [] if self.stamp == (stat.st_size, stat.st_mtime_ns) else [target.name]

    def why_again(self, target: Path, recipe: Recipe, report: Path | None) -> str:
        return "nasion's method changed"


_ANY_ENTRY: TypeAdapter[Entry | FirstEntry] = TypeAdapter(
    Annotated[Entry | FirstEntry, Field(discriminator="format")]
)


@dataclass(frozen=True)
class Ledger:
    output: Path

    def recall(self, target: Path) -> Entry | FirstEntry | None:
        try:
            return _ANY_ENTRY.validate_python(json.loads(self._place(target).read_text()))
        except (FileNotFoundError, ValueError):  # a damaged one, or a later release's
            return None

    def record(self, target: Path, entry: Entry) -> None:
        self._place(target).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._place(target)) as draft:
            # Python's own JSON, since a file's name need not be valid Unicode.
            draft.write_text(json.dumps(entry.model_dump()))

    def _place(self, target: Path) -> Path:
        return self.output / FOLDER / f"{digest(target.relative_to(self.output).as_posix())}.json"


def stamp_all(folder: Path, files: Iterable[Path | str], known: Mapping[str, Stamp]) -> Stamps:
    """Stamp files, by their paths from `folder`. A recording that is a folder has those in it."""
    stamps = {}
    for path in (folder / file for file in files):
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            name = Path(os.path.relpath(file, folder)).as_posix()
            stamps[name] = stamp(file, known.get(name))
    return stamps


def stamp(file: Path, known: Stamp | None = None) -> Stamp:
    if not file.exists():
        return Stamp(content=None)
    found = file.stat()
    stat = (found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
    return known if known and known.stat == stat else _read_stamp(file, stat)


@lru_cache  # every recording of a study may name one large calibration
def _read_stamp(file: Path, stat: tuple[int, ...]) -> Stamp:
    with file.open("rb") as opened:
        return Stamp(content=hashlib.file_digest(opened, xxh3_128).hexdigest(), stat=stat)


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _contents(stamps: Stamps) -> dict[str, str | None]:
    return {name: stamp.content for name, stamp in stamps.items()}


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*one, *other} if one.get(key) != other.get(key))
