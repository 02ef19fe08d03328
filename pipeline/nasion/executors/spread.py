"""One function over many items, each in a worker process that may die under it.

A `Pool` says where workers can run: `ProcessPool` on this machine, and `ActorPool` on Ray. A worker
gets one item at a time, so a death is always one item's, and costs no other.
"""

import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from nasion.errors import InputError
from nasion.executors.base import WorkerLost
from nasion.executors.threads import ThreadExecutor

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

#: An item's last try runs alone, in case the others had used up the memory.
MAX_TRIES = 3
#: How often the pool is asked for its places, since nodes join and leave.
POLL_SECONDS = 1


class Needs(NamedTuple):
    """What decides how many workers a machine takes."""

    jobs: int | None  # at once, in all. None is as many as fit.
    memory_bytes: int  # of one worker
    network: bool = False  # whether it runs ZUNA, which uses a GPU or all cores by itself

    def workers_on(self, cores: int, memory_bytes: float) -> int:
        """By default, on a machine without a GPU."""
        return 1 if self.network else max(1, min(cores, int(memory_bytes // self.memory_bytes)))


class Slot(NamedTuple):
    """Room for one worker."""

    machine: str
    number: int
    threads: int


class StudyRunner(Protocol):
    def submit(self, function: Callable[..., R], *args: Any) -> Future[R]:
        """The future raises WorkerLost if the process dies."""

    def stop(self) -> None:
        """Begin to end the process, and return at once."""


class Pool(Protocol):
    def places(self) -> list[Slot]: ...

    def start(self, place: Slot) -> StudyRunner: ...


@dataclass
class _Task(Generic[T]):
    item: T
    tries: int = 0


def _may_run_together(tasks: list[_Task[T]]) -> bool:
    return len(tasks) == 1 or all(task.tries < MAX_TRIES - 1 for task in tasks)


def spread(
    pool: Pool, function: Callable[[T], R], items: Iterable[T], check: Callable[[], object]
) -> Generator[tuple[T, R | WorkerLost], None, None]:
    """Yield each item with its result, as they finish, or with WorkerLost after `MAX_TRIES`.

    `function` is sent once to each worker, which first runs `check`. A machine on which that
    raises gets no work. If that leaves none, the reason is raised as an InputError.
    """
    payload = pickle.dumps((check, function))
    waiting = deque(_Task(item) for item in items)
    workers: dict[Slot, StudyRunner] = {}
    idle: list[Slot] = []
    running: dict[Slot, _Task[T]] = {}
    finished: SimpleQueue[tuple[Slot, Future[Any]]] = SimpleQueue()
    faults: dict[str, str] = {}  # why a machine gets no work
    lost_at_start: dict[Slot, int] = {}

    def submit(place: Slot, call: Callable[..., Any], *args: Any) -> None:
        future = workers[place].submit(call, *args)
        future.add_done_callback(lambda done: finished.put((place, done)))

    def start_workers() -> None:
        places = [place for place in pool.places() if place.machine not in faults]
        if not places and not workers:
            raise InputError(" ".join(faults.values()) or "No node of the cluster has a CPU.")
        wanted = len(waiting) + len(running) - len(workers)
        for place in [place for place in places if place not in workers][: max(0, wanted)]:
            workers[place] = pool.start(place)
            submit(place, _prepare, payload, place.threads)

    def failed_to_start(place: Slot, error: BaseException) -> None:
        lost_at_start[place] = lost_at_start.get(place, 0) + 1
        may_pass = isinstance(error, WorkerLost) and lost_at_start[place] < MAX_TRIES
        if not may_pass and place.machine not in faults:
            faults[place.machine] = f"{place.machine} can take no work. {error}"
            logger.warning("%s", faults[place.machine])

    polled = -float("inf")
    try:
        while waiting or running:
            if time.monotonic() - polled >= POLL_SECONDS:
                start_workers()
                polled = time.monotonic()
            while idle and waiting and _may_run_together([waiting[0], *running.values()]):
                running[place := idle.pop()] = waiting.popleft()
                submit(place, _call, running[place].item)
            try:
                place, future = finished.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            task, error = running.pop(place, None), future.exception()
            if error is None:
                idle.append(place)
                if task:
                    yield task.item, future.result()
                continue
            workers.pop(place).stop()
            while idle:  # their node may be gone, and that must not count against an item
                submit(idle.pop(), _answer)
            if task is None:
                failed_to_start(place, error)
            elif not isinstance(error, WorkerLost):
                raise error
            elif task.tries + 1 < MAX_TRIES:
                waiting.append(_Task(task.item, task.tries + 1))
            else:
                yield task.item, error
    finally:
        for worker in workers.values():
            worker.stop()


# What follows runs in the workers.

_function: Callable[[Any], Any]


def _prepare(payload: bytes, threads: int) -> None:
    global _function
    ThreadExecutor.threads = min(ThreadExecutor.threads, threads)
    check, _function = pickle.loads(payload)
    check()


def _answer() -> None:
    pass


def _call(item: Any) -> Any:
    return _function(item)
