"""A calibration's file: arrays and a checksum in safetensors, the rest as JSON in its header.

Format 2 adds the electrodes of channels that are pairs. A calibration that has none is written as
format 1, which every release reads.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nasion.dsp import BAND_EDGES_HZ, Pairs
from nasion.errors import InputError
from nasion.repair.calibration import CalibrationFit

SUFFIX = ".calibration"
FORMAT = 2
KEY = "nasion.calibration"  # the only one, since safetensors writes several in a random order
LENGTH_BYTES = 8  # with which a safetensors file begins, before its header
BEGINNING = f'{{"__metadata__":{{"{KEY}"'.encode()
ARRAYS = ("positions", "offsets", "known", "reference", "hertz", "spectra")
PAIRS_ARRAYS = ("electrode_positions", "matrix", "is_reference")
MAX_BANDS = len(BAND_EDGES_HZ) + 2  # one more than the edges between them, and the level
Positive = Annotated[FiniteFloat, Field(gt=0)]


class _Header(BaseModel):
    ch_names: list[str]
    bads: list[str]
    sfreq: Positive
    seconds: Positive
    names: list[str]
    warnings: list[str]


class _PairsHeader(BaseModel):
    electrodes: list[str]


def is_calibration(path: Path) -> bool:
    """Tell a calibration's file from a recording, by how it begins or else by its ending."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(LENGTH_BYTES + len(BEGINNING))[LENGTH_BYTES:] == BEGINNING:
                return True
    return path.suffix.lower() == SUFFIX


def write_calibration(calibration: CalibrationFit, path: Path) -> None:
    """Write a calibration's file. The caller guards what is at `path`."""
    arrays = {name: getattr(calibration, name) for name in ARRAYS}
    arrays["spectra"] = np.stack([calibration.spectra.real, calibration.spectra.imag])
    facts = {"format": 1} | {x: getattr(calibration, x) for x in _Header.model_fields}
    if pairs := calibration.pairs:
        facts |= {"format": FORMAT, "electrodes": list(pairs.names)}
        arrays |= zip(
            PAIRS_ARRAYS, (pairs.positions, pairs.matrix, pairs.is_reference), strict=True
        )
    arrays = {name: np.ascontiguousarray(array, float) for name, array in arrays.items()}
    header = json.dumps(facts)
    arrays["sha256"] = np.frombuffer(_digest(header, arrays), np.uint8)
    path.write_bytes(save(arrays, {KEY: header}))


def read_calibration(path: Path) -> CalibrationFit:
    """Read a calibration's file, or raise an InputError."""
    if not path.is_file():
        raise InputError(f"There is no calibration {path}. Check the name and the folder.")
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata()[KEY]
            if (version := json.loads(header)["format"]) > FORMAT:
                raise InputError(
                    f"{path.name} is a calibration of format {version}, and this nasion reads "
                    f"up to format {FORMAT}. Upgrade nasion, or calibrate again."
                )
            names = ARRAYS + (PAIRS_ARRAYS if version > 1 else ())
            arrays = {name: file.get_tensor(name) for name in names}
            if _digest(header, arrays) != file.get_tensor("sha256").tobytes():
                raise ValueError("the checksum differs")
        if not all(x.dtype == float and np.isfinite(x).all() for x in arrays.values()):
            raise ValueError("an array holds no numbers")
        fit = _assemble(_Header.model_validate_json(header), {x: arrays[x] for x in ARRAYS})
        return fit if version == 1 else replace(fit, pairs=_pairs(header, arrays, len(fit.names)))
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path.name} is damaged, or is not a calibration. Copy it again, or make it anew "
            "with nasion calibrate."
        ) from error


def _digest(header: str, arrays: dict[str, np.ndarray]) -> bytes:
    parts = (f"{array.shape}".encode() + array.tobytes() for array in arrays.values())
    return hashlib.sha256(b"".join([header.encode(), *parts])).digest()


def _assemble(header: _Header, arrays: dict[str, np.ndarray]) -> CalibrationFit:
    size, bands, known = len(header.names), arrays["hertz"].size, arrays["known"] > 0
    shapes = [(size, 3), *[(size,)] * 3, (bands,), (2, bands, known.sum(), known.sum())]
    if (
        [array.shape for array in arrays.values()] != shapes
        or not arrays["spectra"].size
        or bands > MAX_BANDS
        or not set(header.bads) <= set(header.names) <= set(header.ch_names)
    ):
        raise ValueError("the arrays and the header disagree")
    real, imaginary = arrays["spectra"]
    typed = {"known": known, "reference": arrays["reference"] > 0, "spectra": real + 1j * imaginary}
    fields: dict[str, Any] = dict(header) | arrays | typed
    return CalibrationFit(**fields)


def _pairs(header: str, arrays: dict[str, np.ndarray], n_channels: int) -> Pairs:
    names = _PairsHeader.model_validate_json(header).electrodes
    positions, matrix, is_reference = (arrays[name] for name in PAIRS_ARRAYS)
    shapes = (len(names), 3), (n_channels, len(names)), (len(names),)
    if (positions.shape, matrix.shape, is_reference.shape) != shapes or not matrix.any(
        axis=1
    ).all():
        raise ValueError("the electrodes and the channels disagree")
    return Pairs(positions, names, matrix, is_reference > 0)
