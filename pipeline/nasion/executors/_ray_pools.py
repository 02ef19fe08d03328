"""The driver's side of the actors: which call goes next, to which actor, and with which others.

Ray starts and restarts the actors, hands out GPUs, cancels calls and moves their data.
What it lacks is here:

- Turns. Ray serves an actor's calls in the order sent, so a short job would wait behind all that a
  long one has queued. Calls therefore wait here, and an actor is sent one at a time.
- Batches of several jobs' windows, up to a budget of tokens.
- A test of each actor before it takes work: of its node's store, or of its GPU.

All of it runs on one event loop, and so needs no locks. Ray is imported inside functions, because
`connect` must first put its settings into the environment.
"""

import asyncio
import itertools
import logging
import os
import time
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import psutil

from nasion.errors import InputError, ModelError, StoreError
from nasion.executors._ray_workers import CpuWorker, Loaded, ModelWorker
from nasion.executors.base import Canceled, WorkerLost
from nasion.zuna.inference import Inference

if TYPE_CHECKING:
    from nasion.executors.ray import Cluster, Node

logger = logging.getLogger(__name__)

#: Segments of one job in one batch. The job keeps twice as many in flight, so the next is ready.
BATCH_SHARE = 4
#: How long a canceled CPU call may run on before its process is killed.
CANCEL_GRACE_SECONDS = 2
#: A recording stays on its first node this long, busy or not: a short job is then fetched once.
SPREAD_SECONDS = 3
# Pauses before the next try: at a store, at starting an actor, and at a GPU that failed its test.
STORE_PAUSE_SECONDS = 2
START_PAUSE_SECONDS = 5
GPU_PAUSE_SECONDS = 60

_serial = itertools.count(1)  # Ray wants a new name for each actor


@dataclass(eq=False)
class Call:
    job: str
    canceled: asyncio.Event
    stage: str
    result: asyncio.Future[Any] = field(init=False)


@dataclass(eq=False)
class CpuCall(Call):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    model: str = ""  # to name the call by
    returns: int = 1  # the values after the first stay in the object store
    long: bool = False
    recording: str | None = None  # that it reads from a copy, which some nodes may hold already


@dataclass(eq=False)
class ModelCall(Call):
    inference: Inference
    batch: Any = None  # in the object store; with none, the network is only loaded
    tokens: int = 0
    mates: Hashable | None = None  # equal ones may share a batch; None goes alone


C = TypeVar("C", bound=Call)


