"""A slot is a thread that keeps one actor alive and feeds it from a queue."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nasion.engine.cluster.actors import CpuActor, Loaded, ModelActor
from nasion.engine.cluster.base import ActorHandle, Cluster, Ref
from nasion.engine.cluster.meters import Meters
from nasion.engine.cluster.turns import Ticket, TurnQueue
from nasion.engine.workers import Canceled, RunnerKey, WorkerLost
from nasion.errors import InputError
from nasion.jobs import Sampling
from nasion.models import Model

logger = logging.getLogger(__name__)

P = TypeVar("P")
POLL = 0.2  # seconds between looks at whether a slot is retired, or its call canceled
CANCEL_GRACE = 2  # seconds that a canceled CPU call may take before its actor is replaced
RESTART_PAUSE = 5  # seconds after an actor could not start
_serial = itertools.count(1)


class CpuCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    model: str = ""  # to name the call by
    returns: int = 1  # the values after the first stay in the object store


class ModelCall(NamedTuple):
    model: Model
    windows: Ref | None = None  # with none, the model is only loaded
    sampling: Sampling | None = None
    seed: int = 0


class Slot(threading.Thread, Generic[P]):
    kind: str
    actor: ActorHandle

    def __init__(
        self, name: str, cluster: Cluster, node: str | None, queue: TurnQueue[P], meters: Meters
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.cluster, self.node, self.queue, self.meters = cluster, node, queue, meters
        self.takes_long = True
        self.up = threading.Event()
        self.retired = threading.Event()

    def run(self) -> None:
        while not self.retired.is_set():
            try:
                self._live()
            except WorkerLost:
                self.retired.wait(POLL)
            except Exception:
                logger.exception("The actor %s could not start.", self.name)
                self.retired.wait(RESTART_PAUSE)

    def create(self, name: str) -> ActorHandle:
        raise NotImplementedError

    def serve(self, batch: list[Ticket[P]]) -> list[Any]:
        """Return a result for each ticket of `batch`, which this may lengthen."""
        raise NotImplementedError

    def abandon(self, ref: Ref, seconds: float) -> None:
        """Called again and again while a call runs on that nobody wants any more."""
        raise NotImplementedError

    def wait(self, ref: Ref, batch: list[Ticket[P]]) -> Any:
        wanted_at = time.monotonic()
        while not self.cluster.done(ref, POLL):
            if self.retired.is_set():
                raise WorkerLost
            if batch and all(ticket.canceled.is_set() for ticket in batch):
                self.abandon(ref, time.monotonic() - wanted_at)
            else:
                wanted_at = time.monotonic()
        return self.cluster.get(ref)

    def _live(self) -> None:
        """Serve with one actor until it dies."""
        self.actor = self.create(f"{self.name} #{next(_serial)}")
        try:
            self._ping()
            self.up.set()
            with self.meters.actors.labels(self.kind).track_inprogress():
                while not self.retired.is_set():
                    if ticket := self.queue.take(POLL, lambda t: self.takes_long or not t.long):
                        self._handle(ticket)
        finally:
            self.up.clear()
            self.actor.kill()

    def _handle(self, ticket: Ticket[P]) -> None:
        try:
            self._ping()
        except WorkerLost:  # it died while idle, through no fault of this ticket
            self.queue.put(ticket, front=True)
            raise
        batch = [ticket]
        try:
            with self.meters.stage_seconds.labels(ticket.stage).time():
                results = self.serve(batch)
        except Exception as error:
            for member in batch:  # whose fault a shared batch was shows when each is retried alone
                member.future.set_exception(error if len(batch) == 1 else WorkerLost())
            if isinstance(error, WorkerLost):
                raise
        else:
            for member, result in zip(batch, results, strict=True):
                member.future.set_result(result)

    def _ping(self) -> None:
        self.wait(self.actor.call("ping", name=None)[0], [])


class CpuSlot(Slot[CpuCall]):
    kind = "cpu"

    def create(self, name: str) -> ActorHandle:
        return self.cluster.start(CpuActor, self.name, name=name, node=self.node)

    def serve(self, batch: list[Ticket[CpuCall]]) -> list[Any]:
        [ticket] = batch
        call = ticket.payload
        name = " ".join(filter(None, [ticket.stage, call.model, ticket.job[:8]]))
        first, *rest = self.actor.call(
            "run", call.function, *call.args, name=name, returns=call.returns
        )
        value = self.wait(first, batch)
        return [(value, *rest) if rest else value]

    def abandon(self, ref: Ref, seconds: float) -> None:
        if seconds > CANCEL_GRACE:
            self.actor.kill()


class ModelSlot(Slot[ModelCall]):
    kind = "model"
    gpus = 0
    threads = 1

    def create(self, name: str) -> ActorHandle:
        self.loaded: dict[RunnerKey, Loaded] = {}
        return self.cluster.start(
            ModelActor, self.name, self.threads, name=name, node=self.node, gpus=self.gpus
        )

    def serve(self, batch: list[Ticket[ModelCall]]) -> list[Any]:
        call = batch[0].payload
        model = call.model
        precision, budget = self._load(model)
        if call.windows is None:
            return [precision]
        batch[:] = self.queue.fill_batch(batch[0], budget)
        jobs = sorted({ticket.job[:8] for ticket in batch})
        self.meters.batch_fill.observe(min(1, sum(ticket.tokens for ticket in batch) / budget))
        self.meters.batch_jobs.observe(len(jobs))
        seeds = [ticket.payload.seed for ticket in batch]
        windows = [ticket.payload.windows for ticket in batch]
        args = (model.sha256, precision), call.sampling, seeds, *windows
        name = f"infer {model.name} {' '.join(jobs)}"
        first, *outputs = self.actor.call("infer", *args, name=name, returns=1 + len(batch))
        self.loaded[model.sha256, model.precision] = Loaded(precision, self.wait(first, batch))
        return outputs

    def wait(self, ref: Ref, batch: list[Ticket[ModelCall]]) -> Any:
        try:
            return super().wait(ref, batch)
        except (InputError, Canceled, WorkerLost):
            raise
        except Exception as error:  # after a GPU's fault, its process fails every later call too
            logger.error("%s failed, and is replaced: %r", self.name, error)
            raise WorkerLost from error

    def abandon(self, ref: Ref, seconds: float) -> None:
        self.cluster.cancel(ref)  # the sampler stops at its next step, and the weights stay loaded

    def _load(self, model: Model) -> Loaded:
        assert model.checkpoint
        if (key := (model.sha256, model.precision)) not in self.loaded:
            weights = None
            if self.node != self.cluster.here:
                weights = self.cluster.put(
                    np.asarray(np.memmap(model.checkpoint.weights, np.uint8, "r"))
                )
            args = model.checkpoint, model.precision, weights
            settled = self.wait(self.actor.call("load", *args, name=f"load {model.name}")[0], [])
            self.loaded[key] = self.loaded[model.sha256, settled.precision] = settled
        return self.loaded[key]
