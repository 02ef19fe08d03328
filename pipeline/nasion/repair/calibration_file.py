"""A calibration's file: arrays and a checksum in safetensors, the rest as JSON in its header."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nasion.atomic import replacing
from nasion.dsp import BAND_EDGES_HZ
from nasion.errors import InputError
from nasion.repair.calibration import Cap

SUFFIX = ".calibration"
FORMAT = 1
KEY = "nasion.calibration"  # the only one, since safetensors writes several in a random order
BEGINNING = f'{{"__metadata__":{{"{KEY}"'.encode()  # after the header's length, of 8 bytes
ARRAYS = ("positions", "offsets", "known", "reference", "hertz", "spectra")
Positive = Annotated[FiniteFloat, Field(gt=0)]


class _Header(BaseModel):
    ch_names: list[str]
    bads: list[str]
    sfreq: Positive
    seconds: Positive
    names: list[str]
    warnings: list[str]


def is_calibration(path: Path) -> bool:
    """Tell a calibration's file from a recording, by how it begins or else by its ending."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(8 + len(BEGINNING))[8:] == BEGINNING:
                return True
    return path.suffix.lower() == SUFFIX


def write_cap(cap: Cap, path: Path, overwrite: bool = False) -> Path:
    """Write a calibration's file. Without `overwrite` it replaces nothing but another such."""
    if path.is_dir() or (path.exists() and not overwrite and not is_calibration(path)):
        raise InputError(f"{path} is already there, and is no calibration. Choose another name.")
    arrays = {name: getattr(cap, name) for name in ARRAYS}
    arrays["spectra"] = np.stack([cap.spectra.real, cap.spectra.imag])
    arrays = {name: np.ascontiguousarray(array, float) for name, array in arrays.items()}
    header = json.dumps({"format": FORMAT} | {x: getattr(cap, x) for x in _Header.model_fields})
    arrays["sha256"] = np.frombuffer(_digest(header, arrays), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(save(arrays, {KEY: header}))
    return path


def read_cap(path: Path) -> Cap:
    """Read a calibration's file, or raise an InputError."""
    if not path.is_file():
        raise InputError(f"There is no calibration {path}. Check the name and the folder.")
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata()[KEY]
            if (version := json.loads(header)["format"]) > FORMAT:
                raise InputError(
                    f"{path.name} is a calibration of format {version}, and this nasion reads "
                    f"format {FORMAT}. Upgrade nasion, or calibrate again."
                )
            arrays = {name: file.get_tensor(name) for name in ARRAYS}
            if _digest(header, arrays) != file.get_tensor("sha256").tobytes():
                raise ValueError("the checksum differs")
        return _assemble(_Header.model_validate_json(header), arrays)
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


def _assemble(header: _Header, arrays: dict[str, np.ndarray]) -> Cap:
    size, bands, known = len(header.names), arrays["hertz"].size, arrays["known"] > 0
    shapes = [(size, 3), *[(size,)] * 3, (bands,), (2, bands, known.sum(), known.sum())]
    if (
        [array.shape for array in arrays.values()] != shapes
        or not arrays["spectra"].size
        or bands > len(BAND_EDGES_HZ) + 2
        or not all(array.dtype == float and np.isfinite(array).all() for array in arrays.values())
        or not set(header.bads) <= set(header.names) <= set(header.ch_names)
    ):
        raise ValueError("the arrays and the header disagree")
    spectra = arrays["spectra"][0] + 1j * arrays["spectra"][1]
    typed = {"known": known, "reference": arrays["reference"] > 0, "spectra": spectra}
    fields: dict[str, Any] = dict(header) | arrays | typed
    return Cap(**fields)
