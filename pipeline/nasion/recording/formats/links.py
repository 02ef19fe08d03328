"""Follow a name inside one file to another file."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from nasion.errors import InputError
from nasion.recording.formats.format import SourceFile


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


def respelled(source: SourceFile, suffix: str, endings: Iterable[str]) -> Path:
    """The main file, among names in the one case that MNE looks for."""
    stem = source.path.stem
    files = {stem + ending: path for ending, path in beside(source.path, endings).items()}
    files[stem + suffix] = source.path
    if all(name == path.name for name, path in files.items()):
        return source.path
    return source.copies.gathered(f"respelled-{stem}"[:100], files) / (stem + suffix)


def opening_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def as_text(content: bytes) -> str:
    """UTF-8, or what a Windows program wrote in its place."""
    import ftfy  # slow to import

    return ftfy.guess_bytes(content)[0]
