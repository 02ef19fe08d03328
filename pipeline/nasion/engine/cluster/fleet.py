"""The actors of one server. They follow the nodes, as those join and leave."""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import numpy as np
import psutil
from prometheus_client import CollectorRegistry

from nasion.engine.cluster.actors import CpuActor
from nasion.engine.cluster.base import Cluster, Node, Ref
from nasion.engine.cluster.locality import Locality
from nasion.engine.cluster.meters import Meters
from nasion.engine.cluster.slots import CpuCall, CpuSlot, HeaderSlot, ModelCall, ModelSlot, Slot
from nasion.engine.cluster.turns import Ticket, TurnQueue
from nasion.zuna.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

Place = tuple[str, int]  # a node's id, and which of its CPUs or GPUs

MOST_CPU_ACTORS = 16  # on a node, by default: each takes about 200 MB
NODE_POLL = 1  # seconds between looks at the nodes
NO_GPU = -1  # the place of a model actor on the CPU


def _nothing() -> None:
    pass


class Fleet:
    """`cpu_models` lets a model actor use this node's CPU while the cluster has no GPU.

    With a `remote_store`, every node's CPUs take work. Otherwise those do that declare that they
    see the data folder, or else this node's. Each must first pass `require_data`.
    """

    def __init__(
        self,
        cluster: Cluster,
        registry: CollectorRegistry,
        cpu_actors: int | None = None,
        cpu_models: bool = True,
        remote_store: bool = False,
        require_data: Callable[[], object] = _nothing,
    ) -> None:
        self.cluster, self.meters, self.locality = cluster, Meters(registry), Locality()
        self.cpu_queue, self.header_queue = TurnQueue[CpuCall](), TurnQueue[CpuCall]()
        self.model_queue = TurnQueue[ModelCall]()
        self.require_data = require_data
        self.without_cuda: set[str] = set()
        self._cpu_actors, self._cpu_models = cpu_actors, cpu_models
        self._remote_store = remote_store
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._follow_nodes, daemon=True)
        self._weights: dict[str, Ref] = {}
        self._weights_lock = threading.Lock()
        # Each is replaced and never changed, so any thread may go through it.
        self.cpu_slots: dict[Place, CpuSlot] = {}
        self.model_slots: dict[Place, ModelSlot] = {}
        # Uploads are checked apart from the jobs, so that a busy cluster still answers at once.
        cpus = cpu_actors or sum(node.cpus for node in cluster.nodes() if node.id == cluster.here)
        self.header_slots = [
            HeaderSlot(f"nasion header {number}", cluster.here, self.header_queue, self)
            for number in range(1 + min(cpus, MOST_CPU_ACTORS) // 8)
        ]

    def __enter__(self) -> Self:
        for slot in self.header_slots:
            slot.start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._watcher.join()
        for queue in (self.cpu_queue, self.header_queue, self.model_queue):
            queue.close()
        slots: list[Slot] = [*self.header_slots, *self.cpu_slots.values()]
        slots += self.model_slots.values()
        for slot in slots:
            slot.retired.set()
        for slot in slots:
            slot.join(5)

    @property
    def ready(self) -> bool:
        pools = (self.header_slots, self.cpu_slots.values())
        return all(any(slot.up.is_set() for slot in pool) for pool in pools)

    @property
    def gpus(self) -> int:
        """Those that have not failed their self-test."""
        return sum(slot.gpus for slot in self.model_slots.values() if not slot.fault)

    @property
    def gpu_faults(self) -> list[str]:
        return [f"{slot.name}: {slot.fault}" for slot in self.model_slots.values() if slot.fault]

    @property
    def models_up(self) -> list[ModelSlot]:
        return [slot for slot in self.model_slots.values() if slot.up.is_set()]

    def no_gpu_will_come(self) -> bool:
        """Whether every GPU has failed, on a server that was not told to wait for one."""
        return self._cpu_models and not self.gpus

    def weights(self, checkpoint: Checkpoint) -> Ref:
        """A checkpoint's file in the object store. It is put once, for all GPUs, now and later."""
        with self._weights_lock:
            if checkpoint.sha256 not in self._weights:
                content = np.asarray(np.memmap(checkpoint.weights, np.uint8, "r"))
                self._weights[checkpoint.sha256] = self.cluster.put(content)
            return self._weights[checkpoint.sha256]

    def next_call(self, slot: CpuSlot, timeout: float) -> Ticket[CpuCall] | None:
        """A call goes to a node that has its recording, unless all of those stay busy."""

        def rivals(ticket: Ticket[CpuCall]) -> list[CpuSlot]:
            holders = self.locality.holders(ticket.recording) if ticket.recording else set()
            slots = () if slot.node in holders or not holders else self.cpu_slots.values()
            return [x for x in slots if x.node in holders and x.up.is_set() and x.can_serve(ticket)]

        def is_own(ticket: Ticket[CpuCall]) -> bool:
            return slot.can_serve(ticket) and not rivals(ticket)

        def is_spare(ticket: Ticket[CpuCall]) -> bool:
            return is_own(ticket) or (
                slot.can_serve(ticket)
                and all(rival.busy for rival in rivals(ticket))
                and self.locality.may_spread(ticket.recording or "")
            )

        ticket = self.cpu_queue.take(0, is_own) or self.cpu_queue.take(timeout, is_spare)
        if ticket and ticket.recording:
            self.locality.add(ticket.recording, slot.node)
        return ticket

    def tell_nodes(
        self, stage: str, function: Callable[..., object], *args: Any, seconds: float
    ) -> None:
        """Run a function once on each node that works on data. Busy ones are given `seconds`."""
        slots = {slot.node: slot for slot in (*self.cpu_slots.values(), *self.header_slots)}
        call, futures = CpuCall(function, args), []
        for node, slot in slots.items():
            # A node's first slot, or any other, is retired when the node goes.
            gone = self.cpu_slots.get((node, 0), slot).retired
            slot.queue.put(ticket := Ticket(stage, gone, stage, call, node=node))
            futures += [ticket.future] if slot.up.is_set() else []
        wait(futures, seconds)

    def ask_nodes(self, call_for: Callable[[Node], CpuCall], seconds: float) -> dict[Node, Any]:
        """Return each node's answer or error. All run at once, in processes that then end."""
        deadline, answers = time.monotonic() + seconds, dict[Node, Any]()
        with ExitStack() as stack:
            refs = {}
            for node in self.cluster.nodes():
                name = f"nasion doctor on {_called(node)} #{time.time_ns()}"
                actor = self.cluster.start(CpuActor, name, name=name, node=node.id)
                stack.callback(actor.kill)
                call = call_for(node)
                [refs[node]] = actor.call("run", None, call.function, *call.args, name="examine")
            for node, ref in refs.items():
                try:
                    if not self.cluster.done(ref, max(0, deadline - time.monotonic())):
                        raise TimeoutError(f"It did not answer within {seconds:g} s.")
                    answers[node] = self.cluster.get(ref)
                except Exception as error:
                    answers[node] = error
        return answers

    def _follow_nodes(self) -> None:
        while not self._closing.is_set():
            try:
                nodes = self.cluster.nodes()
                self._follow_cpus(nodes)
                self._follow_gpus(nodes)
            except Exception:
                logger.exception("Could not list the cluster's nodes.")
            self._closing.wait(NODE_POLL)

    def _follow_cpus(self, nodes: list[Node]) -> None:
        def make(node: Node, index: int) -> CpuSlot:
            return CpuSlot(f"nasion cpu {index} on {_called(node)}", node.id, self.cpu_queue, self)

        self.cpu_slots = _follow(self.cpu_slots, self._cpu_places(nodes), make)
        for number, slot in enumerate(self.cpu_slots.values()):
            # One stays free of long writes, for short jobs.
            slot.takes_long = number > 0 or len(self.cpu_slots) == 1
        self.cpu_queue.drop_canceled()  # what was meant for a node that has gone

    def _cpu_places(self, nodes: list[Node]) -> dict[Place, Node]:
        if self._remote_store:
            nodes = [node for node in nodes if node.cpus]
        else:
            here = [node for node in nodes if node.id == self.cluster.here]
            nodes = [node for node in nodes if node.sees_data] or here
        most = self._cpu_actors
        # A fixed number is shared out in proportion to the nodes' CPUs.
        ranked = sorted(
            (index / max(1, node.cpus), node.id, index, node)
            for node in nodes
            for index in range(most or max(1, min(MOST_CPU_ACTORS, node.cpus)))
        )
        return {(id, index): node for _, id, index, node in ranked[:most]}

    def _follow_gpus(self, nodes: list[Node]) -> None:
        def make(node: Node, index: int) -> ModelSlot:
            device = "cpu" if index == NO_GPU else f"gpu {index}"
            name = f"nasion model {device} on {_called(node)}"
            slot = ModelSlot(name, node.id, self.model_queue, self)
            slot.gpus = int(index != NO_GPU)
            slot.threads = 1 if slot.gpus else _cpu_threads(node.cpus)
            return slot

        usable = [node for node in nodes if node.id not in self.without_cuda]
        places = {(node.id, index): node for node in usable for index in range(node.gpus)}
        if not places and self._cpu_models:
            places = {(node.id, NO_GPU): node for node in nodes if node.id == self.cluster.here}
        self.model_slots = _follow(self.model_slots, places, make)


S = TypeVar("S", bound=Slot)


def _follow(
    slots: dict[Place, S], places: dict[Place, Node], make: Callable[[Node, int], S]
) -> dict[Place, S]:
    """Return a running slot for each of these places, and retire those of any other."""
    for place in slots.keys() - places:
        slots[place].retired.set()
    new = {place: make(node, place[1]) for place, node in places.items() if place not in slots}
    for slot in new.values():
        slot.start()
    return {place: slot for place, slot in slots.items() if place in places} | new


def _called(node: Node) -> str:
    return f"{node.host} {node.id[:8]}".strip()


def _cpu_threads(cpus: int) -> int:
    """What torch would choose outside Ray, which gives an actor one thread."""
    physical = psutil.cpu_count(logical=False) or cpus
    return int(os.environ.get("OMP_NUM_THREADS") or max(1, min(cpus, physical)))
