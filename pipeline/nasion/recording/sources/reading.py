"""Read a recording of any format with MNE, headers only where that is possible."""

import math
import os
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.options import Options
from nasion.recording.formats import brainvision, edf, eeglab, egi, fif
from nasion.recording.formats.csv import read_csv
from nasion.recording.formats.links import require_inside, truncated
from nasion.recording.quiet import refusing
from nasion.recording.sources import files
from nasion.recording.sources.unpacking import Scratch
from nasion.recording.timeline import Inst

_SCRATCH = "nasion_scratch"


def read_source(
    source: str | os.PathLike[str] | Inst, options: Options, confine: Path | None = None
) -> tuple[Inst, list[str]]:
    """The recording, which later changes to a lazy `source` do not reach, and notes on it."""
    if isinstance(source, str | os.PathLike):
        with files.reading(Path(source)):
            inst, notes = _read_path(Path(source), options, confine)
    elif isinstance(source, Inst):
        with refusing("The recording cannot be read", "Load it again."):
            inst, notes = _own(source), []
    else:
        raise InputError(
            f"A {type(source).__name__} is not a recording. Give a path, a Raw or Epochs."
        )
    if not 0 < inst.info["sfreq"] < math.inf:
        raise InputError(f"The sampling rate is {inst.info['sfreq']}. Export the recording again.")
    if np.issubdtype(inst._data.dtype if inst.preload else inst._dtype, np.complexfloating):
        raise InputError("The samples are complex numbers. Repair before the Hilbert transform.")
    return inst, notes


def is_cheap_to_reread(inst: Inst) -> bool:
    """Whether another process can read stretches from the recording's own files."""
    if inst.preload:
        return False
    return not any(part[_SCRATCH].temporary for part in inst._raw_extras if _SCRATCH in part)


def _own(source: Inst) -> Inst:
    if source.preload:
        return source
    # Each read of a gzipped file would start from its beginning.
    if isinstance(source, mne.BaseEpochs) or any(str(f).endswith(".gz") for f in source.filenames):
        return source.copy().load_data()
    return source.copy()


def _read_path(path: Path, options: Options, confine: Path | None) -> tuple[Inst, list[str]]:
    require_inside(path, confine)
    scratch = Scratch(confine)
    notes: list[str] = []
    if (kind := files.require_format(path)) == "zip":
        path = files.choose_in_zip(path, scratch, math.inf, set(), confine)
        kind = files.require_format(path)
    match kind:
        case "csv":
            return read_csv(path, options)
        case "fif":
            inst = _read_fif(path, scratch, confine)
        case "edf":
            inst, notes = edf.read(path)
        case "brainvision":
            inst = brainvision.read(path, confine)
        case "eeglab":
            inst = eeglab.read(path, confine)
        case "egi":
            inst = egi.read_binary(path)
        case "tokens":
            raise InputError(f"{path.name} holds tensors, not a recording. Only embed takes these.")
        case _:
            folder = path if path.suffix == ".mff" else scratch.as_mff(egi.mff_files(path, confine))
            inst = egi.read_mff(folder, confine)
    if not inst.preload:
        try:
            inst[:, inst.n_times - 1 :]
        except (ValueError, RuntimeError, AssertionError):
            raise truncated(path) from None
        for part in inst._raw_extras:
            part[_SCRATCH] = scratch  # lives as long as any copy of the Raw
    if options.sfreq or options.unit:
        notes.append("sfreq and unit are for CSV files: this file's own were used.")
    return inst, notes


def _read_fif(path: Path, scratch: Scratch, confine: Path | None) -> Inst:
    kind, parts = files.fif_parts(path, confine)
    if kind == "evoked":
        raise InputError(
            f"{path.name} holds averaged responses. Repair the continuous recording or the epochs, "
            "and average afterwards."
        )
    if kind == "other":
        raise InputError(f"{path.name} holds no samples. Give a FIF of continuous data or epochs.")
    gzipped = fif.is_gzipped(path)
    if len(parts) == 1 and (gzipped or path.suffix in ("", ".gz")):
        path, gzipped = scratch.plain_fif(path), False
    if kind == "epochs":
        return mne.read_epochs(path, proj=False)
    return mne.io.read_raw_fif(path, allow_maxshield="yes", preload=gzipped)
