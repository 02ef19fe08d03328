"""The self-check: hide good cells that are like the marked ones, and score their repair."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy
from scipy import fft, spatial

from nasion import spans
from nasion.datasets import cells_in
from nasion.dsp import Segment, Signal, read_blocks, sample_at
from nasion.jobs.kind import Crew
from nasion.jobs.repair.work import RepairWork
from nasion.jobs.survey import Survey
from nasion.jobs.workspace import Workspace
from nasion.models import BASELINES, Model, Scalp
from nasion.options import RepairOptions
from nasion.summary import BANDS, BandScore, Check, Score
from nasion.zuna.recipes import WINDOW_SECONDS

REFIT_SECONDS = 50  # at least, of the sample; more changes a score little
# Windows. A whole channel's score varies with the channel, far more than with time.
FOR_WHOLE, FOR_MANY, MANY = 6, 3, 4
BAND = (0.5, 45)
HERTZ = np.array([BAND, *BANDS.values()])
GLITCH = 10  # times a window's usual swing. One such window would outweigh all the others.
# One trial each. A mirror image keeps a cluster's shape and is seldom its neighbour.
MIRRORS = np.array([[-1, 1, 1], [1, -1, 1], [-1, -1, 1]])


class Trial(NamedTuple):
    signal: Signal  # with the hidden cells marked
    scalp: Scalp  # fitted without them
    segments: list[Segment]  # of one window each
    hidden: np.ndarray  # aligned spans


def self_check(
    survey: Survey,
    options: RepairOptions,
    models: list[Model],
    marks: np.ndarray,
    rebuilt: np.ndarray | None,
    crew: Crew,
) -> Check | None:
    """Score `models` beside the baselines. A network's check is no longer than its own work."""
    if not survey.scalp.kriging.learnt:
        return None
    crew.announce("check")
    windows = min(model.check_windows for model in models)
    if rebuilt is not None and any(model.checkpoint for model in models):
        samples = np.diff(spans.merge(rebuilt * [0, 1, 1])[:, 1:]).sum()
        windows = min(windows, int(np.ceil(samples / survey.sensors.sfreq / WINDOW_SECONDS)))
    models = list({model.name: model for model in [*BASELINES, *models]}.values())
    trials = crew.call("check", make_trials, survey, marks, windows)
    crew.store(
        {
            series(number, index): RepairWork.of(signal, scalp, segments, model, options).as_trial()
            for number, (signal, scalp, segments, _) in enumerate(trials)
            for index, model in enumerate(models)
        }
    )
    names = [model.name for model in models]
    return crew.call("check", score, survey, trials, names, crew.workspace)


def _mostly_marked(survey: Survey, marks: np.ndarray) -> list[int]:
    """Return the rows that are marked too much to be tested themselves."""
    lengths = np.bincount(marks[:, 0], marks[:, 2] - marks[:, 1], len(survey.sensors.names))
    nearly = np.flatnonzero(lengths >= 0.9 * np.diff(survey.pieces).sum())
    return sorted({*survey.signal.bad_rows, *nearly.tolist()})


