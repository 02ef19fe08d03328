"""BIDS's inheritance principle: which of a dataset's tables and JSON files describe a run."""

import csv
import io
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from nasion.recording.text import read_text

MISSING = "n/a"
_KINDS = (
    *("eeg.json", "channels.tsv", "channels.json", "events.tsv", "events.json"),
    *("electrodes.tsv", "electrodes.json", "coordsystem.json", "scans.tsv"),
)


class Name(NamedTuple):
    """`sub-01_task-rest_eeg.json` is two entities and the ending `eeg.json`."""

    entities: dict[str, str]
    ending: str

    @classmethod
    def parse(cls, name: str) -> "Name":
        *pairs, ending = name.split("_")
        return cls({pair.partition("-")[0]: pair.partition("-")[2] for pair in pairs}, ending)


class Inherited(NamedTuple):
    """A run's sidecars by their endings, each from the most general to the nearest."""

    files: dict[str, list[Path]]

    def nearest(self, ending: str) -> Path | None:
        """Of tables, this one alone counts."""
        return next(reversed(self.files[ending]), None)

    def fields(self, ending: str) -> dict[str, Any]:
        return {key: value for path in self.files[ending] for key, value in read_json(path).items()}


class Sidecars:
    """Lists each folder once, so that a dataset takes time in proportion to its files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[Path, dict[tuple[str, str | None], list[tuple[Name, Path]]]] = {}

    def inherited_by(self, run: Path) -> Inherited:
        return Inherited({ending: self._of(run, ending) for ending in _KINDS})

    def _of(self, run: Path, ending: str) -> list[Path]:
        entities = Name.parse(run.name).entities
        depth = len(run.relative_to(self._root).parts)
        found = []
        for folder in reversed(run.parents[:depth]):
            listed = self._listed(folder)
            fitting = [
                (len(name.entities), path)
                for number in {None, entities.get("run")}
                for name, path in listed.get((ending, number), ())
                # A run has no space, and its electrodes may be given in several.
                if all(k == "space" or entities.get(k) == v for k, v in name.entities.items())
            ]
            found += [path for _, path in sorted(fitting)]
        return found

    def _listed(self, folder: Path) -> dict[tuple[str, str | None], list[tuple[Name, Path]]]:
        if folder not in self._folders:
            listed = self._folders[folder] = defaultdict(list)
            for path in folder.iterdir():
                name = Name.parse(path.name)
                listed[name.ending, name.entities.get("run")].append((name, path))
        return self._folders[folder]


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(read_text(path))


def write_json(path: Path, fields: dict[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=4, ensure_ascii=False), "utf-8")


def read_table(path: Path) -> list[dict[str, str]]:
    """Return the rows, in which an empty or absent value is `MISSING`."""
    rows = csv.DictReader(io.StringIO(read_text(path), newline=""), delimiter="\t", restval="")
    return [{key.strip(): row[key].strip() or MISSING for key in row if key} for row in rows]


def write_table(path: Path, rows: list[dict[str, str]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, MISSING, delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
