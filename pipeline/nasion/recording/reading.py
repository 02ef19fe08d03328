"""Read a recording of any format with MNE, headers only where that is possible."""

import os
from pathlib import Path

import mne

from nasion.errors import InputError
from nasion.options import Options
from nasion.recording import fif
from nasion.recording.quiet import refusing
from nasion.recording.timeline import Inst


def read_source(
    source: str | os.PathLike[str] | Inst, options: Options, confine: Path | None
) -> tuple[Inst, list[str]]:
    with refusing("The recording cannot be read", "Export it again."):
        if isinstance(source, mne.BaseEpochs):
            return (source if source.preload else source.copy().load_data()), []
        if isinstance(source, mne.io.BaseRaw):
            return (source if source.preload else source.copy()), []
        path = Path(source)
        if not fif.is_fif(path):
            raise InputError(f"{path.name} is not a recording.")
        if fif.inspect(path)[0] == "epochs":
            return mne.read_epochs(path, proj=False), []
        return mne.io.read_raw_fif(path), []


def is_cheap_to_reread(inst: Inst) -> bool:
    return not inst.preload
