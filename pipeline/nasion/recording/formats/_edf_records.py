"""Where the samples of an EDF or BDF lie, and how a stretch of them is read.

After its header, such a file is a row of records. Each record holds a fixed number of samples of
every signal, which is called its length here. Signals with different lengths have different rates.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import mne
import numpy as np

from nasion import spans
from nasion.recording.formats.links import truncated
from nasion.recording.formats.patching import BLOCK_BYTES
from nasion.recording.mne_private import LazyRaw
from nasion.recording.samples import RebuiltSamples

HEADER_BYTES = 256  # bytes of the header's fixed part, and of each signal's
# The fields of a signal, in their order. Each field lists all signals before the next begins.
_FIELD_BYTES = {
    "label": 16,
    "transducer": 80,
    "unit": 8,
    "physical_min": 8,
    "physical_max": 8,
    "digital_min": 8,
    "digital_max": 8,
    "prefiltering": 80,
    "samples": 8,
    "reserved": 32,
}
_SEEK_FROM_BYTES = 2**14  # in records this long, one signal is read without the others
_ANNOTATION_LABELS = ("EDF Annotations", "BDF Annotations")
# Signals of another rate are resampled by FFT, as MNE does it, but in fixed blocks of about this
# many samples, so that a value does not depend on the stretch that was asked for.
_RESAMPLED_SAMPLES = 2**16
_MARGINS_PER_BLOCK = 8  # a block is read with this fraction of it on each side
_CODE_BITS = 2**17 - 1  # the part of BioSemi's status that MNE keeps


@dataclass(frozen=True)
class EdfHeader:
    """A header as bytes. Signals count annotations too, and channels do not."""

    path: Path
    content: bytes
    n_records: int

    @property
    def n_signals(self) -> int:
        return len(self.content) // HEADER_BYTES - 1

    @property
    def is_bdf(self) -> bool:
        return self.content.startswith(b"\xff")

    @property
    def width(self) -> int:
        """Bytes of a sample."""
        return 3 if self.is_bdf else 2

    @property
    def widest_range(self) -> tuple[int, int]:
        """The least and the greatest integer that a sample can hold."""
        half = 2 ** (8 * self.width - 1)
        return -half, half - 1

    @property
    def record_bytes(self) -> int:
        return self.offsets[-1]

    @property
    def discontinuous(self) -> bool:
        return self.content[192:197] in (b"EDF+D", b"BDF+D")

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each signal's samples in a record."""
        return np.array([int(text) for text in self.texts("samples")])

    @cached_property
    def offsets(self) -> list[int]:
        """Each signal's first byte in a record, and last the record's size."""
        return (np.cumsum([0, *self.lengths]) * self.width).tolist()

    @cached_property
    def annotation_signals(self) -> list[int]:
        return [k for k, label in enumerate(self.texts("label")) if label in _ANNOTATION_LABELS]

    @cached_property
    def channels(self) -> list[int]:
        """The signal of each channel."""
        return [k for k in range(self.n_signals) if k not in self.annotation_signals]

    def bytes_of(self, signal: int) -> slice:
        return slice(self.offsets[signal], self.offsets[signal + 1])

    def place(self, field: str, signal: int) -> slice:
        names = list(_FIELD_BYTES)
        before = sum(_FIELD_BYTES[name] for name in names[: names.index(field)])
        start = HEADER_BYTES + before * self.n_signals + signal * _FIELD_BYTES[field]
        return slice(start, start + _FIELD_BYTES[field])

    def field(self, name: str, signal: int) -> bytes:
        return self.content[self.place(name, signal)].split(b"\0")[0].strip()

    def texts(self, name: str) -> list[str]:
        """One field of all signals, with a character for each byte, to be written back as it is."""
        return [self.field(name, k).decode("latin-1") for k in range(self.n_signals)]

    def blocks(self) -> list[tuple[int, int]]:
        """Ranges of records, each of a size to hold in memory."""
        step = max(1, BLOCK_BYTES // self.record_bytes)
        return [(k, min(k + step, self.n_records)) for k in range(0, self.n_records, step)]

    def records(self, first: int, last: int) -> np.ndarray:
        """Bytes, [records, size]."""
        return self._read(first, last)[1:].reshape(last - first, -1)

    def signal_bytes(self, signal: int, first: int, last: int) -> np.ndarray:
        """One signal's bytes, [records, size], without reading long records whole."""
        own, size = self.bytes_of(signal), self.record_bytes
        if size < _SEEK_FROM_BYTES:
            return self.records(first, last)[:, own]
        content = np.empty((last - first, own.stop - own.start), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for record, row in enumerate(content, first):
                file.seek(len(self.content) + record * size + own.start)
                file.readinto(row.data)
        return content

    def integers(self, signals: list[int], first: int, last: int) -> Iterator[np.ndarray]:
        """Each signal's stored values, as [records, samples in a record]."""
        content, size = self._read(first, last), self.record_bytes

        def view(signal: int, dtype: str, lead: int) -> np.ndarray:
            shape, start = (last - first, self.lengths[signal]), self.offsets[signal] + lead
            return np.ndarray(shape, dtype, content, start, (size, self.width))

        # 24 bits are read with the byte before them, which the shift drops while it keeps the sign.
        return (view(k, "<i2", 1) if self.width == 2 else view(k, "<i4", 0) >> 8 for k in signals)

    def with_fields(self, fields: Mapping[tuple[str, int], str]) -> bytes:
        """The header with other texts, each given by its field and its signal."""
        content = bytearray(self.content)
        for (name, signal), text in fields.items():
            place = self.place(name, signal)
            content[place] = text.encode("latin-1").ljust(place.stop - place.start)
        return bytes(content)

    def _read(self, first: int, last: int) -> np.ndarray:
        """The records, after one spare byte."""
        size = (last - first) * self.record_bytes
        content = np.empty(size + 2, np.uint8)[1:]  # so that the records start on an even address
        with self.path.open("rb") as file:
            file.seek(len(self.content) + first * self.record_bytes)
            if file.readinto(content[1:].data) < size:
                raise truncated(self.path)
        return content


@dataclass(frozen=True, eq=False)
class EdfSignals:
    """Reads the channels in volts, each at its stored rate or brought to another."""

    header: EdfHeader
    lengths: np.ndarray  # of each channel
    calibration: np.ndarray  # [channels, 3]: (integer * step + offset) * gain is in volts
    triggers: Sequence[int]
    first_records: np.ndarray  # of each piece, and last the number of records
    rebuilt: RebuiltSamples | None = None  # put in before resampling
    hidden: np.ndarray = field(default_factory=spans.as_spans)  # spans, never resampled
    marks_length: int = 0  # of `rebuilt` and `hidden`
    _resampled: dict[tuple, tuple[int, np.ndarray]] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_resampled": {}}

    def as_raw(self, info: mne.Info, length: int) -> LazyRaw:
        """All signals at `length` samples a record."""
        n_times = self.header.n_records * length
        raw = LazyRaw(info, partial(self.read, length=length), n_times, self.header.path)
        raw.orig_format = "int"
        return raw

    def hiding(self, marked: np.ndarray, length: int) -> Self:
        return replace(self, hidden=marked, marks_length=length)

    def repaired(self, rebuilt: RebuiltSamples, length: int, n_added: int) -> Self:
        lengths = np.append(self.lengths, np.full(n_added, length))
        return replace(self, lengths=lengths, rebuilt=rebuilt, marks_length=length)

    def read(self, out: np.ndarray, channels: np.ndarray, start: int, length: int) -> None:
        """Fill [channels, samples] from sample `start` on, at `length` samples a record."""
        same = self.lengths[channels] == length
        rows = {int(channels[row]): out[row] for row in np.flatnonzero(same)}
        # A block at a time, so that the stored bytes of a long stretch are never all in memory.
        step = max(1, BLOCK_BYTES // self.header.record_bytes) * length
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
        if self.rebuilt:
            at_rate = self.rebuilt(first * self.marks_length, last * self.marks_length)
            wanted = (span for span in at_rate if span[0] in rows)
            for channel, at, volts in at_stored_rates(wanted, self.marks_length, self.lengths):
                volts = volts[max(0, start - at) : max(0, stop - at)]
                rows[channel][max(0, at - start) :][: len(volts)] = volts

    def stored_volts(self, channel: int, first: int, last: int) -> np.ndarray:
        """One channel in records `first` to `last`, at its own rate. Hidden spans are NaN."""
        length = int(self.lengths[channel])
        values = np.empty((last - first) * length)
        self._read_stored({channel: values}, first * length, last * length, length)
        if len(own := self.hidden[self.hidden[:, 0] == channel]):
            own = -(-own * [0, length, length] // self.marks_length)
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
        size = max(1, _RESAMPLED_SAMPLES // length)
        first = record - (record - begin) % size
        key = channel, length, *self.calibration[channel : channel + 1, 2]  # a gain may be set late
        if (kept := self._resampled.get(key)) and kept[0] == first:
            return kept
        last, stored = min(first + size, end), int(self.lengths[channel])
        if channel in self.triggers:
            held = np.arange((last - first) * length) * stored // length
            block = self.stored_volts(channel, first, last)[held]
        else:
            margin = 0 if end - begin <= size else max(1, size // _MARGINS_PER_BLOCK)
            parts = _wrapped(first - margin, last + margin, begin, end)
            values = _across_gaps(
                np.concatenate([self.stored_volts(channel, *part) for part in parts])
            )
            if margin:
                _fade(values, margin * stored // 2)
            block = mne.filter.resample(values, length, stored, npad=0, verbose="error")
            block = block[margin * length :][: (last - first) * length]
        self._resampled[key] = first, block
        return first, block


def at_stored_rates(
    rebuilt: Iterable[tuple[int, int, np.ndarray]], length: int, lengths: np.ndarray
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Move rebuilt samples from `length` a record to the instants that their channel stores."""
    for channel, first, volts in rebuilt:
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


def _across_gaps(values: np.ndarray) -> np.ndarray:
    """Draw a straight line across each run of NaN."""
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
