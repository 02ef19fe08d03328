"""`fill=matrix`: channels that are bad throughout are exact sums of the others."""

from dataclasses import dataclass

import numpy as np

from nasion.repair.base import LinearFiller, join_at_ends


@dataclass(frozen=True, eq=False)
class Matrix:
    """Spans of trusted channels are `mean`'s. The other channels are weighted sums of the result.

    They follow the trusted channels as written, bursts and offsets too, so they add no rank.
    """

    mean: LinearFiller
    trusted: np.ndarray  # bool [channels]
    weights: np.ndarray  # [others, trusted]

    @property
    def avoids_bursts(self) -> bool:
        return self.mean.avoids_bursts

    @property
    def margin(self) -> int:
        return self.mean.margin + self.mean.margin_of_others

    def rebuild(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        if (in_spans := marked & self.trusted[:, None]).any():
            self.mean.rebuild(data, in_spans, unusable, first)
        estimates = self.weights @ data[self.trusted]
        for row, estimate in zip(np.flatnonzero(~self.trusted).tolist(), estimates, strict=True):
            if marked[row].any():
                join_at_ends(self.mean, row, data[row], estimate, marked[row])
