"""`Cluster`, done by Ray."""

from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayError, RayTaskError, TaskCancelledError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nasion.engine.cluster.base import DATA_RESOURCE, Node, Ref, ValueLost
from nasion.engine.workers import Canceled, WorkerLost


class RayActor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def call(self, method: str, *args: Any, name: str | None, returns: int = 1) -> list[Ref]:
        shown = {"name": name} if name else {"enable_task_events": False}
        refs = getattr(self._handle, method).options(num_returns=returns, **shown).remote(*args)
        return refs if returns > 1 else [refs]

    def kill(self) -> None:
        ray.kill(self._handle)


class RayCluster:
    def __init__(self, dashboard: str | None) -> None:
        self.dashboard = dashboard
        self.here = ray.get_runtime_context().get_node_id()

    def nodes(self) -> list[Node]:
        alive = [
            (node["NodeID"], node["NodeManagerHostname"], node["Resources"])
            for node in ray.nodes()
            if node["Alive"]
        ]
        return [
            Node(id, int(has.get("CPU", 0)), int(has.get("GPU", 0)), DATA_RESOURCE in has, host)
            for id, host, has in alive
        ]

    def start(self, actor: type, *args: Any, name: str, node: str, gpus: int = 0) -> RayActor:
        place = NodeAffinitySchedulingStrategy(node, soft=False)
        # No CPUs are reserved: the pools are sized from the cluster, so none waits for another.
        remote: Any = ray.remote(actor).options(
            name=name, num_cpus=0, num_gpus=gpus, scheduling_strategy=place
        )
        return RayActor(remote.remote(*args))

    def put(self, value: Any) -> Ref:
        return ray.put(value)

    def done(self, ref: Ref, timeout: float) -> bool:
        return bool(ray.wait([ref], timeout=timeout, fetch_local=False)[0])

    def get(self, ref: Ref) -> Any:
        try:
            return ray.get(ref)
        except TaskCancelledError:
            raise Canceled from None
        except RayError as error:
            if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                raise error.cause from error
            if isinstance(getattr(error, "cause", error), ObjectLostError):
                raise ValueLost from error
            raise WorkerLost from error

    def cancel(self, ref: Ref) -> None:
        ray.cancel(ref)
