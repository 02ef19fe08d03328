"""A slot is a thread that keeps one actor alive and feeds it from a queue."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from nasion.engine.cluster.actors import CpuActor, Loaded, ModelActor
from nasion.engine.cluster.base import ActorHandle, Cluster, Ref, ValueLost
from nasion.engine.cluster.meters import Meters
from nasion.engine.cluster.turns import Ticket, TurnQueue
from nasion.engine.workers import Canceled, RunnerKey, WorkerLost
from nasion.errors import InputError, ModelError, StoreError
from nasion.jobs import Sampling
from nasion.models import Model
from nasion.zuna.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

P = TypeVar("P")
POLL = 0.2  # seconds between looks at whether a slot is retired, or its call canceled
CANCEL_GRACE = 2  # seconds that a canceled CPU call may take before its actor is replaced
RESTART_PAUSE = 5  # seconds after an actor could not start
STORE_PAUSE = 2  # seconds between a node's tries to reach the store
GPU_PAUSE = 60  # seconds before a GPU that failed is tried again, in a new process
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


class Peers(Protocol):
    """The fleet, as one of its slots sees it."""

    cluster: Cluster
    meters: Meters
    require_data: Callable[[], object]  # raises a StoreError on a node that cannot reach it
    without_cuda: set[str]  # the nodes whose GPUs are of a kind that ZUNA does not run on

    def next_call(self, slot: "CpuSlot", timeout: float) -> Ticket[CpuCall] | None: ...

    def weights(self, checkpoint: Checkpoint) -> Ref: ...

    def no_gpu_will_come(self) -> bool: ...


class Slot(threading.Thread, Generic[P]):
    kind: str
    actor: ActorHandle

    def __init__(self, name: str, node: str, queue: TurnQueue[P], peers: Peers) -> None:
        super().__init__(name=name, daemon=True)
        self.node, self.queue, self.peers = node, queue, peers
        self.cluster, self.meters = peers.cluster, peers.meters
        self.fault: str | None = None  # why its actor is unfit for work
        self.busy = False
        self.up = threading.Event()
        self.retired = threading.Event()

    def run(self) -> None:
        while not self.retired.is_set():
            try:
                self._live()
            except WorkerLost:
                self.retired.wait(POLL)
            except ModelError as error:
                self.report(str(error))
                self.sit_out()
            except Exception:
                logger.exception("The actor %s could not start.", self.name)
                self.retired.wait(RESTART_PAUSE)

    def prove(self) -> None:
        """Return once the actor is fit for work. A ModelError says that it never will be."""

    def sit_out(self) -> None:
        self.retired.wait(RESTART_PAUSE)

    def report(self, fault: str | None) -> None:
        if fault and fault != self.fault:
            logger.error("%s takes no work. %s", self.name, fault)
        elif self.fault and not fault:
            logger.warning("%s works again.", self.name)
        self.fault = fault

    def take(self) -> Ticket[P] | None:
        return self.queue.take(POLL, lambda _: True)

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
            while not self.retired.is_set():
                self.prove()
                self.report(None)
                with suppress(StoreError):  # which may be this node's alone
                    self._take_turns()
        finally:
            self.actor.kill()

    def _take_turns(self) -> None:
        self.up.set()
        try:
            with self.meters.actors.labels(self.kind).track_inprogress():
                while not self.retired.is_set():
                    self.busy = False
                    if ticket := self.take():
                        self.busy = True
                        self._handle(ticket)
        finally:
            self.up.clear()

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
            if isinstance(error, WorkerLost | StoreError) and not isinstance(error, ValueLost):
                raise
        else:
            for member, result in zip(batch, results, strict=True):
                member.future.set_result(result)

    def _ping(self) -> None:
        self.wait(self.actor.call("ping", name=None)[0], [])


class CpuSlot(Slot[CpuCall]):
    kind = "cpu"
    takes_long = True

    def create(self, name: str) -> ActorHandle:
        return self.cluster.start(CpuActor, self.name, name=name, node=self.node)

    def prove(self) -> None:
        while True:
            try:
                [ref] = self.actor.call("run", None, self.peers.require_data, name=None)
                return self.wait(ref, [])
            except StoreError as error:
                self.report(str(error))
                if self.retired.wait(STORE_PAUSE):
                    raise WorkerLost from None

    def can_serve(self, ticket: Ticket[CpuCall]) -> bool:
        return (self.takes_long or not ticket.long) and ticket.node in (None, self.node)

    def take(self) -> Ticket[CpuCall] | None:
        return self.peers.next_call(self, POLL)

    def serve(self, batch: list[Ticket[CpuCall]]) -> list[Any]:
        [ticket] = batch
        call = ticket.payload
        name = " ".join(filter(None, [ticket.stage, call.model]))
        first, *rest = self.actor.call(
            "run", ticket.job, call.function, *call.args, name=name, returns=call.returns
        )
        value = self.wait(first, batch)
        return [(value, *rest) if rest else value]

    def abandon(self, ref: Ref, seconds: float) -> None:
        if seconds > CANCEL_GRACE:
            self.actor.kill()


class HeaderSlot(CpuSlot):
    """Someone waits for each of its calls, and is told at once if the store is down."""

    def prove(self) -> None:
        pass

    def take(self) -> Ticket[CpuCall] | None:
        return self.queue.take(POLL, self.can_serve)


class ModelSlot(Slot[ModelCall]):
    kind = "model"
    gpus = 0
    threads = 1

    def create(self, name: str) -> ActorHandle:
        self.loaded: dict[RunnerKey, Loaded] = {}
        return self.cluster.start(
            ModelActor,
            self.name,
            self.threads,
            self.gpus,
            name=name,
            node=self.node,
            gpus=self.gpus,
        )

    def prove(self) -> None:
        if not self.gpus:
            return
        try:
            if not super().wait(self.actor.call("prove", name="prove gpu")[0], []):
                self.peers.without_cuda.add(self.node)
                self.retired.wait()
        except WorkerLost:
            if self.retired.wait(RESTART_PAUSE):  # it was its node that went
                raise
            raise ModelError(
                "Its process died in the GPU's self-test: run nasion doctor on that node."
            ) from None

    def sit_out(self) -> None:
        until = time.monotonic() + GPU_PAUSE
        while time.monotonic() < until and not self.retired.is_set():
            if ticket := self.queue.take(POLL, lambda _: self.peers.no_gpu_will_come()):
                ticket.future.set_exception(ModelError(self.fault))

    def serve(self, batch: list[Ticket[ModelCall]]) -> list[Any]:
        call = batch[0].payload
        model = call.model
        precision, budget = self._load(model)
        if call.windows is None:
            return [precision]
        batch[:] = self.queue.fill_batch(batch[0], budget)
        jobs = sorted({ticket.job for ticket in batch})
        self.meters.batch_fill.observe(min(1, sum(ticket.tokens for ticket in batch) / budget))
        self.meters.batch_jobs.observe(len(jobs))
        seeds = [ticket.payload.seed for ticket in batch]
        windows = [ticket.payload.windows for ticket in batch]
        args = " ".join(jobs), (model.sha256, precision), call.sampling, seeds, *windows
        name = f"infer {model.name}"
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
            here = self.node == self.cluster.here
            weights = None if here else self.peers.weights(model.checkpoint)
            args = model.checkpoint, model.precision, weights
            settled = self.wait(self.actor.call("load", *args, name=f"load {model.name}")[0], [])
            self.loaded[key] = self.loaded[model.sha256, settled.precision] = settled
        return self.loaded[key]
