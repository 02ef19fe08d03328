"""What ZUNA needs of a recording, and how its output corrects a fill."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from nasion import spans
from nasion.dsp import Piece, Segment
from nasion.errors import ModelError
from nasion.models.base import Model, Scalp, Tokenised
from nasion.models.zuna.tokens import View
from nasion.models.zuna.windows import CONTEXT_SECONDS, Window, length_at_256, repair_windows
from nasion.repair import RepairedSegment
from nasion.zuna import filters, recipes
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import RECIPES, TOKEN, WINDOW, WINDOW_SECONDS, Recipe

TAPER_SECONDS = 0.03  # ZUNA's change fades out at a span's ends, where the fill already fits


class Part(NamedTuple):
    """The samples start:stop of a segment, and the window whose output will correct them."""

    start: int
    stop: int
    window: Window
    centred: np.ndarray  # what the window held before its tokens were dropped, in volts
    scale: np.ndarray


@dataclass(frozen=True, eq=False)
class ZunaCorrection:
    segment: Segment
    sfreq: float
    rows: np.ndarray
    weight: np.ndarray  # [rows, samples], the share of ZUNA's change that each cell takes
    parts: list[Part]

    def change(self, outputs: list[np.ndarray]) -> np.ndarray:
        """What ZUNA changed, at the recording's rate. Reference and offsets cancel out of it."""
        change, segment, step = np.zeros_like(self.weight), self.segment, SFREQ / self.sfreq
        for part, output in zip(self.parts, outputs, strict=True):
            rows = output.reshape(-1, part.window.length)[self.rows]
            difference = recipes.volts(rows, part.scale) - part.centred
            first = (part.start - segment.extent[0]) * step - part.window.onset
            columns = slice(part.start - segment.start, part.stop - segment.start)
            change[:, columns] = filters.resample(difference, first, step, part.stop - part.start)
        return change * self.weight


@dataclass(frozen=True)
class ZunaModel(Model):
    """Without a checkpoint it is only a recipe, which is all that `preprocess` needs."""

    version: str = field(kw_only=True)

    windows_per_segment = 2  # a window can take minutes on a CPU, and a crash loses the segment
    check_windows = 6

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.version]

    @property
    def needs_deviation(self) -> bool:
        return not self.recipe.per_channel

    @property
    def longest_blackout(self) -> float:
        return self.recipe.longest_gap

    def require_room(self, n_channels: int) -> None:
        if self.checkpoint and n_channels * WINDOW // TOKEN > self.checkpoint.config.max_tokens:
            raise ModelError(f"{n_channels} channels are too many for {self.name}: exclude some.")

    def require_fit(self, n_channels: int, pieces: list[Piece], sfreq: float) -> None:
        self.require_room(n_channels)
        longest = max(length_at_256(piece, sfreq) for piece in pieces)
        if longest < WINDOW and not self.recipe.any_length:
            raise ModelError(
                f"{self.name} needs {WINDOW_SECONDS} s at a stretch, and the longest here is "
                f"{longest / SFREQ:.4g} s: use zuna1.1 or kriging."
            )

    def margins(self, segment: Segment, sfreq: float) -> tuple[int, int]:
        # The last window of a piece ends at its last sample, so it can start a window earlier.
        ends_piece = segment.extent[1] - segment.stop < CONTEXT_SECONDS * sfreq
        back = WINDOW_SECONDS if ends_piece else CONTEXT_SECONDS
        before, after = (filters.reach(sfreq) + seconds + 1 for seconds in (back, CONTEXT_SECONDS))
        return math.ceil(before * sfreq), math.ceil(after * sfreq)

    def correct(
        self, scalp: Scalp, filled: RepairedSegment, wanted: np.ndarray, rebuilt: np.ndarray
    ) -> tuple[list[Tokenised], ZunaCorrection]:
        segment, sfreq, rows = filled.segment, scalp.spatial.sensors.sfreq, np.unique(rebuilt[:, 0])
        mask = spans.to_mask(spans.shift(wanted, -filled.first), filled.data.shape)[rows]
        width = 2 * round(TAPER_SECONDS * sfreq) + 1
        middle = slice(segment.start - filled.first, segment.stop - filled.first)
        weight = (2 * uniform_filter1d(mask * 1.0, width, mode="nearest") - 1)[:, middle].clip(0)
        view, windows, parts = View(self.recipe, scalp, filled), [], []
        for start, stop, window in repair_windows(self.recipe, segment, sfreq, rebuilt):
            # Padding of zeros would ask the network to fill it in.
            tokenised, centred = view.tokenise(window, "reflect")
            windows.append(tokenised)
            parts.append(Part(start, stop, window, centred[rows], tokenised.scale[rows]))
        return windows, ZunaCorrection(segment, sfreq, rows, weight, parts)

    def squares(
        self, scalp: Scalp, filled: RepairedSegment, cells: np.ndarray
    ) -> tuple[float, int]:
        view, sfreq = View(self.recipe, scalp, filled), scalp.spatial.sensors.sfreq
        bounds = np.ceil((cells[:, 1:] - view.origin) * SFREQ / sfreq).astype(int) - view.first
        parts = [view.volts[: scalp.n_recorded, start:stop] for start, stop in bounds]
        return sum(float(np.square(part).sum()) for part in parts), sum(part.size for part in parts)
