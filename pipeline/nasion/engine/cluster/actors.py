"""What runs inside Ray's worker processes: thin shells around the stages."""

import os
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from nasion.engine.cluster.base import Ref
from nasion.engine.cluster.connection import restore_home
from nasion.engine.infer import infer
from nasion.engine.workers import Canceled, RunnerKey, Task, count_tokens, finish
from nasion.errors import StoreError
from nasion.jobs import Prepared, Sampling, Work
from nasion.store import holding_copies
from nasion.zuna.checkpoint import Checkpoint

if TYPE_CHECKING:
    from nasion.zuna.runner import Runner

WORK_KEPT = 32  # by each actor; a job has one, and its self-check six more


class SharedWork(NamedTuple):
    """Work that is put in the object store once, and read once by each actor."""

    key: str
    pickled: Ref


class Loaded(NamedTuple):
    precision: str  # as it was settled on this device
    token_budget: int


def begin(work: Work, task: Task) -> tuple[int, pa.RecordBatch | None, Any]:
    """Prepare a segment. Return its number of tokens for the model: with none, it is stored."""
    prepared = work.prepare(task.number)
    if tokens := count_tokens(work, prepared):
        return tokens, prepared.windows, prepared.draft
    end(work, task, prepared.windows, prepared.draft, [])
    return 0, None, None


def end(
    work: Work, task: Task, windows: pa.RecordBatch | None, draft: Any, outputs: list[np.ndarray]
) -> None:
    batch = finish(work, task.number, Prepared(windows, draft), outputs)
    task.workspace.save(task.series, task.number, batch)


class Actor:
    def __init__(self, label: str) -> None:
        self._label = label
        restore_home()

    def __repr__(self) -> str:
        return getattr(self, "_label", type(self).__name__)

    def ping(self) -> None:
        pass


class CpuActor(Actor):
    def __init__(self, label: str) -> None:
        super().__init__(label)
        self._kept: LRUCache[str, Work] = LRUCache(WORK_KEPT)

    def run(self, job: str | None, function: Callable[..., Any], *args: Any) -> Any:
        _log_jobs(job)
        try:
            with holding_copies():
                return function(*(self._work(x) if isinstance(x, SharedWork) else x for x in args))
        except Exception as error:
            # A reader or a writer may have put its own words round it.
            cause: BaseException | None = error
            while cause and not isinstance(cause, StoreError):
                cause = cause.__cause__ or cause.__context__
            if cause:
                raise StoreError(str(cause)) from None
            raise

    def _work(self, shared: SharedWork) -> Work:
        import ray

        if shared.key not in self._kept:
            pickled: Any = ray.get(shared.pickled)
            self._kept[shared.key] = pickle.loads(pickled)
        return self._kept[shared.key]


class ModelActor(Actor):
    def __init__(self, label: str, threads: int, gpus: int) -> None:
        super().__init__(label)
        if not gpus:  # Ray leaves the node's GPUs in sight of an actor that asked for none
            os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
        self._threads = threads
        self._runners: dict[RunnerKey, Runner] = {}

    def prove(self) -> bool:
        """Say whether its GPU is a CUDA card. One that fails its self-test is a ModelError."""
        from nasion.zuna import devices, selftest

        return devices.has_cuda_card() and bool(selftest.proven_device(gpu_declared=True))

    def load(self, checkpoint: Checkpoint, precision: str, weights: np.ndarray | None) -> Loaded:
        import torch

        from nasion.zuna.runner import Runner, resolve_precision

        torch.set_num_threads(self._threads)
        precision = resolve_precision(precision)
        if (key := (checkpoint.sha256, precision)) not in self._runners:
            runner = Runner(checkpoint, precision, weights)
            runner.warm()
            self._runners[key] = runner
        return Loaded(precision, self._runners[key].token_budget)

    def infer(
        self,
        jobs: str,
        model: RunnerKey,
        sampling: Sampling | None,
        seeds: list[int],
        *batches: pa.RecordBatch,
    ) -> tuple[Any, ...]:
        """Return the token budget, which running out of memory lowers, and each batch's outputs."""
        _log_jobs(jobs)
        runner = self._runners[model]
        outputs = infer(runner, batches, seeds, sampling, _stop_if_canceled)
        return runner.token_budget, *outputs


def _log_jobs(jobs: str | None) -> None:
    """The dashboard shows this as the call's log, and so tells whose call it is."""
    if jobs:
        print(f"job {jobs}", flush=True)


def _stop_if_canceled() -> None:
    import ray

    if ray.get_runtime_context().is_canceled():
        raise Canceled
