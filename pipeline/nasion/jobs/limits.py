"""When too much is marked: in one epoch to fill it, or in a recording to go on."""

from dataclasses import dataclass

import numpy as np

from nasion import spans
from nasion.errors import InputError
from nasion.recording import Recording, listing

FEWEST_GOOD = 3
MOST_OF_AN_EPOCH = 0.5  # share of its cells that may be marked, besides the bad channels'


@dataclass(frozen=True, eq=False)
class Marks:
    """The marks on a recording's own channels, whoever made them."""

    recording: Recording
    bad_rows: tuple[int, ...]
    spans: np.ndarray

    def left_epochs(self) -> list[int]:
        """Return the epochs with too little left to rebuild the rest from."""
        length = self.recording.epoch_length
        if length is None:
            return []
        count, good = (
            self.recording.n_times // length,
            len(self.recording.names) - len(self.bad_rows),
        )
        partial = self.spans[~np.isin(self.spans[:, 0], self.bad_rows)]
        _, start, stop = spans.split(partial, length).T
        marked = np.bincount(start // length, stop - start, count) / length
        lost = np.bincount(start // length, stop - start == length, count)
        too_few = (good - lost < FEWEST_GOOD) & (lost > 0)
        return np.flatnonzero((marked > MOST_OF_AN_EPOCH * good) | too_few).tolist()

    def require_at_most(self, most: float | None) -> None:
        """Refuse marks on more than that share of the channels."""
        if most is None:
            return
        names, pieces = self.recording.names, self.recording.pieces
        size = len(names) - self.recording.n_added
        whole = [row for row in self.bad_rows if row < size]
        marked = spans.merge(spans.on_rows(whole, pieces), self.spans[self.spans[:, 0] < size])
        sound = spans.merge(spans.subtract(spans.on_rows(range(size), pieces), marked) * [0, 1, 1])
        # Nothing is rebuilt where every channel is marked.
        blackouts = spans.subtract(spans.on_rows([0], pieces), sound)[:, 1:]
        worth = channels_worth(
            spans.subtract(marked, spans.on_rows(range(size), blackouts)), pieces
        )
        if (rebuilt := max(worth, len(whole))) > most * size + 1e-9:
            which = f": {listing(names[row] for row in whole)}" if whole else ""
            counting = ", counting spans by their length" if rebuilt > len(whole) else ""
            raise InputError(
                f"{rebuilt} of {size} channels ({rebuilt / size:.0%}) would be rebuilt{counting}"
                f"{which}. That is past max_rebuilt={most:g}: mark fewer, or raise it."
            )


def channels_worth(cells: np.ndarray, pieces: list[tuple[int, int]]) -> int:
    """Return how many whole channels some spans add up to."""
    return int(np.diff(cells[:, 1:]).sum() // np.diff(pieces).sum())
