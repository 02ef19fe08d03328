"""Save a result: whole or not at all, and never over an input."""

import os
from collections.abc import Iterable
from pathlib import Path

from nasion.errors import InputError
from nasion.files import publish, staging
from nasion.recording.formats import fif
from nasion.recording.output import exporting
from nasion.recording.quiet import refusing
from nasion.recording.timeline import Inst

FORMATS = {"fif": ".fif", "edf": ".edf", "brainvision": ".vhdr", "eeglab": ".set"}
_LOSSY = (".edf", ".vhdr", ".set")


def extension(path: Path) -> str | None:
    """The ending by which a path names an output format, in lower case."""
    endings = (".fif.gz", *FORMATS.values())
    return next((ending for ending in endings if path.name.lower().endswith(ending)), None)


def check_target(
    path: str | os.PathLike[str], source_files: Iterable[Path] = (), inst: Inst | None = None
) -> None:
    """Refuse, before any work, an output that could not be written or would replace an input."""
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
    if inst is not None and ending in _LOSSY:
        exporting.check(inst, ending)
    companions = [path.with_suffix(s) for s in (".eeg", ".vmrk") if ending == ".vhdr"]
    _refuse_inputs([path, *companions], source_files)


def save(inst: Inst, path: str | os.PathLike[str], source_files: Iterable[Path] = ()) -> list[Path]:
    """Write in the format of the path's extension. Returns every file, the main one first."""
    path = Path(path)
    sources = list(source_files)
    if not inst.preload:
        sources += [name for name in getattr(inst, "filenames", ()) if name]
    check_target(path, sources, inst)
    ending = extension(path) or ""
    stem = path.name[: len(path.name) - len(ending)]
    way_out = "Write .fif instead." if ending in _LOSSY else "Check its header with MNE."
    with staging(path.parent) as folder, refusing(f"{path.name} cannot be written", way_out):
        # The writers insist on lower case.
        main = folder / (stem + (ending or ".fif"))
        if ending in _LOSSY:
            exporting.export(inst, main)
            exporting.write_channels(inst, folder / f"{stem}_channels.tsv")
        else:
            fif.write(inst, main)
        main = main.rename(folder / path.name)
        others = sorted(set(folder.iterdir()) - {main})
        targets = [path.parent / file.name for file in [main, *others]]
        _refuse_inputs(targets, sources)
        publish([*others, main], path.parent)
    return targets


def _refuse_inputs(targets: list[Path], sources: Iterable[Path]) -> None:
    existing = [target for target in targets if target.exists()]
    for source in sources if existing else ():
        for target in existing:
            if Path(source).exists() and target.samefile(source):
                raise InputError(
                    f"The output would overwrite the input {target.name}. Choose another name or "
                    "folder."
                )
