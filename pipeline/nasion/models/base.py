"""What a model must say, so that no other code asks which one it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np

from nasion.detection import Bursts
from nasion.dsp import Piece, Segment
from nasion.options import Options
from nasion.repair.base import Filler
from nasion.zuna.checkpoint import Checkpoint

if TYPE_CHECKING:
    from nasion.repair.fills import Draw
    from nasion.repair.spatial_fit import Kriging


class Scalp(NamedTuple):
    """What every job learns of a recording before a model is fitted to it."""

    kriging: "Kriging"  # it has the sensors, and knows which channels to trust
    n_recorded: int  # rows from here on are added electrodes
    fingerprint: int = 0  # of its unmarked data, so that no two recordings share a draw
    deviation: float = 0.0  # of the whole recording, in volts, if a model `needs_deviation`
    n_pieces: int = 1


class FilledSegment(NamedTuple):
    """A segment with its margins, and no gaps. Its spans count aligned samples of the recording."""

    segment: Segment
    first: int  # the sample with which `data` begins
    data: np.ndarray
    marked: np.ndarray
    bridged: np.ndarray  # the marked cells at which no channel was good
    bursts: Bursts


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
class Model(ABC):
    """A way to repair. One that needs no network gives only its texts and `fit`."""

    name: str
    checkpoint: Checkpoint | None = None  # the weights, if a network must run
    precision: str = "float64"

    description: ClassVar[str]  # in a list of models
    method: ClassVar[str]  # in a paper's methods, after "was reconstructed by"
    fills: ClassVar[tuple[str, ...]] = ("mean",)  # the values of `fill` that it takes
    predicts_own_error: ClassVar[bool] = False  # otherwise the self-check scales kriging's
    windows_per_segment: ClassVar[int] = 1 << 30  # at most
    check_windows: ClassVar[int] = 12

    @abstractmethod
    def fit(self, scalp: Scalp, options: Options) -> Filler: ...

    def draw(self, scalp: Scalp, seed: int) -> "Draw":
        """For a model whose `fills` have "draw": what adds to its mean."""
        raise NotImplementedError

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
        self, scalp: Scalp, filled: FilledSegment, wanted: np.ndarray, rebuilt: np.ndarray
    ) -> tuple[list[Tokenised], Correction | None]:
        """Return the windows that a network must see to improve on the fill.

        `wanted` are the spans to rebuild, margins included, and `rebuilt` the segment's own.
        """
        return [], None

    def squares(self, scalp: Scalp, filled: FilledSegment, cells: np.ndarray) -> tuple[float, int]:
        """For `needs_deviation`: the sum of squares at the times of some spans, and their cells."""
        return 0.0, 0
