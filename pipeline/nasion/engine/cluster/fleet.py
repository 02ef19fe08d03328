"""The actors of one server: CPU actors where the data is, and model actors where the GPUs are."""

import logging
import os
import threading
from typing import Any, Self

import psutil
import ray
from prometheus_client import CollectorRegistry
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nasion.engine.cluster.connection import DATA_RESOURCE
from nasion.engine.cluster.meters import Meters
from nasion.engine.cluster.slots import ModelSlot, Slot
from nasion.engine.cluster.turns import TurnQueue

logger = logging.getLogger(__name__)

MOST_CPU_ACTORS = 16  # by default: each takes about 200 MB


class Fleet:
    """`cpu_models` lets a model actor use this node's CPU while the cluster has no GPU."""

    def __init__(
        self, registry: CollectorRegistry, cpu_actors: int | None = None, cpu_models: bool = True
    ) -> None:
        self.meters = Meters(registry)
        self.cpu_queue, self.header_queue, self.model_queue = TurnQueue(), TurnQueue(), TurnQueue()
        self._cpu_models = cpu_models
        self._here = ray.get_runtime_context().get_node_id()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._follow_gpus, daemon=True)
        self.model_slots: dict[tuple[str, int], ModelSlot] = {}

        nodes = _live_nodes()
        with_data = [resources for resources in nodes.values() if DATA_RESOURCE in resources]
        near_data = {"resources": {DATA_RESOURCE: 0.001}} if with_data else _on(self._here)
        cpus = sum(resources.get("CPU", 0) for resources in with_data or [nodes[self._here]])
        count = cpu_actors or max(1, min(MOST_CPU_ACTORS, int(cpus)))
        self.cpu_slots = [
            Slot(f"nasion cpu {number}", self.cpu_queue, self.meters, **near_data)
            for number in range(count)
        ]
        self.cpu_slots[0].takes_long = count == 1  # one stays free of long writes, for short jobs
        # Uploads are checked apart from the jobs, so that a busy cluster still answers at once.
        self.header_slots = [
            Slot(f"nasion header {number}", self.header_queue, self.meters, **near_data)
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
        slots = [*self.header_slots, *self.cpu_slots, *self.model_slots.values()]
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
                self._reconcile(_live_nodes())
            except Exception:
                logger.exception("Could not list the cluster's nodes.")
            self._closing.wait(1)

    def _reconcile(self, nodes: dict[str, dict[str, float]]) -> None:
        wanted = {(node, i) for node in nodes for i in range(int(nodes[node].get("GPU", 0)))}
        if not wanted and self._cpu_models:
            wanted = {(self._here, -1)}
        for key in set(self.model_slots) - wanted:
            self.model_slots.pop(key).retired.set()
        for node, index in wanted - set(self.model_slots):
            name = f"nasion model {f'gpu {index}' if index >= 0 else 'cpu'} on {node[:8]}"
            gpus = int(index >= 0)
            slot = ModelSlot(name, self.model_queue, self.meters, num_gpus=gpus, **_on(node))
            slot.sees_weights = node == self._here
            slot.threads = 1 if gpus else _cpu_threads(int(nodes[node].get("CPU", 1)))
            self.model_slots[node, index] = slot
            slot.start()


def _live_nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _cpu_threads(cpus: int) -> int:
    """What torch would choose outside Ray, which gives an actor one thread."""
    physical = psutil.cpu_count(logical=False) or cpus
    return int(os.environ.get("OMP_NUM_THREADS") or max(1, min(cpus, physical)))
