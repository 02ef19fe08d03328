"""Between MNE's annotations and samples counted from the first, with epochs laid end to end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import mne
import numpy as np

from nasion import spans
from nasion.recording import mne_private
from nasion.recording.names import listing
from nasion.wording import count

Inst: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs
_SKIP = "bad_acq_skip"
# MNE's joins, EEGLAB's cuts and BrainVision's pauses.
_JOINS = ("edge", "bad boundary", "bad_boundary", "new segment")
BOUNDARY = ("BAD boundary", "EDGE boundary")  # as MNE marks a join


class Annotated(NamedTuple):
    """Where an annotation lies in the samples. In overlapping epochs it does so more than once."""

    number: int
    start: int
    stop: int
    description: str
    channels: tuple[str, ...]

    @property
    def is_bad(self) -> bool:
        return self.description.casefold().startswith("bad")


class Timeline:
    def __init__(self, inst: Inst) -> None:
        self.inst = inst
        self.sfreq = float(inst.info["sfreq"])
        if isinstance(inst, mne.BaseEpochs):
            self._zeros = inst.events[:, 0] / mne_private.event_rate(inst) + inst.tmin
            self._length = len(inst.times)
        else:
            self._zeros = np.array([inst.first_time])
            self._length = int(inst.n_times)
        self.n_times = len(self._zeros) * self._length
        self.epoch_length = self._length if isinstance(inst, mne.BaseEpochs) else None

    def annotated(self) -> Iterator[Annotated]:
        notes = self.inst.annotations
        if notes is None:
            return
        columns = notes.onset, np.nan_to_num(notes.duration), notes.description, notes.ch_names
        for number, (onset, duration, description, channels) in enumerate(
            zip(*columns, strict=True)
        ):
            # Halves go up: EEGLAB puts a cut halfway between two samples.
            starts, stops = np.floor(
                (np.array([[onset], [onset + duration]]) - self._zeros) * self.sfreq + 0.501
            )
            for k in np.flatnonzero((starts < self._length) & ((stops > 0) | (starts >= 0))):
                offset = int(k) * self._length
                start, stop = int(max(starts[k], 0)), int(min(stops[k], self._length))
                yield Annotated(number, offset + start, offset + stop, description, tuple(channels))

    def in_seconds(self, start: int, stop: int) -> Iterator[tuple[float, float]]:
        """The onset and duration of an annotation over these samples: one for each epoch."""
        for k in range(start // self._length, -(-stop // self._length)):
            first = max(start - k * self._length, 0)
            last = min(stop - k * self._length, self._length)
            yield self._zeros[k] + first / self.sfreq, (last - first) / self.sfreq

    def by_epoch(self, start: int, stop: int) -> Iterator[tuple[int | None, int, int]]:
        """These samples, cut at the epochs' ends, each part with its epoch if there are any."""
        for k in range(start // self._length, -(-stop // self._length)):
            edges = max(start, k * self._length), min(stop, (k + 1) * self._length)
            yield k if isinstance(self.inst, mne.BaseEpochs) else None, *edges

    @property
    def overlaps(self) -> bool:
        """Whether two epochs share a sample of the recording that they were cut from."""
        return bool((np.diff(np.sort(self._zeros)) * self.sfreq < self._length - 0.5).any())

    def pieces(self, annotated: list[Annotated]) -> list[tuple[int, int]]:
        """The stretches that were recorded without a break."""
        cuts = set(range(0, self.n_times + 1, self._length))
        skips = []
        for _, start, stop, description, _ in annotated:
            kind = description.casefold().removeprefix("comment/")
            if kind.startswith(_SKIP):
                skips.append((0, start, stop))
                cuts |= {start, stop}
            elif kind.startswith(_JOINS) or kind == "boundary":
                cuts.add(start)
        edges = np.array(sorted(cuts))
        _, first, last = spans.merge(spans.as_spans(skips)).T
        skipped = np.searchsorted(first, edges, "right") > np.searchsorted(last, edges, "right")
        return [(int(edges[k]), int(edges[k + 1])) for k in np.flatnonzero(~skipped[:-1])]

    def events(self) -> list[tuple[float, float, str]]:
        """What to show over the traces, in seconds."""
        if isinstance(self.inst, mne.BaseEpochs):
            names = {code: name for name, code in self.inst.event_id.items()}
            step = self._length / self.sfreq
            codes = enumerate(self.inst.events[:, 2])
            return [(k * step, (k + 1) * step, names.get(code, str(code))) for k, code in codes]
        notes = self.inst.annotations
        starts = notes.onset - self._zeros[0]
        stops = starts + np.nan_to_num(notes.duration)
        return list(zip(starts.tolist(), stops.tolist(), notes.description.tolist(), strict=True))


def mark_gaps(raw: mne.io.BaseRaw, gaps: Sequence[tuple[float, float]]) -> list[str]:
    """Make a boundary of each gap, given by its place and its length in seconds. Returns a note."""
    if not gaps:
        return []
    for description in BOUNDARY:
        raw.annotations.append([start for start, _ in gaps], 0.0, description)
    each = listing(f"{length:.3g} s at {start:.7g} s" for start, length in gaps)
    return [
        f"The recording has {count(len(gaps), 'gap')} ({each}). Each is a boundary, and times "
        "count the samples that are there."
    ]
