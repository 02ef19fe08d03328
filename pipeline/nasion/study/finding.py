"""The recordings among a study's inputs, and where each one's output goes."""

import os
import re
import zipfile
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from nasion.datasets import subject_in, zuna_rs
from nasion.errors import InputError
from nasion.options import Kind
from nasion.recording import (
    FORMATS,
    INPUT_FORMATS,
    SAME,
    Inst,
    extension,
    files_of,
    format_of,
    listing,
    reading,
)
from nasion.recording.formats import csv
from nasion.recording.formats.table import ZIP
from nasion.store.mirror import in_bucket
from nasion.study import bids

#: The layouts in which `preprocess` and `embed` write their windows.
WINDOW_ENDINGS = {"arrow": ".arrow", "zuna-rs": zuna_rs.SUFFIX}
NOWHERE = Path(".nasion-unwritten")  # the output of a search that writes none
_FIF = (".fif", ".fif.gz")
_PACKED = (".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar")


@dataclass(frozen=True)
class Item:
    """One recording of a study."""

    name: str  # as the study's tables show it
    target: Path  # the main file of its output
    files: tuple[Path, ...]  # all whose content can change the result, the main one first
    root: Path  # the folder or the dataset in which it was found
    size: int  # of its own files, in bytes
    run: bids.Run | None = None
    in_derivative: bool = False  # whether its output is a run of a BIDS derivative
    session: tuple[bids.Run, ...] = ()  # for `calibration=auto`: its session's runs, with its own
    marks: dict[str, Any] = field(default_factory=dict)  # the options that a marks table sets
    on_server: str = ""  # if it lies in a server's source: a digest of its files' sizes and times
    report: Path | None = None  # where its report goes, unless that is beside its output

    @property
    def touches_bucket(self) -> bool:
        return in_bucket(self.files[0]) or in_bucket(self.target)

    def open(self) -> Path | Inst:
        """Return what a job takes: the main file, or a BIDS run as its sidecars describe it."""
        return self.run.read()[0] if self.run else self.files[0]

    def in_unit(self, unit: str | None) -> "Item":
        """A BIDS run is read before its job is made, and so must know this option itself."""
        session = tuple(replace(run, unit=unit) for run in self.session)
        return replace(self, run=self.run and replace(self.run, unit=unit), session=session)

    def as_fif(self) -> "Item":
        """The same, with the output that the format `fif` gives. BIDS allows no FIF for EEG."""
        ending = ".vhdr" if self.in_derivative else ".fif"
        return replace(self, target=self.target.with_suffix(ending))

    def target_in(self, folder: Path, ending: str) -> Path:
        """For an item that was found for `NOWHERE`: its place in a folder, with another ending."""
        return folder / self.target.relative_to(NOWHERE).with_name(self.target.stem + ending)

    def moved(self, move: Callable[[Path], Path]) -> "Item":
        """The same, with each of its paths at another place."""
        return replace(
            self,
            target=move(self.target),
            files=tuple(map(move, self.files)),
            root=move(self.root),
            run=self.run and self.run.moved(move),
            session=tuple(run.moved(move) for run in self.session),
            report=self.report and move(self.report),
        )


@dataclass(frozen=True)
class Part:
    """Which of a study's recordings to run. By default, all."""

    subjects: frozenset[str] = frozenset()  # their BIDS labels, without `sub-`
    shard: tuple[int, int] | None = None  # the I-th of N, counted from 1

    @classmethod
    def parse(cls, participant_label: str | Collection[str] | None, shard: str | None) -> "Part":
        given = [participant_label] if isinstance(participant_label, str) else participant_label
        labels = " ".join(map(str, given or ())).replace(",", " ").split()
        if participant_label is not None and not labels:  # as from a script's empty variable
            raise InputError("--participant-label is empty. Give a label, such as 01.")
        subjects = frozenset(label.removeprefix("sub-") for label in labels)
        if shard is None:
            return cls(subjects)
        numbers = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", str(shard))
        if not (numbers and 1 <= int(numbers[1]) <= int(numbers[2])):
            raise InputError(f"--shard: give I/N with I from 1 to N, such as 1/8, not {shard!r}.")
        return cls(subjects, (int(numbers[1]), int(numbers[2])))

    def of(self, items: list[Item]) -> list[Item]:
        """Shards take the recordings in turn, so that each gets some of every folder."""
        if self.subjects:
            items = [item for item in items if _subject_of(item) in self.subjects]
            if absent := self.subjects - set(map(_subject_of, items)):
                names = listing(f"sub-{label}" for label in sorted(absent))
                raise InputError(f"--participant-label: the study has no recording of {names}.")
        return items[self.shard[0] - 1 :: self.shard[1]] if self.shard else items


