"""ZUNA as a `Refiner`: kriging fills the marked samples, and the network corrects that fill.

Kriging comes first because ZUNA's filters, reference and scale would otherwise carry marked
values into the repair. Only what the network changes is added to the fill, so that frequencies
outside its 0.5 to 128 Hz stay kriging's.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy.ndimage import uniform_filter1d

from nasion import spans
from nasion.dsp import Piece, Segment
from nasion.errors import ModelError
from nasion.options import RepairOptions
from nasion.zuna import recipes
from nasion.zuna.checkpoint import locate
from nasion.zuna.inference import (
    TOK_IDX_TYPE,
    TOKENS_TYPE,
    DiffusionSettings,
    Inference,
    Network,
    require_finite,
    to_column,
)
from nasion.zuna.recipes import RECIPES, SFREQ, TOKEN, WINDOW, WINDOW_SECONDS, TrainingRecipe
from nasion.zuna.windows import CONTEXT_SECONDS, Placement, Tokeniser, length_at_256, repair_windows

if TYPE_CHECKING:
    from nasion.repair import RepairedSegment, SpatialFit

#: ZUNA's change fades out over this time at a span's ends, where the fill already fits.
TAPER_SECONDS = 0.03


@dataclass(frozen=True)
class Refiner:
    """Turns an interpolated segment into an Arrow batch for a network, and merges what comes back.

    Attributes
    ----------
    name : str
        The model's name, as the user gave it.
    version : str
        Which recipe the weights were trained with.
    network : Network or None
        None if only the recipe is needed, as for `preprocess`.
    n_recorded, deviation
        What it must know of a recording, as in `Tokeniser`. A job sets them.
    """

    name: str
    version: str
    network: Network | None = None
    n_recorded: int = 0
    deviation: float = 0.0

    #: A window can take minutes on a CPU, and a crash loses the whole segment.
    max_segment_seconds: ClassVar[int] = 2 * WINDOW_SECONDS
    max_check_seconds: ClassVar[int] = 6 * WINDOW_SECONDS
    fills: ClassVar[tuple[str, ...]] = ("mean",)

    @classmethod
    def find(cls, name: str, source: str, weights: bool, download: bool) -> Self:
        """Find a published model, a folder or a hub repository, or raise a ModelError."""
        if source in RECIPES and not weights:
            return cls(name, source)
        checkpoint = locate(source, download)
        return cls(name, checkpoint.version, Network(name, checkpoint) if weights else None)

    @property
    def recipe(self) -> TrainingRecipe:
        return RECIPES[self.version]

    @property
    def needs_deviation(self) -> bool:
        """Whether it scales by the whole recording, which takes one more pass over it."""
        return not self.recipe.per_channel

    @property
    def max_blackout_seconds(self) -> float:
        """The longest gap that it can fill where every channel is marked."""
        return self.recipe.longest_gap

    def require_room(self, n_channels: int) -> None:
        network = self.network
        if network and n_channels * WINDOW // TOKEN > network.checkpoint.config.max_tokens:
            raise ModelError(f"{n_channels} channels are too many for {self.name}: exclude some.")

    def require_fit(self, n_channels: int, pieces: list[Piece], sfreq: float) -> None:
        """Raise a ModelError for a recording that has too many channels, or is too short."""
        self.require_room(n_channels)
        longest = max(length_at_256(piece, sfreq) for piece in pieces)
        if longest < WINDOW and not self.recipe.any_length:
            raise ModelError(
                f"{self.name} needs {WINDOW_SECONDS} s at a stretch, and the longest here is "
                f"{longest / SFREQ:.4g} s: use zuna1.1 or kriging."
            )

    def inference(self, options: RepairOptions) -> Inference:
        """Return what the network is to do with the batches from `prepare`."""
        assert self.network
        diffusion = DiffusionSettings(options.steps, options.sampler)
        return Inference(self.network, diffusion, options.seed)

    def margins(self, segment: Segment, sfreq: float) -> tuple[int, int]:
        """Return how many interpolated samples it needs before a segment, and after it."""
        # The last window of a piece ends at its last sample, so it can start a window earlier.
        ends_piece = segment.extent[1] - segment.stop < CONTEXT_SECONDS * sfreq
        back = WINDOW_SECONDS if ends_piece else CONTEXT_SECONDS
        before, after = (recipes.reach(sfreq) + seconds + 1 for seconds in (back, CONTEXT_SECONDS))
        return math.ceil(before * sfreq), math.ceil(after * sfreq)

    def tokeniser(self, filled: "RepairedSegment", spatial: "SpatialFit") -> Tokeniser:
        return Tokeniser(self.recipe, filled, spatial, self.n_recorded, self.deviation)

    def prepare(
        self,
        filled: "RepairedSegment",
        spatial: "SpatialFit",
        wanted: np.ndarray,
        rebuilt: np.ndarray,
    ) -> tuple[pa.RecordBatch, "Correction"]:
        """Return the batch that the network must see, and what makes use of its outputs.

        `wanted` are the spans to rebuild, margins included, and `rebuilt` the segment's own.
        """
        segment, sfreq, rows = filled.segment, spatial.sensors.sfreq, np.unique(rebuilt[:, 0])
        mask = spans.to_mask(spans.shift(wanted, -filled.first), filled.data.shape)[rows]
        width = 2 * round(TAPER_SECONDS * sfreq) + 1
        middle = slice(segment.start - filled.first, segment.stop - filled.first)
        weight = (2 * uniform_filter1d(mask * 1.0, width, mode="nearest") - 1)[:, middle].clip(0)

        tokeniser, windows, parts = self.tokeniser(filled, spatial), [], []
        for start, stop, placement in repair_windows(self.recipe, segment, sfreq, rebuilt):
            # Padding with zeros would ask the network to fill the padding in.
            window, centred = tokeniser.tokenise(placement, "reflect")
            windows.append(window)
            parts.append(_Part(start, stop, placement, centred[rows], window.scale[rows]))
        batch = pa.record_batch(
            {
                "eeg_tokens": to_column([x.tokens for x in windows], TOKENS_TYPE),
                "tok_idx": to_column([x.tok_idx for x in windows], TOK_IDX_TYPE),
                "s": [len(x.tokens) for x in windows],
                "tc": [x.dropped.shape[1] for x in windows],
                "onset": [x.onset for x in windows],
                "scale": [x.scale for x in windows],
            }
        )
        return batch, Correction(self.name, segment, sfreq, rows, weight, parts)

    def sum_of_squares(
        self, filled: "RepairedSegment", spatial: "SpatialFit", times: np.ndarray
    ) -> tuple[float, int]:
        """For `deviation`: the sum of squares in V² at the times of some spans, and its count."""
        seen, sfreq = self.tokeniser(filled, spatial), spatial.sensors.sfreq
        bounds = np.ceil((times[:, 1:] - seen.origin) * SFREQ / sfreq).astype(int) - seen.first
        parts = [seen.volts[: self.n_recorded, start:stop] for start, stop in bounds]
        return sum(float(np.square(part).sum()) for part in parts), sum(part.size for part in parts)


class _Part(NamedTuple):
    """The samples start:stop of a segment, and the window whose output will correct them."""

    start: int
    stop: int
    window: Placement
    centred: np.ndarray  # what the window held before its tokens were dropped, in volts
    scale: np.ndarray


@dataclass(frozen=True, eq=False)
class Correction:
    """What a segment keeps while the network runs."""

    model: str
    segment: Segment
    sfreq: float
    rows: np.ndarray
    weight: np.ndarray  # (n_rows, n_times), the share of ZUNA's change that each sample takes
    parts: list[_Part]

    def change(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Return the volts to add to the segment's rebuilt rows, at the recording's own rate.

        It is the network's output less its input, so the reference and the offsets cancel out.
        """
        require_finite(outputs, self.model)
        change, segment, step = np.zeros_like(self.weight), self.segment, SFREQ / self.sfreq
        for part, output in zip(self.parts, outputs, strict=True):
            rows = output.reshape(-1, part.window.length)[self.rows]
            difference = recipes.volts(rows, part.scale) - part.centred
            first = (part.start - segment.extent[0]) * step - part.window.onset
            columns = slice(part.start - segment.start, part.stop - segment.start)
            change[:, columns] = recipes.resample(difference, first, step, part.stop - part.start)
        return change * self.weight
