"""Which of the files that were dropped on the page make a recording, as far as names can tell.

Nothing has been uploaded yet. Once it is, the headers have the last word (`views.recordings`).
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel

from nasion.recording import INPUT_FORMATS, Format

#: By option, the files that go with every recording of their folder.
SIDECARS = {
    "montage": (".sfp", ".elc", ".loc", ".locs", ".bvef", ".bvct", "electrodes.tsv"),
    "mask": (".npz",),
}
MARKS = "marks.tsv"
NOTES = (".txt", ".tsv")  # a recording can be one, but in a folder most are not
ENDINGS = tuple(x for format in INPUT_FORMATS for x in (*format.suffixes, *format.companions))
FOLDERS = tuple(x for format in INPUT_FORMATS if format.is_folder for x in format.suffixes)


class Files(BaseModel):
    folder: str  # as it was dropped. It is empty for files that were chosen one by one.
    files: list[str]


class Waiting(Files):
    """A recording that is on the page already."""

    id: str
    opens: bool


class Group(Files):
    """A new recording, further parts of a waiting one, or files that are left out."""

    name: str = ""  # of the file to open
    values: dict[str, str] = {}  # the options that name a sidecar
    joins: str | None = None
    left_out: Literal["unknown", "notes", "sidecar", "marks"] | None = None


def group(dropped: Files, waiting: list[Waiting]) -> Iterator[Group]:
    folder, names = dropped.folder, dropped.files
    if folder.lower().endswith(FOLDERS):
        yield Group(folder=folder, files=names, name=folder.rpartition("/")[2])
        return
    sidecars = {option: _ending_in(endings, names) for option, endings in SIDECARS.items()}
    tables = _ending_in((MARKS,), names)
    apart = {*tables, *(name for found in sidecars.values() for name in found)}
    bundles = bundle([name for name in names if name not in apart])

    for main, files in list(bundles.items()):
        owners = [one for one in waiting if folder in (one.folder, "") and _completes(files, one)]
        if len(owners) == 1:
            yield Group(folder=folder, files=bundles.pop(main), joins=owners[0].id)
    if folder:  # what was chosen by itself is always tried
        unknown = [name for main in _without(ENDINGS, bundles) for name in bundles.pop(main)]
        yield Group(folder=folder, files=unknown, left_out="unknown")
        if _without(NOTES, bundles):
            notes = [name for main in _ending_in(NOTES, bundles) for name in bundles.pop(main)]
            yield Group(folder=folder, files=notes, left_out="notes")
    values = {option: found[0] for option, found in sidecars.items() if bundles and len(found) == 1}
    unclear = [name for option, found in sidecars.items() if option not in values for name in found]
    yield Group(folder=folder, files=unclear, left_out="sidecar")
    yield Group(folder=folder, files=tables, left_out="marks")
    for main, files in bundles.items():
        yield Group(folder=folder, files=[*files, *values.values()], name=main, values=values)


def bundle(names: list[str], guess: bool = True) -> dict[str, list[str]]:
    """Return each recording's files, by its main one.

    A companion belongs to the header of its own stem. With `guess`, one without such a header goes
    to the only header that lacks its like, since files get renamed, or else to its siblings.
    """
    present = {name.lower(): name for name in names}
    main_of: dict[str, str] = {}
    lacking: dict[str, set[str]] = defaultdict(set)  # by a companion's ending, the headers
    for header in names:
        for format, stem in _stems(header, "suffixes"):
            for ending in format.companions:
                if companion := present.get(stem + ending):
                    main_of[companion] = header
                elif format.links is not Format.links:  # other headers cannot name another stem
                    lacking[ending].add(header)
    orphans = sorted(set(names) - {*main_of, *main_of.values()}) if guess else []
    siblings: dict[tuple[str, str], str] = {}
    for name in orphans:
        takers = {x for ending in lacking if name.lower().endswith(ending) for x in lacking[ending]}
        if len(takers) == 1:
            main_of[name] = takers.pop()
        elif (first := _first_part(name)) != name and first.lower() in present:
            main_of[name] = present[first.lower()]
        for format, stem in () if name in main_of else _stems(name, "companions"):
            if (sibling := siblings.setdefault((format.name, stem), name)) != name:
                main_of[name] = sibling
    bundles: dict[str, list[str]] = defaultdict(list)
    for name in names:
        main = main_of.get(name, name)
        bundles[main_of.get(main, main)].append(name)  # an .eeg can be both companion and header
    return dict(bundles)


def _stems(name: str, role: Literal["suffixes", "companions"]) -> Iterator[tuple[Format, str]]:
    """The formats in which a file could have this role, each with its stem in lower case."""
    for format in INPUT_FORMATS:
        for ending in filter(name.lower().endswith, getattr(format, role)):
            yield format, name.lower().removesuffix(ending)


def _first_part(name: str) -> str:
    """Of a split FIF, as MNE or BIDS names the parts."""
    name = re.sub(r"(?i)-\d+(?=\.fif(\.gz)?$)", "", name)
    return re.sub(r"(?i)_split-\d+(?=_.*\.fif$)", "_split-01", name)


def _completes(files: list[str], waiting: Waiting) -> bool:
    """A recording that opens may still lack parts, such as its events, but takes no guesses."""
    if {name.lower() for name in files} & {name.lower() for name in waiting.files}:
        return False
    if not waiting.opens and any(_first_part(name) in waiting.files for name in files):
        return True
    together = bundle([*waiting.files, *files], guess=False).values()
    return any(set(files) < set(each) for each in together)


def _ending_in(endings: tuple[str, ...], names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(endings)]


def _without(endings: tuple[str, ...], names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.lower().endswith(endings)]