def _subject_of(item: Item) -> str | None:
    return subject_in(item.files[0].name) or subject_in(item.name)


class LeftOut(NamedTuple):
    """A path that may hold a recording, and is not part of the study."""

    path: Path
    reason: str  # it reads on from the path


Found = tuple[list[Item], list[LeftOut]]


def find_repairs(
    inputs: list[Path],
    output: Path,
    format: str | None,
    adds_channels: bool = False,
    subjects: Collection[str] = (),
    with_sessions: bool = False,
    admits: Callable[[Path], bool] = lambda path: True,
) -> Found:
    """Return one item for each file, each recording in a folder and each run of a BIDS dataset.

    `output` is a folder or, for one recording, a file. Without a `format`, a recording keeps its
    own wherever its file can be patched, and becomes a FIF otherwise. `subjects` spares the search
    the other subjects of a dataset. No link is followed to where `admits` refuses.
    """
    if format not in (None, *(known := [*FORMATS, SAME])):
        raise InputError(f"There is no format {format!r}. Choose from {', '.join(known)}.")
    if not inputs:
        raise InputError("There is no input. Give a recording, a folder or a BIDS dataset.")
    if missing := [path for path in inputs if not path.exists()]:
        raise InputError(f"There is no file or folder {missing[0]}. Check the name.")
    datasets = bids.Datasets(admits)

    def item(name: str, target: Path, file: Path, root: Path, run: bids.Run | None) -> Item:
        files = parts.get(file) or files_of(file)
        size = sum(part.stat().st_size for part in files)
        session = tuple(datasets.beside(run)) if run and with_sessions else ()
        if run:
            files = [*run.files, *chain.from_iterable(other.files for other in session)]
        return Item(name, target, tuple(dict.fromkeys(files)), root, size, run, session=session)

    parts: dict[Path, list[Path]] = {}
    if not output.is_dir() and (extension(output) or output.suffix.lower() == ".gdf"):
        if len(inputs) != 1 or _is_folder(inputs[0]):
            raise InputError(f"{output.name} is one file. For several recordings, give a folder.")
        [file] = inputs
        return [item(file.name, output, file, file.parent, datasets.run_at(file))], []
    if output.exists() and not output.is_dir():
        raise InputError(f"{output.name} is a file. Give a folder, or a name that ends in .fif.")
    # A file cannot be patched with a channel that it has no place for.
    format = format or ("fif" if adds_channels else SAME)

    left_out: list[LeftOut] = []
    runs: dict[Path, bids.Run] = {}
    found: dict[Path, tuple[Path, Path]] = {}  # each file, and the folder that it was found in
    for path in inputs:
        if (root := bids.root_of(path)) and (path.is_dir() or datasets.run_at(path)):
            bids.require_derivative(root, output)
            within, others = datasets.runs_in(root, path, subjects)
            runs |= {run.path.absolute(): run for run in within}
            reason = "is in a format that BIDS does not allow for EEG"
            left_out += [LeftOut(other, reason) for other in others]
        elif _is_folder(path):
            for file in _walk(path, output, left_out, admits):
                found.setdefault(file.resolve(), (file, path))
        else:
            found.setdefault(path.resolve(), (path, path.parent))
    items = [
        replace(item(x.path.name, target, x.path, x.root, x), in_derivative=True)
        for x in runs.values()
        for target in [x.target(output, FORMATS.get(format))]
    ]
    parts |= {file: files_of(file) for file, _ in found.values()}
    companions = {part.resolve() for files in parts.values() for part in files[1:]}
    mains = [pair for resolved, pair in found.items() if resolved not in companions]
    stems = _distinct_stems([(file, file.relative_to(root)) for file, root in mains])
    for (file, root), stem in zip(mains, stems, strict=True):
        relative = file.relative_to(root)
        ending = FORMATS.get(format) or _own_ending(file, adds_channels)
        target = output / relative.parent / (stem + ending)
        items.append(item(str(relative), target, file, root, datasets.run_at(file)))
    if not items and not subjects:
        why = "".join(f" {path} {reason}." for path, reason in left_out[:3])
        raise InputError(f"There is no recording in {', '.join(map(str, inputs))}.{why}")
    if len({item.target for item in items}) < len(items):
        raise InputError("Two BIDS runs would get the same output. Give one dataset at a time.")
    return items, left_out


def as_windows(items: list[Item], output: Path, kind: Kind, layout: str) -> list[Item]:
    """Give recordings that were found for `NOWHERE` the outputs of `preprocess` or `embed`."""
    if output.suffix in WINDOW_ENDINGS.values() and len(items) == 1:
        return [replace(items[0], target=output)]
    ending = f"_{'latents' if kind == 'embed' else 'epochs'}{WINDOW_ENDINGS[layout]}"
    return [replace(item, target=item.target_in(output, ending)) for item in items]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and format_of(path) is None


