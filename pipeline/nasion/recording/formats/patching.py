"""Write a repair back into a copy of the file that it was read from.

A `Patch` says what a repair changes, in terms that suit any format. A format's `FilePatcher`
copies the file and puts the patch in. The rest of this module is what the patchers share: the
scale between volts and stored integers, and samples that are stored as a bare matrix or as text.
"""

import codecs
import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from nasion.recording.formats.copies import Copies
from nasion.recording.names import listing
from nasion.recording.samples import RebuiltSamples, Stamps, nothing_rebuilt
from nasion.recording.tables import split_row
from nasion.recording.timeline import Inst, SampleAnnotation

BLOCK_BYTES = 2**22  # of a file, copied at a time
_LOOKUP_SAMPLES = 2**20  # whose rebuilt values are fetched at a time
# A channel's range is fine enough for its repair if the repair spans this many steps (12 bits),
# or if its steps are at most this many times those of the measured channels.
_ENOUGH_STEPS = 4096
_MAX_STEP_RATIO = 2
_FINEST_VOLTS = 1e-10  # that the last decimal stands for, far below any amplifier's noise
_LOOKUP_LINES = 2**14  # whose rebuilt values are fetched at a time
_PADDING = re.compile(r'(\s*"?)(.*?)("?\s*)', re.S)


@dataclass(frozen=True, eq=False)
class Patch:
    """What a repair changes. Channels count in the file's order. The defaults change nothing."""

    names: Sequence[str]
    n_times: int
    rebuilt: RebuiltSamples = nothing_rebuilt
    whole: Collection[int] = ()  # rebuilt channels that were marked throughout
    in_part: Collection[int] = ()  # the other rebuilt channels
    shifted: Collection[int] = ()  # channels that change since their average reference is renewed
    left: Collection[int] = ()  # channels with marked samples that stay as recorded
    measured: Sequence[int] = ()  # working channels that were not rebuilt whole
    added: Sequence[SampleAnnotation] = ()
    removed: Sequence[SampleAnnotation] = ()
    note: str = ""  # one line of ASCII from `provenance.note`; empty if nothing was rebuilt

    @cached_property
    def extremes(self) -> dict[int, tuple[float, float]]:
        """The least and the greatest rebuilt value of each channel that has any."""
        found: dict[int, tuple[float, float]] = {}
        for start in range(0, self.n_times, _LOOKUP_SAMPLES):
            stop = min(start + _LOOKUP_SAMPLES, self.n_times)
            for channel, _, volts in self.rebuilt(start, stop):
                low, high = found.get(channel, (np.inf, -np.inf))
                found[channel] = min(low, float(volts.min())), max(high, float(volts.max()))
        return found


class Remarks(NamedTuple):
    """What the summary says of one output format."""

    warnings: list[str]
    notes: list[str]


class Unit(NamedTuple):
    """The unit of a channel that holds no voltage."""

    text: str
    gain: float = 1.0  # the value, in the recording as it was read, of a 1 in this unit


@dataclass(eq=False, kw_only=True)
class FilePatcher(ABC):
    """A recording's files as they were read, which can be copied with a repair put in."""

    # Whether the format has room for our note, which lists all that was rebuilt.
    holds_note: ClassVar[bool] = False

    endings: Sequence[str]  # of an output in the same format
    provenance: str = ""  # text that holds the notes of earlier repairs
    units: Mapping[str, Unit] = field(default_factory=dict)
    particulars: Sequence[str] = ()  # what only this format holds, and a conversion loses
    stamps: Stamps = field(default_factory=Stamps)
    copies: Copies | None = None  # in which its files may lie

    @abstractmethod
    def write(self, patch: Patch, path: Path) -> None:
        """Copy the recording to `path`, and its other files beside it, with the patch."""

    def remarks(self, patch: Patch) -> Remarks:
        """What the user should know about the patched file."""
        return Remarks([], [])

    @property
    def holds_annotations(self) -> bool:
        """Whether the patched file has room for those that a patch adds."""
        return False

    def records(self, patch: Patch) -> bool:
        """Whether the patched file itself will say what was rebuilt. If not, a table must."""
        return self.holds_note or not patch.note

    # Only a format whose channels can differ in rate needs the next three.

    def at_rate_of(self, inst: Inst, channels: np.ndarray) -> Inst:
        """The recording at the highest rate at which one of `channels` is stored."""
        return inst

    def without(self, inst: Inst, marked: np.ndarray) -> Inst:
        """`inst`, such that resampling spreads none of its `marked` spans to other samples."""
        return inst

    def repaired(
        self, inst: Inst, n_times: int, rebuilt: RebuiltSamples, n_added: int
    ) -> Inst | None:
        """`inst` with samples that were rebuilt on `n_times` instants, if that takes resampling."""
        return None


