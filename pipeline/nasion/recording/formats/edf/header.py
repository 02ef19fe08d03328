"""The header of an EDF or BDF as bytes, and where its signals lie in the records."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nasion.recording.formats.links import truncated
from nasion.recording.formats.patching.patch import BLOCK_BYTES

BLOCK = 256  # bytes of the header's fixed part, and of each signal's
# Each field lists all signals before the next begins.
_WIDTHS = {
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
_WORTH_SEEKING = 2**14  # bytes of a record
_ANNOTATION_LABELS = ("EDF Annotations", "BDF Annotations")


@dataclass(frozen=True)
class Header:
    path: Path
    content: bytes
    n_records: int

    @property
    def n_signals(self) -> int:
        return len(self.content) // BLOCK - 1

    @property
    def width(self) -> int:
        """Bytes of a sample."""
        return 3 if self.content.startswith(b"\xff") else 2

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
        names = list(_WIDTHS)
        before = sum(_WIDTHS[name] for name in names[: names.index(field)])
        start = BLOCK + before * self.n_signals + signal * _WIDTHS[field]
        return slice(start, start + _WIDTHS[field])

    def texts(self, field: str) -> list[str]:
        cells = (self.content[self.place(field, k)] for k in range(self.n_signals))
        return [cell.split(b"\0")[0].decode("latin-1").strip() for cell in cells]

    def blocks(self) -> list[tuple[int, int]]:
        """Ranges of records, each of a size to hold in memory."""
        step = max(1, BLOCK_BYTES // self.offsets[-1])
        return [(k, min(k + step, self.n_records)) for k in range(0, self.n_records, step)]

    def records(self, first: int, last: int) -> np.ndarray:
        """Bytes, [records, size]."""
        return self._read(first, last)[1:].reshape(last - first, -1)

    def lists(self, signal: int, first: int, last: int) -> np.ndarray:
        """One signal's bytes, [records, size], without reading long records whole."""
        own, size = self.bytes_of(signal), self.offsets[-1]
        if size < _WORTH_SEEKING:
            return self.records(first, last)[:, own]
        content = np.empty((last - first, own.stop - own.start), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for record, row in enumerate(content, first):
                file.seek(len(self.content) + record * size + own.start)
                file.readinto(row.data)
        return content

    def integers(self, signals: list[int], first: int, last: int) -> Iterator[np.ndarray]:
        """Each signal's stored values, as [records, samples in a record]."""
        content, size = self._read(first, last), self.offsets[-1]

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
        size = (last - first) * self.offsets[-1]
        content = np.empty(size + 2, np.uint8)[1:]  # so that the records start on an even address
        with self.path.open("rb") as file:
            file.seek(len(self.content) + first * self.offsets[-1])
            if file.readinto(content[1:].data) < size:
                raise truncated(self.path)
        return content
