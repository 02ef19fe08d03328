"""A recording averaged down to about 125 Hz, which is all that detection needs to look at."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

RATE = 125  # Hz, or up to twice that
TICK = 0.125  # seconds
FRAME_TICKS = 4
MAINS = (50, 60)  # Hz


class Grid(NamedTuple):
    cell: int  # samples that are averaged into one
    tick: int  # cells
    rate: float  # cells a second

    @classmethod
    def at(cls, sfreq: float) -> "Grid":
        cell = max(1, int(sfreq / RATE))
        return cls(cell, max(2, round(TICK * sfreq / cell)), sfreq / cell)

    @property
    def frame(self) -> int:
        return FRAME_TICKS * self.tick

    def average(self, data: np.ndarray) -> np.ndarray:
        """Return [channels, cells], without the samples that fill no cell."""
        if self.cell == 1:
            return data
        count = data.shape[1] // self.cell
        cells = data[:, : count * self.cell].reshape(len(data), count, self.cell)
        return cells @ np.full(self.cell, 1 / self.cell)

    def slopes(self, levels: np.ndarray) -> np.ndarray:
        """Return the step into each cell along the last axis, without mains hum.

        The brain's power falls with frequency, so steps are nearly white and a fault stands out.
        A mark makes its whole frame NaN.
        """
        steps = np.empty(levels.shape)
        np.subtract(levels[..., 1:], levels[..., :-1], out=steps[..., 1:])
        steps[..., 0] = 0
        count = levels.shape[-1]
        frame = min(self.frame, count)
        whole, hum = count - count % frame, _hum(frame, self.rate)
        # No step leads into the first cell, so it gets the one that the hum alone would make.
        steps[..., 0] = steps[..., :frame] @ (hum @ hum[0]) / max(1 - hum[0] @ hum[0], 1e-6)
        last = steps[..., -frame:] @ hum @ hum.T
        frames = steps[..., :whole].reshape(*steps.shape[:-1], -1, frame)
        frames -= frames @ hum @ hum.T
        steps[..., whole:] -= last[..., frame - count % frame :]
        return steps

    def by_tick(self, cells: np.ndarray) -> np.ndarray:
        """Split the last axis into [ticks, cells]. A short last tick overlaps the one before."""
        if extra := cells.shape[-1] % self.tick:
            cells = np.concatenate([cells[..., :-extra], cells[..., -self.tick :]], axis=-1)
        return cells.reshape(*cells.shape[:-1], -1, self.tick)


def frames_of(blocks: list[np.ndarray], size: int) -> np.ndarray:
    """Cut blocks into [channels, frames, size]. Where the blocks are short, so are the frames."""
    lengths = np.sort([block.shape[1] for block in blocks])
    size = max(1, min(size, lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)]))
    cut = [block[:, : block.shape[1] - block.shape[1] % size] for block in blocks]
    return np.hstack(cut).reshape(len(blocks[0]), -1, size)


def power(values: np.ndarray) -> np.ndarray:
    """The mean square along the last axis."""
    return np.einsum("...t,...t->...", values, values) / values.shape[-1]


def centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=-1, keepdims=True)


@lru_cache(maxsize=16)
def _hum(cells: int, rate: float) -> np.ndarray:
    """Return an orthonormal basis [cells, terms] of mains hum. A slow recording can hold none."""
    phases = 2 * np.pi * np.outer(np.arange(cells) / rate, [f for f in MAINS if 2 * f <= rate])
    basis, sizes, _ = np.linalg.svd(np.c_[np.sin(phases), np.cos(phases), np.zeros(cells)], False)
    return basis[:, sizes > 1e-6]
