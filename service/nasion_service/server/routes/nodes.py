"""The cluster's nodes, and what `nasion doctor` finds on each."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from nasion.engine.cluster import CpuCall, Fleet, Node
from nasion.errors import ModelError
from nasion.models import Catalog
from nasion.zuna.checkpoint import Checkpoint
from nasion_service.server.folder import DataFolder
from nasion_service.server.service import Service, TheService
from nasion_service.server.storage import describe_bucket

router = APIRouter(tags=["Server"])

EXAMINE_SECONDS = 540  # within the client's limit for one reply
_one_at_a_time = threading.Lock()  # each examination loads the weights once more on every GPU node

Line = tuple[str, str, bool]


class NodeFinding(BaseModel):
    subject: str
    said: str
    ok: bool


class NodeState(BaseModel):
    id: str
    host: str
    is_server: bool
    cpus: int
    gpus: int
    cpu_actors: int = Field(description="Those that take work.")
    findings: list[NodeFinding] = Field(description="Its actors' faults and, if asked, the rest.")


@router.get("/nodes")
def list_nodes(
    service: TheService,
    examine: Annotated[
        bool, Query(description="Run `nasion doctor` on each node. It can take minutes.")
    ] = False,
) -> list[NodeState]:
    """The nodes that are alive, the server's first."""
    fleet, found = service.fleet, dict[Node, Any]()
    if examine:
        with _one_at_a_time:
            found = fleet.ask_nodes(lambda node: _examination(service, node), EXAMINE_SECONDS)
    nodes = sorted(fleet.cluster.nodes(), key=lambda x: (x.id != fleet.cluster.here, x.host, x.id))
    return [_state(fleet, node, found.get(node, [])) for node in nodes]


def _state(fleet: Fleet, node: Node, found: list[Line] | Exception) -> NodeState:
    if isinstance(found, Exception):
        found = [("doctor", str(found) or "Its process died: see Ray's logs on that node.", False)]
    cpu_slots = [slot for slot in fleet.cpu_slots.values() if slot.node == node.id]
    lines = [*found, *(("cpu actors", x, False) for x in {s.fault for s in cpu_slots} if x)]
    lines += [
        (f"gpu {index}", slot.fault, False)
        for (id, index), slot in fleet.model_slots.items()
        if id == node.id and slot.fault
    ]
    return NodeState(
        id=node.id,
        host=node.host,
        is_server=node.id == fleet.cluster.here,
        cpus=node.cpus,
        gpus=0 if node.id in fleet.without_cuda else node.gpus,
        cpu_actors=sum(slot.up.is_set() for slot in cpu_slots),
        findings=[NodeFinding(subject=subject, said=said, ok=ok) for subject, said, ok in lines],
    )


def _examination(service: Service, node: Node) -> CpuCall:
    """Another node has no weights of its own: with a GPU, it is sent those that jobs would send."""
    fleet = service.fleet
    is_server = node.id == fleet.cluster.here
    sent = dict(_checkpoints(service.catalog)) if node.gpus and not is_server else {}
    uses_store = is_server or any(id == node.id for id, _ in fleet.cpu_slots)
    folder = service.folder if uses_store else None
    arguments = node, service.catalog if is_server else None, service.settings.precision, folder
    return CpuCall(_examine, (*arguments, sent, *map(fleet.weights, sent.values())))


def _checkpoints(catalog: Catalog) -> Iterator[tuple[str, Checkpoint]]:
    for name in catalog.sources:
        with suppress(ModelError):  # the server's own lines say why
            if checkpoint := catalog.find(name, download=False).checkpoint:
                yield name, checkpoint


def _examine(
    node: Node,
    catalog: Catalog | None,
    precision: str,
    folder: DataFolder | None,
    checkpoints: dict[str, Checkpoint],
    *weights: np.ndarray,
) -> list[Line]:
    """Runs on the node. It returns plain tuples, so that the server need not load torch."""
    from nasion.engine import examine
    from nasion.zuna.devices import has_cuda_card

    declared = node.gpus > 0 and has_cuda_card()
    sent = dict(zip(checkpoints, zip(checkpoints.values(), weights, strict=True), strict=True))
    lines = [(x.subject, x.said, x.ok) for x in examine(catalog, precision, declared, sent)]
    if folder and folder.bucket:
        lines.append(("store", *describe_bucket(folder.bucket)))
    return lines
