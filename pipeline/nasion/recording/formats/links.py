"""A recording's several files, and the refusals that all readers share."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from nasion.atomic import link_or_copy
from nasion.errors import InputError
from nasion.recording.formats.format import SourceFile
from nasion.recording.text import read_text


def outside(header: Path) -> InputError:
    return InputError(
        f"{header.name} points to a file outside the upload. Upload all files of the recording "
        "together, with a header that names them without a folder."
    )


def follow(header: Path, link: str, *, or_suffix: str | None = None) -> Path:
    """The file that `header` names or, as after a renaming, its namesake with `or_suffix`."""
    candidates = [header.parent / link]
    if or_suffix:
        candidates += [header.with_suffix(or_suffix), header.with_suffix(or_suffix.upper())]
    for path in candidates:
        if path.is_file():
            return path
    name = PureWindowsPath(link).name  # knows both kinds of slash
    raise InputError(
        f"{header.name} needs {name!r:.120}, which is missing. Keep or upload all files of "
        "the recording together, under their own names."
    )


def truncated(path: Path) -> InputError:
    return InputError(
        f"{path.name} is truncated or damaged: it holds less than its header claims. Copy it again."
    )


def averaged(name: str) -> InputError:
    return InputError(
        f"{name} holds averaged responses. Repair the continuous recording or the epochs, "
        "and average afterwards."
    )


def beside(main: Path, endings: Iterable[str]) -> dict[str, Path]:
    """For each ending that is there in either case, the main file's namesake with it."""
    found = {}
    for ending in endings:
        for spelling in (ending.upper(), ending.lower(), ending):
            if (path := main.with_suffix(spelling)).is_file():
                found[ending] = path
    return found


def with_companions(
    main: Path, *, needed: Iterable[str] = (), optional: Iterable[str] = ()
) -> list[Path]:
    found = [follow(main, main.stem + ending, or_suffix=ending) for ending in needed]
    return [main, *found, *beside(main, optional).values()]


def respelled(
    source: SourceFile, suffix: str, endings: Iterable[str], *, as_utf8: bool = False
) -> Path:
    """The main file, among companions whose endings have the one case that MNE looks for.

    `as_utf8` is for companions of text, which MNE would decode as the locale's.
    """
    main = source.path.stem + suffix
    found = {source.path.stem + end: path for end, path in beside(source.path, endings).items()}
    texts = {name for name, path in found.items() if as_utf8 and not path.read_bytes().isascii()}
    found[main] = source.path
    if not texts and all(name == path.name for name, path in found.items()):
        return source.path

    def copy(folder: Path) -> None:
        for name, path in found.items():
            if name in texts:
                (folder / name).write_text(read_text(path), "utf-8", newline="")
            else:
                link_or_copy(path, folder / name)

    return source.copies.folder(f"respelled-{source.path.stem}"[:100], copy) / main


def opening_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)
