"""A slot is a thread that keeps one actor alive and feeds it from a queue."""

import itertools
import logging
import threading
import time
from typing import Any

import numpy as np

from nasion.engine.cluster.actors import CpuActor, ModelActor
from nasion.engine.cluster.base import ActorHandle, Cluster, Ref
from nasion.engine.cluster.meters import Meters
from nasion.engine.cluster.turns import Request, TurnQueue
from nasion.engine.workers import Canceled, WorkerLost
from nasion.errors import InputError
from nasion.models import Model

logger = logging.getLogger(__name__)

POLL = 0.2  # seconds between looks at whether a slot is retired, or its call canceled
CANCEL_GRACE = 2  # seconds that a canceled CPU call may take before its actor is replaced
_serial = itertools.count(1)


class Slot(threading.Thread):
    kind = "cpu"
    actor: ActorHandle

    def __init__(
        self, name: str, cluster: Cluster, node: str | None, queue: TurnQueue, meters: Meters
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
                self.retired.wait(5)

    def create(self, name: str) -> ActorHandle:
        return self.cluster.start(CpuActor, self.name, name=name, node=self.node)

    def serve(self, batch: list[Request]) -> list[Any]:
        """Return a result for each request of `batch`, which this may lengthen."""
        [request] = batch
        name, returns, args = request.payload
        first, *rest = self.actor.call("run", *args, name=name, returns=returns)
        value = self.wait(first, batch)
        return [(value, *rest) if rest else value]

    def abandon(self, ref: Ref, seconds: float) -> None:
        """Called again and again while a call runs on that nobody wants any more."""
        if seconds > CANCEL_GRACE:
            self.actor.kill()

    def wait(self, ref: Ref, batch: list[Request]) -> Any:
        wanted_at = time.monotonic()
        while not self.cluster.done(ref, POLL):
            if self.retired.is_set():
                raise WorkerLost
            if batch and all(request.canceled.is_set() for request in batch):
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
                    if request := self.queue.take(POLL, lambda r: self.takes_long or not r.long):
                        self._handle(request)
        finally:
            self.up.clear()
            self.actor.kill()

    def _handle(self, request: Request) -> None:
        try:
            self._ping()
        except WorkerLost:  # it died while idle, through no fault of this request
            self.queue.put(request, front=True)
            raise
        batch = [request]
        try:
            with self.meters.stage_seconds.labels(request.stage).time():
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


class ModelSlot(Slot):
    kind = "model"
    gpus = 0
    threads = 1

    def create(self, name: str) -> ActorHandle:
        self.loaded: dict[tuple[str | None, str], tuple[str, int]] = {}
        return self.cluster.start(
            ModelActor, self.name, self.threads, name=name, node=self.node, gpus=self.gpus
        )

    def serve(self, batch: list[Request]) -> list[Any]:
        model, sampling, _, epochs = batch[0].payload
        precision, budget = self._load(model)
        if epochs is None:
            return [precision]
        batch[:] = self.queue.fill_batch(batch[0], budget)
        jobs = sorted({request.job[:8] for request in batch})
        self.meters.batch_fill.observe(min(1, sum(request.tokens for request in batch) / budget))
        self.meters.batch_jobs.observe(len(jobs))
        _, _, seeds, refs = zip(*(request.payload for request in batch), strict=True)
        args = (model.sha256, precision), sampling, list(seeds), *refs
        name = f"infer {model.name} {' '.join(jobs)}"
        first, *outputs = self.actor.call("infer", *args, name=name, returns=1 + len(batch))
        self.loaded[model.sha256, model.precision] = precision, self.wait(first, batch)
        return outputs

    def wait(self, ref: Ref, batch: list[Request]) -> Any:
        try:
            return super().wait(ref, batch)
        except (InputError, Canceled, WorkerLost):
            raise
        except Exception as error:  # after a GPU's fault, its process fails every later call too
            logger.error("%s failed, and is replaced: %r", self.name, error)
            raise WorkerLost from error

    def abandon(self, ref: Ref, seconds: float) -> None:
        self.cluster.cancel(ref)  # the sampler stops at its next step, and the weights stay loaded

    def _load(self, model: Model) -> tuple[str, int]:
        assert model.checkpoint
        if (key := (model.checkpoint.sha256, model.precision)) not in self.loaded:
            weights = None
            if self.node != self.cluster.here:
                weights = self.cluster.put(
                    np.asarray(np.memmap(model.checkpoint.weights, np.uint8, "r"))
                )
            args = model.checkpoint, model.precision, weights
            settled = self.wait(self.actor.call("load", *args, name=f"load {model.name}")[0], [])
            self.loaded[key] = self.loaded[key[0], settled[0]] = settled
        return self.loaded[key]
