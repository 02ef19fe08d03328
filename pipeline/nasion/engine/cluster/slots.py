"""A slot is a thread that keeps one actor alive and feeds it from a queue."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError, TaskCancelledError

from nasion.engine.cluster.actors import CpuActor, ModelActor
from nasion.engine.cluster.meters import Meters
from nasion.engine.cluster.turns import Request, TurnQueue
from nasion.engine.workers import Canceled, WorkerLost
from nasion.errors import InputError
from nasion.models.registry import Model

logger = logging.getLogger(__name__)

POLL = 0.2
CANCEL_GRACE = 2  # seconds that a canceled CPU call may take before its actor is replaced
_serial = itertools.count(1)


class Slot(threading.Thread):
    kind = "cpu"

    def __init__(self, name: str, queue: TurnQueue, meters: Meters, **placement: Any) -> None:
        super().__init__(name=name, daemon=True)
        self.queue, self.meters, self.placement = queue, meters, placement
        self.takes_long = True
        self.up = threading.Event()
        self.retired = threading.Event()
        self.actor: Any = None

    def run(self) -> None:
        while not self.retired.is_set():
            try:
                self._live()
            except WorkerLost:
                self.retired.wait(POLL)
            except Exception:
                logger.exception("The actor %s could not start.", self.name)
                self.retired.wait(5)

    def create(self, remote: Callable[[type], Any]) -> Any:
        return remote(CpuActor).remote(self.name)

    def serve(self, batch: list[Request]) -> list[Any]:
        """Return a result for each request of `batch`, which this may lengthen."""
        [request] = batch
        name, returns, args = request.payload
        refs = self.actor.run.options(name=name, num_returns=returns).remote(*args)
        first, *rest = refs if returns > 1 else [refs]
        value = self.wait(first, batch)
        return [(value, *rest) if rest else value]

    def abandon(self, ref: Any, seconds: float) -> None:
        """Called again and again while a call runs on that nobody wants any more."""
        if seconds > CANCEL_GRACE:
            ray.kill(self.actor)

    def wait(self, ref: Any, batch: list[Request]) -> Any:
        wanted_at = time.monotonic()
        while not ray.wait([ref], timeout=POLL, fetch_local=False)[0]:
            if self.retired.is_set():
                raise WorkerLost
            if batch and all(request.canceled.is_set() for request in batch):
                self.abandon(ref, time.monotonic() - wanted_at)
            else:
                wanted_at = time.monotonic()
        try:
            return ray.get(ref)
        except TaskCancelledError:
            raise Canceled from None
        except RayError as error:
            if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                raise error.cause from error
            raise WorkerLost from error

    def _live(self) -> None:
        """Serve with one actor until it dies."""
        # No CPUs are reserved: the pools are sized from the cluster, so none waits for another.
        options = {"name": f"{self.name} #{next(_serial)}", "num_cpus": 0, **self.placement}
        self.actor = self.create(lambda actor: ray.remote(actor).options(**options))
        try:
            self._ping()
            self.up.set()
            with self.meters.actors.labels(self.kind).track_inprogress():
                while not self.retired.is_set():
                    if request := self.queue.take(POLL, lambda r: self.takes_long or not r.long):
                        self._handle(request)
        finally:
            self.up.clear()
            ray.kill(self.actor)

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
        self.wait(self.actor.ping.options(enable_task_events=False).remote(), [])


class ModelSlot(Slot):
    kind = "model"
    threads = 1
    sees_weights = False

    def create(self, remote: Callable[[type], Any]) -> Any:
        self.loaded: dict[tuple[str | None, str], tuple[str, int]] = {}
        return remote(ModelActor).remote(self.name, self.threads)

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
        call = self.actor.infer.options(
            name=f"infer {model.name} {' '.join(jobs)}", num_returns=1 + len(batch)
        )
        first, *outputs = call.remote((model.sha256, precision), sampling, list(seeds), *refs)
        self.loaded[model.sha256, model.precision] = precision, self.wait(first, batch)
        return outputs

    def wait(self, ref: Any, batch: list[Request]) -> Any:
        try:
            return super().wait(ref, batch)
        except (InputError, Canceled, WorkerLost):
            raise
        except Exception as error:  # after a GPU's fault, its process fails every later call too
            logger.error("%s failed, and is replaced: %r", self.name, error)
            raise WorkerLost from error

    def abandon(self, ref: Any, seconds: float) -> None:
        ray.cancel(ref)  # the sampler stops at its next step, and the weights stay loaded

    def _load(self, model: Model) -> tuple[str, int]:
        assert model.checkpoint
        if (key := (model.checkpoint.sha256, model.precision)) not in self.loaded:
            weights = None
            if not self.sees_weights:
                weights = ray.put(np.asarray(np.memmap(model.checkpoint.weights, np.uint8, "r")))
            call = self.actor.load.options(name=f"load {model.name}")
            settled = self.wait(call.remote(model.checkpoint, model.precision, weights), [])
            self.loaded[key] = self.loaded[key[0], settled[0]] = settled
        return self.loaded[key]