def make_trials(survey: Survey, marks: np.ndarray, windows: int) -> list[Trial]:
    """Plan up to three trials over `windows` windows in all. With no marks, hide one channel."""
    sample = read_blocks(survey.signal, survey.blocks, survey.rejected)
    whole = _mostly_marked(survey, marks)
    partial = marks[~np.isin(marks[:, 0], whole)]
    if not len(partial):
        windows = min(windows, FOR_MANY if len(whole) >= MANY else FOR_WHOLE)
    slots = _cleanest_slots(survey, sample, windows)
    suspects = [suspect.row for suspect in survey.suspects]
    good = np.setdiff1d(np.flatnonzero(survey.scalp.kriging.trusted), whole + suspects)
    uses = np.zeros(len(survey.sensors.names))
    sampled = sum(block.stop - block.start for block in survey.blocks) / survey.sensors.sfreq
    fitted = survey.blocks[:: max(1, int(sampled / REFIT_SECONDS))]
    # What an earlier repair made is a sum of the channels to be hidden, and would give them away.
    measured = survey.signal.marking(
        [], spans.shift(survey.signal.unmeasured, -survey.signal.delays)
    )
    copied = [_spans_like(partial, (at + 0.5) / len(slots), slot) for at, slot in enumerate(slots)]
    kriging = survey.scalp.kriging
    if len(partial):  # or it would have learnt from the very cells that it is to predict
        hiding = measured.marking([], spans.merge(*copied))
        kriging = kriging.refit(read_blocks(hiding, fitted, survey.rejected))
    trials = []
    for number, mirror in enumerate(MIRRORS[: len(slots)]):
        chosen = slots[number :: len(MIRRORS)]
        like = whole if whole or len(partial) else good[:1].tolist()
        rows = _stand_ins(survey, like, good, mirror, uses)
        uses[rows] += 1
        hidden = spans.merge(
            spans.on_rows(rows, [(slot.start, slot.stop) for slot in chosen]),
            *copied[number :: len(MIRRORS)],
        )
        scalp = survey.scalp._replace(kriging=kriging.without(rows))
        trials.append(Trial(measured.marking(rows, hidden), scalp, chosen, hidden))
    return trials


def series(trial: int, model: int) -> str:
    return f"check-{trial}-{model}"


def score(
    survey: Survey, trials: Sequence[Trial], models: Sequence[str], workspace: Workspace
) -> Check | None:
    """Compare each model's stored trial segments with what was recorded."""
    # By hidden channel, sums of squares in each of HERTZ: each model's error, each model's
    # signal, and the true signal.
    shape = len(HERTZ), 2 * len(models) + 1
    sums: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(shape))
    counts: dict[tuple[int, int], int] = defaultdict(int)
    for number, trial in enumerate(trials):
        for index, slot in enumerate(trial.segments):
            truth = survey.signal.read(slot.piece, slot.start, slot.stop)
            hidden = spans.to_mask(spans.shift(trial.hidden, -slot.start), truth.shape)
            known = np.isfinite(truth).all(axis=1)
            rows = np.flatnonzero(hidden.any(axis=1) & known)
            visible = known & survey.scalp.kriging.trusted & ~hidden.any(axis=1)
            if not len(rows):
                continue
            true, unseen = truth[rows], hidden[rows]
            # A cell that a model leaves alone scores as a guess.
            guess = np.where(unseen, true.mean(axis=1, keepdims=True), true)
            stored = (workspace.load(series(number, at), index) for at in range(len(models)))
            errors = [_repaired(survey, slot, rows, guess, batch) - true for batch in stored]
            referenced = true - truth.mean(
                axis=0, where=(visible if visible.any() else known)[:, None]
            )
            for row, signals, cells in zip(
                rows.tolist(), np.stack([*errors, referenced], axis=1), unseen, strict=True
            ):
                sums[number, row] += _squares_in_bands(signals, cells, survey.sensors.sfreq)
                counts[number, row] += cells.sum()
    if not sums:
        return None
    squares, lengths = np.array(list(sums.values())) + np.finfo(float).tiny, list(counts.values())
    ratios = np.exp(np.mean(np.log(squares) - np.log(squares[..., -1:]), axis=0).clip(-30, 30))
    nmse, power = np.split(ratios[:, :-1].T, 2)  # each [models, HERTZ]
    return Check(
        windows=sum(len(trial.segments) for trial in trials),
        channels=[survey.sensors.names[row] for row in sorted({row for _, row in sums})],
        scores={
            name: Score(
                nmse=nmse[index, 0],
                uv=1e6 * np.exp(np.log(squares[:, 0, index] / lengths).mean() / 2),
                bands=dict(
                    zip(BANDS, map(BandScore, nmse[index, 1:], power[index, 1:]), strict=True)
                ),
            )
            for index, name in enumerate(models)
        },
    )


