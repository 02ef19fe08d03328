"""The engine's `Workers`, on a `RayExecutor`."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from nasion import executors
from nasion.engine.workers import Task, count_tokens, finish
from nasion.executors.ray import RayExecutor
from nasion.jobs import Work
from nasion.models import Model
from nasion.zuna.inference import DiffusionSettings, Inference, Network


class ClusterWorkers:
    def __init__(self, executor: RayExecutor) -> None:
        self._executor, self.call, self.cancel = executor, executor.call, executor.cancel
        self._works: dict[str, executors.Work] = {}

    @property
    def depth(self) -> int:
        return self._executor._segments_in_flight()

    def load(self, model: Model, precision: str) -> Model:
        assert model.checkpoint
        network = self._executor.load(Network(model.name, model.checkpoint, precision))
        return replace(model, precision=network.precision)

    def run_segment(self, work: Work, task: Task) -> None:
        model, inference = work.model, None
        if model.checkpoint:
            diffusion = DiffusionSettings(*work.sampling) if work.sampling else None
            network = Network(model.name, model.checkpoint, model.precision)
            inference = Inference(network, diffusion, work.seed)
        new = executors.Work(task.series, partial(_run, work), range(len(work.segments)), inference)
        workspace = executors.Workspace(task.workspace.store, task.workspace.key)
        one = executors.Task(workspace, self._works.setdefault(work.key, new), task.number)
        list(self._executor.run_segments([one]))


def _run(work: Work, number: int) -> pa.RecordBatch | executors.Pending:
    prepared = work.prepare(number)
    if count_tokens(work, prepared):
        return executors.Pending(prepared.windows, partial(finish, work, number, prepared))
    return finish(work, number, prepared, [])
