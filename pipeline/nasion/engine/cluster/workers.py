"""One job's use of the fleet. Batches pass from actor to actor through the object store."""

import pickle
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from nasion.engine.cluster.actors import SharedWork, begin, end
from nasion.engine.cluster.fleet import Fleet
from nasion.engine.cluster.slots import STORE_PAUSE, CpuCall, ModelCall
from nasion.engine.cluster.turns import BATCH_SHARE, Ticket, TurnQueue
from nasion.engine.workers import Canceled, Task, WorkerLost
from nasion.errors import StoreError
from nasion.jobs import Work
from nasion.models import Model

T = TypeVar("T")
P = TypeVar("P")
TRIES = 5


class ClusterWorkers:
    """`recording` names what the calls read, where each node must fetch its own copy of it."""

    def __init__(
        self, fleet: Fleet, job: str, model: str = "", recording: str | None = None
    ) -> None:
        self._fleet, self._job, self._model, self._recording = fleet, job, model, recording
        self._canceled = threading.Event()
        self._shared: dict[str, SharedWork] = {}

    @property
    def depth(self) -> int:
        return len(self._fleet.cpu_slots) + (2 * BATCH_SHARE * self._fleet.gpus or 2)

    def load(self, model: Model, precision: str) -> Model:
        for slot in self._fleet.models_up:  # so that planning need not wait for a running batch
            if loaded := slot.loaded.get((model.sha256, precision)):
                return replace(model, precision=loaded.precision)
        call = ModelCall(replace(model, precision=precision))
        settled = self._retrying(lambda _: self._ask(self._fleet.model_queue, "load", call))
        return replace(model, precision=settled)

    def call(self, stage: str, function: Callable[..., T], *args: Any, long: bool = False) -> T:
        call = CpuCall(function, args, self._model)
        return self._retrying(lambda _: self._on_cpu(stage, call, long))

    def peek(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        """Make a short call for someone who is waiting, apart from the jobs."""
        call = CpuCall(function, args)
        queue = self._fleet.header_queue
        return self._retrying(lambda _: self._ask(queue, stage, call), outwait_store=False)

    def run_segment(self, work: Work, task: Task) -> None:
        model, shared = work.model, self._share(work)

        def attempt(again: bool) -> None:
            if again and task.workspace.has(task.series, task.number):
                return  # its actor died just after storing it
            tokens, windows, draft = self._on_cpu(
                "prepare", CpuCall(begin, (shared, task), model.name, returns=3)
            )
            if tokens:
                outputs = self._ask(
                    self._fleet.model_queue,
                    "infer",
                    ModelCall(model, windows, work.sampling, work.seed),
                    tokens=tokens,
                    mates=None if again else (model.sha256, model.precision, work.sampling),
                )
                args = shared, task, windows, draft, outputs
                self._ask(self._fleet.cpu_queue, "finish", CpuCall(end, args, model.name))

        self._retrying(attempt)

    def cancel(self) -> None:
        self._canceled.set()
        for queue in (self._fleet.cpu_queue, self._fleet.header_queue, self._fleet.model_queue):
            queue.drop_canceled()

    def _retrying(self, attempt: Callable[[bool], Any], outwait_store: bool = True) -> Any:
        deaths, again = 0, False
        while deaths < TRIES:
            try:
                return attempt(again)
            except WorkerLost:
                if self._canceled.is_set():
                    raise Canceled from None
                self._fleet.meters.retries.inc()
                deaths += 1
            except StoreError:
                if not outwait_store:
                    raise
                if self._canceled.wait(STORE_PAUSE):
                    raise Canceled from None
            again = True
        raise WorkerLost(
            f"A worker died {TRIES} times on the same part of this recording, most often for "
            "lack of memory. See the server's log, add memory, or send fewer channels."
        )

    def _on_cpu(self, stage: str, call: CpuCall, long: bool = False) -> Any:
        return self._ask(self._fleet.cpu_queue, stage, call, long=long, recording=self._recording)

    def _ask(self, queue: TurnQueue[P], stage: str, payload: P, **needs: Any) -> Any:
        ticket = Ticket(self._job, self._canceled, stage, payload, **needs)
        queue.put(ticket)
        return ticket.future.result()

    def _share(self, work: Work) -> SharedWork:
        if work.key not in self._shared:
            pickled = self._fleet.cluster.put(pickle.dumps(work))
            self._shared[work.key] = SharedWork(work.key, pickled)
        return self._shared[work.key]
