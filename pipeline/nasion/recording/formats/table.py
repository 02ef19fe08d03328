"""The table of formats. A new format is one module, and one line here."""

from pathlib import Path
from typing import NoReturn

from nasion.errors import InputError
from nasion.recording.formats import (
    amplifiers,
    brainvision,
    cnt,
    csv,
    curry,
    edf,
    eeglab,
    egi,
    fieldtrip,
    fif,
    intracranial,
    meg,
    xdf,
)
from nasion.recording.formats.format import Format, SourceFile


def _refuse_tensors(source: SourceFile) -> NoReturn:
    raise InputError(f"{source.path.name} holds tensors, not a recording. Only embed takes these.")


def _refuse_inner_zip(source: SourceFile) -> NoReturn:
    raise InputError(f"{source.path.name} is a zip inside a zip. Give the inner one.")


# A zip of one recording, which `sources` unpacks. As a file, an MFF is its folder zipped.
ZIP = Format(name="zip", label="zip", suffixes=(".zip", ".mff"), read=_refuse_inner_zip)
# A batch of zuna-rs, which `embed` reads by itself.
TOKENS = Format(
    name="tokens",
    label="zuna-rs",
    suffixes=(".safetensors",),
    read=_refuse_tensors,
    holds_recording=lambda path: False,
)
# Where two share a suffix, the first that recognises the file has it.
INPUT_FORMATS = (
    fif.FIF,
    edf.EDF,
    edf.BDF,
    edf.GDF,
    brainvision.BRAINVISION,
    eeglab.EEGLAB,
    egi.SIMPLE_BINARY,
    egi.MFF,
    xdf.XDF,
    cnt.ANT,
    cnt.NEUROSCAN,
    amplifiers.NIHON_KOHDEN,
    amplifiers.BCI2000,
    curry.CURRY,
    amplifiers.NEUROELECTRICS,
    amplifiers.NEXSTIM,
    amplifiers.NICOLET,
    amplifiers.PERSYST,
    brainvision.V_AMP,
    fieldtrip.FIELDTRIP,
    meg.CTF,
    meg.KIT,
    intracranial.NSX,
    intracranial.MEF,
    csv.CSV,
    ZIP,
    TOKENS,
)


def format_of(path: Path) -> Format | None:
    """The format whose main file this is. A FIF is known by its content alone."""
    if path.is_fifo():  # opening it would wait for a writer, perhaps for ever
        return None
    is_folder = path.is_dir()
    if not is_folder and fif.is_fif(path):
        return fif.FIF
    fitting = (
        format
        for format in INPUT_FORMATS
        if format is not fif.FIF
        and format.is_folder == is_folder
        and path.name.lower().endswith(format.suffixes)
        and format.recognises(path)
    )
    return next(fitting, None)


def main_names(path: Path) -> list[str]:
    """If this is named as a companion is, the names that its main file could have."""
    return [
        path.name[: -len(ending)] + format.suffixes[0]
        for format in INPUT_FORMATS
        for ending in [next(filter(path.name.lower().endswith, format.companions), "")]
        if ending
    ]
