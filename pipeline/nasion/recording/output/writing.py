"""Save a result: whole or not at all, and never over an input."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from nasion.atomic import Guard, Inputs, staging
from nasion.errors import InputError
from nasion.options import FILE_OPTIONS
from nasion.recording.formats import csv
from nasion.recording.formats.table import main_names
from nasion.recording.output import exporting, sidecars
from nasion.recording.quiet import refusing
from nasion.recording.sources import recording_files
from nasion.recording.timeline import Inst

# Those that any recording can be converted to. A table is only ever written back as itself.
FORMATS = {"fif": ".fif", "edf": ".edf", "bdf": ".bdf", "brainvision": ".vhdr", "eeglab": ".set"}
SAME = "same"
OUTPUT_ENDINGS = (".fif.gz", *FORMATS.values(), *csv.CSV.suffixes)
FIF_ENDINGS = (None, ".fif", ".fif.gz")
REPLACING = Guard(overwrite=True)  # for a folder that is nasion's own


def files_of(source: object) -> list[Path]:
    """The files of a recording, or the one that an option names. The main one comes first."""
    if isinstance(source, Inst):
        names = getattr(source, "filenames", None) or [getattr(source, "filename", None)]
        # MNE names the samples of BrainVision and EEGLAB, and not the header that it was given.
        found = [Path(name) for name in names if name]
        headers = [file.with_name(name) for file in found for name in main_names(file)]
        return list(dict.fromkeys(chain.from_iterable(map(files_of, [*headers, *found]))))
    if not isinstance(source, str | os.PathLike):
        return []
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (an option may be any text)
    if not os.path.exists(path) or not os.fspath(source):  # noqa: PTH110
        return []
    files = [path]
    with suppress(InputError):  # one that cannot be read fails when it is opened
        files += recording_files(path)
    if (repairs := path.with_name(path.stem + sidecars.REPAIRS) if path.name else path).is_file():
        files.append(repairs)
    return list(dict.fromkeys(files))


def option_files(options: Mapping[str, Any]) -> list[Path]:
    """The files that options name, given the options as the user gave them."""
    return [file for name in FILE_OPTIONS for file in files_of(options.get(name))]


def inputs_of(source: object, options: Mapping[str, Any], also: Sequence[Path] = ()) -> Inputs:
    """The files that a job reads: its recording's, those that its options name, and `also`."""
    own, named = files_of(source), [*option_files(options), *also]
    weights = [file for folder in files_of(options.get("model")) for file in folder.glob("*")]
    # The job does not read the file of a Raw that was loaded, though it is as private as that.
    read = [] if getattr(source, "preload", False) else own
    return Inputs([*read, *named, *weights]).as_readable_as([*own, *named])


def extension(path: Path) -> str | None:
    """The ending by which a path names an output format, in lower case."""
    return next((ending for ending in OUTPUT_ENDINGS if path.name.lower().endswith(ending)), None)


def format_named_by(path: Path) -> str:
    """What to ask for as `format`, to get such a file."""
    ending = extension(path)
    named = (format for format, own in FORMATS.items() if own == ending)
    return "fif" if ending in FIF_ENDINGS else next(named, SAME)


def check_target(
    path: str | os.PathLike[str], guard: Guard = REPLACING, inst: Inst | None = None
) -> None:
    """Refuse, before any work, an output that could not be written or would cost a file.

    `inst` is what would be converted.
    """
    path = Path(path)
    ending = extension(path)
    if ending is None and path.suffix:
        raise InputError(
            f"{path.name}: nasion does not write {path.suffix} files. End the name in "
            f"{', '.join(FORMATS.values())}."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path.name} cannot be written in {folder.name}. Choose another folder.")
    if inst is not None and ending in csv.CSV.suffixes:
        raise InputError(
            f"{path.name}: nasion writes a table only as a copy of one that was given by its "
            "path, with no channel added. Write .fif."
        )
    if inst is not None and ending and ending not in FIF_ENDINGS:
        exporting.check(inst, ending)
    companions = [path.with_suffix(s) for s in (".eeg", ".vmrk") if ending == ".vhdr"]
    guard.check(path, *companions)


@dataclass
class Draft:
    main: Path  # to write, with any other files beside it
    stem: str
    published: list[Path] = field(default_factory=list)  # afterwards, the main one first

    def beside(self, ending: str, content: bytes) -> None:
        self.main.with_name(self.stem + ending).write_bytes(content)


@contextmanager
def drafting(path: Path, guard: Guard) -> Iterator[Draft]:
    """What the block writes is moved beside `path` together, unless any of it is in the way."""
    check_target(path, guard)
    ending = extension(path)
    stem = path.name[: len(path.name) - len(ending or "")]
    way_out = "Check its header with MNE." if ending in FIF_ENDINGS else "Write .fif instead."
    with staging(path.parent) as folder, refusing(f"{path.name} cannot be written", way_out):
        # The writers insist on lower case.
        yield (draft := Draft(folder / (stem + (ending or ".fif")), stem))
        main = draft.main.rename(folder / path.name)
        others = sorted(set(folder.iterdir()) - {main})
        shared = [one for one in others if _is_table_in_place(one, path.parent, guard)]
        draft.published = guard.publish([main, *sorted({*others} - {*shared})], path.parent)
        draft.published += [path.parent / one.name for one in shared]


def _is_table_in_place(draft: Path, folder: Path, guard: Guard) -> bool:
    """The tables of a.edf and a.vhdr have one name. That is no clash if they say the same."""
    there = folder / draft.name
    if draft.suffix != ".tsv" or not there.is_file() or there in guard.inputs:
        return False
    return not guard.allows(there) and there.read_bytes() == draft.read_bytes()
