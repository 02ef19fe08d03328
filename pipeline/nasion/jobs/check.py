"""The self-check: hide good cells that are like the marked ones, and score their repair."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft, optimize, signal, spatial, stats

from nasion import spans
from nasion.datasets.cells import cells_in
from nasion.jobs import segments
from nasion.jobs.plan import Plan
from nasion.jobs.segments import Segment
from nasion.jobs.workspace import Workspace
from nasion.sampling import read_blocks
from nasion.summary import Check, Score
from nasion.zuna.recipes import WINDOW_SECONDS

WINDOWS = 12
ZUNA_WINDOWS = 6
REFIT_SECONDS = 50  # at least, of the sample; more changes a score little
BAND = (0.5, 45)
GLITCH = 10  # times a window's usual swing. One such window would outweigh all the others.
# One trial each. A mirror image keeps a cluster's shape and is seldom its neighbour.
MIRRORS = np.array([[-1, 1, 1], [1, -1, 1], [-1, -1, 1]])


class Trial(NamedTuple):
    plan: Plan  # with the hidden cells marked, kriging refitted and one segment a window
    hidden: np.ndarray  # aligned runs


def whole_rows(plan: Plan, marks: np.ndarray) -> list[int]:
    """Return the rows that are marked throughout, or as good as."""
    lengths = np.bincount(marks[:, 0], marks[:, 2] - marks[:, 1], len(plan.sensors.names))
    nearly = np.flatnonzero(lengths >= 0.9 * np.diff(plan.pieces).sum())
    return sorted({*plan.signal.bad_rows, *nearly.tolist()})


def make_trials(plan: Plan, marks: np.ndarray, windows: int) -> list[Trial]:
    """Plan up to three trials over `windows` windows in all. With no marks, hide one channel."""
    sample = read_blocks(plan.signal, plan.blocks, plan.rejected)
    slots = _cleanest_slots(plan, sample, windows)
    whole = whole_rows(plan, marks)
    marked_spans = marks[~np.isin(marks[:, 0], whole)]
    suspects = [suspect.row for suspect in plan.suspects]
    good = np.setdiff1d(np.flatnonzero(plan.kriging.trusted), whole + suspects)
    uses = np.zeros(len(plan.sensors.names))
    sampled = sum(block.stop - block.start for block in plan.blocks) / plan.sensors.sfreq
    fitted = plan.blocks[:: max(1, int(sampled / REFIT_SECONDS))]
    trials = []
    for number, mirror in enumerate(MIRRORS[: len(slots)]):
        chosen = slots[number :: len(MIRRORS)]
        like = whole if whole or len(marked_spans) else good[:1].tolist()
        rows = _stand_ins(plan, like, good, mirror, uses)
        uses[rows] += 1
        shares = (np.arange(len(slots))[number :: len(MIRRORS)] + 0.5) / len(slots)
        hidden = spans.merge(
            spans.on_rows(rows, [(slot.start, slot.stop) for slot in chosen]),
            *(
                _spans_like(marked_spans, share, slot)
                for share, slot in zip(shares, chosen, strict=True)
            ),
        )
        hiding = plan.signal.marking(rows, hidden)
        kriging = plan.kriging.refit(read_blocks(hiding, fitted, plan.rejected))
        trials.append(Trial(replace(plan, signal=hiding, kriging=kriging, segments=chosen), hidden))
    return trials


def series(trial: int, model: int) -> str:
    return f"check-{trial}-{model}"


def score(
    plan: Plan, trials: Sequence[Trial], models: Sequence[str], workspace: Workspace
) -> Check | None:
    """Compare each model's stored trial segments with what was recorded."""
    # Squared error of each model, the signal's power and the number of cells, by hidden channel.
    sums: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(len(models) + 2))
    for number, trial in enumerate(trials):
        for index, slot in enumerate(trial.plan.segments):
            truth = plan.signal.read(slot.piece, slot.start, slot.stop)
            hidden = spans.to_mask(spans.shift(trial.hidden, -slot.start), truth.shape)
            known = np.isfinite(truth).all(axis=1)
            rows = np.flatnonzero(hidden.any(axis=1) & known)
            visible = known & plan.kriging.trusted & ~hidden.any(axis=1)
            if not len(rows):
                continue
            # A cell that a model leaves alone scores as a guess.
            guess = np.where(hidden, truth.mean(axis=1, keepdims=True), truth)
            errors = [
                _repaired(plan, slot, guess, workspace, series(number, model), index) - truth
                for model in range(len(models))
            ]
            referenced = truth - truth[visible if visible.any() else known].mean(axis=0)
            for row in rows.tolist():
                filtered = _in_band(np.array([x[row] for x in (*errors, referenced)]), plan)
                powers = np.square(filtered[:, hidden[row]]).sum(axis=1)
                sums[number, row] += [*powers, hidden[row].sum()]
    if not sums:
        return None
    *squared_errors, power, cells = np.array(list(sums.values())).T + np.finfo(float).tiny
    return Check(
        windows=sum(len(trial.plan.segments) for trial in trials),
        channels=[plan.sensors.names[row] for row in sorted({row for _, row in sums})],
        scores={
            name: Score(
                nmse=np.exp(np.mean(np.log(error) - np.log(power)).clip(-30, 30)),
                uv=1e6 * stats.gmean(error / cells) ** 0.5,
            )
            for name, error in zip(models, squared_errors, strict=True)
        },
    )


