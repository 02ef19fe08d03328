"""The one check that keeps a request from reading any file outside its upload.

The library follows whatever a header names, as a user on their own machine wants. So an upload's
files are checked here before the library opens them. An upload never changes, so once is enough.
Options cannot lead outside: the library looks their files up by name in the upload's listing.
"""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from nasion.errors import InputError
from nasion.recording import format_of, main_file, outside, reading, recording_files, vet_upload


def find_recording(upload: Path, ignore: Iterable[str] = ()) -> Path:
    """Return the upload's main file, if none of its files, zipped or not, leads outside it."""
    require_inside(upload.iterdir(), upload)  # before their sizes are read
    return main_file(upload, ignore=ignore, admit=lambda files: require_confined(files, upload))


def require_option_files(upload: Path, named: Iterable[str]) -> None:
    """The same checks for an upload that holds no recording, but only what options name."""
    vet_upload(upload, ignore=named, admit=lambda files: require_confined(files, upload))


def confined_files(path: Path, root: Path) -> list[Path]:
    """Return all files of the recording at `path`, if none of them leads out of `root`.

    It needs no look at the rest of `root`. It unpacks nothing, so it does not vouch for a zip's
    members.
    """
    require_confined([path], root)
    files = recording_files(path)
    require_inside(files, root)  # companions are also found by their endings, with no header
    return files


def require_confined(files: Iterable[Path], root: Path) -> None:
    """Refuse files from which a symbolic link, or a name in a header, leads out of `root`.

    A name is judged by its spelling before it is looked up, so that a refusal does not tell
    which files exist outside. The files that it names are checked in their turn.
    """
    waiting, seen = list(files), set()
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen.add(path)
        require_inside([path], root)
        if path.is_dir():
            waiting += path.iterdir()
        elif path.is_file() and path.stat().st_size:
            with reading(path):
                format = format_of(path)
                links = format.links(path) if format else []
            if not all(map(_is_bare_name, links)):
                raise outside(path)
            waiting += [path.parent / link for link in links]


def require_inside(paths: Iterable[Path], root: Path) -> None:
    for path in paths:
        if not path.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{path.name} lies outside the upload. Upload the file itself.")


def _is_bare_name(link: str) -> bool:
    spelt = PureWindowsPath(link)  # knows both kinds of slash, and drives
    return len(spelt.parts) == 1 and not spelt.anchor and spelt.name != ".."
