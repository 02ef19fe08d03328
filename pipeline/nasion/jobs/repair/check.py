"""Run the self-check's trials as more segments of a job."""

from collections.abc import Sequence

import numpy as np

from nasion import spans
from nasion.datasets import cells_in
from nasion.jobs.kind import Crew
from nasion.jobs.repair.work import RepairWork
from nasion.jobs.survey import Survey
from nasion.jobs.workspace import Workspace
from nasion.models import BASELINES, Model
from nasion.options import RepairOptions
from nasion.repair import Repairer, Trial, plan_trials, score_trials
from nasion.summary import Check
from nasion.zuna.recipes import WINDOW_SECONDS


def self_check(
    survey: Survey,
    options: RepairOptions,
    models: list[Model],
    marks: np.ndarray,
    rebuilt: np.ndarray | None,
    crew: Crew,
) -> Check | None:
    """Score `models` beside the baselines. A network's check is no longer than its own work."""
    spatial = survey.scalp.spatial
    if not spatial.has_signal_:
        return None
    crew.announce("check")
    windows = min(model.check_windows for model in models)
    if rebuilt is not None and any(model.checkpoint for model in models):
        samples = np.diff(spans.merge(rebuilt * [0, 1, 1])[:, 1:]).sum()
        windows = min(windows, int(np.ceil(samples / survey.sensors.sfreq / WINDOW_SECONDS)))
    models = list({model.name: model for model in [*BASELINES, *models]}.values())
    sample = survey.blocks, survey.rejected, survey.pieces
    trials = crew.call("check", plan_trials, survey.signal, spatial, *sample, marks, windows)
    crew.store(
        {
            series(number, index): RepairWork.of(
                Repairer.for_trial(trial, model.interpolator, options.fill, len(survey.pieces)),
                survey.scalp._replace(spatial=trial.spatial),
                trial.segments,
                model,
                options,
            )
            for number, trial in enumerate(trials)
            for index, model in enumerate(models)
        }
    )
    names = [model.name for model in models]
    return crew.call("check", score, survey, trials, names, crew.workspace)


def series(trial: int, model: int) -> str:
    return f"check-{trial}-{model}"


def score(
    survey: Survey, trials: Sequence[Trial], models: Sequence[str], workspace: Workspace
) -> Check | None:
    repaired = [
        [
            [
                cells_in(workspace.load(series(number, model), index), *segment.piece)
                for index, segment in enumerate(trial.segments)
            ]
            for model in range(len(models))
        ]
        for number, trial in enumerate(trials)
    ]
    return score_trials(survey.signal, survey.scalp.spatial, trials, models, repaired)
