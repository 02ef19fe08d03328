"""A bounded sample from across the recording, which models are fitted to and checked on."""

from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.dsp.signal import Piece, Signal

BLOCK_SECONDS = 10
SAMPLE_SECONDS = 120
SAMPLE_CELLS = 16_000_000
LEVEL_STRETCHES, LEVEL_SECONDS = 4, 1
STANDSTILL = 16  # samples; some amplifiers repeat a lost one a few times


class Block(NamedTuple):
    piece: Piece
    start: int
    stop: int


def choose_blocks(
    pieces: list[Piece], rejected: np.ndarray, sfreq: float, n_channels: int
) -> list[Block]:
    """Spread blocks evenly over what is not rejected."""
    budget = min(SAMPLE_SECONDS * sfreq, SAMPLE_CELLS / n_channels)
    length = max(1, round(min(BLOCK_SECONDS * sfreq, budget / 4)))
    blocks = [
        Block(piece, start, min(start + length, piece[1]))
        for piece in pieces
        for start in range(*piece, length)
    ]
    merged = spans.merge(spans.on_rows([0], rejected))
    usable = np.array([_usable(block, merged) for block in blocks])
    candidates = np.flatnonzero(usable >= np.quantile(usable, 0.75) / 2)
    mean_length = np.mean([blocks[index].stop - blocks[index].start for index in candidates])
    count = int(np.clip(budget // mean_length, 1, len(candidates)))
    return [blocks[candidates[round(i)]] for i in np.linspace(0, len(candidates) - 1, count)]


def read_blocks(signal: Signal, blocks: list[Block], rejected: np.ndarray) -> list[np.ndarray]:
    """Return each block's aligned volts, with NaN for all that a fit must not learn from.

    That is what is marked or rejected, what an earlier repair made, and where nothing moves.
    """
    sample = [signal.read(*block) for block in blocks]
    stretches, made = spans.on_rows([0], rejected), spans.shift(signal.unmeasured, -signal.delays)
    for block, data in zip(blocks, sample, strict=True):
        for _, start, stop in spans.clip(stretches, block.start, block.stop):
            data[:, start - block.start : stop - block.start] = np.nan
        for row, start, stop in spans.clip(made, block.start, block.stop):
            data[row, start - block.start : stop - block.start] = np.nan
        data[:, _standstill(data)] = np.nan
    return sample


def levels_in(signal: Signal, piece: Piece, sfreq: float) -> np.ndarray:
    """Return each channel's level in a piece, or NaN, from a few stretches spread over it."""
    first, last = signal.extent(piece)
    length = min(round(LEVEL_SECONDS * sfreq), -(-(last - first) // LEVEL_STRETCHES))
    starts = np.linspace(first, last - length, LEVEL_STRETCHES).astype(int).tolist()
    data = np.hstack([signal.read(piece, start, start + length) for start in starts])
    seen = np.isfinite(data)
    together = seen[seen.any(axis=1)].all(axis=0)  # so that an event lifts all of them or none
    seen &= together if together.any() else True
    with np.errstate(invalid="ignore"):
        return data.sum(axis=1, where=seen) / seen.sum(axis=1)


def _standstill(data: np.ndarray) -> np.ndarray:
    """Return the samples in which no channel has moved for several in a row."""
    still = np.arange(data.shape[1] - 1)
    for row in data:  # on a working cap, the first few rows settle it
        if len(still := still[~(abs(row[still + 1] - row[still]) > 0)]) < STANDSTILL:
            return still[:0]
    runs = np.split(still, np.flatnonzero(np.diff(still) > 1) + 1)
    return np.concatenate([still[:0], *(np.r_[x, x[-1] + 1] for x in runs if len(x) >= STANDSTILL)])


def _usable(block: Block, rejected: np.ndarray) -> int:
    lost = np.diff(spans.clip(rejected, block.start, block.stop)[:, 1:]).sum()
    return block.stop - block.start - int(lost)
