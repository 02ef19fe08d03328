"""Follow a name inside one file to another file, and never out of an upload."""

from pathlib import Path, PureWindowsPath

from nasion.errors import InputError


def require_inside(path: Path, confine: Path | None) -> None:
    if confine is not None and not path.resolve().is_relative_to(confine.resolve()):
        raise InputError(f"{path.name} lies outside the upload. Upload the file itself.")


def outside(header: Path) -> InputError:
    return InputError(
        f"{header.name} points to a file outside the upload. Upload all files of the recording "
        "together, with a header that names them without a folder."
    )


def follow(header: Path, link: str, confine: Path | None, *, or_suffix: str | None = None) -> Path:
    """The file that `header` names or, as after a renaming, its namesake with `or_suffix`."""
    parts = PureWindowsPath(link)  # knows both kinds of slash
    if confine is not None and (len(parts.parts) != 1 or parts.anchor or parts.name == ".."):
        raise outside(header)
    candidates = [header.parent / link]
    if or_suffix:
        candidates += [header.with_suffix(or_suffix), header.with_suffix(or_suffix.upper())]
    for path in candidates:
        require_inside(path, confine)
        if path.is_file():
            return path
    raise InputError(
        f"{header.name} needs {parts.name!r:.120}, which is missing. Keep or upload all files of "
        "the recording together, under their own names."
    )


def truncated(path: Path) -> InputError:
    return InputError(
        f"{path.name} is truncated or damaged: it holds less than its header claims. Copy it again."
    )