def _walk(
    root: Path, output: Path, left_out: list[LeftOut], admits: Callable[[Path], bool]
) -> list[Path]:
    """Linked folders come last, so that a folder that is reached twice goes by its own name."""
    seen, linked = {output.resolve(): output}, deque([root])
    found: list[Path] = []

    def within(folder: Path) -> Iterator[Path]:
        seen[folder.resolve()] = folder
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except OSError as error:
            left_out.append(LeftOut(folder, f"cannot be listed ({error.strerror})"))
            return
        for path in paths:
            if not admits(path):
                left_out.append(LeftOut(path, "is a link that leads outside the source"))
            elif not _is_folder(path):
                if _is_recording(path, left_out):
                    yield path
            elif path.is_symlink():
                linked.append(path)
            elif path.resolve() not in seen:
                yield from within(path)

    while linked:
        folder = linked.popleft()
        if folder != root and (known := seen.get(folder.resolve())):
            left_out.append(LeftOut(folder, f"is a link to {known}, which is not read twice"))
        elif folder != root and root.resolve().is_relative_to(folder.resolve()):
            left_out.append(LeftOut(folder, "is a link to a folder above the study"))
        else:
            found += within(folder)
    return sorted(found)


def _is_recording(path: Path, left_out: list[LeftOut]) -> bool:
    """Folders also hold notes, tables and MNE's other FIFs. A damaged file must be reported."""
    name = path.name.lower()
    if not path.exists():
        left_out.append(LeftOut(path, "is a link that leads nowhere"))
        return False
    try:
        with reading(path):
            format = format_of(path)
            if format is ZIP:
                return _is_one_zipped(path, left_out)
            if format:
                return format.holds_recording(path)
    except InputError as error:
        if not name.endswith(_FIF):
            left_out.append(LeftOut(path, f"was not read: {str(error).rstrip('.')}"))
    else:
        if name.endswith(_PACKED) and not name.endswith(_FIF):
            left_out.append(LeftOut(path, "is packed in a way that nasion does not read"))
    return name.endswith(_FIF)


def _is_one_zipped(path: Path, left_out: list[LeftOut]) -> bool:
    """By its members' names alone: a study's zips may be large, and hold anything."""
    unlikely = (csv.CSV, ZIP)
    endings = tuple(x for one in INPUT_FORMATS if one not in unlikely for x in one.suffixes)
    with zipfile.ZipFile(path) as packed:
        members = [Path(name) for name in packed.namelist() if "/." not in f"/{name}"]
    mains = {x for one in members for x in (one, *one.parents) if x.name.lower().endswith(endings)}
    if ".mff" in path.name.lower():  # whose members may lie at the top
        return True
    if len(mains) != 1:
        holds = f"{len(mains)} recordings: unpack it" if mains else "no file named as a recording"
        left_out.append(LeftOut(path, f"is a zip with {holds}"))
    return len(mains) == 1


def _own_ending(path: Path, adds_channels: bool) -> str:
    """Of the format `same`: the recording's own where nasion can write that, and else FIF's."""
    written = [s for format in INPUT_FORMATS if format.is_patched for s in format.suffixes]
    names = [path.name]
    with suppress(InputError), reading(path):
        if (format := format_of(path)) is ZIP:
            with zipfile.ZipFile(path) as packed:
                names = packed.namelist()
        elif not (format and format.is_patched):
            names = []
    endings = [Path(name).suffix for name in names if not Path(name).name.startswith(".")]
    # Beside another recording, a table is a sidecar.
    own = next((e for known in written for e in endings if e.lower() == known), ".fif")
    if own.lower() in FORMATS.values():
        return own
    return own if len(endings) == 1 and not adds_channels else ".fif"


def _distinct_stems(mains: list[tuple[Path, Path]]) -> Iterator[str]:
    """Each input's name less its extension; of namesakes, with their extension or folder too."""

    def stem(path: Path) -> str:
        return Path(path.stem).stem if path.suffix.lower() in (".gz", ".zip") else path.stem

    def spellings(file: Path, relative: Path) -> list[tuple[Path, str]]:
        kind, folder = file.suffix[1:].lower(), Path(os.path.abspath(file)).parent.name  # noqa: PTH100
        names = [stem(file), f"{stem(file)}_{kind}", f"{folder}_{stem(file)}"]
        return [(relative.parent, name) for name in names]

    options = [spellings(*pair) for pair in mains]
    uses = Counter((folder, name.casefold()) for three in options for folder, name in three)
    for number, three in enumerate(options, 1):
        unique = (name for folder, name in three if uses[folder, name.casefold()] == 1)
        yield next(unique, f"{three[0][1]}_{number}")
