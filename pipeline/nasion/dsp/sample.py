"""The sample that a fit learns from: blocks from across a recording, and their spectra.

Its size is bounded, so a fit takes the same time and memory however long the recording is.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.dsp import stft
from nasion.dsp.derivation import Derivation, Sensors
from nasion.dsp.gaps import CROWDED_GAP_SECONDS, fill_brief, rough_fill
from nasion.dsp.kernels import generic_step_covariance
from nasion.dsp.signal import Piece, Signal
from nasion.dsp.stft import LEVEL, Bands

MAX_SAMPLE_SECONDS = 120
MAX_SAMPLE_VALUES = 16_000_000  # channels times samples
BLOCK_SECONDS = 10

_MIN_BLOCKS = 4  # blocks are made shorter rather than fewer than this
_GOOD_BLOCK_QUANTILE = 0.75  # a block needs half as many usable samples as the one at this quantile
_LEVEL_STRETCHES, _LEVEL_SECONDS = 4, 1  # over which a piece's level is averaged
_STANDSTILL_SAMPLES = 16  # more than an amplifier repeats a lost sample
_MIN_HOPS = 3  # in a typical block; the change of level needs two frames
_MAX_BINS = 12  # of a band; more add time and no knowledge
_MAX_MISSING_SHARE = 0.1  # of a channel in a frame, beyond which the frame is left out


class Block(NamedTuple):
    """The aligned samples `start:stop` of a piece."""

    piece: Piece
    start: int
    stop: int


def choose_blocks(
    pieces: list[Piece], rejected: np.ndarray, sfreq: float, n_channels: int
) -> list[Block]:
    """Spread blocks evenly over the recording, but for the `rejected` times [n, 2], in samples."""
    budget = min(MAX_SAMPLE_SECONDS * sfreq, MAX_SAMPLE_VALUES / n_channels)
    length = max(1, round(min(BLOCK_SECONDS * sfreq, budget / _MIN_BLOCKS)))
    blocks = [
        Block(piece, start, min(start + length, piece[1]))
        for piece in pieces
        for start in range(*piece, length)
    ]
    merged = spans.merge(spans.on_rows([0], rejected))
    usable = np.array([_usable(block, merged) for block in blocks])
    candidates = np.flatnonzero(usable >= np.quantile(usable, _GOOD_BLOCK_QUANTILE) / 2)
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
    """Return each channel's mean volts in a piece, or NaN, from a few stretches spread over it."""
    first, last = signal.extent(piece)
    length = min(round(_LEVEL_SECONDS * sfreq), -(-(last - first) // _LEVEL_STRETCHES))
    starts = np.linspace(first, last - length, _LEVEL_STRETCHES).astype(int).tolist()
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
        if len(still := still[~(abs(row[still + 1] - row[still]) > 0)]) < _STANDSTILL_SAMPLES:
            return still[:0]
    runs = np.split(still, np.flatnonzero(np.diff(still) > 1) + 1)
    long = [np.r_[run, run[-1] + 1] for run in runs if len(run) >= _STANDSTILL_SAMPLES]
    return np.concatenate([still[:0], *long])


def _usable(block: Block, rejected: np.ndarray) -> int:
    lost = np.diff(spans.clip(rejected, block.start, block.stop)[:, 1:]).sum()
    return block.stop - block.start - int(lost)


def typical_length(blocks: list[np.ndarray]) -> int:
    """Return the length of the block that the median sample lies in, were they sorted by length."""
    lengths = np.sort([block.shape[1] for block in blocks] or [0])
    return int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])


