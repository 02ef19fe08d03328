"""ZUNA as a `Refiner`: kriging fills the marked samples, and the network corrects that fill.

Kriging comes first because ZUNA's filters, reference and scale would otherwise carry marked
values into the repair. Only what the network changes is added to the fill, so that frequencies
outside its 0.5 to 128 Hz stay kriging's. For `fill=scaled`, the change gets kriging's gains in
each band, and is added to kriging's scaled fill: T (mean + change) = T mean + T change.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import fft
from scipy.ndimage import uniform_filter1d

from nasion.dsp import NOTCH_SECONDS, Bands, Piece, Segment
from nasion.errors import ModelError
from nasion.options import RepairOptions
from nasion.repair import RepairedSegment, SpatialFit
from nasion.zuna import recipes
from nasion.zuna.checkpoint import PUBLISHED, locate
from nasion.zuna.electrodes import WindowChannels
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
from nasion.zuna.windows import RepairWindow, Tokeniser, length_at_256, repair_windows

#: ZUNA's change fades out over this time at a span's ends, where the fill already fits.
TAPER_SECONDS = 0.03
#: A jump between two tokens is spread over so many samples on either side, at 256 Hz.
JOIN_SAMPLES = 4
#: A draw's window can take minutes on a CPU, and a crash loses the whole segment. But a window
#: across two segments is computed for both, so shorter ones would waste more.
DRAW_SEGMENT_SECONDS = 20
#: The self-check adds this share to the time that the network rebuilds, within these limits.
CHECK_SHARE, CHECK_LIMITS_SECONDS = 0.25, (15, 30)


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
    electrodes, deviation, lines
        What it must know of a recording, as in `Tokeniser`. A job sets them.
    in_trial : bool
        A segment of the self-check need not meet a next one, so it is one window.
    """

    name: str
    version: str
    network: Network | None = None
    electrodes: WindowChannels | None = None
    deviation: float = 0.0
    in_trial: bool = False
    lines: tuple[float, ...] = ()

    #: The names that need no folder. The first is the newest.
    published: ClassVar[tuple[str, ...]] = tuple(PUBLISHED)
    fills: ClassVar[tuple[str, ...]] = ("scaled", "mean", "draw")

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

    @staticmethod
    def fill(options: RepairOptions) -> str:
        """Return the fill that it writes. Denoising loses no channel, so it has no gains."""
        fill = options.fill or ("draw" if options.given_for_a_draw else "scaled")
        return "mean" if (fill, options.mode) == ("scaled", "denoise") else fill

    def inference(self, options: RepairOptions) -> Inference:
        """Return what the network is to do with the batches from `prepare`."""
        assert self.network
        if self.fill(options) != "draw":
            return Inference.of_mean(self.network)
        steps, sampler, seed = options.draw
        return Inference(self.network, DiffusionSettings(steps, sampler), seed)

    def check_seconds(self, rebuilt_seconds: float) -> float:
        """Return how much the self-check may hide: never more than the job has rebuilt."""
        return min(rebuilt_seconds, np.clip(CHECK_SHARE * rebuilt_seconds, *CHECK_LIMITS_SECONDS))

    def filter_margins(self, sfreq: float) -> tuple[int, int]:
        """Return how many interpolated samples its filters need before a window, and after it."""
        notch = NOTCH_SECONDS if self.lines else 0
        margin = math.ceil((recipes.reach(sfreq) + notch + TOKEN / SFREQ) * sfreq)
        return margin, margin

    def margins(self, sfreq: float) -> tuple[int, int]:
        """The same for a segment to repair, whose outer windows reach into its neighbours."""
        before, after = self.filter_margins(sfreq)
        window = math.ceil(WINDOW_SECONDS * sfreq)
        return before + window, after + window

    def tokeniser(self, filled: RepairedSegment, spatial: SpatialFit) -> Tokeniser:
        assert self.electrodes
        return Tokeniser(self.recipe, filled, spatial, self.electrodes, self.deviation, self.lines)

    def prepare(
        self,
        filled: RepairedSegment,
        spatial: SpatialFit,
        wanted: np.ndarray,
        rebuilt: np.ndarray,
        scaled: bool,
    ) -> tuple[pa.RecordBatch, "Correction"] | None:
        """Return the batch that the network must see, and what makes use of its outputs.

        `filled` is kriging's mean. `wanted` are the spans to rebuild, margins included, and
        `rebuilt` the segment's own. If these lose no electrode, there is nothing for it to do.
        """
        assert self.electrodes
        segment, sfreq = filled.segment, spatial.sensors.sfreq
        lost = self.electrodes.lost(filled.mask(wanted))
        if not len(rows := np.flatnonzero(lost.any(axis=1))):
            return None
        width = 2 * round(TAPER_SECONDS * sfreq) + 1
        middle = slice(segment.start - filled.first, segment.stop - filled.first)
        weight = (2 * uniform_filter1d(lost[rows] * 1.0, width, mode="nearest") - 1).clip(0)

        tokeniser, windows, parts = self.tokeniser(filled, spatial), [], []
        covered = (segment.start, segment.stop) if self.in_trial else segment.extent
        for one in repair_windows(self.recipe, segment.extent, covered, sfreq, wanted, rebuilt):
            # Padding with zeros would ask the network to fill the padding in.
            window, centred = tokeniser.tokenise(one.placement, "reflect")
            windows.append(window)
            gains = tokeniser.gains(one.placement, rows) if scaled else None
            parts.append(_Part(one, centred[rows], window.scale[rows], gains))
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
        to_channels = self.electrodes.to_channels[np.unique(rebuilt[:, 0])][:, rows]
        return batch, Correction(
            self.name, segment, spatial.bands_, rows, weight[:, middle], to_channels, parts
        )

    def sum_of_squares(
        self, filled: RepairedSegment, spatial: SpatialFit, times: np.ndarray
    ) -> tuple[float, int]:
        """For `deviation`: the sum of squares in V² at the times of some spans, and its count."""
        seen, sfreq = self.tokeniser(filled, spatial), spatial.sensors.sfreq
        bounds = np.ceil((times[:, 1:] - seen.origin) * SFREQ / sfreq).astype(int) - seen.first
        parts = [seen.volts[seen.electrodes.is_recorded, start:stop] for start, stop in bounds]
        return sum(float(np.square(part).sum()) for part in parts), sum(part.size for part in parts)


