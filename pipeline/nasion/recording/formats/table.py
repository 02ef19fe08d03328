"""The table of formats. A new format is one module, and one line here."""

from pathlib import Path
from typing import NoReturn

from nasion.errors import InputError
from nasion.recording.formats import archive, brainvision, csv, edf, eeglab, egi, fif
from nasion.recording.formats.format import Format, SourceFile


def _refuse_tensors(source: SourceFile) -> NoReturn:
    raise InputError(f"{source.path.name} holds tensors, not a recording. Only embed takes these.")


# A batch of zuna-rs, which `embed` reads by itself.
TOKENS = Format(
    name="tokens",
    label="zuna-rs",
    suffixes=(".safetensors",),
    read=_refuse_tensors,
    holds_recording=lambda path: False,
)
INPUT_FORMATS = (
    fif.FIF,
    edf.EDF,
    edf.BDF,
    edf.GDF,
    brainvision.BRAINVISION,
    eeglab.EEGLAB,
    egi.SIMPLE_BINARY,
    egi.MFF,
    csv.CSV,
    archive.ZIP,
    TOKENS,
)


def format_of(path: Path) -> Format | None:
    """The format whose main file this is. A FIF is known by its content alone."""
    is_folder = path.is_dir()
    if not is_folder and fif.is_fif(path):
        return fif.FIF
    fitting = (
        format
        for format in INPUT_FORMATS
        if format is not fif.FIF
        and format.is_folder == is_folder
        and path.suffix.lower() in format.suffixes
    )
    return next(fitting, None)


def owner_of(path: Path) -> Format | None:
    """The format that has such a file beside its main one."""
    return next((one for one in INPUT_FORMATS if path.suffix.lower() in one.companions), None)
