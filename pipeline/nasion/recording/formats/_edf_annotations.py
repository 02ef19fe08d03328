"""The annotation signals of EDF+ and BDF+, read and edited.

Each record of such a signal holds time-stamped annotation lists (TALs): an onset, perhaps a
duration, and texts. The first list of a record says when the record begins (EDF+, section 2.2).
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache, partial

import mne
import numpy as np

from nasion.recording.formats._edf_records import EdfHeader
from nasion.recording.formats.clock import ROUNDING_SECONDS, SampleClock
from nasion.recording.formats.patching import Patch
from nasion.recording.names import Index
from nasion.recording.text import decode
from nasion.recording.timeline import SampleAnnotation

# The onset, the duration, and texts that each begin with \x14.
_TAL = re.compile(rb"([+-]\d+\.?\d*)(?:\x15(\d+\.?\d*))?(\x14[^\0]*)\x14\0")
_STAMP = re.compile(rb"([+-]\d+\.?\d*)(\x14\x14)?")  # a record's own time has an empty text
_CHANNEL = "@@"  # as MNE joins a text and the channel that it is about
_DECIMALS = 7  # of a second that we write: 100 ns is as fine as EDFlib reads
_HALF_A_SAMPLE = 0.51  # and a little, for rounding
# For our annotations a record may grow by its own size, or by this many bytes if that is more.
_ALLOWED_GROWTH_BYTES = 2**13


def read_clock(
    header: EdfHeader, sfreq: float, record_length: int, notes: list[str]
) -> SampleClock:
    """Find the pauses by the records' times, also in a file that claims to be continuous."""
    records, times = [], []
    for signal in header.annotation_signals[:1]:
        for first, last in header.blocks():
            for record, content in enumerate(header.signal_bytes(signal, first, last), first):
                stamp = _STAMP.match(content.tobytes())
                if stamp and (stamp[2] or header.discontinuous):
                    records.append(record)
                    times.append(float(stamp[1]))
    firsts, n_times = record_length * np.array(records, int), record_length * header.n_records
    tolerance = 0 if header.discontinuous else ROUNDING_SECONDS
    clock = SampleClock.from_blocks(firsts, np.array(times), sfreq, n_times, tolerance)
    # Some writers give every record the time 0, or round it to a second.
    if not header.discontinuous and 2 * clock.n_gaps > header.n_records:
        notes.append("Most records' times make no sense, so the file was read as continuous.")
        return SampleClock.from_blocks(firsts[:1], np.array(times[:1]), sfreq, n_times)
    return clock


class TextReader:
    """Splits an annotation's text into its description and the channel that it names."""

    def __init__(self, names: Sequence[str]) -> None:
        self._index = Index(names)
        self.read = cache(self._read)
        self.unknown: list[str] = []  # BAD annotations that name no one channel

    def _read(self, content: bytes) -> tuple[str, str | None]:
        text = decode(content)[0]  # EDF+ demands UTF-8, and many write Latin-1
        description, joined, name = text.partition(_CHANNEL)
        if joined and name in self._index.names:
            return description, name
        if joined and description.casefold().startswith("bad"):
            if len(found := self._index.matches(name)) == 1:
                return description, found[0]
            self.unknown.append(text)
        return text, None