class _Part(NamedTuple):
    """A window whose output will correct some samples of a segment."""

    window: RepairWindow
    centred: np.ndarray  # what the window held before its tokens were dropped, in volts
    scale: np.ndarray
    gains: np.ndarray | None  # (n_bands, n_rows, n_rows)


@dataclass(frozen=True, eq=False)
class Correction:
    """What a segment keeps while the network runs."""

    model: str
    segment: Segment
    bands: Bands
    rows: np.ndarray  # the electrodes that may change
    weight: np.ndarray  # (n_rows, n_times), the share of ZUNA's change that each sample takes
    to_channels: np.ndarray  # (n_rebuilt_channels, n_rows)
    parts: list[_Part]

    def change(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Return the volts to add to the segment's rebuilt channels, at the recording's own rate.

        It is the network's output less its input, so the reference and the offsets cancel out.
        """
        require_finite(outputs, self.model)
        change, segment, step = np.zeros_like(self.weight), self.segment, SFREQ / self.bands.sfreq
        for part, output in zip(self.parts, outputs, strict=True):
            placement, start, share = part.window
            rows = output.reshape(-1, placement.length)[self.rows]
            difference = _join_tokens(recipes.volts(rows, part.scale) - part.centred)
            if part.gains is not None:
                difference = _scale_bands(difference, part.gains, self.bands)
            first = (start - segment.extent[0]) * step - placement.onset
            columns = slice(start - segment.start, start - segment.start + len(share))
            change[:, columns] += share * recipes.resample(difference, first, step, len(share))
        return self.to_channels @ (change * self.weight)


def _join_tokens(window: np.ndarray) -> np.ndarray:
    """Take out the jumps between tokens, whose samples the network writes apart from each other.

    A jump is what the step at a boundary has over the mean of the two steps beside it. Each side
    moves half of the way, along a ramp.
    """
    tokens = window.reshape(len(window), -1, TOKEN).copy()
    before, after = tokens[:, :-1], tokens[:, 1:]
    beside = (before[..., -1] - before[..., -2] + after[..., 1] - after[..., 0]) / 2
    half_jumps = (after[..., 0] - before[..., -1] - beside)[..., None] / 2
    ramp = np.linspace(1, 0, JOIN_SAMPLES, endpoint=False) - 1 / (2 * JOIN_SAMPLES)
    before[..., -JOIN_SAMPLES:] += half_jumps * ramp[::-1]
    after[..., :JOIN_SAMPLES] -= half_jumps * ramp
    return tokens.reshape(window.shape)


def _scale_bands(window: np.ndarray, gains: np.ndarray, bands: Bands) -> np.ndarray:
    """Apply a matrix in each band to [rows, samples] at 256 Hz. The DCT mirrors its two ends."""
    spectra = fft.dct(window)
    hertz = np.arange(window.shape[1]) * SFREQ / (2 * window.shape[1])
    band = np.searchsorted(bands.hertz - bands.spacing / 2, hertz, "right") - 1
    for number, matrix in enumerate(gains):
        spectra[:, band == number] = matrix @ spectra[:, band == number]
    return fft.idct(spectra)
