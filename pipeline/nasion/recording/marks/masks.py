"""Masks: arrays of booleans, given as they are or in a .npz, and upstream ZUNA's files."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nasion import spans
from nasion.errors import InputError
from nasion.recording.marks.gathering import Rows
from nasion.recording.quiet import refusing
from nasion.recording.timeline import Timeline

_TOKEN, _MODEL_RATE = 32, 256  # ZUNA's: samples in a token, and Hz
_KEYS = ("mask", "ch_names", "sfreq", "num_fine_time_pts", "n_times")


def read_mask(
    mask: Path | np.ndarray, rows: Rows, timeline: Timeline, warn: Callable[[str], None]
) -> np.ndarray:
    """The marked cells, as merged spans."""
    sfreq, n_times = timeline.sfreq, timeline.n_times
    name = mask.name if isinstance(mask, Path) else "mask"
    way_out = "Save plain arrays: mask as booleans, and ch_names, if any, as strings."
    with refusing(f"{name} cannot be read as a mask", way_out):
        columns = max(n_times, n_times * _MODEL_RATE / sfreq) + _TOKEN
        most_bytes = 8 * columns * len(rows.index.names) + 2**20
        arrays = _load(mask, most_bytes) if isinstance(mask, Path) else {"mask": mask}
        flags = arrays["mask"]
        if flags.ndim != 2 or not (flags.dtype == bool or np.isin(flags, (0, 1)).all()):
            raise ValueError(f"mask is {flags.dtype} {list(flags.shape)}")
        if "ch_names" in arrays:
            names = arrays["ch_names"].astype(str).tolist()
            if len(flags) != len(names):
                raise ValueError(f"mask is {list(flags.shape)} for {len(names)} names")
            step = _samples_per_column(arrays, name, sfreq, n_times)
        else:
            names, (flags, step) = timeline.inst.ch_names, _by_channel(flags, name, timeline)
    found, marked = [], []
    for given, line in zip(names, flags.astype(bool, copy=False), strict=True):
        if line.any():
            marked.append(channel := rows.index.find(given, name))
            if channel in rows.number:
                edges = np.flatnonzero(np.diff(line, prepend=False, append=False))
                bounds = np.where(edges == len(line), n_times, np.round(edges * step))
                found.append(
                    spans.on_rows([rows.number[channel]], bounds.clip(0, n_times).reshape(-1, 2))
                )
    for warning in rows.cannot_rebuild(marked, "the mask"):
        warn(warning)
    return spans.merge(*found)


def _by_channel(flags: np.ndarray, name: str, timeline: Timeline) -> tuple[np.ndarray, float]:
    """Return a row for each of the recording's channels, and the samples in a column."""
    size, length = len(timeline.inst.ch_names), timeline.epoch_length
    wanted = (timeline.n_times // length, size) if length else (size, timeline.n_times)
    if flags.shape != wanted:
        layout = "epoch by channel" if length else "channel by sample"
        hint = "Transpose it" if flags.shape == wanted[::-1] else "Count channels of every type"
        raise InputError(
            f"{name} is {list(flags.shape)}, and this recording needs {list(wanted)}, {layout}. "
            f"{hint}."
        )
    return (flags.T, length) if length else (flags, 1)


def _load(path: Path, most_bytes: float) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise ValueError("it is larger than any mask of this recording")
    with np.load(path, allow_pickle=False) as file:
        # An array that is alone in its file may have any name: np.savez calls it arr_0.
        alone = len(file.files) == 1 and file.files[0] not in _KEYS
        keys = {"mask": file.files[0]} if alone else {key: key for key in _KEYS if key in file}
        if "mask" not in keys:
            raise ValueError("it has no mask")
        try:
            return {key: file[stored] for key, stored in keys.items()}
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