class Scale(NamedTuple):
    """Integers from `least` to `most` stand for (integer * step + offset) volts."""

    step: float
    offset: float
    least: int
    most: int

    @classmethod
    def of(cls, dtype: np.dtype, step: float) -> Self:
        """The scale of numbers that have a step and no offset."""
        limits = np.iinfo(np.int64 if dtype.kind == "f" else dtype)  # a float clips nothing
        return cls(step, 0.0, int(limits.min), int(limits.max))

    def encode(self, volts: np.ndarray) -> np.ndarray:
        return np.rint((volts - self.offset) / self.step).clip(self.least, self.most)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return stored * self.step + self.offset

    def holds(self, extremes: tuple[float, float]) -> bool:
        stored = np.rint((np.array(extremes) - self.offset) / self.step)
        return bool(self.least <= stored.min() and stored.max() <= self.most)


def ranges_to_change(
    patch: Patch, scales: Sequence[Scale], repaired: Callable[[int], Iterable[np.ndarray]]
) -> dict[int, tuple[float, float]]:
    """For each channel whose range will not do, the least and the greatest volts to hold.

    A channel that keeps some of its samples changes its range only if the repair would be clipped,
    since those samples must then be rounded again. One that keeps none does so too if its steps
    are too coarse. `repaired` gives all of a channel's volts after the repair, block by block.
    """
    usual_step = np.median([abs(scales[channel].step) for channel in patch.measured] or [0])
    needed = {}
    for channel, (low, high) in sorted(patch.extremes.items()):
        scale = scales[channel]
        if not _keeps_samples(patch, channel):
            coarsest = max(_MAX_STEP_RATIO * usual_step, (high - low) / _ENOUGH_STEPS)
            if abs(scale.step) > coarsest or not scale.holds((low, high)):
                needed[channel] = low, high
        elif not scale.holds((low, high)):
            ends = np.array([(volts.min(), volts.max()) for volts in repaired(channel)])
            needed[channel] = min(low, float(ends.min())), max(high, float(ends.max()))
    return needed


def range_remarks(patch: Patch, old: Sequence[Scale], new: Sequence[Scale]) -> Remarks:
    changed = [channel for channel in sorted(patch.extremes) if new[channel] != old[channel]]
    notes = []
    if changed:
        names = listing(patch.names[channel] for channel in changed)
        notes.append(f"{names}: given a new range, since the old would clip or coarsen the repair.")
    if rounded := [channel for channel in changed if _keeps_samples(patch, channel)]:
        names = listing(patch.names[channel] for channel in rounded)
        microvolts = max(abs(new[channel].step) for channel in rounded) / 2 * 1e6
        notes.append(
            f"{names}: in the new range, the samples that were not rebuilt move by at most half a "
            f"step, {microvolts:.2g} µV."
        )
    return Remarks([], notes)


def _keeps_samples(patch: Patch, channel: int) -> bool:
    return channel not in patch.whole or channel in patch.left


@dataclass(frozen=True)
class SampleMatrix:
    """A file of bare numbers, stored sample by sample (multiplexed) or channel by channel."""

    path: Path
    dtype: np.dtype
    multiplexed: bool = True

    def copy(self, target: Path, patch: Patch, old: Sequence[Scale], new: Sequence[Scale]) -> None:
        """Copy the file, with the rebuilt samples put in and each channel in its `new` scale."""
        with target.open("wb") as writing, self.path.open("rb") as reading:
            for start, block in self._blocks(patch):
                put_rebuilt(block, start, patch, old, new)
                for position, part in self._parts(block, start, patch.n_times):
                    writing.seek(position)
                    writing.write(part.data)
            for file in (reading, writing):  # any bytes after the last sample
                file.seek(patch.n_times * len(patch.names) * self.dtype.itemsize)
            writing.writelines(iter(lambda: reading.read(BLOCK_BYTES), b""))

    def repaired(self, channel: int, patch: Patch, scale: Scale) -> Iterator[np.ndarray]:
        """One channel's volts with the rebuilt samples put in, block by block."""
        for start, block in self._blocks(patch):
            volts = scale.decode(block[channel])
            for own, first, rebuilt in patch.rebuilt(start, start + len(volts)):
                if own == channel:
                    volts[first - start :][: len(rebuilt)] = rebuilt
            yield volts

    def _blocks(self, patch: Patch) -> Iterator[tuple[int, np.ndarray]]:
        """Each block's first sample, and its stored values as [channels, samples]."""
        count = len(patch.names)
        step = BLOCK_BYTES // (count * self.dtype.itemsize) + 1
        with self.path.open("rb") as file:
            for start in range(0, patch.n_times, step):
                shape = count, min(step, patch.n_times - start)
                block = np.empty(shape, self.dtype, order="F" if self.multiplexed else "C")
                for position, part in self._parts(block, start, patch.n_times):
                    file.seek(position)
                    file.readinto(part.data)
                yield start, block

    def _parts(self, block: np.ndarray, start: int, n_times: int) -> list[tuple[int, np.ndarray]]:
        """The views of a block that are contiguous in the file, each with its first byte."""
        if self.multiplexed:
            return [(start * len(block) * self.dtype.itemsize, block.T)]
        return [((k * n_times + start) * self.dtype.itemsize, row) for k, row in enumerate(block)]


