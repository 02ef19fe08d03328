"""Read a recording of any format with MNE, headers only where that is possible."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import mne

from nasion.errors import InputError
from nasion.options import Options
from nasion.recording import mne_private
from nasion.recording.formats import archive
from nasion.recording.formats.copies import COPIES, Copies
from nasion.recording.formats.format import SourceFile
from nasion.recording.formats.links import require_inside, truncated
from nasion.recording.quiet import refusing
from nasion.recording.samples import STAMPS, Stamps
from nasion.recording.sources import files
from nasion.recording.timeline import Inst


class Opened(NamedTuple):
    inst: Inst
    file: SourceFile | None  # none for a Raw or Epochs, which may have changed since it was read


def read_source(
    source: str | os.PathLike[str] | Inst, options: Options, confine: Path | None = None
) -> Opened:
    """The recording, which later changes to a lazy `source` do not reach."""
    if isinstance(source, str | os.PathLike):
        with files.reading(Path(source)):
            inst, file = _read_path(Path(source), options, confine)
    elif isinstance(source, Inst):
        with refusing("The recording cannot be read", "Load it again."):
            inst, file = _own(source), None
    else:
        raise InputError(
            f"A {type(source).__name__} is not a recording. Give a path, a Raw or Epochs."
        )
    if not 0 < inst.info["sfreq"] < math.inf:
        raise InputError(f"The sampling rate is {inst.info['sfreq']}. Export the recording again.")
    if mne_private.is_complex(inst):
        raise InputError("The samples are complex numbers. Repair before the Hilbert transform.")
    return Opened(inst, file)


def is_cheap_to_reread(inst: Inst) -> bool:
    """Whether another process can read stretches from the recording's own files."""
    if inst.preload:
        return False
    parts = mne_private.reader_state(inst)
    return not any(part[COPIES].are_temporary for part in parts if COPIES in part)


def _own(source: Inst) -> Inst:
    if source.preload:
        return source
    # Each read of a gzipped file would start from its beginning.
    if isinstance(source, mne.BaseEpochs) or any(str(f).endswith(".gz") for f in source.filenames):
        return source.copy().load_data()
    return _stamped(source.copy())


def _stamped(raw: mne.io.BaseRaw) -> mne.io.BaseRaw:
    """So that `read_into` refuses a file that is no longer the one that was opened."""
    for part, name in zip(mne_private.reader_state(raw), raw.filenames, strict=True):
        part.setdefault(STAMPS, Stamps([name] if name else []))
    return raw


def _read_path(path: Path, options: Options, confine: Path | None) -> Opened:
    require_inside(path, confine)
    copies = Copies(confine)
    if files.require_format(path) is archive.ZIP:
        path = files.choose_in_zip(path, copies, math.inf, set(), confine)
    file = SourceFile(path, files.require_format(path), options, confine, copies)
    files.require_reader(file.format, path)
    inst = file.format.read(file)
    if not inst.preload:
        try:
            inst[:, inst.n_times - 1 :]
        except (ValueError, RuntimeError, AssertionError):
            raise truncated(path) from None
        for part in mne_private.reader_state(inst):
            part.setdefault(COPIES, copies)  # so they last as long as any copy of the Raw
    if confine is None:  # an upload never changes, though its store may fetch it anew
        inst = inst if inst.preload else _stamped(inst)
        if file.original:
            file.original.stamps = Stamps(file.format.files(path, None))
    if file.original:
        file.original.copies = copies
    if any(getattr(options, name) for name in {"sfreq", "unit"} - set(file.format.takes)):
        file.notes.append("sfreq and unit are for CSV files: this file's own were used.")
    return Opened(inst, file)
