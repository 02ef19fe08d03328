"""The annotation signals of EDF+ and BDF+: lists of texts, each with a time stamp (TALs)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import mne
import numpy as np

from nasion.recording.formats.edf.header import Header
from nasion.recording.formats.patching.patch import Mark
from nasion.recording.names import Index

# The onset, the duration, and texts that each begin with \x14.
_TAL = re.compile(rb"([+-]\d+\.?\d*)(?:\x15(\d+\.?\d*))?(\x14[^\0]*)\x14\0")
_STAMP = re.compile(rb"[+-]\d+\.?\d*")
_CHANNEL = "@@"  # as MNE joins a text and the channel that it is about


@dataclass(frozen=True)
class Clock:
    """Between the file's seconds, which run on through pauses, and seconds of samples."""

    first_records: np.ndarray  # of each piece, and last the number of records
    stamps: np.ndarray  # when each piece begins, in the file's seconds
    record_seconds: float

    @property
    def pauses(self) -> list[tuple[float, float]]:
        """Where each lies in the samples and how long it lasts, in seconds."""
        starts = self.first_records[:-1] * self.record_seconds
        return list(zip(starts[1:], np.diff(self.stamps - starts), strict=True))

    def in_samples(self, stamps: np.ndarray) -> np.ndarray:
        """What happened in a pause lies at its boundary."""
        # After a clock was set back, a time that came twice counts as the earlier.
        ends = self.stamps + np.diff(self.first_records) * self.record_seconds
        piece = np.searchsorted(np.maximum.accumulate(ends)[:-1], stamps, "right")
        since = stamps - self.stamps[piece]
        since = np.where(piece > 0, since.clip(0), since)
        return self.first_records[piece] * self.record_seconds + since

    def in_file(self, seconds: float, *, ending: bool = False) -> float:
        starts = self.first_records[:-1] * self.record_seconds
        piece = max(0, int(np.searchsorted(starts, seconds + (-1e-9 if ending else 1e-9))) - 1)
        return float(self.stamps[piece] + seconds - starts[piece])


def read_clock(header: Header, sfreq: float, record_seconds: float) -> Clock:
    """Each record's first list has its time. Only those of a discontinuous file are believed."""
    stamps = []
    for signal in header.annotation_signals[:1]:
        for block in header.blocks() if header.discontinuous else [(0, 1)]:
            for record in header.lists(signal, *block):
                content = record.tobytes()
                stamp = _STAMP.match(content)
                after = content[stamp.end() :][:2] if stamp else b""
                timed = header.discontinuous or after == b"\x14\x14"
                stamps.append(float(stamp[0]) if stamp and timed else np.nan)
    (known,) = np.nonzero(np.isfinite(stamps))
    if not len(known):
        return Clock(np.array([0, header.n_records]), np.zeros(1), record_seconds)
    lags = np.array(stamps)[known] - known * record_seconds
    jumps = np.flatnonzero(np.abs(np.diff(lags)) > 1 / sfreq) + 1
    firsts = np.array([0, *known[jumps]])
    starts = lags[[0, *jumps]] + firsts * record_seconds
    return Clock(np.append(firsts, header.n_records), starts, record_seconds)


class Texts:
    """Reads a file's texts, each once."""

    def __init__(self, names: Sequence[str]) -> None:
        self._index = Index(names)
        self.read = cache(self._read)
        self.unknown: list[str] = []  # BAD annotations that name no one channel

    def _read(self, content: bytes) -> tuple[str, str | None]:
        """The description, and the channel that it names."""
        import ftfy  # slow to import, and many files have no texts

        text = ftfy.guess_bytes(content)[0]  # EDF+ demands UTF-8, and many write Latin-1
        description, joined, name = text.partition(_CHANNEL)
        if joined and name in self._index.names:
            return description, name
        if joined and description.casefold().startswith("bad"):
            if len(found := self._index.matches(name)) == 1:
                return description, found[0]
            self.unknown.append(text)
        return text, None


def read_annotations(
    header: Header, clock: Clock, texts: Texts, date: datetime | None
) -> mne.Annotations:
    events: list[tuple[float, float, str, list[str]]] = []
    with_channels: dict[tuple[float, float, str], list[str]] = {}
    for stamp, length, listed in _lists(header):
        for content in filter(None, listed.split(b"\x14")):
            description, channel = texts.read(content)
            key = float(stamp), float(length or 0), description
            if channel is None:
                events.append((*key, []))
            elif key in with_channels:
                with_channels[key].append(channel)
            else:
                events.append((*key, with_channels.setdefault(key, [channel])))
    stamps, durations = np.array([event[:2] for event in events]).reshape(-1, 2).T
    onsets = clock.in_samples(stamps)
    if clock.pauses:
        durations = (clock.in_samples(stamps + durations) - onsets).clip(0)
    # As MNE crops them, which would build the whole recording's time axis for it.
    end = header.n_records * clock.record_seconds
    (inside,) = np.nonzero((onsets <= end) & (onsets + durations >= 0))
    starts = onsets.clip(0)
    cut = (onsets < 0) | (onsets + durations > end)
    durations = np.where(cut, (onsets + durations).clip(max=end) - starts, durations)
    return mne.Annotations(
        starts[inside],
        durations[inside],
        [events[k][2] for k in inside],
        orig_time=date,
        ch_names=[tuple(dict.fromkeys(events[k][3])) for k in inside],
    )


