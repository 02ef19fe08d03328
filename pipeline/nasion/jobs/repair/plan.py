"""A repair from its survey to its summary: choose the model, cut the segments, check the result."""

from dataclasses import dataclass

import numpy as np

from nasion.datasets import Found, found_in
from nasion.dsp import cut_segments, segment_seconds, stack_short
from nasion.errors import ModelError
from nasion.jobs.filling import fit_repairer, with_deviation
from nasion.jobs.kind import Crew, Header, Request
from nasion.jobs.repair.calibration import calibrated, with_calibration
from nasion.jobs.repair.check import self_check
from nasion.jobs.repair.expected import sum_by_span
from nasion.jobs.repair.summarise import summarise_repair
from nasion.jobs.repair.work import RepairWork
from nasion.jobs.repair.write import RepairOutcome
from nasion.jobs.survey import Survey, header_of, survey_job
from nasion.jobs.workspace import RESULT, Workspace
from nasion.models import Candidates, Model
from nasion.options import RepairOptions
from nasion.summary import Check
from nasion.zuna.recipes import WINDOW_SECONDS


class RepairJob:
    def header(self, request: Request, model: Model | None) -> Header:
        recording = request.recording
        header = header_of(recording, request.options)
        if model:
            model.require_fit(header.n_channels, recording.pieces, recording.sfreq)
        return with_calibration(header, request)

    def plan(self, request: Request, candidates: Candidates, crew: Crew) -> "RepairPlan":
        options = RepairOptions.model_validate(request.options)
        survey = calibrated(survey_job(request, crew), request, crew)
        models, skipped = _fitting(survey, candidates)
        survey = with_deviation(survey, models, options, crew)
        model, scores = models[0], None
        if len(candidates.models) > 1:
            scores = self_check(survey, options, models, survey.signal.spans, None, crew)
            if scores is None:
                raise ModelError("No good cells are left to compare the models on: name a model.")
            scores.skipped = skipped
            model = models[np.argmin([scores.scores[one.name].nmse for one in models])]
        sfreq = survey.sensors.sfreq
        size = segment_seconds(len(survey.sensors.names), sfreq)
        size = min(size, model.windows_per_segment * WINDOW_SECONDS)
        segments = cut_segments(survey.signal, survey.pieces, sfreq, size)
        if not model.checkpoint and options.fill != "draw":  # these two work piece by piece
            segments = stack_short(segments, survey.signal, size * sfreq)
        repairer = fit_repairer(survey, model, options)
        work = RepairWork.of(repairer, survey.scalp, segments, model, options, survey.unfilled)
        return RepairPlan(survey, options, work.as_result(options), scores)


@dataclass(frozen=True, eq=False)
class RepairPlan:
    survey: Survey
    options: RepairOptions
    work: RepairWork
    scores: Check | None  # which chose the model, for model=best

    @property
    def digest(self) -> str:
        return f"{self.work.model.name} {self.survey.digest}"

    def conclude(self, crew: Crew) -> RepairOutcome:
        survey, options, model, scores = self.survey, self.options, self.work.model, self.scores
        found = crew.call("tally", _join_found, crew.workspace, len(self.work.segments))
        if options.check and scores is None and len(found.rebuilt):
            scores = self_check(survey, options, [model], found.marked, found.rebuilt, crew)
        sums = crew.call("tally", sum_by_span, crew.workspace, len(self.work.segments), found)
        summary = crew.call(
            "summarise", summarise_repair, survey, options, model, found, sums, scores
        )
        signal = survey.signal
        bounds = [signal.own_range(one.piece, one.start, one.stop) for one in self.work.segments]
        return RepairOutcome(summary, found, np.array(bounds), signal.bad_rows, signal.spans)


def _fitting(survey: Survey, candidates: Candidates) -> Candidates:
    """Leave out the models that cannot run on this recording. A named one is an error."""
    models, skipped = [], dict(candidates.skipped)
    for model in candidates.models:
        try:
            model.require_fit(len(survey.sensors.names), survey.pieces, survey.sensors.sfreq)
            models.append(model)
        except ModelError as error:
            if len(candidates.models) == 1:
                raise
            skipped[model.name] = str(error)
    return Candidates(models, skipped)


def _join_found(workspace: Workspace, count: int) -> Found:
    each = [found_in(workspace.load(RESULT, number)) for number in range(count)]
    return Found.join(each)