def _cleanest_slots(plan: Plan, sample: list[np.ndarray], count: int) -> list[Segment]:
    sfreq = plan.sensors.sfreq
    finite: dict[Segment, int] = defaultdict(int)
    swings: dict[Segment, float] = defaultdict(float)
    for block, data in zip(plan.blocks, sample, strict=True):
        extent = plan.signal.extent(block.piece)
        slot = int((block.start - extent[0]) / sfreq / WINDOW_SECONDS)
        while (start := segments.slot_start(extent, slot, sfreq)) < block.stop:
            slot += 1
            stop = segments.slot_start(extent, slot, sfreq)
            inside = data[:, max(0, start - block.start) : max(0, stop - block.start)]
            key = Segment(block.piece, extent, start, stop)
            finite[key] += int(np.isfinite(inside).sum())
            swing = np.fmax.reduce(inside, 1, initial=-np.inf) - np.fmin.reduce(
                inside, 1, initial=np.inf
            )
            swings[key] = max(swings[key], swing[plan.kriging.trusted].max(initial=0))
    usual = np.median([swing for swing in swings.values() if swing > 0] or 0)
    finite = {key: cells for key, cells in finite.items() if swings[key] <= GLITCH * usual}
    count = min(count, len(finite))
    least = 0.99 * sorted(finite.values())[-count]
    clean = [slot for slot, cells in finite.items() if cells >= least]
    return [clean[int((index + 0.5) * len(clean) / count)] for index in range(count)]


def _stand_ins(
    plan: Plan, like: list[int], good: np.ndarray, mirror: np.ndarray, uses: np.ndarray
) -> list[int]:
    """Match each of `like` to a good channel near its mirror image. Half stay visible."""
    positions = plan.sensors.positions - plan.sensors.origin
    distance = spatial.distance.cdist(positions[like] * mirror, positions[good])
    targets, chosen = optimize.linear_sum_assignment(distance + 0.05 * uses[good])
    nearest_first = np.argsort(distance[targets, chosen], kind="stable")
    return good[chosen[nearest_first[: len(good) // 2]]].tolist()


def _spans_like(marked_spans: np.ndarray, share: float, slot: Segment) -> np.ndarray:
    """Copy the span of that rank by length, on all channels marked with it, into `slot`."""
    if not len(marked_spans):
        return marked_spans
    _, start, stop = marked_spans[
        np.argsort(marked_spans[:, 2] - marked_spans[:, 1])[int(share * len(marked_spans))]
    ]
    middle = (start + stop) // 2
    rows = spans.clip(marked_spans, middle, middle + 1)[:, 0]
    spare = max(0, slot.stop - slot.start - (stop - start))
    return spans.on_rows(rows, [(slot.start + spare // 2, slot.stop - (spare + 1) // 2)])


def _repaired(
    plan: Plan, slot: Segment, guess: np.ndarray, workspace: Workspace, name: str, index: int
) -> np.ndarray:
    repaired = guess.copy()
    for row, first, samples in cells_in(workspace.load(name, index), *slot.piece):
        start = first - plan.signal.delays[row] - slot.start
        repaired[row, start : start + len(samples)] = samples
    return repaired


def _in_band(data: np.ndarray, plan: Plan) -> np.ndarray:
    frequencies = np.arange(data.shape[1]) * plan.sensors.sfreq / (2 * data.shape[1])
    return fft.idct(
        fft.dct(signal.detrend(data)) * ((frequencies >= BAND[0]) & (frequencies <= BAND[1]))
    )
