"""What a repair changes in a file, and a file that can copy itself with those changes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasion.recording.formats.copies import Copies
from nasion.recording.lazy import Cells
from nasion.recording.samples import Stamps
from nasion.recording.timeline import Inst

BLOCK_BYTES = 2**22  # of a file, copied at a time
_STRETCH = 2**20  # samples whose cells are looked up at a time


class Mark(NamedTuple):
    """An annotation, in samples."""

    start: int
    stop: int
    description: str
    channels: tuple[str, ...]


def no_cells(start: int, stop: int) -> tuple[()]:
    return ()


@dataclass(frozen=True, eq=False)
class Patch:
    """Channels are counted in the file's order. With the defaults, nothing changes."""

    names: Sequence[str]
    n_times: int
    cells: Cells = no_cells  # in volts
    whole: Collection[int] = ()  # rebuilt channels that were marked throughout
    in_part: Collection[int] = ()  # the other rebuilt channels
    left: Collection[int] = ()  # channels with marked cells that stay as recorded
    measured: Sequence[int] = ()  # working channels that were not rebuilt whole
    added: Sequence[Mark] = ()
    removed: Sequence[Mark] = ()
    note: str = ""  # one line of ASCII, from `provenance.note`

    def all_cells(self) -> Iterator[tuple[int, int, np.ndarray]]:
        for start in range(0, self.n_times, _STRETCH):
            yield from self.cells(start, min(start + _STRETCH, self.n_times))

    @cached_property
    def extremes(self) -> dict[int, tuple[float, float]]:
        """The least and the greatest rebuilt value of each channel that has any."""
        found: dict[int, tuple[float, float]] = {}
        for channel, _, samples in self.all_cells():
            low, high = found.get(channel, (np.inf, -np.inf))
            found[channel] = min(low, float(samples.min())), max(high, float(samples.max()))
        return found


class Remarks(NamedTuple):
    warnings: list[str]
    notes: list[str]


class Unit(NamedTuple):
    """Of a channel that holds no voltage."""

    text: str
    gain: float = 1.0  # what a 1 of it is in the recording as read


@dataclass(eq=False, kw_only=True)
class Original(ABC):
    """A recording's files, as they were read."""

    endings: Sequence[str]  # of an output in the same format
    provenance: str = ""  # text that holds the notes of earlier repairs
    units: Mapping[str, Unit] = field(default_factory=dict)
    particulars: Sequence[str] = ()  # what only this format holds, and a conversion loses
    loaded_if_small: bool = False  # whether `result.raw` is, as the first release loaded these
    stamps: Stamps = field(default_factory=Stamps)
    copies: Copies | None = None  # in which its files may lie

    def remarks(self, patch: Patch) -> Remarks:
        """What the user should know about the patched file."""
        return Remarks([], [])

    @abstractmethod
    def write(self, patch: Patch, path: Path) -> None:
        """Copy the recording to `path`, and its other files beside it, with the patch."""

    # Only a format whose channels can differ in rate needs the next three.

    def at_rate_of(self, inst: Inst, channels: np.ndarray) -> Inst:
        """The recording at the highest rate at which one of `channels` is stored."""
        return inst

    def without(self, inst: Inst, marked: np.ndarray) -> Inst:
        """`inst`, such that resampling spreads none of its `marked` spans to other samples."""
        return inst

    def repaired(self, inst: Inst, n_times: int, cells: Cells, n_added: int) -> Inst | None:
        """`inst` with cells that are timed by `n_times`, if that takes resampling."""
        return None
