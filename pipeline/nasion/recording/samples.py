"""Read stretches of the working channels, in this process or in another."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.quiet import refusing
from nasion.recording.timeline import Inst

BLOCK_CELLS = 500_000  # 4 MB of float64, and no power of two: such strides thrash the cache
STAMPS = "nasion_stamps"  # a key in a lazy Raw's reader state


class Stamps:
    """Files as they were when a recording was opened."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._stamps = {file.absolute(): _stamp(file) for file in files}

    @property
    def files(self) -> list[Path]:
        return list(self._stamps)

    def require_unchanged(self) -> None:
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise InputError(
                    f"{file.name} was changed, moved or removed after its repair began, and the "
                    "result still reads from it. Repair it again, and save the result first."
                )


def _stamp(file: Path) -> tuple[int, int, int] | None:
    try:
        found = file.stat()
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ino


def read_into(out: np.ndarray, inst: Inst, picks: np.ndarray, start: int, stop: int) -> None:
    """`get_data` without its copies, and without building the whole recording's time axis."""
    if start == stop or not len(picks):
        return
    if isinstance(inst, mne.BaseEpochs):
        length = len(inst.times)
        epochs = mne_private.loaded_samples(inst)[start // length : -(-stop // length), picks]
        out[:] = np.hstack(list(epochs))[:, start % length :][:, : stop - start]
    elif inst.preload:
        for row, pick in zip(out, picks, strict=True):
            row[:] = mne_private.loaded_samples(inst)[pick, start:stop]
    else:
        for part in mne_private.reader_state(inst):
            if STAMPS in part:
                part[STAMPS].require_unchanged()
        out[:] = 0  # MNE leaves acquisition skips unwritten
        with refusing("The recording's samples cannot be read", "Copy or export it again."):
            mne_private.read_stretch(inst, out, picks, start, stop)


@dataclass(frozen=True)
class Samples:
    inst: Inst
    picks: np.ndarray
    n_added: int
    n_times: int

    def read(self, start: int, stop: int) -> np.ndarray:
        """Volts, as a new float64 [rows, stop - start] array whose added rows are NaN."""
        out = _empty(len(self.picks), self.n_added, start, stop, self.n_times)
        read_into(out[: len(self.picks)], self.inst, self.picks, start, stop)
        return out


def _empty(rows: int, n_added: int, start: int, stop: int, n_times: int) -> np.ndarray:
    if not 0 <= start <= stop <= n_times:
        raise IndexError(f"Samples {start} to {stop} lie outside a recording of {n_times}.")
    out = np.empty((rows + n_added, stop - start))
    out[rows:] = np.nan
    return out
