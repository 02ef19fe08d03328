"""What the command line was given, as recordings to open and places to write them."""

import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from nasion.atomic import Guard, Inputs
from nasion.errors import InputError
from nasion.recording import sources
from nasion.recording.formats.table import INPUT_FORMATS, format_of
from nasion.recording.output.repaired import Downloaded, Writable
from nasion.recording.output.writing import FORMATS, SAME, check_target, extension
from nasion.recording.study.folders import LeftOut, is_folder, walk
from nasion.recording.timeline import Inst

_BIDS_MARK = "dataset_description.json"


@dataclass(frozen=True)
class Item:
    name: str
    target: Path
    open: Callable[[], Path | Inst]
    # Takes the result and its summary, and returns its own files, the main one first. Only an
    # item that opens as a path takes a download.
    write: Callable[[Any, dict[str, Any]], list[Path]]
    # Every file whose content can change the result, the main one first. One may be missing.
    files: tuple[Path, ...]


def find_items(
    inputs: list[Path],
    output: Path,
    format: str = "fif",
    *,
    adds_channels: bool = False,
    left_out: list[LeftOut] | None = None,
) -> list[Item]:
    """One item for each file, for each recording in a folder, and for each run of a BIDS root.

    What may hold a recording and gives no item is added to `left_out`.
    """
    left_out = [] if left_out is None else left_out
    if format not in (known := [*FORMATS, SAME]):
        raise InputError(f"There is no format {format!r}. Choose from {', '.join(known)}.")
    if missing := [path for path in inputs if not path.exists()]:
        raise InputError(f"There is no file or folder {missing[0]}. Check the name.")
    single = len(inputs) == 1 and not is_folder(inputs[0])
    if not output.is_dir() and (extension(output) or output.suffix.lower() == ".gdf"):
        if not single:
            raise InputError(f"{output.name} is one file. For several recordings, give a folder.")
        own = _files_of(inputs[0])
        return [_item(inputs[0], inputs[0].name, output, own, Inputs(own))]
    if output.exists() and not output.is_dir():
        raise InputError(f"{output.name} is a file. Give a folder, or a name that ends in .fif.")

    items: list[Item] = []
    found: dict[Path, tuple[Path, Path]] = {}
    for path in inputs:
        if (path / _BIDS_MARK).is_file():
            items += _bids_items(path, output, FORMATS.get(format), left_out)
        elif is_folder(path):
            for file in walk(path, output, left_out):
                found.setdefault(file.resolve(), (file, file.relative_to(path)))
        else:
            found.setdefault(path.resolve(), (path, Path(path.name)))
    parts = {key: _files_of(file) for key, (file, _) in found.items()}
    companions = {part.resolve() for group in parts.values() for part in group[1:]}
    mains = [pair for key, pair in found.items() if key not in companions]
    sources = Inputs(chain(*parts.values()))
    for (file, relative), stem in zip(mains, _distinct_stems(mains), strict=True):
        ending = FORMATS.get(format) or _own_ending(file, adds_channels)
        target = output / relative.parent / (stem + ending)
        items.append(_item(file, str(relative), target, parts[file.resolve()], sources))
    if not items:
        why = "".join(f" {path} {reason}." for path, reason in left_out[:3])
        raise InputError(f"There is no recording in {', '.join(map(str, inputs))}.{why}")
    if len({item.target for item in items}) < len(items):
        raise InputError("Two BIDS runs would get the same output. Give one dataset at a time.")
    return items


def _item(path: Path, name: str, target: Path, own: list[Path], sources: Inputs) -> Item:
    check_target(target, Guard(sources, True))
    write = partial(_save, target, sources)
    return Item(name, target, partial(Path, path), write, tuple(dict.fromkeys([path, *own])))


def _save(
    target: Path, sources: Inputs, result: Writable | Downloaded, summary: dict[str, Any]
) -> list[Path]:
    return result.save(target, Guard(sources, True), table=True)


def _own_ending(path: Path, adds_channels: bool) -> str:
    """Of the format `same`: the recording's own where nasion can write that, and else FIF's."""
    written = [s for format in INPUT_FORMATS if format.is_patched for s in format.suffixes]
    names = [path.name]
    with suppress(InputError), sources.reading(path):
        if (format := format_of(path)) and format.name == "zip":
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
        elif not (format and format.is_patched):
            names = []
    endings = [Path(name).suffix for name in names if not Path(name).name.startswith(".")]
    # Beside another recording, a table is a sidecar.
    own = next((e for known in written for e in endings if e.lower() == known), ".fif")
    if own.lower() in FORMATS.values():
        return own
    return own if len(endings) == 1 and not adds_channels else ".fif"


def _bids_items(
    root: Path, output: Path, ending: str | None, left_out: list[LeftOut]
) -> list[Item]:
    from nasion.recording.study.bids import find_runs  # mne-bids is slow to import

    if output.resolve() == root.resolve():
        raise InputError(
            "The output is the dataset itself. Give a folder such as derivatives/nasion."
        )
    return [
        Item(
            run.source.path.fpath.name,
            run.derived.directory / run.derived.basename,
            run.open,
            run.write,
            (*_files_of(run.source.path.fpath), *chain(*run.source.inherited.files.values())),
        )
        for run in find_runs(root, output, ending, left_out)
    ]


def _files_of(path: Path) -> list[Path]:
    """A recording that cannot be read fails alone, when its turn comes."""
    with suppress(InputError):
        return sources.recording_files(path)
    return [path]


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
