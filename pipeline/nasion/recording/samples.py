"""Read stretches of a recording, as it was recorded or with its rebuilt samples put in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


class RawRepaired(mne_private.DerivedRaw, mne.io.BaseRaw):  # compute_psd needs it as a direct base
    """A lazy Raw that reads from another, and puts the rebuilt samples in as it goes.

    `info` may list channels after the source's. `columns` gives each row's channel.
    """

    def __init__(
        self,
        source: mne.io.BaseRaw,
        info: mne.Info,
        rebuilt: RebuiltSamples | None = None,
        columns: Iterable[int] = (),
    ) -> None:
        super().__init__(source, info, rebuilt=rebuilt, columns=list(columns))

    @property
    def source(self) -> mne.io.BaseRaw:
        return mne_private.reader_state(self)[0]["source"]

    @property
    def has_shape_of_source(self) -> bool:
        """Whether no channel was added or dropped, and nothing was cropped."""
        return (self.ch_names, self.n_times) == (self.source.ch_names, self.source.n_times)

    def rebuilt(self, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """What was rebuilt in a stretch, by the index of its channel."""
        state = mne_private.reader_state(self)[0]["state"]
        for row, first, samples in state["rebuilt"](start, stop) if state["rebuilt"] else ():
            yield state["columns"][row], first, samples

    @staticmethod
    def fill(
        out: np.ndarray, source: Any, picks: np.ndarray, start: int, stop: int, state: Any
    ) -> None:
        recorded = picks < len(source.ch_names)
        if recorded.all():
            read_into(out, source, picks, start, stop)
        else:
            part = np.empty((recorded.sum(), stop - start))
            read_into(part, source, picks[recorded], start, stop)
            out[recorded], out[~recorded] = part, 0
        for row, first, samples in state["rebuilt"](start, stop) if state["rebuilt"] else ():
            wanted = np.flatnonzero(picks == state["columns"][row])
            out[wanted, first - start : first - start + len(samples)] = samples
