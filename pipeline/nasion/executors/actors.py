"""A `Pool` of Ray's actors, on every node of a cluster."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from nasion import limits
from nasion.errors import InputError
from nasion.executors._ray_pools import fetch, on_node
from nasion.executors.processes import THREAD_VARIABLES
from nasion.executors.ray import Node, connect, is_joined, live_nodes, on_loop
from nasion.executors.spread import Needs, Slot

R = TypeVar("R")


@contextmanager
def actor_pool(address: str, needs: Needs) -> Iterator["ActorPool"]:
    """A process that has joined a Ray already, as a notebook may have, stays with that."""
    with nullcontext() if is_joined() else connect(address, passes_variables=False):
        yield ActorPool(needs)


class ActorPool:
    """A node takes as many actors as its CPUs and memory allow. ZUNA takes one for each GPU."""

    def __init__(self, needs: Needs) -> None:
        import ray

        self._needs = needs
        self._nodes: dict[str, Node] = {}
        self._on_gpus = needs.network and "GPU" in ray.cluster_resources()
        if self._on_gpus and not ray.available_resources().get("GPU"):
            raise InputError(
                "Another program holds all GPUs of that cluster. If it is nasion's service, send "
                "the work there with --server."
            )
        # Only the file system's call can read the mask, and it also sets one.
        os.umask(umask := os.umask(0o077))
        self._like_the_driver = Path.cwd(), umask

    def places(self) -> list[Slot]:
        places = []
        for node in live_nodes():
            self._nodes[name := f"The node {node}"] = node
            on_cpus = node.cpus and self._needs.workers_on(node.cpus, node.memory_bytes)
            workers = node.gpus if self._on_gpus else on_cpus
            places += [Slot(name, n, max(1, node.cpus // workers)) for n in range(workers)]
        return sorted(places, key=lambda place: (place.number, place.machine))[: self._needs.jobs]

    def start(self, place: Slot) -> "_Actor":
        import ray

        node = self._nodes[place.machine]
        remote: Any = ray.remote(StudyWorker)
        variables = dict.fromkeys(THREAD_VARIABLES, str(place.threads))
        variables |= limits.as_variables(limits.current())
        placed = remote.options(num_gpus=int(self._on_gpus), **on_node(node))
        return _Actor(placed.remote(*self._like_the_driver, variables))


class _Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def submit(self, function: Callable[..., R], *args: Any) -> Future[R]:
        return on_loop(fetch(self._handle.run.remote(function, *args)))

    def stop(self) -> None:
        import ray

        ray.kill(self._handle)


class StudyWorker:
    """Runs in an actor, where a relative path means what it does to the driver.

    It sets its variables itself. For an actor with a `runtime_env`, Ray takes none of its waiting
    processes, and imports itself twice in a new one.
    """

    def __init__(self, folder: Path, umask: int, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        os.umask(umask)
        with suppress(OSError):  # a study in a bucket needs no such folder
            os.chdir(folder)

    def run(self, function: Callable[..., R], *args: Any) -> R:
        return function(*args)
