"""An `Executor` on threads of this process. NumPy and torch release the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from nasion.executors.base import Canceled, Executor, Pending, Progress, Task, Work
from nasion.executors.workspace import RESULT, Workspace
from nasion.zuna.inference import Inference, Network, infer

if TYPE_CHECKING:
    from nasion.zuna.runner import Runner

T = TypeVar("T")


class ThreadExecutor(Executor):
    #: How many segments run at once.
    threads = max(2, min(4, os.cpu_count() or 1))

    # The last job's networks stay loaded, since a study uses the same ones for file after file.
    _runners: ClassVar[dict[tuple[str, str], "Runner"]] = {}
    _network_lock = threading.RLock()

    def __init__(self, progress: Progress | None = None) -> None:
        super().__init__(progress)
        self._canceled = threading.Event()
        self._in_use: set[tuple[str, str]] = set()

    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        self._stop_if_canceled()
        return function(*args)

    def run_segments(self, tasks: list[Task]) -> Iterator[None]:
        if self.threads == 1:  # as in a study's worker. A new thread would need memory of its own.
            yield from map(self._store, tasks)
            return
        with ThreadPoolExecutor(self.threads, thread_name_prefix="nasion-segment") as pool:
            try:
                for future in as_completed([pool.submit(self._store, task) for task in tasks]):
                    yield future.result()
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self.cancel()
                raise

    def compute(self, work: Work, segment: Any) -> pa.RecordBatch:
        """Return one segment's result without storing it, for a caller that reads as it goes."""
        result = self.call("prepare", work.function, segment)
        if not isinstance(result, Pending):
            return result
        assert work.inference
        return result.finish(self.infer(work.inference, result.batch))

    def infer(self, inference: Inference, batch: pa.RecordBatch) -> list[np.ndarray]:
        with self._network_lock:
            runner = self._runner(inference.network)
            return infer(runner, [inference], [batch], self._stop_if_canceled)[0]

    def load(self, network: Network) -> Network:
        self._runner(resolved := network.resolved())
        return resolved

    def cancel(self) -> None:
        self._canceled.set()

    def _store(self, task: Task) -> None:
        workspace, work, number = task
        workspace.save(work.series, number, self.compute(work, work.segments[number]))

    def _stop_if_canceled(self) -> None:
        if self._canceled.is_set():
            raise Canceled

    def _runner(self, network: Network) -> "Runner":
        with self._network_lock:
            self._in_use.add(network.key)
            if network.key not in self._runners:
                for unused in self._runners.keys() - self._in_use:
                    del self._runners[unused]
                self._runners[network.key] = network.load()
            return self._runners[network.key]


class OnDemandExecutor(ThreadExecutor):
    """Computes each segment of a job's result only when it is read, and stores none of them."""

    def map(self, workspace: Workspace, *works: Work) -> list[Iterable[pa.RecordBatch]]:
        if [work.series for work in works] != [RESULT]:
            return super().map(workspace, *works)
        [work] = works
        return [(self.compute(work, segment) for segment in work.segments)]
