"""What runs inside Ray's worker processes. The driver's side of them is in `_ray_pools`."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from nasion.errors import StoreError
from nasion.executors.base import Canceled, Pending
from nasion.store import holding_copies
from nasion.zuna.inference import Inference, Network, batch_size, infer

if TYPE_CHECKING:
    from nasion.zuna.runner import Runner

#: How many works' functions an actor keeps. A job has one, and its self-check six more.
FUNCTIONS_KEPT = 32


class Shared(NamedTuple):
    """A large value in Ray's object store, which an actor fetches only if it does not have it."""

    key: str
    ref: Any

    def fetch(self) -> Any:
        import ray

        return ray.get(self.ref)


class Loaded(NamedTuple):
    precision: str  # "auto" is resolved for the actor's device
    token_budget: int


def prepare_segment(
    function: Callable[[Any], pa.RecordBatch | Pending], segment: Any, save: Callable[..., None]
) -> tuple[int | None, Any, Any]:
    """Store a segment, or return its tokens and the two parts of its `Pending`."""
    result = function(segment)
    if isinstance(result, Pending):
        return batch_size(result.batch), result.batch, result.finish
    save(result)
    return None, None, None


def finish_segment(
    finish: Callable[..., pa.RecordBatch], outputs: list[np.ndarray], save: Callable[..., None]
) -> None:
    save(finish(outputs))


class CpuWorker:
    def __init__(self) -> None:
        self._functions: LRUCache[str, Any] = LRUCache(FUNCTIONS_KEPT)

    def run(self, job: str | None, function: Callable[..., Any], *args: Any) -> Any:
        _log_jobs(job)
        try:
            with holding_copies():
                return function(*(self._unpack(x) if isinstance(x, Shared) else x for x in args))
        except Exception as error:
            # A reader or a writer may have wrapped the store's error in one of its own.
            cause: BaseException | None = error
            while cause and not isinstance(cause, StoreError):
                cause = cause.__cause__ or cause.__context__
            if cause:
                raise type(cause)(str(cause)) from None
            raise

    def _unpack(self, shared: Shared) -> Any:
        if shared.key not in self._functions:
            self._functions[shared.key] = pickle.loads(shared.fetch())
        return self._functions[shared.key]


class ModelWorker:
    """`weights` are the bytes of a checkpoint's file, for a node that does not have the file."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._runners: dict[tuple[str, str], Runner] = {}

    def test_gpu(self) -> bool:
        """Say whether its GPU is a CUDA card. One that fails its self-test is a ModelError."""
        from nasion.zuna import devices, selftest

        if is_cuda := devices.has_cuda_card():
            selftest.proven_device(gpu_declared=True)
        return is_cuda

    def load(self, network: Network, weights: Shared | None) -> Loaded:
        runner = self._runner(network, weights)
        return Loaded(runner.precision, runner.token_budget)

    def infer(
        self, jobs: str, inferences: list[Inference], weights: Shared | None, *batches: Any
    ) -> tuple[Any, ...]:
        """Return the token budget, which running out of memory lowers, and each batch's outputs."""
        _log_jobs(jobs)
        runner = self._runner(inferences[0].network, weights)
        outputs = infer(runner, inferences, batches, _stop_if_canceled)
        return runner.token_budget, *outputs

    def _runner(self, network: Network, weights: Shared | None) -> "Runner":
        """Any call may be the first of its process, since Ray restarts an actor unasked."""
        import torch

        torch.set_num_threads(self._threads)
        network = network.resolved()
        if network.key not in self._runners:
            runner = network.load(weights.fetch() if weights else None)
            runner.warm()
            self._runners[network.key] = runner
        return self._runners[network.key]


def _log_jobs(jobs: str | None) -> None:
    """The dashboard shows this as the call's log, and so tells whose call it is.

    A call's name cannot hold the job's id, because Ray keeps metrics for every name for ever.
    """
    if jobs:
        print(f"job {jobs}", flush=True)


def _stop_if_canceled() -> None:
    import ray

    if ray.get_runtime_context().is_canceled():
        raise Canceled