def _lists(header: Header) -> Iterator[tuple[bytes, bytes, bytes]]:
    for block in header.blocks() if header.annotation_signals else ():
        for signal in header.annotation_signals:
            # A list may fill its record to the last byte.
            content = np.pad(header.lists(signal, *block), [(0, 0), (0, 1)])
            yield from _TAL.findall(content.tobytes())


class Editor:
    """Takes annotations out of records, and puts others into the room after their own."""

    def __init__(
        self,
        header: Header,
        clock: Clock,
        names: Sequence[str],
        sfreq: float,
        added: Sequence[Mark],
        removed: Sequence[Mark],
    ) -> None:
        self._header, self._clock, self._sfreq = header, clock, sfreq
        self._texts = Texts(names)
        self._removed = defaultdict(list)
        for mark in removed:
            for channel in mark.channels:
                self._removed[mark.description, channel].append(mark.start)
        self.extra_bytes = 0  # by which the last annotation signal must grow
        self._appended: dict[int, bytes] = {}  # by record
        if added:
            self._make_room([tal for mark in sorted(added) for tal in self._encode(mark)])

    def edit(self, records: np.ndarray, first: int) -> np.ndarray:
        """Change [records, bytes] in place, or return wider ones."""
        header = self._header
        for signal in header.annotation_signals if self._removed else ():
            lists = records[:, header.bytes_of(signal)]
            for row in np.flatnonzero((lists == ord(_CHANNEL[0])).any(axis=1)):
                kept = _TAL.sub(self._without_removed, lists[row].tobytes() + b"\0")
                lists[row] = np.frombuffer(kept.ljust(len(lists.T), b"\0"), "u1", len(lists.T))
        if not self._appended:
            return records
        own = header.bytes_of(header.annotation_signals[-1])
        if self.extra_bytes:
            room = np.zeros((len(records), self.extra_bytes), np.uint8)
            records = np.hstack([records[:, : own.stop], room, records[:, own.stop :]])
        for number, record in enumerate(records, first):
            if content := self._appended.get(int(number)):
                start = own.start + int(_used(record[None, own])[0])
                record[start : start + len(content)] = np.frombuffer(content, np.uint8)
        return records

    def _encode(self, mark: Mark) -> Iterator[bytes]:
        onset = self._clock.in_file(mark.start / self._sfreq)
        duration = max(0, self._clock.in_file(mark.stop / self._sfreq, ending=True) - onset)
        # To 100 ns, which is as fine as EDFlib reads.
        times = (f"{onset:+.7f}", f"{duration:.7f}")
        stamp = "\x15".join(text.rstrip("0").rstrip(".") for text in times)
        for channel in mark.channels:
            yield f"{stamp}\x14{mark.description}{_CHANNEL}{channel}\x14\0".encode()

    def _make_room(self, lists: list[bytes]) -> None:
        """A list may stand in any record, so they are spread to keep the records small."""
        header = self._header
        own = header.bytes_of(signal := header.annotation_signals[-1])
        used = [_used(header.lists(signal, *block)) for block in header.blocks()]
        free = own.stop - own.start - np.concatenate(used)
        ends = np.cumsum([0, *map(len, lists)])
        while True:
            self._appended, done = {}, 0
            for record, room in enumerate((free + self.extra_bytes).tolist()):
                if (fit := int(np.searchsorted(ends, ends[done] + room, "right")) - 1) > done:
                    self._appended[record], done = b"".join(lists[done:fit]), fit
                if done == len(lists):
                    return
            self.extra_bytes += header.width * max(8, self.extra_bytes // 8)

    def _without_removed(self, tal: re.Match[bytes]) -> bytes:
        start = max(0, self._clock.in_samples(np.array(float(tal[1]))) * self._sfreq)

        def stays(content: bytes) -> bool:
            description, channel = self._texts.read(content)
            starts = self._removed.get((description, channel or ""), ())
            return all(abs(start - other) > 0.51 for other in starts)

        kept = [content for content in tal[3].split(b"\x14")[1:] if stays(content)]
        stamp = tal[0][: tal.start(3) - tal.start()]
        return b"\x14".join([stamp, *kept]) + b"\x14\0" if kept else b""


def _used(lists: np.ndarray) -> np.ndarray:
    """For each record of a signal, the bytes up to the zero that ends its last list."""
    filled = lists != 0
    return np.where(filled.any(axis=1), lists.shape[1] - filled[:, ::-1].argmax(axis=1) + 1, 0)