def read_annotations(
    header: EdfHeader, clock: SampleClock, texts: TextReader, date: datetime | None
) -> mne.Annotations:
    """Annotations that differ only in the channel that they name become one, as in MNE."""
    events: list[tuple[float, float, int, str, list[str]]] = []
    with_channels: dict[tuple[float, float, int, str], list[str]] = {}
    record_length = clock.edges[-1] // header.n_records
    piece_starts = (clock.edges // record_length).tolist()
    for record, (stamp, length, listed) in _all_tals(header):
        for content in filter(None, listed.split(b"\x14")):
            description, channel = texts.read(content)
            near = piece_starts[bisect_right(piece_starts, record) - 1] * record_length
            key = float(stamp), float(length or 0), near, description
            if channel is None:
                events.append((*key, []))
            elif key in with_channels:
                with_channels[key].append(channel)
            else:
                events.append((*key, with_channels.setdefault(key, [channel])))
    stamps, durations, nears = np.array([event[:3] for event in events]).reshape(-1, 3).T
    onsets = clock.onsets(stamps, nears)
    if clock.n_gaps:
        durations = (clock.onsets(stamps + durations, nears) - onsets).clip(0)
    # Cropped here, since MNE would build the whole recording's time axis to do it.
    end = clock.duration
    (inside,) = np.nonzero((onsets <= end) & (onsets + durations >= 0))
    starts = onsets.clip(0)
    cut = (onsets < 0) | (onsets + durations > end)
    durations = np.where(cut, (onsets + durations).clip(max=end) - starts, durations)
    return mne.Annotations(
        starts[inside],
        durations[inside],
        [events[k][3] for k in inside],
        orig_time=date,
        ch_names=[tuple(dict.fromkeys(events[k][4])) for k in inside],
    )


def _all_tals(header: EdfHeader) -> Iterator[tuple[int, tuple[bytes, ...]]]:
    """The parts of each list, with the record that holds it."""
    for first, last in header.blocks():
        for signal in header.annotation_signals:
            # A list may fill its record to the last byte, and then lacks its closing zero.
            content = np.pad(header.signal_bytes(signal, first, last), [(0, 0), (0, 1)])
            for tal in _TAL.finditer(content.tobytes()):
                yield first + tal.start() // content.shape[1], tal.groups()


class AnnotationEditor:
    """Takes annotations out of a file's records, and adds others after the file's own."""

    def __init__(self, header: EdfHeader, clock: SampleClock, patch: Patch) -> None:
        self._header, self._clock, self._texts = header, clock, TextReader(patch.names)
        self._sfreq = patch.n_times / clock.duration  # at which the patch counts samples
        self._removed_starts: dict[tuple[str, str | None], set[int]] = defaultdict(set)
        for one in patch.removed:
            for channel in one.channels:
                self._removed_starts[one.description, channel].add(one.start)
        self.extra_bytes = 0  # by which the last annotation signal must grow
        self._appended: dict[int, list[bytes]] = {}  # by record
        if patch.added and header.annotation_signals:
            self._place(list(self._encode(sorted(patch.added), patch.n_times // header.n_records)))

    def edit(self, records: np.ndarray, first: int) -> np.ndarray:
        """Change [records, bytes], from record `first` on, in place, or return wider records."""
        header = self._header
        for signal in header.annotation_signals:
            self._remove(records[:, header.bytes_of(signal)], first)
        if not self._appended:
            return records
        own = header.bytes_of(header.annotation_signals[-1])
        if self.extra_bytes:
            room = np.zeros((len(records), self.extra_bytes), np.uint8)
            records = np.hstack([records[:, : own.stop], room, records[:, own.stop :]])
        for number, record in enumerate(records, first):
            if content := b"".join(self._appended.get(int(number), ())):
                start = own.start + int(_bytes_used(record[None, own])[0])
                record[start : start + len(content)] = np.frombuffer(content, np.uint8)
        return records

    def _encode(
        self, added: list[SampleAnnotation], record_length: int
    ) -> Iterator[tuple[int, bytes]]:
        """A list for each channel of each annotation, with the record in which it begins."""
        starts, stops = np.array([(one.start, one.stop) for one in added]).T / self._sfreq
        onsets = self._clock.times(starts)
        durations = np.maximum(self._clock.times(stops, ending=True) - onsets, 0)
        for one, onset, duration in zip(added, onsets.tolist(), durations.tolist(), strict=True):
            times = f"{onset:+.{_DECIMALS}f}", f"{duration:.{_DECIMALS}f}"
            stamp = "\x15".join(text.rstrip("0").rstrip(".") for text in times)
            record = min(one.start // record_length, self._header.n_records - 1)
            for about in [_CHANNEL + channel for channel in one.channels] or [""]:
                yield record, f"{stamp}\x14{one.description}{about}\x14\0".encode()

    def _place(self, tals: list[tuple[int, bytes]]) -> None:
        """Put each list into the record of its time (EDF+, section 2.2.3).

        All records have one size, so the fullest decides how much they grow. Where that is more
        than is allowed, the lists that do not fit go into the following records.
        """
        header = self._header
        own = header.bytes_of(signal := header.annotation_signals[-1])
        used = [
            _bytes_used(self._remove(header.signal_bytes(signal, first, last), first))
            for first, last in header.blocks()
        ]
        free = own.stop - own.start - np.concatenate(used)
        needed = np.bincount([record for record, _ in tals], [len(tal) for _, tal in tals])
        shortfall = int((needed - free[: len(needed)])[needed > 0].max())
        growth = min(max(shortfall, 0), max(header.record_bytes, _ALLOWED_GROWTH_BYTES))
        self.extra_bytes = math.ceil(growth / header.width) * header.width
        while (placed := _fill_records(tals, (free + self.extra_bytes).tolist())) is None:
            self.extra_bytes *= 2
        self._appended = placed

    def _remove(self, content: np.ndarray, first: int) -> np.ndarray:
        """Take the removed annotations out of one signal's [records, bytes], in place."""
        if self._removed_starts:
            size = content.shape[1]
            for row in np.flatnonzero((content == ord(_CHANNEL[0])).any(axis=1)):
                edit = partial(self._without_removed, first + int(row))
                kept = _TAL.sub(edit, content[row].tobytes() + b"\0")
                content[row] = np.frombuffer(kept.ljust(size, b"\0"), np.uint8, size)
        return content

    def _without_removed(self, record: int, tal: re.Match[bytes]) -> bytes:
        if _CHANNEL.encode() not in tal[3]:
            return tal[0]
        near = np.array(record * self._clock.edges[-1] // self._header.n_records)
        start = max(0.0, float(self._clock.onsets(np.array(float(tal[1])), near)) * self._sfreq)
        nearest = {math.ceil(start - _HALF_A_SAMPLE), math.floor(start + _HALF_A_SAMPLE)}
        kept = [
            content
            for content in tal[3].split(b"\x14")[1:]
            if nearest.isdisjoint(self._removed_starts.get(self._texts.read(content), set()))
        ]
        stamp = tal[0][: tal.start(3) - tal.start()]
        return b"\x14".join([stamp, *kept]) + b"\x14\0" if kept else b""


def _fill_records(tals: list[tuple[int, bytes]], room: list[int]) -> dict[int, list[bytes]] | None:
    """Each list in its own record or the next that has room, or None if one is left over."""
    placed, record = defaultdict(list), 0
    for own, tal in tals:
        record = max(record, own)
        while record < len(room) and room[record] < len(tal):
            record += 1
        if record == len(room):
            return None
        placed[record].append(tal)
        room[record] -= len(tal)
    return placed


def _bytes_used(content: np.ndarray) -> np.ndarray:
    """For each record of a signal, the bytes up to the zero that ends its last list."""
    filled = content != 0
    return np.where(filled.any(axis=1), content.shape[1] - filled[:, ::-1].argmax(axis=1) + 1, 0)