class TurnQueue(Generic[C]):
    """Each job has a line of calls. The job that was served last goes to the back."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[C]] = OrderedDict()
        self._changed = asyncio.Event()
        self._closed = False

    def ask(self, call: C) -> asyncio.Future[Any]:
        call.result = asyncio.Future()
        self.put(call)
        return call.result

    def put(self, call: C, *, front: bool = False) -> None:
        if self._closed or call.canceled.is_set():
            call.result.set_exception(Canceled())
            return
        line = self._lines.setdefault(call.job, deque())
        line.insert(0 if front else len(line), call)
        self.wake()

    async def take(self, *choices: Callable[[C], bool]) -> C:
        """Wait for a call that one of these tests accepts. Earlier tests are preferred."""
        while True:
            for accepts in choices:
                if call := self.pop(accepts):
                    self.wake()  # the others may have been leaving calls to this actor
                    return call
            await self._changed.wait()

    def pop(self, accepts: Callable[[C], bool]) -> C | None:
        for job, line in self._lines.items():
            if call := next(filter(accepts, line), None):
                line.remove(call)
                self._lines.move_to_end(job)
                if not line:
                    del self._lines[job]
                return call
        return None

    def wake(self) -> None:
        """Have the idle actors look at the waiting calls again."""
        self._changed.set()
        self._changed.clear()

    def drop_canceled(self) -> None:
        while call := self.pop(lambda call: self._closed or call.canceled.is_set()):
            call.result.set_exception(Canceled())

    def close(self) -> None:
        """Cancel all that waits, and all that comes later, since no one will serve it."""
        self._closed = True
        self.drop_canceled()


def fill_batch(queue: TurnQueue[ModelCall], first: ModelCall, budget: int) -> list[ModelCall]:
    """Return `first` with the waiting calls, of any job, that fit beside it."""
    batch = [first]

    def fits(call: ModelCall) -> bool:
        return (
            call.mates == first.mates
            and call.tokens + sum(mate.tokens for mate in batch) <= budget
            and sum(mate.job == call.job for mate in batch) < BATCH_SHARE
        )

    while first.mates is not None and (mate := queue.pop(fits)):
        batch.append(mate)
    return batch


def on_node(node: "Node") -> dict[str, Any]:
    """Return Ray's options for work on one node.

    Ray cannot be asked for so many actors on each node, so they are tied to theirs. They reserve
    no CPUs: otherwise a pool would wait for ever for those that another pool or program holds.
    """
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, False)}


def _start(worker: type, node: "Node", name: str, *args: Any, gpus: int = 0) -> Any:
    import ray

    options = {"name": f"{name} #{next(_serial)}", "num_gpus": gpus, "max_restarts": -1}
    remote: Any = ray.remote(worker)
    return remote.options(**options, **on_node(node)).remote(*args)


async def fetch(ref: Any) -> Any:
    """Return what a call gave, or raise its own error, Canceled or WorkerLost."""
    from ray.exceptions import RayError, RayTaskError, TaskCancelledError

    try:
        return await ref
    except TaskCancelledError:
        raise Canceled from None
    except RayError as error:
        if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
            raise error.cause from error
        raise WorkerLost from error


class Actor(ABC, Generic[C]):
    """One of Ray's actors, and the coroutine that feeds it from a queue."""

    def __init__(
        self, cluster: "Cluster", queue: TurnQueue[C], node: "Node", name: str, worker: Any
    ) -> None:
        self.cluster, self.queue, self.node, self.name = cluster, queue, node, name
        self.handle = worker
        self.is_up = self.is_busy = False
        self.fault: str | None = None  # why it is unfit for work
        self.task = asyncio.create_task(self._feed())

    @abstractmethod
    async def test(self) -> None:
        """Return once its process is fit for work."""

    async def take(self) -> C:
        return await self.queue.take(lambda _: True)

    @abstractmethod
    async def serve(self, calls: list[C]) -> list[Any]:
        """Return a result for each of `calls`. It is given one, and may add others to the list."""

    @abstractmethod
    async def interrupt(self, ref: Any) -> None:
        """End a running call that nobody wants any more."""

    async def _feed(self) -> None:
        """Each round is the life of one process, which Ray restarts when it dies.

        If Ray gives up on the actor this ends, and the cluster makes another.
        """
        try:
            while True:
                await self._answer(wait_for_restart=True)
                with suppress(WorkerLost, StoreError):  # the store's fault may be this node's alone
                    await self.test()
                    await self._work()
        except Exception as error:
            await asyncio.sleep(START_PAUSE_SECONDS)  # if its node has gone, it is retired here
            logger.error("%s could not start: %s", self.name, error.__cause__ or error)

    async def _work(self) -> None:
        self._report(None)
        self.is_up = True
        try:
            while True:
                self.is_busy = False
                call = await self.take()
                self.is_busy = True
                await self._handle(call)
        finally:
            self.is_up = False

    def retire(self) -> None:
        import ray

        self.task.cancel()
        ray.kill(self.handle)

    async def _handle(self, call: C) -> None:
        try:
            # Ray reports a call that killed its actor just as one that was sent to a dead actor.
            # Only the first may count against a job, so the actor must answer before it is sent.
            await self._answer(wait_for_restart=False)
        except BaseException:
            self.queue.put(call, front=True)
            raise
        calls = [call]
        try:
            with self.cluster.meters.stage_seconds.labels(call.stage).time():
                results = await self.serve(calls)
        except BaseException as error:
            # Whose fault a shared batch was shows when each of its calls is made again alone.
            is_own = len(calls) == 1 and isinstance(error, Exception)
            for each in calls:
                each.result.set_exception(error if is_own else WorkerLost())
            if isinstance(error, WorkerLost | StoreError | asyncio.CancelledError):
                raise
        else:
            for each, result in zip(calls, results, strict=True):
                each.result.set_result(result)

    async def _answer(self, wait_for_restart: bool) -> None:
        options = {"max_task_retries": -1 if wait_for_restart else 0, "enable_task_events": False}
        await fetch(self.handle.__ray_ready__.options(**options).remote())

    async def _result(self, ref: Any, calls: list[C]) -> Any:
        """Wait for a call's value, and interrupt it once all of its jobs are canceled."""

        async def interrupt_if_canceled() -> None:
            for call in calls:
                await call.canceled.wait()
            await self.interrupt(ref)

        watcher = asyncio.create_task(interrupt_if_canceled())
        try:
            return await fetch(ref)
        finally:
            watcher.cancel()

    def _report(self, fault: str | None) -> None:
        if fault and fault != self.fault:
            logger.error("%s takes no work. %s", self.name, fault)
        elif self.fault and not fault:
            logger.warning("%s works again.", self.name)
        self.fault = fault