@dataclass(frozen=True, eq=False)
class Spectra:
    """The STFT of a sample's blocks. A frame with every channel hidden stands between blocks."""

    bands: Bands
    columns: np.ndarray  # [bands + 1], each band's first column; wide bands skip some bins
    spectra: np.ndarray  # complex [columns, frames, channels], volts; arbitrary where hidden
    hidden: np.ndarray  # bool [channels, frames], where a channel is marked or in a burst
    derivation: Derivation

    def scored(self, rows: np.ndarray) -> "Spectra":
        """Return a copy of the scored bands, for the channels in a mask."""
        columns = self.columns[: self.bands.scored.sum() + 1]
        spectra = self.spectra[: columns[-1]].compress(rows, axis=2)
        return Spectra(self.bands, columns, spectra, self.hidden[rows], self.derivation.pick(rows))

    def waves(self, rows: np.ndarray) -> "Spectra":
        """Return the channels in a mask, scaled so that Σ |X|² is a band's power.

        Frames with under two channels are dropped. A level becomes its change from the frame
        before, which leaves out offsets and drift.
        """
        hidden = self.hidden[rows, 1:] | self.hidden[rows, :-1]
        kept, counts = np.flatnonzero((~hidden).sum(axis=0) > 1), np.diff(self.columns)
        _, n_frames, n_channels = self.spectra.shape
        cells = np.arange(n_frames * n_channels).reshape(n_frames, -1)[kept + 1][:, rows]
        spectra = self.spectra.reshape(len(self.spectra), -1).take(cells, axis=1)
        scales = np.repeat(2 * np.sqrt(np.diff(self.bands.edges) / counts), counts)
        spectra.view(float)[:] *= scales[:, None, None]
        spectra[LEVEL] = np.diff(self.spectra[LEVEL], axis=0)[kept][:, rows]
        derivation = self.derivation.pick(rows)
        return replace(self, spectra=spectra, hidden=hidden[:, kept], derivation=derivation)


def block_spectra(
    blocks: list[np.ndarray], sensors: Sensors, excluded: list[np.ndarray]
) -> Spectra:
    """Return the STFT of blocks [channels, samples], without their NaN and `excluded` spans.

    `excluded` holds one array of spans for each block. Short blocks get short frames.
    """
    n_channels, sfreq, derivation = len(sensors.names), sensors.sfreq, sensors.derivation
    hop = max(1, min(Bands(sfreq).hop, typical_length(blocks) // _MIN_HOPS))
    bands = Bands(sfreq, hop)
    frame, edges = bands.frame, bands.edges
    columns = np.r_[0, np.minimum(np.diff(edges), _MAX_BINS).cumsum()]
    bins = np.interp(np.arange(columns[-1]), columns, edges).round().astype(int)

    n_frames = [max(0, block.shape[1] // hop - 1) for block in blocks]
    # Each block that has frames is followed by one that stays hidden, and so is the start.
    firsts = np.cumsum([1, *(count + (count > 0) for count in n_frames)])
    spectra = np.zeros((len(bins), firsts[-1], n_channels), complex)
    all_hidden = np.ones((n_channels, firsts[-1]), bool)
    for block, left_out, first, count in zip(blocks, excluded, firsts, n_frames, strict=False):
        if not count:
            continue
        block = block[:, : (count + 1) * hop]
        gaps = ~np.isfinite(block)
        if len(left_out):
            gaps |= spans.to_mask(left_out, gaps.shape)
        block = np.where(gaps, 0, block) if gaps.any() else block
        hidden, missing = stft.hide(gaps, frame)
        if missing.any():  # too many channels have gaps for frames to do without them
            steps = derivation.covariance(generic_step_covariance(derivation.positions))
            precision = derivation.step_precision(steps)
            gaps = fill_brief(block, gaps, precision, sfreq, CROWDED_GAP_SECONDS)
            hidden, missing = stft.hide(gaps, frame)
        hidden[:, missing > _MAX_MISSING_SHARE] = True
        if missing.any():
            rough_fill(block, gaps, frame)
        spectra[:, first : first + count] = stft.analyse(block, frame, tuple(bins))
        all_hidden[:, first : first + count] = hidden
    return Spectra(bands, columns, spectra, all_hidden, derivation)
