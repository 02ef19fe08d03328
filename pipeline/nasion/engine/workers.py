"""Who runs the stages. `LocalWorkers` uses threads of this process; the cluster uses actors."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from nasion.engine.infer import infer
from nasion.errors import ModelError
from nasion.executors import Canceled
from nasion.jobs import Prepared, Work, Workspace
from nasion.models import Model

if TYPE_CHECKING:
    from nasion.zuna.runner import Runner

T = TypeVar("T")
RunnerKey = tuple[str | None, str]  # the weights' digest, and the precision


class Task(NamedTuple):
    """One segment of some work, and where it is stored."""

    workspace: Workspace
    series: str
    number: int


class Workers(Protocol):
    """One job's access to computing. Each call blocks, and `depth` segments may be in flight."""

    @property
    def depth(self) -> int: ...

    def load(self, model: Model, precision: str) -> Model:
        """Make sure that the model can run, and return it with its precision settled."""

    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T: ...

    def run_segment(self, work: Work, task: Task) -> None: ...

    def cancel(self) -> None:
        """Make the calls in flight, and all later ones, raise Canceled soon."""


def count_tokens(work: Work, prepared: Prepared) -> int:
    """How many tokens of a prepared segment must go through a network."""
    if work.model.checkpoint is None or prepared.windows is None:
        return 0
    return int(prepared.windows["s"].to_numpy().sum())


def finish(
    work: Work, number: int, prepared: Prepared, outputs: list[np.ndarray]
) -> pa.RecordBatch:
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(f"{work.model.name} gave values that are not finite: check its weights.")
    return work.finish(number, prepared, outputs)


class LocalWorkers:
    depth = max(2, min(4, os.cpu_count() or 1))

    # The last job's models stay loaded, since a study calls with the same for file after file.
    _runners: ClassVar[dict[RunnerKey, "Runner"]] = {}
    _model_lock = threading.RLock()

    def __init__(self) -> None:
        self._canceled = threading.Event()
        self._in_use: set[RunnerKey] = set()

    def load(self, model: Model, precision: str) -> Model:
        from nasion.zuna.runner import resolve_precision

        model = replace(model, precision=resolve_precision(precision))
        self._runner(model)
        return model

    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        self._stop_if_canceled()
        return function(*args)

    def run_segment(self, work: Work, task: Task) -> None:
        task.workspace.save(task.series, task.number, self.compute(work, task.number))

    def compute(self, work: Work, number: int) -> pa.RecordBatch:
        prepared = self.call("prepare", work.prepare, number)
        outputs = self.infer(work, prepared.windows) if count_tokens(work, prepared) else []
        return finish(work, number, prepared, outputs)

    def infer(self, work: Work, windows: pa.RecordBatch) -> list[np.ndarray]:
        with self._model_lock:
            runner = self._runner(work.model)
            return infer(runner, [windows], [work.seed], work.sampling, self._stop_if_canceled)[0]

    def cancel(self) -> None:
        self._canceled.set()

    def _stop_if_canceled(self) -> None:
        if self._canceled.is_set():
            raise Canceled

    def _runner(self, model: Model) -> "Runner":
        from nasion.zuna.runner import Runner

        assert model.checkpoint
        with self._model_lock:
            self._in_use.add(key := (model.sha256, model.precision))
            if key not in self._runners:
                for other in self._runners.keys() - self._in_use:
                    del self._runners[other]
                self._runners[key] = Runner(model.checkpoint, model.precision)
            return self._runners[key]
