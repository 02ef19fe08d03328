"""Follow a name inside one file to another file."""

from pathlib import Path, PureWindowsPath

from nasion.errors import InputError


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
