"""Mask files (.npz) of upstream ZUNA."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nasion import spans
from nasion.errors import InputError
from nasion.recording.marks.gathering import Rows
from nasion.recording.quiet import refusing

_TOKEN, _MODEL_RATE = 32, 256  # ZUNA's: samples in a token, and Hz
_KEYS = ("mask", "ch_names", "sfreq", "num_fine_time_pts", "n_times")


def read_mask(
    path: Path, rows: Rows, sfreq: float, n_times: int, warn: Callable[[str], None]
) -> np.ndarray:
    """The marked cells, as spans."""
    way_out = "Save plain arrays: mask as booleans [channels, columns], ch_names as strings."
    with refusing(f"{path.name} cannot be read as a mask", way_out):
        columns = max(n_times, n_times * _MODEL_RATE / sfreq) + _TOKEN
        arrays = _load(path, most_bytes=8 * columns * len(rows.index.names) + 2**20)
        mask, names = arrays["mask"], arrays["ch_names"].astype(str).tolist()
        if mask.ndim != 2 or len(mask) != len(names) or not np.isin(mask, (0, 1)).all():
            raise ValueError(f"mask is {mask.dtype} {list(mask.shape)} for {len(names)} names")
        step = _samples_per_column(arrays, path.name, sfreq, n_times)
    found, marked = [spans.as_spans([])], []
    for name, flags in zip(names, mask.astype(bool), strict=True):
        if flags.any():
            marked.append(channel := rows.index.find(name, path.name))
            if channel in rows.number:
                edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
                bounds = np.where(edges == len(flags), n_times, np.round(edges * step))
                found.append(
                    spans.on_rows([rows.number[channel]], bounds.clip(0, n_times).reshape(-1, 2))
                )
    for warning in rows.cannot_rebuild(marked, path.name):
        warn(warning)
    return np.concatenate(found)


def _load(path: Path, most_bytes: float) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise ValueError("it is larger than any mask of this recording")
    with np.load(path, allow_pickle=False) as file:
        if missing := {"mask", "ch_names"} - set(file):
            raise ValueError(f"it has no {' and no '.join(sorted(missing))}")
        try:
            return {key: file[key] for key in _KEYS if key in file}
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise ValueError("it holds a pickled object, which could run code") from None


def _samples_per_column(
    arrays: dict[str, np.ndarray], name: str, sfreq: float, n_times: int
) -> float:
    """A column is a token or a sample, at the recording's rate or at the model's."""
    width = arrays["mask"].shape[1]
    stated = [float(arrays["sfreq"].item())] if "sfreq" in arrays else [sfreq, _MODEL_RATE]
    per_token = int(arrays["num_fine_time_pts"].item()) if "num_fine_time_pts" in arrays else _TOKEN
    for rate in stated:
        own_rate = np.isclose(rate, sfreq, rtol=1e-6)
        ratio = 1.0 if own_rate else sfreq / rate
        length = round(n_times / ratio)
        if abs(arrays.get("n_times", length) - length) <= (0 if own_rate else 1):
            for samples in (1, per_token):
                if width == -(-length // samples):
                    return samples * ratio
    raise InputError(
        f"{name} was made for another recording: its {width} columns do not fit {n_times} samples "
        f"at {sfreq:g} Hz. It needs one column for each sample, or for each {per_token}."
    )
