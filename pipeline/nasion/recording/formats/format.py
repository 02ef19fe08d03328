"""What nasion must know of a format. Each format's module fills in one `Format`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nasion.options import Options
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.patching import FilePatcher
from nasion.recording.timeline import Inst


@dataclass
class SourceFile:
    """The file that a recording is read from, with all that its reader may use."""

    path: Path  # the main file; of a zip, the unpacked one, which lasts as long as `copies`
    format: "Format"
    options: Options
    copies: Copies
    notes: list[str] = field(default_factory=list)  # the reader's, for the summary
    patcher: FilePatcher | None = None  # the reader's, if it can write the file back
    # If only the samples' size can tell their unit: scales them, given the marks. Returns a note.
    settle_unit: Callable[..., str] | None = None


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    label: str  # as messages and the page show it
    suffixes: tuple[str, ...]  # of the main file, in lower case
    read: Callable[[SourceFile], Inst]  # the header only, where samples can be read in stretches
    companions: tuple[str, ...] = ()  # the suffixes of its other files
    # Whether a file with one of the suffixes is of this format, where other formats share it.
    recognises: Callable[[Path], bool] = lambda path: True
    needs: str | None = None  # the reader's own package, if it is not installed with nasion
    is_folder: bool = False
    is_patched: bool = False  # whether `read` gives a `patcher`
    # The folder that an upload's loose files make, if they are the members of one in this format.
    gather: Callable[[list[Path], Copies], Path | None] = lambda files, copies: None
    # From the main file, all files, the main one first; of a folder, its members.
    files: Callable[[Path], list[Path]] = lambda path: [path]
    # The names of other files that this one holds, as they are written and without opening them.
    # A server's sandbox checks these, so a format whose header can name a file must list it here.
    links: Callable[[Path], list[str]] = lambda path: []
    # The bytes that reading takes, a little at a time, so that the caller can stop at a limit.
    unpacked_sizes: Callable[[Path], Iterable[int]] = lambda path: [path.stat().st_size]
    # Whether such a file in a study's folder is a recording, and not notes or positions.
    holds_recording: Callable[[Path], bool] = lambda path: True
    # Which of the options `sfreq` and `unit` apply, since such a file may not state them.
    takes: tuple[str, ...] = ()
