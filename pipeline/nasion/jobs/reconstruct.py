"""The job `reconstruct`: rebuild the marked samples, and measure how far to trust them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from nasion import limits, spans
from nasion.datasets import RepairSpans, cells_in, figures_in, found_in
from nasion.dsp import SEGMENT_STEP_SECONDS, Segment, cut_segments, segment_seconds, stack_short
from nasion.errors import ModelError
from nasion.executors import RESULT, Executor
from nasion.jobs import resume
from nasion.jobs.calibration import apply_calibration
from nasion.jobs.models import BEST, Model
from nasion.jobs.repaired import Repair, store_changes
from nasion.jobs.request import Request
from nasion.jobs.segment import SegmentRepair
from nasion.jobs.summarise import summarise_repair
from nasion.jobs.survey import Survey, fit_refiner, take_survey
from nasion.options import RepairOptions
from nasion.repair import (
    CHECK_WINDOWS,
    ErrorSums,
    Repairer,
    Trial,
    Written,
    plan_trials,
    score_trials,
)
from nasion.summary import Check, Summary
from nasion.zuna.refiner import DRAW_SEGMENT_SECONDS

#: Every self-check scores these too, to compare the job's own model with.
BASELINES = KRIGING, SPLINE = Model("kriging"), Model("spline")
#: `best` takes another model only if its error is below this share of kriging's. Less of a lead is
#: the check's noise, which would give a study's recordings different models for no gain.
CLEAR_WIN_RATIO = 0.95


def reconstruct(request: Request, executor: Executor) -> Repair:
    """Run a repair, or resume one. What it rebuilt is then in the request's workspace."""
    survey, segments, found, summary = rebuild(request, executor)
    executor.announce("write")
    executor.call("summarise", store_changes, request, survey, segments, found, summary)
    return Repair(request, summary)


def rebuild(
    request: Request, executor: Executor, scores: bool = True
) -> tuple[Survey, list[Segment], RepairSpans, Summary]:
    """Repair every segment, and sum up. Without `scores` there is no self-check."""
    options = RepairOptions.model_validate(request.options)
    models, skipped = resume.begin(request, executor)

    survey = take_survey(request, executor)
    if options.calibration:
        survey = executor.call("plan", apply_calibration, survey, request)
    if options.mode == "denoise":  # it replaces all frequencies
        survey = replace(survey, signal=replace(survey.signal, bands={}))
    if options.model == BEST:
        model, check, notes = _choose_best(models, skipped, survey, request, executor)
        survey = replace(survey, notes=[*survey.notes, *notes])
    else:
        model, check = _fitted(models[0], survey, request, executor), None
    resume.record_decisions(request.workspace, f"{model.name} {survey.digest}")

    segments = _cut(survey, model, options)
    written = Written.expect(survey.spatial, KRIGING.fill(options), survey.joint, survey.rejected)
    repair_segment = SegmentRepair.of(
        model,
        options,
        survey.repairer,
        n_recorded=survey.n_recorded,
        unfilled=spans.on_rows([0], survey.unfilled),
        joint=survey.joint,
        dropped=sorted(set(range(len(survey.sensors.names))) - set(survey.output_rows)),
        written=written if options.check and survey.spatial.has_signal_ else None,
    )
    [stored] = executor.map(request.workspace, repair_segment.work(RESULT, segments, options))
    found, error_sums = executor.call("tally", _add_up, stored)
    if len(found.marked) > limits.current().max_spans:
        executor.call("tally", _count_every_span, request)

    if scores and options.check and check is None and len(found.rebuilt):
        check = _self_check([model], found.marked, found.rebuilt, survey, request, executor)
    summary = executor.call(
        "summarise", summarise_repair, survey, options, model, found, error_sums, check
    )
    return survey, segments, found, summary


def _fitted(model: Model, survey: Survey, request: Request, executor: Executor) -> Model:
    """Tell a model's refiner about the recording, or raise a ModelError if it cannot take it."""
    if not (refiner := model.refiner):
        return model
    refiner.require_fit(len(survey.sensors.names), survey.pieces, survey.sensors.sfreq)
    return replace(model, refiner=fit_refiner(refiner, survey, request, executor))