def _cleanest_slots(survey: Survey, sample: list[np.ndarray], count: int) -> list[Segment]:
    sfreq = survey.sensors.sfreq
    finite: dict[Segment, int] = defaultdict(int)
    swings: dict[Segment, float] = defaultdict(float)
    for block, data in zip(survey.blocks, sample, strict=True):
        extent = survey.signal.extent(block.piece)
        slot = int((block.start - extent[0]) / sfreq / WINDOW_SECONDS)
        while (start := sample_at(extent, slot * WINDOW_SECONDS, sfreq)) < block.stop:
            slot += 1
            stop = sample_at(extent, slot * WINDOW_SECONDS, sfreq)
            inside = data[:, max(0, start - block.start) : max(0, stop - block.start)]
            key = Segment(block.piece, extent, start, stop)
            finite[key] += int(np.isfinite(inside).sum())
            swing = np.fmax.reduce(inside, 1, initial=-np.inf) - np.fmin.reduce(
                inside, 1, initial=np.inf
            )
            swings[key] = max(swings[key], swing[survey.scalp.kriging.trusted].max(initial=0))
    usual = np.median([swing for swing in swings.values() if swing > 0] or 0)
    finite = {key: cells for key, cells in finite.items() if swings[key] <= GLITCH * usual}
    count = min(count, len(finite))
    least = 0.99 * sorted(finite.values())[-count]
    clean = [slot for slot, cells in finite.items() if cells >= least]
    return [clean[int((index + 0.5) * len(clean) / count)] for index in range(count)]


def _stand_ins(
    survey: Survey, like: list[int], good: np.ndarray, mirror: np.ndarray, uses: np.ndarray
) -> list[int]:
    """Match each of `like` to a good channel near its mirror image. Half stay visible."""
    positions = survey.sensors.positions - survey.sensors.origin
    distance = spatial.distance.cdist(positions[like] * mirror, positions[good])
    targets, chosen = scipy.optimize.linear_sum_assignment(distance + 0.05 * uses[good])
    nearest_first = np.argsort(distance[targets, chosen], kind="stable")
    return good[chosen[nearest_first[: len(good) // 2]]].tolist()


def _spans_like(partial: np.ndarray, share: float, slot: Segment) -> np.ndarray:
    """Copy the span of that rank by length, on all channels marked with it, into `slot`."""
    if not len(partial):
        return partial
    _, start, stop = partial[np.argsort(partial[:, 2] - partial[:, 1])[int(share * len(partial))]]
    middle = (start + stop) // 2
    rows = spans.clip(partial, middle, middle + 1)[:, 0]
    spare = max(0, slot.stop - slot.start - (stop - start))
    return spans.on_rows(rows, [(slot.start + spare // 2, slot.stop - (spare + 1) // 2)])


def _repaired(
    survey: Survey, slot: Segment, rows: np.ndarray, guess: np.ndarray, stored: pa.RecordBatch
) -> np.ndarray:
    repaired = guess.copy()
    for row, first, samples in cells_in(stored, *slot.piece):
        start = first - survey.signal.delays[row] - slot.start
        repaired[rows == row, start : start + len(samples)] = samples
    return repaired


def _squares_in_bands(signals: np.ndarray, hidden: np.ndarray, sfreq: float) -> np.ndarray:
    """From each model's error and the true signal to [HERTZ, errors + models' signals + truth]."""
    length = signals.shape[1]
    ramp = np.arange(length) - (length - 1) / 2
    signals = signals - np.outer(signals @ ramp / max(ramp @ ramp, 1), ramp)
    missed, true = np.split(fft.dct(signals, norm="ortho"), [-1])
    waves = np.vstack([missed, missed + true, true])
    frequencies = np.arange(length) * sfreq / (2 * length)
    passed = (frequencies >= HERTZ[:, :1]) & (frequencies <= HERTZ[:, 1:])
    if hidden.all():  # the transform keeps sums of squares
        return passed @ np.square(waves.T)
    return np.square(fft.idct(waves * passed[:, None], norm="ortho")[..., hidden]).sum(axis=2)