def put_rebuilt(
    block: np.ndarray, start: int, patch: Patch, old: Sequence[Scale], new: Sequence[Scale]
) -> None:
    """Change stored values, [channels, samples] from sample `start` on, in place."""
    for channel in {*patch.whole, *patch.in_part, *patch.shifted}:
        if new[channel] != old[channel]:
            block[channel] = new[channel].encode(old[channel].decode(block[channel]))
    for channel, first, volts in patch.rebuilt(start, start + block.shape[1]):
        scale = new[channel]
        stored = volts / scale.step if block.dtype.kind == "f" else scale.encode(volts)
        block[channel, first - start : first - start + len(volts)] = stored


@dataclass(frozen=True)
class TextLayout:
    """Where the samples lie in a text file that has a line for each."""

    lines: Sequence[tuple[int, int]]  # a sample and its line, from 1, wherever lines are skipped
    delimiter: str | None  # or else any white space
    decimal_mark: str
    columns: Sequence[int]  # of each channel
    steps: Sequence[float] | np.ndarray  # the volts of a 1 in each channel
    encoding: str = "latin-1"  # which gives every byte back

    def line_of(self, sample: int) -> int:
        first, line = self.lines[bisect_right(self.lines, (sample, math.inf)) - 1]
        return line + sample - first


def copy_lines(source: Path, target: Path, patch: Patch, layout: TextLayout) -> None:
    """Copy the file with the rebuilt samples put in, and keep every other character."""
    steps, mark = layout.steps, layout.delimiter
    decimals = [max(1, math.ceil(math.log10(abs(step) / _FINEST_VOLTS) - 1e-6)) for step in steps]
    cell = rf'(?:^|(?<={mark}))(?: *"(?:[^"]|"")*" *|[^{mark}\r\n]*)' if mark else r"\S+"
    cell_pattern = re.compile(cell)
    encoding = layout.encoding
    if encoding == "utf-16":  # Python would write it in this machine's byte order
        with source.open("rb") as file:
            encoding += "-be" if file.read(2) == codecs.BOM_UTF16_BE else "-le"
    with (
        source.open(encoding=encoding, newline="") as reading,
        target.open("w", encoding=encoding, newline="") as writing,
    ):
        done = 0
        for sample, changed in _changed_samples(patch):
            number = layout.line_of(sample)
            writing.writelines(islice(reading, number - done - 1))
            own_lines, _ = split_row(next(reading), reading, mark)
            line, done = "".join(own_lines), number + len(own_lines) - 1
            cells = list(cell_pattern.finditer(line))
            for channel, volts in reversed(changed):
                own = cells[layout.columns[channel]]
                value = f"{volts / steps[channel]:.{decimals[channel]}f}"
                text = _in_place_of(own[0], value.replace(".", layout.decimal_mark), mark)
                line = line[: own.start()] + text + line[own.end() :]
            writing.write(line)
        writing.writelines(reading)


def _in_place_of(cell: str, number: str, delimiter: str | None) -> str:
    """With the cell's own spaces and quotes."""
    before, _, after = _PADDING.fullmatch(cell).groups()  # type: ignore[union-attr]
    quote = '"' if delimiter and delimiter in number and '"' not in before else ""
    return f"{before}{quote}{number}{quote}{after}"


def _changed_samples(patch: Patch) -> Iterator[tuple[int, list[tuple[int, float]]]]:
    """Each sample with rebuilt values, and their channels and volts in order."""
    for start in range(0, patch.n_times, _LOOKUP_LINES):
        changed: dict[int, list[tuple[int, float]]] = {}
        for channel, first, volts in patch.rebuilt(
            start, min(start + _LOOKUP_LINES, patch.n_times)
        ):
            for sample, value in enumerate(np.asarray(volts).tolist(), first):
                changed.setdefault(sample, []).append((channel, value))
        for sample in sorted(changed):
            yield sample, sorted(changed[sample])
