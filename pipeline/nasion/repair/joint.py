"""What marked channels still measure together is kept, and an average reference is renewed.

Every model first rebuilds such channels without reading them. With r the recorded samples less the
rebuilt ones, a group of channels then gets back the part of r that is sound:

    a bridged pair                     the mean of r, since only their difference is lost
    the channels of a loose reference  r less its mean, since only what they share is lost

That is Gaussian conditioning on those sums, for channels whose errors are alike. The channels
around a bipolar loop are likewise brought to sum to zero.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from nasion import spans
from nasion.dsp import TINY, Pairs, Piece, Signal
from nasion.dsp.gaussian import diagonal, submatrices


class Tie(NamedTuple):
    """Channels of which either the mean, or all else, is still measured."""

    rows: list[int]
    keeps_mean: bool
    signs: np.ndarray | float = 1.0  # (n_rows, 1): A1 is in A1-A2 as minus what it is in C3-A1

    @property
    def lost(self) -> np.ndarray:
        """The projector (n_rows, n_rows) onto what must be rebuilt."""
        signs = self.signs * np.ones((len(self.rows), 1))
        mean = signs @ signs.T / len(signs)
        return np.eye(len(mean)) - mean if self.keeps_mean else mean


def tie_reference(rows: list[int], pairs: Pairs | None) -> Tie:
    """Tie the channels of a loose reference, which is the electrode that most of them have."""
    if pairs is None:
        return Tie(rows, keeps_mean=False)
    own = pairs.matrix[rows]
    return Tie(rows, False, np.where(own[:, [abs(own).sum(axis=0).argmax()]] > 0, -1.0, 1.0))


def tie_bridges(rows: list[int], sample: list[np.ndarray]) -> list[Tie]:
    """Group bridged channels: each goes with the one that is most like it in the sample."""
    if len(rows) < 2 or not sample:
        return []
    steps = np.nan_to_num(np.hstack([np.diff(block[rows]) for block in sample]))
    apart = np.array([np.median(abs(steps - one), axis=1) for one in steps])
    np.fill_diagonal(apart, np.inf)
    count, groups = connected_components(apart == apart.min(axis=1, keepdims=True), directed=False)
    return [Tie(np.compress(groups == group, rows).tolist(), True) for group in range(count)]


@dataclass(frozen=True, eq=False)
class JointMarks:
    """The marks of kind `bridged` and `reference`, and the loops of a bipolar recording."""

    ties: list[Tie]
    untied: Signal  # with every mark but those of the ties
    averaged: list[int]  # the rows whose average is the reference, if it is one
    renewed: np.ndarray  # (n, 2), the times in which that average is taken again
    pairs: Pairs | None
    sound: np.ndarray  # bool (n_channels,), those that may close a loop

    def rows_needed(self, start: int, stop: int) -> list[int]:
        """Return the rows that `keep_measured` needs for some samples, marked or not."""
        if self.pairs or len(spans.clip(spans.on_rows([0], self.renewed), start, stop)):
            return list(range(len(self.untied.delays)))
        return [row for tie in self.ties for row in tie.rows]

    def recorded(self, piece: Piece, start: int, stop: int) -> list[np.ndarray]:
        """Return each tie's samples, with NaN where they have another mark."""
        data = self.untied.read(piece, start, stop) if self.ties else np.empty(0)
        return [data[tie.rows] for tie in self.ties]

    def keep_measured(
        self,
        rows: np.ndarray,
        data: np.ndarray,
        rebuilt: np.ndarray,
        recorded: list[np.ndarray],
        start: int,
    ) -> None:
        """Correct the `rebuilt` spans in the `data` of some sorted rows, from `start` on."""
        for tie, samples in zip(self.ties, recorded, strict=True):
            residual = tie.signs * (samples - data[own := rows.searchsorted(tie.rows)])
            present = np.isfinite(residual)
            mean = residual.sum(axis=0, where=present) / present.sum(axis=0).clip(1)
            data[own] += mean if tie.keeps_mean else tie.signs * np.nan_to_num(residual - mean)
        if self.pairs:
            marked = spans.to_mask(spans.shift(rebuilt, -start), data.shape)
            self.pairs.close_loops(data, marked, self.sound)
        renewed = spans.shift(spans.on_rows([0], self.renewed), -start)
        for _, first, last in spans.clip(renewed, 0, data.shape[1]).tolist():
            data[:, first:last] -= data[self.averaged, first:last].mean(axis=0)

    def error_shares(self, trusted: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return the share (n_bands, n_untrusted) that is left of errors with this covariance."""
        shares, index = np.ones(diagonal(errors).shape), np.cumsum(~trusted) - 1
        for tie in (tie for tie in self.ties if not trusted[tie.rows].any()):
            own = submatrices(errors, rows := index[tie.rows])
            shares[:, rows] = diagonal(tie.lost @ own @ tie.lost) / (diagonal(own) + TINY)
        return shares
