"""A Raw that reads from another, and puts rebuilt cells in as it goes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import mne
import numpy as np

from nasion.recording.mne_private import DerivedRaw, reader_state
from nasion.recording.samples import read_into

# (start, stop) -> the (row, first sample, samples) that were rebuilt there
Cells = Callable[[int, int], Iterable[tuple[int, int, np.ndarray]]]


class RawRepaired(DerivedRaw):
    """`info` may list channels after the source's. `columns` gives each row's channel."""

    def __init__(
        self,
        source: mne.io.BaseRaw,
        info: mne.Info,
        cells: Cells | None = None,
        columns: Iterable[int] = (),
    ) -> None:
        super().__init__(source, info, cells=cells, columns=list(columns))

    @property
    def source(self) -> mne.io.BaseRaw:
        return reader_state(self)[0]["source"]

    def cells(self, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """What was rebuilt in a stretch, by the index of its channel."""
        state = reader_state(self)[0]["state"]
        for row, first, samples in state["cells"](start, stop) if state["cells"] else ():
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
        for row, first, samples in state["cells"](start, stop) if state["cells"] else ():
            wanted = np.flatnonzero(picks == state["columns"][row])
            out[wanted, first - start : first - start + len(samples)] = samples
