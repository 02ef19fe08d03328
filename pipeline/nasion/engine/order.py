"""The order of a job's stages, the same in this process and on a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from nasion import spans
from nasion.engine.job import Job, settle_models, settle_plan
from nasion.engine.workers import Task, Workers
from nasion.errors import ModelError
from nasion.jobs import check, segments
from nasion.jobs.batch import BatchPlan, summarise_batch, with_recipe
from nasion.jobs.plan import Plan, with_model
from nasion.jobs.prepare import AnyPlan, measure
from nasion.jobs.summarise import Found, summarise_repair, summarise_windows, tally
from nasion.jobs.workspace import RESULT
from nasion.models.registry import SPATIAL, Model
from nasion.options import RepairOptions
from nasion.summary import Check, Summary
from nasion.zuna.recipes import WINDOW_SECONDS

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[str, int, int], None]  # the stage, and segments done of their total


class Outcome(NamedTuple):
    """A job that lacks only its write stage."""

    plan: AnyPlan
    found: Found
    summary: Summary


def run(job: Job, workers: Workers, progress: Progress = lambda *_: None) -> Outcome:
    """Plan the job, store its segments and check it. Segments already stored are kept."""
    progress("plan", 0, 0)
    plan, scores = plan_job(job, workers, progress)
    total = len(plan.segments)
    tasks = [Task(job.workspace, RESULT, number) for number in range(total)]
    for waiting in _run_tasks(workers, [(plan, task) for task in tasks]):
        progress("segments", total - waiting, total)
    if isinstance(plan, BatchPlan) or not isinstance(job.options, RepairOptions):
        return Outcome(plan, {}, windows_summary(plan))
    found = workers.call("tally", tally, plan, job.workspace)
    if job.options.check and scores is None and len(found["rebuilt"]):
        progress("check", total, total)
        scores = _self_check(job, workers, plan, [plan.model], found["marked"], found["rebuilt"])
    return Outcome(plan, found, workers.call("summarise", summarise_repair, plan, found, scores))


def windows_summary(plan: AnyPlan) -> Summary:
    return summarise_batch(plan) if isinstance(plan, BatchPlan) else summarise_windows(plan)


def plan_job(job: Job, workers: Workers, progress: Progress) -> tuple[AnyPlan, Check | None]:
    """Return the complete plan and, for model=best, the scores that chose its model."""
    models, skipped = settle_models(job, workers)
    plan = workers.call("plan", settle_plan, job)
    if isinstance(plan, BatchPlan):
        return with_recipe(plan, models[0]), None
    usable = []
    for model in models:
        try:
            with_model(plan, model)
            usable.append(model)
        except ModelError as error:
            if len(models) == 1:
                raise
            skipped[model.name] = str(error)
    if scaled := [model for model in usable if model.recipe and not model.recipe.per_channel]:
        plan = replace(plan, deviation=_deviation(workers, replace(plan, model=scaled[0])))
    if len(models) == 1:
        return with_model(plan, models[0]), None
    progress("check", 0, 0)
    scores = _self_check(job, workers, plan, usable, plan.signal.spans, None)
    if scores is None:
        raise ModelError("No good cells are left to compare the models on: name a model.")
    scores.skipped = skipped
    return with_model(plan, min(usable, key=lambda model: scores.scores[model.name].nmse)), scores


def _self_check(
    job: Job,
    workers: Workers,
    plan: Plan,
    models: list[Model],
    marks: np.ndarray,
    work: np.ndarray | None,
) -> Check | None:
    """Score `models` beside the spatial ones. ZUNA's check is no longer than its `work`."""
    networks = [model for model in models if model.recipe]
    windows = check.ZUNA_WINDOWS if networks else check.WINDOWS
    if networks and work is not None:
        samples = np.diff(spans.merge(work * [0, 1, 1])[:, 1:]).sum()
        windows = min(windows, int(np.ceil(samples / plan.sensors.sfreq / WINDOW_SECONDS)))
    models = [*map(Model, SPATIAL), *networks]
    trials = workers.call("check", check.make_trials, plan, marks, windows)
    tasks = []
    for number, trial in enumerate(trials):
        for index, model in enumerate(models):
            attempt, series = replace(trial.plan, model=model), check.series(number, index)
            slots = range(len(attempt.segments))
            tasks += [(attempt, Task(job.workspace, series, slot)) for slot in slots]
    for _ in _run_tasks(workers, tasks):
        pass
    names = [model.name for model in models]
    return workers.call("check", check.score, plan, trials, names, job.workspace)


def _deviation(workers: Workers, plan: Plan) -> float:
    sfreq = plan.sensors.sfreq
    size = segments.windows_per_segment(len(plan.sensors.names), sfreq)
    cut = segments.repair_segments(plan.signal, plan.pieces, sfreq, size)
    sums = _in_flight(workers, lambda segment: workers.call("measure", measure, plan, segment), cut)
    squares, cells = np.sum(sorted(sums), axis=0)
    return float(np.sqrt(squares / max(cells, 1)))


def _run_tasks(workers: Workers, tasks: Sequence[tuple[AnyPlan, Task]]) -> Iterator[int]:
    """Run the tasks that are not stored yet, yielding how many of them remain."""
    waiting = [(p, t) for p, t in tasks if not t.workspace.path(t.series, t.number).exists()]
    yield len(waiting)
    finished = _in_flight(workers, lambda pair: workers.run_segment(*pair), waiting)
    for done, _ in enumerate(finished, start=1):
        yield len(waiting) - done


def _in_flight(workers: Workers, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Start on `items` in order, `workers.depth` at once. One failure stops all the others."""
    waiting = deque(items)
    running: set[Future[R]] = set()
    with ThreadPoolExecutor(len(waiting) or 1, thread_name_prefix="nasion-segment") as pool:
        try:
            while waiting or running:
                while waiting and len(running) < workers.depth:  # it grows as GPUs join
                    running.add(pool.submit(function, waiting.popleft()))
                done, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        except BaseException:
            workers.cancel()
            raise
