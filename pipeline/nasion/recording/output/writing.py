"""Save a result: whole or not at all, and never over an input."""

import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from nasion.errors import InputError
from nasion.files import publish, staging
from nasion.recording.formats import csv, fif
from nasion.recording.formats.patching.patch import Unit
from nasion.recording.output import exporting, sidecars
from nasion.recording.quiet import refusing
from nasion.recording.timeline import Inst

# Those that any recording can be converted to. A table is only ever written back as itself.
FORMATS = {"fif": ".fif", "edf": ".edf", "bdf": ".bdf", "brainvision": ".vhdr", "eeglab": ".set"}
SAME = "same"
_FIF = (None, ".fif", ".fif.gz")


class Inputs:
    """Files that no output may replace, under any name. A look-up is as quick among thousands."""

    def __init__(self, files: Iterable[Path] = (), besides: "Inputs | None" = None) -> None:
        self.by_inode: ChainMap[tuple[int, int], Path] = (
            besides.by_inode.new_child() if besides else ChainMap()
        )
        for file in map(Path, files):
            with suppress(OSError):
                self.by_inode[_inode(file)] = file

    def __contains__(self, path: Path) -> bool:
        with suppress(OSError, KeyError):
            return path.samefile(self.by_inode[_inode(path)])  # a deleted file's is used again
        return False


NO_INPUTS = Inputs()


def _inode(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def extension(path: Path) -> str | None:
    """The ending by which a path names an output format, in lower case."""
    endings = (".fif.gz", *FORMATS.values(), *csv.CSV.suffixes)
    return next((ending for ending in endings if path.name.lower().endswith(ending)), None)


def format_named_by(path: Path) -> str:
    """What to ask for as `format`, to get such a file."""
    ending = extension(path)
    named = (format for format, own in FORMATS.items() if own == ending)
    return "fif" if ending in _FIF else next(named, SAME)


def check_target(
    path: str | os.PathLike[str], sources: Inputs = NO_INPUTS, inst: Inst | None = None
) -> None:
    """Refuse, before any work, an output that could not be written or would replace an input.

    `inst` is what would be converted.
    """
    path = Path(path)
    ending = extension(path)
    if ending is None and path.suffix:
        raise InputError(
            f"{path.name}: nasion does not write {path.suffix} files. End the name in "
            f"{', '.join(FORMATS.values())}."
        )
    if path.is_dir():
        raise InputError(f"{path.name} is a folder. Give the output file another name.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path.name} cannot be written in {folder.name}. Choose another folder.")
    if inst is not None and ending in csv.CSV.suffixes:
        raise InputError(
            f"{path.name}: nasion writes a table only as a copy of one that was given by its "
            "path, with no channel added. Write .fif."
        )
    if inst is not None and ending and ending not in _FIF:
        exporting.check(inst, ending)
    companions = [path.with_suffix(s) for s in (".eeg", ".vmrk") if ending == ".vhdr"]
    _refuse_inputs([path, *companions], sources)


@dataclass
class Draft:
    main: Path  # to write, with any other files beside it
    stem: str
    published: list[Path] = field(default_factory=list)  # afterwards, the main one first

    def beside(self, ending: str, content: bytes) -> None:
        self.main.with_name(self.stem + ending).write_bytes(content)


@contextmanager
def drafting(path: Path, sources: Inputs, overwrite: bool = True) -> Iterator[Draft]:
    """What the block writes is moved beside `path` together, unless any of it is in the way."""
    check_target(path, sources)
    _refuse_existing([] if overwrite else [path])
    ending = extension(path)
    stem = path.name[: len(path.name) - len(ending or "")]
    way_out = "Check its header with MNE." if ending in _FIF else "Write .fif instead."
    with staging(path.parent) as folder, refusing(f"{path.name} cannot be written", way_out):
        # The writers insist on lower case.
        yield (draft := Draft(folder / (stem + (ending or ".fif")), stem))
        main = draft.main.rename(folder / path.name)
        others = sorted(set(folder.iterdir()) - {main})
        draft.published = [path.parent / file.name for file in [main, *others]]
        _refuse_inputs(draft.published, sources)
        _refuse_existing([] if overwrite else draft.published)
        publish([*others, main], path.parent)


def save(
    inst: Inst,
    path: str | os.PathLike[str],
    sources: Inputs = NO_INPUTS,
    *,
    units: Mapping[str, Unit] | None = None,
    note: str = "",
    overwrite: bool = True,
) -> list[Path]:
    """Convert to the format of the path's extension. Returns every file, the main one first."""
    path = Path(path)
    if not inst.preload:
        sources = Inputs(filter(None, getattr(inst, "filenames", ())), sources)
    check_target(path, sources, inst)
    with drafting(path, sources, overwrite) as draft:
        if extension(path) in _FIF:
            fif.write(inst, draft.main)
        else:
            exporting.export(inst, draft.main, units, note)
            described = sidecars.channels_table(inst, exporting.units_of(inst, units))
            draft.beside(sidecars.CHANNELS, described)
    return draft.published


def _refuse_existing(targets: list[Path]) -> None:
    if there := next((target for target in targets if target.exists()), None):
        raise InputError(f"{there.name} is already there. Give another name, or overwrite=True.")


def _refuse_inputs(targets: list[Path], sources: Inputs) -> None:
    if clash := next((target for target in targets if target in sources), None):
        raise InputError(
            f"The output would overwrite the input {clash.name}. Choose another name or folder."
        )