class CpuActor(Actor[CpuCall]):
    """Runs any function, for as long as `check` raises no StoreError on its node."""

    def __init__(
        self,
        cluster: "Cluster",
        queue: TurnQueue[CpuCall],
        check: Callable[[], object] | None,
        node: "Node",
        name: str,
    ) -> None:
        super().__init__(cluster, queue, node, name, _start(CpuWorker, node, name))
        self._check = check

    async def test(self) -> None:
        while self._check:
            try:
                method = self.handle.run.options(enable_task_events=False)
                await fetch(method.remote(None, self._check))
                return
            except StoreError as error:
                self._report(str(error))
                await asyncio.sleep(STORE_PAUSE_SECONDS)

    async def serve(self, calls: list[CpuCall]) -> list[Any]:
        [call] = calls
        name = f"{call.stage} {call.model}".strip()
        method = self.handle.run.options(name=name, num_returns=call.returns)
        refs = method.remote(call.job, call.function, *call.args)
        if call.returns == 1:
            return [await self._result(refs, calls)]
        return [(await self._result(refs[0], calls), *refs[1:])]

    async def interrupt(self, ref: Any) -> None:
        """`ray.cancel` only sets a flag here, at which no reader and no NumPy routine looks."""
        import ray

        await asyncio.sleep(CANCEL_GRACE_SECONDS)
        ray.kill(self.handle, no_restart=False)

    def can_serve(self, call: CpuCall) -> bool:
        """The first actor stays free of long calls, for short jobs, unless it is the only one."""
        actors = self.cluster.cpu_actors
        return not call.long or len(actors) == 1 or self is not actors[0]

    async def take(self) -> CpuCall:
        """A call goes to a node that has its recording, unless all of those stay busy.

        Ray's own locality knows only its object store, and recordings are files.
        """
        copies = self.cluster.copies

        def rivals(call: CpuCall) -> list[CpuActor]:
            holders = copies.get(call.recording)
            if not holders or self.node.id in holders:
                return []
            actors = self.cluster.cpu_actors
            return [x for x in actors if x.node.id in holders and x.is_up and x.can_serve(call)]

        def is_own(call: CpuCall) -> bool:
            return self.can_serve(call) and not rivals(call)

        def is_spare(call: CpuCall) -> bool:
            first_fetched = min(copies.get(call.recording, {}).values(), default=0)
            return (
                self.can_serve(call)
                and all(rival.is_busy for rival in rivals(call))
                and time.monotonic() - first_fetched >= SPREAD_SECONDS
            )

        call = await self.queue.take(is_own, is_spare)
        if call.recording:
            copies.setdefault(call.recording, {}).setdefault(self.node.id, time.monotonic())
        return call


