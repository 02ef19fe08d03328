"""Stretches of an EDF's signals, at their stored rates or brought to another."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import mne
import numpy as np

from nasion import spans
from nasion.recording.formats.edf.header import Header
from nasion.recording.formats.patching.patch import BLOCK_BYTES
from nasion.recording.lazy import Cells
from nasion.recording.mne_private import StretchedRaw

# Signals of another rate are resampled by FFT, as MNE does it, but in fixed blocks of about this
# many samples, so that a value does not depend on the stretch that was asked for.
_BLOCK = 2**16
_MARGIN = 8  # a block is read with this fraction of it on each side
_CODE_BITS = 2**17 - 1  # the part of BioSemi's status that MNE keeps


@dataclass(frozen=True, eq=False)
class Signals:
    """A length is a number of samples in a record, and so stands for a rate."""

    header: Header
    lengths: np.ndarray  # of each channel
    calibration: np.ndarray  # [channels, 3]: (integer * step + offset) * gain is in volts
    triggers: Sequence[int]
    first_records: np.ndarray  # of each piece, and last the number of records
    cells: Cells | None = None  # put in before resampling
    hidden: np.ndarray = field(default_factory=spans.as_spans)  # bridged before resampling
    cell_length: int = 0  # of `cells` and `hidden`
    _resampled: dict[tuple[int, int], tuple[int, np.ndarray]] = field(
        default_factory=dict, init=False
    )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_resampled": {}}

    def hiding(self, marked: np.ndarray, length: int) -> Self:
        return replace(self, hidden=marked, cell_length=length)

    def repaired(self, cells: Cells, length: int, n_added: int) -> Self:
        lengths = np.append(self.lengths, np.full(n_added, length))
        return replace(self, lengths=lengths, cells=cells, cell_length=length)

    def read(self, out: np.ndarray, channels: np.ndarray, start: int, length: int) -> None:
        """Fill [channels, samples] from sample `start` on, at `length` samples a record."""
        same = self.lengths[channels] == length
        rows = {int(channels[row]): out[row] for row in np.flatnonzero(same)}
        # A block at a time, so that the stored bytes of a long stretch are never all in memory.
        step = max(1, BLOCK_BYTES // self.header.offsets[-1]) * length
        for done in range(0, out.shape[1], step):
            parts = {channel: row[done : done + step] for channel, row in rows.items()}
            self._read_stored(parts, start + done, start + min(done + step, out.shape[1]), length)
        for row, channel in enumerate(channels.tolist()):
            if not same[row]:
                self._read_resampled(out[row], channel, start, length)
                continue
            if rows[channel].ctypes.data != out[row].ctypes.data:  # it was asked for twice
                out[row] = rows[channel]
            if channel in self.triggers:
                out[row] = out[row].astype(int) & _CODE_BITS

    def _read_stored(self, rows: dict[int, np.ndarray], start: int, stop: int, length: int) -> None:
        if not rows:
            return
        first, last = start // length, -(-stop // length)
        recorded = [channel for channel in rows if channel < len(self.calibration)]
        signals = [self.header.channels[channel] for channel in recorded]
        for channel, stored in zip(
            recorded, self.header.integers(signals, first, last), strict=True
        ):
            row, (step, offset, gain) = rows[channel], self.calibration[channel]
            np.multiply(stored.reshape(-1)[start - first * length :][: len(row)], step, out=row)
            row += offset
            row *= gain
        for channel in rows.keys() - set(recorded):
            rows[channel][:] = 0
        if self.cells:
            at_rate = self.cells(first * self.cell_length, last * self.cell_length)
            wanted = (cell for cell in at_rate if cell[0] in rows)
            for channel, at, volts in at_stored_rates(wanted, self.cell_length, self.lengths):
                volts = volts[max(0, start - at) : max(0, stop - at)]
                rows[channel][max(0, at - start) :][: len(volts)] = volts

    def _records(self, channel: int, first: int, last: int) -> np.ndarray:
        length = int(self.lengths[channel])
        values = np.empty((last - first) * length)
        self._read_stored({channel: values}, first * length, last * length, length)
        if len(own := self.hidden[self.hidden[:, 0] == channel]):
            own = -(-own * [0, length, length] // self.cell_length)
            values[spans.to_mask(spans.shift(own, -first * length), (1, len(values)))[0]] = np.nan
        return values

    def _read_resampled(self, out: np.ndarray, channel: int, start: int, length: int) -> None:
        done = 0
        while done < len(out):
            first, block = self._block(channel, (start + done) // length, length)
            part = block[start + done - first * length :][: len(out) - done]
            out[done : done + len(part)] = part
            done += len(part)

    def _block(self, channel: int, record: int, length: int) -> tuple[int, np.ndarray]:
        """The first record and the samples of the block that holds `record`."""
        piece = np.searchsorted(self.first_records, record, "right")
        begin, end = self.first_records[piece - 1 : piece + 1].tolist()
        size = max(1, _BLOCK // length)
        first = record - (record - begin) % size
        if (kept := self._resampled.get((channel, length))) and kept[0] == first:
            return kept
        last, stored = min(first + size, end), int(self.lengths[channel])
        if channel in self.triggers:
            held = np.arange((last - first) * length) * stored // length
            block = self._records(channel, first, last)[held]
        else:
            margin = 0 if end - begin <= size else max(1, size // _MARGIN)
            parts = _wrapped(first - margin, last + margin, begin, end)
            values = _bridged(np.concatenate([self._records(channel, *part) for part in parts]))
            if margin:
                _fade(values, margin * stored // 2)
            block = mne.filter.resample(values, length, stored, npad=0, verbose="error")
            block = block[margin * length :][: (last - first) * length]
        self._resampled[channel, length] = first, block
        return first, block


def at_stored_rates(
    cells: Iterable[tuple[int, int, np.ndarray]], length: int, lengths: np.ndarray
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Cells at `length` samples a record, at the instants that each one's channel stores."""
    for channel, first, volts in cells:
        if (own := int(lengths[channel])) != length:
            begin, end = (-(-edge * own // length) for edge in (first, first + len(volts)))
            instants = np.arange(begin, end) * length / own - first
            first, volts = begin, np.interp(instants, np.arange(len(volts)), volts)
        yield channel, first, volts


def _wrapped(first: int, last: int, begin: int, end: int) -> Iterator[tuple[int, int]]:
    """To the FFT of a whole piece, its end lies before its beginning."""
    if first < begin:
        yield end - (begin - first), end
    yield max(first, begin), min(last, end)
    if last > end:
        yield begin, begin + last - end


def _bridged(values: np.ndarray) -> np.ndarray:
    (known,) = np.nonzero(np.isfinite(values))
    if len(known) == len(values):
        return values
    if not len(known):
        return np.zeros_like(values)
    return np.interp(np.arange(len(values)), known, values[known])


def _fade(values: np.ndarray, count: int) -> None:
    """Bring both ends to one level, since the FFT joins them."""
    level, ramp = values.mean(), np.sin(np.linspace(0, np.pi / 2, count)) ** 2
    for end in (values[:count], values[::-1][:count]):
        end[:] = level + (end - level) * ramp


class RawEdf(StretchedRaw):
    """All signals of an EDF or BDF, at `length` samples a record."""

    def __init__(self, info: mne.Info, signals: Signals, length: int) -> None:
        n_times = signals.header.n_records * length
        super().__init__(info, signals.header.path, n_times, signals=signals, length=length)
        self.orig_format = "int"

    @staticmethod
    def fill(out: np.ndarray, picks: np.ndarray, start: int, state: Any) -> None:
        state["signals"].read(out, picks, start, state["length"])
