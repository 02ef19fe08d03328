"""All that scheduling needs of Ray, so that the fleet and its slots are plain Python."""

from dataclasses import dataclass
from typing import Any, Protocol

from nasion.engine.workers import WorkerLost

# Where the store is a folder, the nodes that see it declare this Ray resource.
DATA_RESOURCE = "nasion_data"

Ref = Any  # a value in the object store, or one that a call has yet to give


class ValueLost(WorkerLost):
    """A call's argument went away with its node. The actor that asked for it is sound."""


@dataclass(frozen=True)
class Node:
    id: str
    cpus: int
    gpus: int = 0
    sees_data: bool = False  # whether it declares that it sees the server's data folder
    host: str = ""


class ActorHandle(Protocol):
    def call(self, method: str, *args: Any, name: str | None, returns: int = 1) -> list[Ref]:
        """Start a call. The dashboard shows it under `name`, or with none does not show it.

        Ray keeps metrics for every name for ever, so a name holds no job's id.
        """

    def kill(self) -> None: ...


class Cluster(Protocol):
    here: str  # the id of the server's node
    dashboard: str | None  # its address

    def nodes(self) -> list[Node]:
        """Return the nodes that are alive."""

    def start(self, actor: type, *args: Any, name: str, node: str, gpus: int = 0) -> ActorHandle:
        """Start an actor on a node."""

    def put(self, value: Any) -> Ref: ...

    def done(self, ref: Ref, timeout: float) -> bool: ...

    def get(self, ref: Ref) -> Any:
        """Return what a call gave, or raise its own error, Canceled or WorkerLost."""

    def cancel(self, ref: Ref) -> None: ...
