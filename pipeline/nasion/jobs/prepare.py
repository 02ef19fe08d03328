"""The prepare stage: fill a segment's marked cells and, for ZUNA, turn it into an epoch batch."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.ndimage import uniform_filter1d

from nasion import spans
from nasion.datasets.windows import epoch_schema, to_batch
from nasion.jobs import tokens
from nasion.jobs.batch import BatchPlan, prepare_batch
from nasion.jobs.plan import Plan
from nasion.jobs.segments import Segment, Window
from nasion.models import fill as filling
from nasion.options import RepairOptions
from nasion.zuna import filters
from nasion.zuna.recipes import WINDOW_SECONDS

AnyPlan: TypeAlias = Plan | BatchPlan
TAPER_SECONDS = 0.03  # ZUNA's change fades out at a span's ends, where the fill already fits


class Stretch(NamedTuple):
    """A segment with its margins, filled. Its runs count aligned samples of the recording."""

    first: int
    data: np.ndarray
    marked: np.ndarray
    bridged: np.ndarray  # the marked cells at which no channel was good
    bursts: np.ndarray


class Part(NamedTuple):
    """The samples start:stop of a draft, and the window whose output will correct them."""

    start: int
    stop: int
    window: Window
    centred: np.ndarray  # what the window held before its tokens were dropped, in volts
    scale: np.ndarray


@dataclass
class Draft:
    """A segment as the spatial model rebuilt it: what `finish` needs besides ZUNA's output."""

    rows: np.ndarray
    data: np.ndarray  # [rows, the segment's samples]
    found: dict[str, np.ndarray]  # aligned runs: rebuilt, marked, left and bursts
    weight: np.ndarray | None = None  # the share of ZUNA's change that each cell takes
    parts: list[Part] = field(default_factory=list)


def prepare(plan: AnyPlan, segment: Segment) -> tuple[pa.RecordBatch, Draft | None]:
    """Return the windows that the model must see and, for a repair, the draft to correct."""
    if isinstance(plan, BatchPlan):
        return prepare_batch(plan, segment), None
    stretch = fill(plan, segment)
    schema = epoch_schema(plan.info, plan.model.recipe)
    if not isinstance(plan.options, RepairOptions):
        view = tokens.View(plan, segment, stretch.first, stretch.data, stretch.marked)
        return to_batch([view.epoch(window).row for window in segment.windows], schema), None

    left = _left_alone(plan, stretch)
    marked = rebuilt = spans.subtract(stretch.marked, left)
    if plan.options.mode == "denoise":
        whole = [(stretch.first, stretch.first + stretch.data.shape[1])]
        rebuilt = spans.subtract(spans.on_rows(range(len(stretch.data)), whole), left)
    found = {"rebuilt": rebuilt, "marked": marked, "left": left, "bursts": stretch.bursts}
    for name, cells in found.items():
        found[name] = plan.signal.recorded(segment.piece, spans.clip(cells, *segment[2:4]))
    rows = np.unique(found["rebuilt"][:, 0])
    middle = slice(segment.start - stretch.first, segment.stop - stretch.first)
    draft = Draft(rows, stretch.data[rows, middle], found)
    if not plan.model.recipe or not len(rows):
        return to_batch([], schema), draft

    mask = spans.to_mask(spans.shift(rebuilt, -stretch.first), stretch.data.shape)[rows]
    width = 2 * round(TAPER_SECONDS * plan.sensors.sfreq) + 1
    draft.weight = (2 * uniform_filter1d(mask * 1.0, width, mode="nearest") - 1)[:, middle].clip(0)
    view = tokens.View(plan, segment, stretch.first, stretch.data, stretch.marked)
    epochs = []
    for start, stop, window in tokens.repair_windows(plan, segment, found["rebuilt"]):
        epoch = view.epoch(window)
        epochs.append(epoch.row)
        draft.parts.append(Part(start, stop, window, epoch.centred[rows], epoch.scale[rows]))
    return to_batch(epochs, schema), draft


def measure(plan: Plan, segment: Segment) -> tuple[float, int]:
    """Return the sum of squares and the number of a segment's cells, for ZUNA1's deviation."""
    stretch = fill(plan, segment)
    view = tokens.View(plan, segment, stretch.first, stretch.data, stretch.marked)
    own = spans.subtract(spans.on_rows([0], [segment[2:4]]), spans.on_rows([0], plan.rejected))
    bounds = np.ceil((own[:, 1:] - segment.extent[0]) * filters.SFREQ / plan.sensors.sfreq)
    parts = [view.volts[: plan.n_recorded, a:b] for a, b in bounds.astype(int) - view.first]
    return sum(float(np.square(part).sum()) for part in parts), sum(part.size for part in parts)


def fill(plan: Plan, segment: Segment) -> Stretch:
    """Read a segment with all that its filters look at, and fill it from the spatial model."""
    sfreq, (low, high) = plan.sensors.sfreq, segment.extent
    filler = plan.filler
    before = after = filling.margin(filler, plan.kriging)
    if plan.model.recipe:
        # The last window of a piece ends at its last sample, so it can start a window earlier.
        ends_piece = high - segment.stop < tokens.CONTEXT_SECONDS * sfreq
        back = WINDOW_SECONDS if ends_piece else tokens.CONTEXT_SECONDS
        before += math.ceil((filters.reach(sfreq) + back + 1) * sfreq)
        after += math.ceil((filters.reach(sfreq) + tokens.CONTEXT_SECONDS + 1) * sfreq)
    first, last = max(low, segment.start - before), min(high, segment.stop + after)
    data = plan.signal.read(segment.piece, first, last)
    filled = filling.fill(filler, data, first - low, plan.kriging, plan.options.detect)
    found = spans.merge(filled.rebuilt, filled.bridged), filled.bridged, filled.bursts
    return Stretch(first, filled.data, *(spans.shift(cells, first) for cells in found))


def _left_alone(plan: Plan, stretch: Stretch) -> np.ndarray:
    """Where every channel is marked, only a short gap can be filled, and only by ZUNA1.1."""
    longest = plan.model.recipe.longest_gap * plan.sensors.sfreq if plan.model.recipe else 0
    row, start, stop = stretch.bridged.T
    # An added electrode has no samples of its own to come back as.
    return stretch.bridged[(stop - start > round(longest)) & (row < plan.n_recorded)]
