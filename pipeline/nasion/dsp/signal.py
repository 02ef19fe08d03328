"""The recording as the models see it: channels aligned in time, and marked cells NaN."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from nasion import spans
from nasion.spans import as_spans

Piece = tuple[int, int]


class Reader(Protocol):
    def read(self, start: int, stop: int) -> np.ndarray: ...


@dataclass(frozen=True)
class Signal:
    """Aligned sample `t` of a channel is its own sample `t + delay`."""

    reader: Reader
    bad_rows: tuple[int, ...]
    spans: np.ndarray  # runs, each on its channel's own clock
    delays: np.ndarray
    unmeasured: np.ndarray = field(default_factory=as_spans)  # spans of an earlier repair

    def marking(self, rows: list[int], more: np.ndarray | None = None) -> "Signal":
        """Return this signal with more whole rows and aligned runs marked."""
        added = spans.as_spans() if more is None else spans.shift(more, self.delays)
        bad_rows = tuple(sorted({*self.bad_rows, *rows}))
        return replace(self, bad_rows=bad_rows, spans=spans.merge(self.spans, added))

    def extent(self, piece: Piece) -> Piece:
        """Return the aligned samples that cover every channel's own samples of `piece`."""
        return piece[0] - max(0, int(self.delays.max())), piece[1] - min(0, int(self.delays.min()))

    def recorded(self, piece: Piece, cells: np.ndarray) -> np.ndarray:
        """Return the aligned runs without the cells that a delay puts beyond the piece's ends."""
        return spans.shift(spans.clip(spans.shift(cells, self.delays), *piece), -self.delays)

    def own_range(self, piece: Piece, start: int, stop: int) -> Piece:
        """Return the bounds of the own samples that the aligned start:stop can touch."""
        first = np.clip(start + self.delays.min(), piece[0], piece[1] - 1)
        return int(first), int(np.clip(stop + self.delays.max(), first + 1, piece[1]))

    def read(self, piece: Piece, start: int, stop: int) -> np.ndarray:
        """Return aligned volts. No later stage can read a marked cell: its value ends here."""
        first, last = self.own_range(piece, start, stop)
        data = self.reader.read(first, last)
        data[list(self.bad_rows)] = np.nan
        for row, begin, end in spans.shift(spans.clip(self.spans, first, last), -first).tolist():
            data[row, begin:end] = np.nan
        if (infinite := np.isinf(data)).any():
            data[infinite] = np.nan
        if not self.delays.any():
            return data
        own = np.arange(start, stop) + self.delays[:, None]
        beyond = (own < piece[0]) | (own >= piece[1])
        data = np.take_along_axis(data, own.clip(first, last - 1) - first, axis=1)
        # Cells beyond the ends were never recorded. The nearest sample stands in for them only
        # where a marked cell would otherwise have no neighbour at all.
        stranded = (beyond | np.isnan(data)).all(axis=0) & ~beyond.all(axis=0)
        data[beyond & ~stranded] = np.nan
        return data
