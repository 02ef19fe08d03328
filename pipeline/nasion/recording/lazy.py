"""A Raw that reads from another, and puts rebuilt cells in as it goes."""

from collections.abc import Callable, Iterable
from typing import Any

import mne
import numpy as np

from nasion.recording.samples import read_into

Cells = Callable[[int, int], Iterable[tuple[int, int, np.ndarray]]]


class RawRepaired(mne.io.BaseRaw):
    """`info` may list channels after the source's. `columns` gives each row's channel."""

    def __init__(
        self,
        source: mne.io.BaseRaw,
        info: mne.Info,
        cells: Cells | None = None,
        columns: Iterable[int] = (),
    ) -> None:
        super().__init__(
            info,
            first_samps=[source.first_samp],
            last_samps=[source.last_samp],
            # Named so that MNE refuses to save over the file that is being read.
            filenames=[None if source.preload else source.filenames[0]],
            raw_extras=[{"source": source, "cells": cells, "columns": list(columns)}],
            buffer_size_sec=source.buffer_size_sec,
        )
        self._cals = np.ones(info["nchan"])  # the source has applied them
        self._orig_units = dict(source._orig_units)
        self._annotations = source.annotations.copy()

    def _read_segment_file(
        self, data: np.ndarray, idx: Any, fi: int, start: int, stop: int, cals: Any, mult: Any
    ) -> None:
        extras = self._raw_extras[fi]
        source = extras["source"]
        start, stop = start - source.first_samp, stop - source.first_samp
        picks = np.arange(extras["orig_nchan"])[idx]
        recorded = picks < len(source.ch_names)
        block = data if mult is None else np.empty((len(picks), stop - start))
        if recorded.all():
            read_into(block, source, picks, start, stop)
        else:
            part = np.empty((recorded.sum(), stop - start))
            read_into(part, source, picks[recorded], start, stop)
            block[recorded], block[~recorded] = part, 0
        for row, first, samples in extras["cells"](start, stop) if extras["cells"] else ():
            wanted = np.flatnonzero(picks == extras["columns"][row])
            block[wanted, first - start : first - start + len(samples)] = samples
        if mult is not None:
            data[:] = mult @ block
