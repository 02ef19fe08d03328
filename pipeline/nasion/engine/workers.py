"""Who runs the stages. `LocalWorkers` uses threads of this process; the cluster uses actors."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from nasion.engine.infer import Sampling, infer
from nasion.jobs.finish import finish
from nasion.jobs.prepare import AnyPlan, Draft, prepare
from nasion.jobs.workspace import Workspace
from nasion.models.registry import Model
from nasion.options import Options, Precision, RepairOptions

if TYPE_CHECKING:
    from nasion.zuna.runner import Runner

T = TypeVar("T")


class Canceled(Exception):
    """The job was told to stop."""


class WorkerLost(Exception):
    """An actor, its node or its result went away. The call may be made again."""


class Task(NamedTuple):
    """One segment of a plan, and where it is stored."""

    workspace: Workspace
    series: str
    number: int


class Workers(Protocol):
    """One job's access to computing. Each call blocks, and `depth` segments may be in flight."""

    @property
    def depth(self) -> int: ...

    def load(self, model: Model, precision: Precision) -> Model:
        """Make sure that the model can run, and return it with its precision settled."""

    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T: ...

    def run_segment(self, plan: AnyPlan, task: Task) -> None: ...

    def cancel(self) -> None:
        """Make the calls in flight, and all later ones, raise Canceled soon."""


def begin(plan: AnyPlan, task: Task) -> tuple[int, pa.RecordBatch | None, Draft | None]:
    """Prepare a segment. Return its number of tokens for the model: with none, it is stored."""
    epochs, draft = prepare(plan, plan.segments[task.number])
    if plan.model.checkpoint and len(epochs):
        return int(epochs["s"].to_numpy().sum()), epochs, draft
    end(plan, task, epochs, draft, [])
    return 0, None, None


def end(
    plan: AnyPlan,
    task: Task,
    epochs: pa.RecordBatch,
    draft: Draft | None,
    outputs: list[np.ndarray],
) -> None:
    batch = finish(plan, plan.segments[task.number], epochs, draft, outputs)
    task.workspace.store(task.series, task.number, batch)


def sampling_of(options: Options) -> tuple[int, Sampling | None]:
    """Return the seed and the sampler's settings."""
    if isinstance(options, RepairOptions):
        return options.seed, Sampling(options.steps, options.sampler)
    return 0, None


class LocalWorkers:
    depth = max(2, min(4, os.cpu_count() or 1))

    # The last model stays loaded, since a study calls with one model for file after file.
    _runners: dict[tuple[str | None, str], "Runner"] = {}  # noqa: RUF012
    _model_lock = threading.RLock()

    def __init__(self) -> None:
        self._canceled = threading.Event()

    def load(self, model: Model, precision: Precision) -> Model:
        from nasion.zuna.runner import resolve_precision

        model = replace(model, precision=resolve_precision(precision))
        self._runner(model)
        return model

    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        self._stop_if_canceled()
        return function(*args)

    def run_segment(self, plan: AnyPlan, task: Task) -> None:
        tokens, epochs, draft = self.call("prepare", begin, plan, task)
        if tokens:
            end(plan, task, epochs, draft, self.infer(plan, epochs))

    def infer(self, plan: AnyPlan, epochs: pa.RecordBatch) -> list[np.ndarray]:
        seed, sampling = sampling_of(plan.options)
        with self._model_lock:
            return infer(
                self._runner(plan.model), [epochs], [seed], sampling, self._stop_if_canceled
            )[0]

    def cancel(self) -> None:
        self._canceled.set()

    def _stop_if_canceled(self) -> None:
        if self._canceled.is_set():
            raise Canceled

    def _runner(self, model: Model) -> "Runner":
        from nasion.zuna.runner import Runner

        assert model.checkpoint
        with self._model_lock:
            if (key := (model.sha256, model.precision)) not in self._runners:
                self._runners.clear()
                self._runners[key] = Runner(model.checkpoint, model.precision)
            return self._runners[key]
