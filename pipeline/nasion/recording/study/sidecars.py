"""BIDS's inheritance principle: which of a dataset's tables and JSON files describe a run."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Name(NamedTuple):
    """`sub-01_task-rest_eeg.json` is two entities and the ending `eeg.json`."""

    entities: dict[str, str]
    ending: str

    @classmethod
    def parse(cls, name: str) -> "Name":
        *pairs, ending = name.split("_")
        return cls({pair.partition("-")[0]: pair.partition("-")[2] for pair in pairs}, ending)


class Sidecars:
    """Lists each folder once, so that a dataset takes time in proportion to its files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[Path, dict[tuple[str, str | None], list[tuple[Name, Path]]]] = {}

    def of(self, run: Path, ending: str) -> list[Path]:
        """The files that apply to a run, from the most general to the nearest."""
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
