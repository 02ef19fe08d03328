"""What a model must say, so that no other code asks which one it is."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from nasion.dsp import Piece, Segment
from nasion.repair import CHECK_WINDOWS, INTERPOLATORS, RepairedSegment, SpatialFit
from nasion.zuna.checkpoint import Checkpoint


class Scalp(NamedTuple):
    """What every job learns of a recording before a model is fitted to it."""

    spatial: SpatialFit
    n_recorded: int  # rows from here on are added electrodes
    deviation: float = 0.0  # of the whole recording, in volts, if a model `needs_deviation`
    n_pieces: int = 1


class Tokenised(NamedTuple):
    """One window as a network takes it."""

    number: int
    onset: float  # seconds from the recording's first sample
    tokens: np.ndarray  # float32 [channels × steps, 32]
    tok_idx: np.ndarray  # int32 [channels × steps, 4]
    dropped: np.ndarray  # bool [channels, steps]
    real: int  # samples that are data; the rest is padding
    mean: np.ndarray  # [channels], volts
    scale: np.ndarray


class Correction(Protocol):
    def change(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Return what to add to the filled rows of a segment, given the network's outputs."""


@dataclass(frozen=True)
class Model:
    """A way to repair. One that needs no network is an interpolator."""

    name: str
    checkpoint: Checkpoint | None = None  # the weights, if a network must run
    precision: str = "float64"

    windows_per_segment: ClassVar[int] = 1 << 30  # at most
    check_windows: ClassVar[int] = CHECK_WINDOWS

    @property
    def interpolator(self) -> str:
        """A network corrects kriging's repair."""
        return self.name if self.name in INTERPOLATORS else "kriging"

    @property
    def description(self) -> str:
        return INTERPOLATORS[self.interpolator].description

    @property
    def method(self) -> str:
        return INTERPOLATORS[self.interpolator].method

    @property
    def fills(self) -> tuple[str, ...]:
        return INTERPOLATORS[self.name].fills if self.name in INTERPOLATORS else ("mean",)

    @property
    def sha256(self) -> str | None:
        return self.checkpoint.sha256 if self.checkpoint else None

    @property
    def needs_deviation(self) -> bool:
        return False

    @property
    def longest_blackout(self) -> float:
        """Seconds that it can fill where every channel is marked."""
        return 0.0

    def require_fit(self, n_channels: int, pieces: list[Piece], sfreq: float) -> None:
        """Raise a ModelError for a recording that is too wide or too short."""
        return

    def margins(self, segment: Segment, sfreq: float) -> tuple[int, int]:
        """The filled samples that `correct` needs before a segment, and after it."""
        return 0, 0

    def correct(
        self, scalp: Scalp, filled: RepairedSegment, wanted: np.ndarray, rebuilt: np.ndarray
    ) -> tuple[list[Tokenised], Correction | None]:
        """Return the windows that a network must see to improve on the fill.

        `wanted` are the spans to rebuild, margins included, and `rebuilt` the segment's own.
        """
        return [], None

    def squares(
        self, scalp: Scalp, filled: RepairedSegment, cells: np.ndarray
    ) -> tuple[float, int]:
        """For `needs_deviation`: the sum of squares at the times of some spans, and their cells."""
        return 0.0, 0
