"""Between MNE's annotations and samples counted from the first, with epochs laid end to end."""

from collections.abc import Callable, Iterator, Sequence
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
_ROUND_HALF_UP = 0.501  # EEGLAB puts a cut halfway between two samples
BOUNDARY = ("BAD boundary", "EDGE boundary")  # as MNE marks a join


def is_mark(description: str) -> bool:
    """Whether such an annotation marks or rejects samples, or is a boundary."""
    return _kind(description).startswith("bad") or _is_join(description)


def _is_join(description: str) -> bool:
    return _kind(description).startswith(_JOINS) or _kind(description) == "boundary"


def _kind(description: str) -> str:
    """Without the type that an annotation gains by way of a BrainVision file."""
    return description.casefold().removeprefix("comment/")


class SampleAnnotation(NamedTuple):
    """An annotation in samples. One that lies in several epochs gives one of these for each."""

    start: int
    stop: int
    description: str
    channels: tuple[str, ...]
    number: int = -1  # its index in the recording's annotations, if it is one of them

    @property
    def is_bad(self) -> bool:
        return _kind(self.description).startswith("bad")


class Timeline:
    """A recording's samples as one row of `n_times`. A Raw counts as a single epoch."""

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

    def annotated(
        self, wanted: Callable[[str], bool] = lambda text: True
    ) -> Iterator[SampleAnnotation]:
        """Those annotations whose description is `wanted`."""
        notes = self.inst.annotations
        if notes is None:
            return
        texts = notes.description.tolist()
        kinds = set(filter(wanted, set(texts)))
        numbers = np.flatnonzero([text in kinds for text in texts])
        begins = notes.onset[numbers]
        ends = begins + np.nan_to_num(notes.duration[numbers])
        # Pair each annotation (`which`) with every epoch that begins near enough to it.
        order, step = self._zeros.argsort(kind="stable"), 1 / self.sfreq
        lows = self._zeros[order].searchsorted(begins - (self._length + 1) * step)
        counts = (self._zeros[order].searchsorted(ends + step, "right") - lows).clip(0)
        which = np.arange(len(numbers)).repeat(counts)
        epochs = order[np.arange(len(which)) + (lows + counts - counts.cumsum())[which]]
        seconds = np.c_[begins, ends][which] - self._zeros[epochs, None]
        edges = np.floor(seconds * self.sfreq + _ROUND_HALF_UP)
        inside = (edges[:, 0] < self._length) & ((edges[:, 1] > 0) | (edges[:, 0] >= 0))
        edges = (edges.clip(0, self._length) + self._length * epochs[:, None])[inside].astype(int)
        for number, (start, stop) in zip(
            numbers[which[inside]].tolist(), edges.tolist(), strict=True
        ):
            yield SampleAnnotation(
                start, stop, texts[number], tuple(notes.ch_names[number]), number
            )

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

    def pieces(self, annotated: list[SampleAnnotation]) -> list[tuple[int, int]]:
        """The stretches that were recorded without a break."""
        cuts = set(range(0, self.n_times + 1, self._length))
        skips = []
        for start, stop, description, *_ in annotated:
            if _kind(description).startswith(_SKIP):
                skips.append((0, start, stop))
                cuts |= {start, stop}
            elif _is_join(description):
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


def mark_joins(raw: mne.io.BaseRaw, samples: np.ndarray) -> None:
    """Put a boundary before each of these samples, where a file joins what was recorded apart."""
    for description in BOUNDARY if len(samples) else ():
        raw.annotations.append(raw.first_time + samples / raw.info["sfreq"], 0.0, description)


def mark_joins_at(raw: mne.io.BaseRaw, descriptions: Sequence[str]) -> None:
    """Put a boundary at each annotation that means one in the recording's own format."""
    onsets = raw.annotations.onset[[text in descriptions for text in raw.annotations.description]]
    mark_joins(raw, (onsets - raw.first_time) * raw.info["sfreq"])


def mark_gaps(raw: mne.io.BaseRaw, samples: np.ndarray, lost_seconds: np.ndarray) -> list[str]:
    """Put a boundary before each of these samples, and return a note on the time that is lost."""
    if not len(samples):
        return []
    mark_joins(raw, samples)
    gaps = zip(samples / raw.info["sfreq"], lost_seconds, strict=True)
    each = listing(f"{length:.3g} s at {start:.7g} s" for start, length in gaps)
    return [
        f"The recording has {count(len(samples), 'gap')} ({each}). Each is a boundary, and times "
        "count the samples that are there."
    ]