def _choose_best(
    candidates: list[Model],
    skipped: dict[str, str],
    survey: Survey,
    request: Request,
    executor: Executor,
) -> tuple[Model, Check | None, list[str]]:
    """Return the winner of a self-check, that check, and notes on the choice."""
    models, skipped = [], dict(skipped)
    for model in candidates:
        try:
            models.append(_fitted(model, survey, request, executor))
        except ModelError as error:
            skipped[model.name] = str(error)

    notes, winner = [], KRIGING
    if not any(model.refiner for model in models):
        reasons = [f"{name}: {why}" for name, why in skipped.items()]
        notes.append(" ".join(["ZUNA took no part.", *reasons]))
    check = _self_check(models, survey.signal.spans, None, survey, request, executor)
    if check is None:
        return winner, None, ["No good samples were left to compare the models on.", *notes]
    check.skipped, errors = skipped, {name: score.nmse for name, score in check.scores.items()}
    rival = min((one for one in models if one != winner), key=lambda one: errors[one.name])
    if errors[rival.name] < CLEAR_WIN_RATIO * errors[winner.name]:
        winner, rival = rival, winner
    choice = (
        f"model=best chose {winner.name}, with an NMSE of {errors[winner.name]:.3g} in the "
        f"self-check against {errors[rival.name]:.3g} for {rival.name}."
    )
    if errors[rival.name] < errors[winner.name]:
        choice += " A near tie goes to kriging."
    return winner, check, [choice, *notes]


def _cut(survey: Survey, model: Model, options: RepairOptions) -> list[Segment]:
    signal, sfreq = survey.signal, survey.sensors.sfreq
    seconds = segment_seconds(len(survey.sensors.names), sfreq)
    if model.refiner and model.fill(options) == "draw":
        seconds = min(seconds, DRAW_SEGMENT_SECONDS)
    segments = cut_segments(signal, survey.pieces, sfreq, seconds)
    if model.refiner or options.fill == "draw":  # these two work piece by piece
        return segments
    return stack_short(segments, signal, seconds * sfreq)


def _add_up(stored: Iterable[pa.RecordBatch]) -> tuple[RepairSpans, ErrorSums]:
    """Join the segments' spans, and gather the sums behind their expected errors."""
    each, parts = [], []
    for batch in stored:
        each.append(found_in(batch))
        starts, sums = figures_in(batch)
        if sums.size:
            parts.append((starts, sums.copy()))  # a view would keep the samples in memory
    found = RepairSpans.join(each)
    return found._replace(rebuilt=spans.subtract(found.rebuilt, found.renewed)), parts


def _count_every_span(request: Request) -> None:
    """`inspect` only probes for runs of NaN. What detection marks does not count."""
    request.recording.require_few_spans(thorough=True)


def _self_check(
    models: list[Model],
    marks: np.ndarray,
    rebuilt: np.ndarray | None,
    survey: Survey,
    request: Request,
    executor: Executor,
) -> Check | None:
    """Hide good samples that are like `marks`, repair them with each model, and score the repairs.

    A refiner is slow, so its check is short, and no longer than what it has `rebuilt`.
    """
    if not survey.spatial.has_signal_:
        return None
    executor.announce("check")
    options, seconds = RepairOptions.model_validate(request.options), math.inf
    if rebuilt is not None:
        seconds = np.diff(spans.merge(rebuilt * [0, 1, 1])[:, 1:]).sum() / survey.sensors.sfreq
    allowed = [model.refiner.check_seconds(seconds) for model in models if model.refiner]
    n_segments = min([CHECK_WINDOWS, *(math.ceil(x / SEGMENT_STEP_SECONDS) for x in allowed)])
    recording = survey.signal, survey.spatial, survey.blocks, survey.rejected, survey.pieces
    trials = executor.call("check", plan_trials, *recording, marks, n_segments)

    models = list({model.name: model for model in [*BASELINES, *models]}.values())
    works = [
        SegmentRepair.of(
            replace(model, refiner=model.refiner and replace(model.refiner, in_trial=True)),
            options,
            partial(Repairer.for_trial, trial, n_pieces=len(survey.pieces)),
            n_recorded=survey.n_recorded,
        ).work(f"check-{trial_number}-{model_number}", trial.segments, options)
        for trial_number, trial in enumerate(trials)
        for model_number, model in enumerate(models)
    ]
    stored = executor.map(request.workspace, *works)
    return executor.call("check", _score, survey, trials, [x.name for x in models], stored)


def _score(
    survey: Survey, trials: list[Trial], names: list[str], stored: list[Iterable[pa.RecordBatch]]
) -> Check | None:
    """`stored` holds a series for each model of the first trial, then of the second, and so on."""
    series = iter(stored)
    repaired = [
        [
            [
                cells_in(batch, *segment.piece)
                for batch, segment in zip(next(series), trial.segments, strict=True)
            ]
            for _ in names
        ]
        for trial in trials
    ]
    return score_trials(survey.signal, survey.spatial, trials, names, repaired)