class ModelActor(Actor[ModelCall]):
    """Runs networks on one GPU, or with `gpus=0` on its node's CPU."""

    def __init__(self, cluster: "Cluster", node: "Node", name: str, gpus: int) -> None:
        worker = _start(ModelWorker, node, name, 1 if gpus else _torch_threads(node), gpus=gpus)
        super().__init__(cluster, cluster.model_queue, node, name, worker)
        self.gpus = gpus
        self.loaded: dict[tuple[str, str], Loaded] = {}  # by the key of the network asked for

    async def test(self) -> None:
        self.loaded = {}
        while self.gpus and (fault := await self._gpu_fault()):
            self._report(fault)
            await self._end_process()
            # While no GPU works, jobs fail with the cause. They never run on the CPU instead.
            with suppress(TimeoutError):
                async with asyncio.timeout(GPU_PAUSE_SECONDS):
                    while call := await self.queue.take(lambda _: self.cluster.no_gpu_will_come):
                        call.result.set_exception(ModelError(fault))

    async def _gpu_fault(self) -> str | None:
        try:
            is_cuda = await fetch(self.handle.test_gpu.options(name="test gpu").remote())
        except ModelError as error:
            return str(error)
        except WorkerLost:
            await self._answer(wait_for_restart=True)  # this raises if it was the node that died
            return "Its process died in the GPU's self-test: run nasion doctor on that node."
        if not is_cuda:
            self.cluster.ignore_gpus_of(self.node)
            await asyncio.Future()  # until the cluster retires it
        return None

    async def _end_process(self) -> None:
        """After a GPU's fault, its process fails every later call too. Ray starts another."""
        with suppress(WorkerLost):
            await fetch(self.handle.__ray_call__.remote(lambda _: os._exit(1)))

    async def serve(self, calls: list[ModelCall]) -> list[Any]:
        network = calls[0].inference.network
        weights = None
        if self.node.id != self.cluster.here:
            weights = await asyncio.to_thread(self.cluster.weights, network.checkpoint)
        if network.key not in self.loaded:
            ref = self.handle.load.options(name=f"load {network.name}").remote(network, weights)
            self.loaded[network.key] = loaded = await self._result(ref, [])
            self.loaded[network.checkpoint.sha256, loaded.precision] = loaded
        precision, budget = self.loaded[network.key]
        if calls[0].batch is None:
            return [precision]

        calls[:] = fill_batch(self.queue, calls[0], budget)
        jobs, meters = sorted({call.job for call in calls}), self.cluster.meters
        meters.batch_fill.observe(min(1, sum(call.tokens for call in calls) / budget))
        meters.batch_jobs.observe(len(jobs))
        method = self.handle.infer.options(name=f"infer {network.name}", num_returns=1 + len(calls))
        inferences, batches = [x.inference for x in calls], [x.batch for x in calls]
        new_budget, *outputs = method.remote(" ".join(jobs), inferences, weights, *batches)
        self.loaded[network.key] = Loaded(precision, await self._result(new_budget, calls))
        return outputs

    async def interrupt(self, ref: Any) -> None:
        """The sampler stops at its next step, and the weights stay loaded."""
        import ray

        ray.cancel(ref)

    async def _result(self, ref: Any, calls: list[ModelCall]) -> Any:
        try:
            # Loading has no calls of its own. It goes on after a cancel, for the next job.
            return await (super()._result(ref, calls) if calls else fetch(ref))
        except (InputError, Canceled, WorkerLost):
            raise
        except Exception as error:
            logger.error("%s failed, and is restarted: %r", self.name, error)
            await self._end_process()
            raise WorkerLost from error


def _torch_threads(node: "Node") -> int:
    """Return what torch would choose outside Ray, which gives an actor one thread."""
    physical = psutil.cpu_count(logical=False) or node.cpus
    return int(os.environ.get("OMP_NUM_THREADS") or max(1, min(node.cpus, physical)))
