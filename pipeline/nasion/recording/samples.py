"""Read stretches of a recording, as it was recorded or with its rebuilt samples put in."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.quiet import refusing
from nasion.recording.timeline import Inst

# Of all channels together: 4 MB of float64, and no power of two: such strides thrash the cache
BLOCK_SAMPLES = 500_000
STAMPS = "nasion_stamps"  # a key in a lazy Raw's reader state

# Given a start and a stop, yields what was rebuilt in that stretch: a row, a first sample, volts.
RebuiltSamples = Callable[[int, int], Iterable[tuple[int, int, np.ndarray]]]


def nothing_rebuilt(start: int, stop: int) -> tuple[()]:
    return ()


class Stamps:
    """Files as they were when a recording was opened."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._stamps = {file.absolute(): _stamp(file) for file in files}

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
        with refusing("The recording's samples cannot be read", "Copy or export it again."):
            mne_private.read_stretch(inst, out, picks, start, stop)


@dataclass(frozen=True)
class Samples:
    """The channels `picks` of a recording, and after them a row for each added electrode."""

    inst: Inst
    picks: np.ndarray
    n_added: int
    n_times: int

    def read(self, start: int, stop: int) -> np.ndarray:
        """Volts, as a new float64 [rows, stop - start] array whose added rows are NaN."""
        if not 0 <= start <= stop <= self.n_times:
            raise IndexError(
                f"Samples {start} to {stop} lie outside a recording of {self.n_times}."
            )
        out = np.empty((len(self.picks) + self.n_added, stop - start))
        out[len(self.picks) :] = np.nan
        read_into(out[: len(self.picks)], self.inst, self.picks, start, stop)
        return out


@dataclass(frozen=True, eq=False)
class RepairReader:
    """Reads a lazy Raw, and puts in the `rebuilt` samples, whose rows are channels."""

    source: mne.io.BaseRaw
    rebuilt: RebuiltSamples

    def __call__(self, out: np.ndarray, picks: np.ndarray, start: int) -> None:
        recorded, stop = picks < len(self.source.ch_names), start + out.shape[1]
        if recorded.all():
            read_into(out, self.source, picks, start, stop)
        else:
            part = np.empty((recorded.sum(), stop - start))
            read_into(part, self.source, picks[recorded], start, stop)
            out[recorded], out[~recorded] = part, 0
        for channel, first, samples in self.rebuilt(start, stop):
            out[picks == channel, first - start : first - start + len(samples)] = samples


def lazily_repaired(
    source: mne.io.BaseRaw, info: mne.Info, rebuilt: RebuiltSamples = nothing_rebuilt
) -> mne.io.BaseRaw:
    """A lazy Raw with a `RepairReader`. `info` may list channels after the source's."""
    # Without its annotations, or each copy of the result would copy them twice.
    mne_private.put_annotations(bare := copy(source), mne.Annotations([], [], []))
    reader, path = RepairReader(bare, rebuilt), source.filenames[0]
    raw = mne_private.LazyRaw(info, reader, source.n_times, path, source.first_samp)
    return mne_private.take_after(raw, source)
