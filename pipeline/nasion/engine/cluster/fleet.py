"""The actors of one server: CPU actors where the data is, and model actors where the GPUs are."""

import logging
import os
import threading
from typing import Self

import psutil
from prometheus_client import CollectorRegistry

from nasion.engine.cluster.base import Cluster, Node
from nasion.engine.cluster.meters import Meters
from nasion.engine.cluster.slots import CpuCall, CpuSlot, ModelCall, ModelSlot, Slot
from nasion.engine.cluster.turns import TurnQueue

logger = logging.getLogger(__name__)

MOST_CPU_ACTORS = 16  # by default: each takes about 200 MB
NODE_POLL = 1  # seconds between looks at the nodes


class Fleet:
    """`cpu_models` lets a model actor use this node's CPU while the cluster has no GPU."""

    def __init__(
        self,
        cluster: Cluster,
        registry: CollectorRegistry,
        cpu_actors: int | None = None,
        cpu_models: bool = True,
    ) -> None:
        self.meters = Meters(registry)
        self.cpu_queue, self.header_queue = TurnQueue[CpuCall](), TurnQueue[CpuCall]()
        self.model_queue = TurnQueue[ModelCall]()
        self._cpu_models = cpu_models
        self.cluster = cluster
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._follow_gpus, daemon=True)
        self.model_slots: dict[tuple[str, int], ModelSlot] = {}

        nodes = cluster.nodes()
        with_data = [node for node in nodes if node.sees_data]
        near_data = None if with_data else cluster.here
        cpus = sum(node.cpus for node in with_data or nodes if with_data or node.id == cluster.here)
        count = cpu_actors or max(1, min(MOST_CPU_ACTORS, cpus))
        self.cpu_slots = [
            CpuSlot(f"nasion cpu {number}", cluster, near_data, self.cpu_queue, self.meters)
            for number in range(count)
        ]
        self.cpu_slots[0].takes_long = count == 1  # one stays free of long writes, for short jobs
        # Uploads are checked apart from the jobs, so that a busy cluster still answers at once.
        self.header_slots = [
            CpuSlot(f"nasion header {number}", cluster, near_data, self.header_queue, self.meters)
            for number in range(1 + count // 8)
        ]

    def __enter__(self) -> Self:
        for slot in (*self.header_slots, *self.cpu_slots):
            slot.start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._watcher.join()
        for queue in (self.cpu_queue, self.header_queue, self.model_queue):
            queue.close()
        slots: list[Slot] = [*self.header_slots, *self.cpu_slots, *self.model_slots.values()]
        for slot in slots:
            slot.retired.set()
        for slot in slots:
            slot.join(5)

    @property
    def ready(self) -> bool:
        pools = (self.header_slots, self.cpu_slots)
        return all(any(slot.up.is_set() for slot in pool) for pool in pools)

    @property
    def gpus(self) -> int:
        return sum(index >= 0 for _, index in list(self.model_slots))

    @property
    def models_up(self) -> list[ModelSlot]:
        return [slot for slot in list(self.model_slots.values()) if slot.up.is_set()]

    def _follow_gpus(self) -> None:
        while not self._closing.is_set():
            try:
                self._reconcile(self.cluster.nodes())
            except Exception:
                logger.exception("Could not list the cluster's nodes.")
            self._closing.wait(NODE_POLL)

    def _reconcile(self, nodes: list[Node]) -> None:
        wanted = {(node.id, index): node for node in nodes for index in range(node.gpus)}
        if not wanted and self._cpu_models:
            wanted = {(node.id, -1): node for node in nodes if node.id == self.cluster.here}
        for key in set(self.model_slots) - set(wanted):
            self.model_slots.pop(key).retired.set()
        for id, index in set(wanted) - set(self.model_slots):
            name = f"nasion model {f'gpu {index}' if index >= 0 else 'cpu'} on {id[:8]}"
            slot = ModelSlot(name, self.cluster, id, self.model_queue, self.meters)
            slot.gpus = int(index >= 0)
            slot.threads = 1 if slot.gpus else _cpu_threads(wanted[id, index].cpus)
            self.model_slots[id, index] = slot
            slot.start()


def _cpu_threads(cpus: int) -> int:
    """What torch would choose outside Ray, which gives an actor one thread."""
    physical = psutil.cpu_count(logical=False) or cpus
    return int(os.environ.get("OMP_NUM_THREADS") or max(1, min(cpus, physical)))
