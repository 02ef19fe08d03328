"""What can run here, whether the server and its nodes are well, and its metrics."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from pydantic import BaseModel, Field

from nasion import METHOD_VERSION, __version__
from nasion.errors import ModelError
from nasion.executors.ray import Cluster, Node, Shared
from nasion.jobs import BEST
from nasion.repair import INTERPOLATORS
from nasion.store import BucketStore
from nasion.zuna.checkpoint import Checkpoint, locate
from nasion_service.server.folder import describe_bucket
from nasion_service.server.problems import documented
from nasion_service.server.service import Service, TheService

router = APIRouter(tags=["Server"])

WITHOUT_WEIGHTS = {name: model.description for name, model in INTERPOLATORS.items()} | {
    BEST: "Tries each available model on the recording, and uses the winner.",
}


GpuFaults = Annotated[
    list[str], Field(description="Each GPU that failed its self-test: the cause and the way out.")
]

EXAMINE_SECONDS = 540  # within the client's limit for one reply
_one_at_a_time = threading.Lock()  # each examination loads the weights once more on every GPU node

Line = tuple[str, str, bool]  # of `nasion doctor`: its subject, what it says, and whether it is ok


class Health(BaseModel):
    status: str = "ok"
    version: str = __version__
    gpu_faults: GpuFaults | None = Field(None, description="From /ready alone.")


class ModelOffer(BaseModel):
    name: str
    available: bool = Field(description="If not, the first job that names it tries a download.")
    description: str
    weights_sha256: str | None = None


class Models(BaseModel):
    default: str
    models: list[ModelOffer]
    method: str = Field(description="Changes whenever the same job would give another result.")
    gpus: int
    gpu_faults: GpuFaults = []
    dashboard: str | None = Field(description="The address of Ray's dashboard.")


@router.get("/health", response_model_exclude_none=True)
async def health() -> Health:
    return Health()


@router.get("/ready", responses=documented(503))
async def ready(service: TheService) -> Health:
    """Whether the CPU actors are up, and a job with the default model can run."""
    needs_network = service.default_network.is_needed
    if needs_network and (fault := _no_gpu_works(service.cluster)):
        raise HTTPException(503, fault)
    if not service.cluster.is_ready and any(actor.fault for actor in service.cluster.cpu_actors):
        raise HTTPException(503, "No CPU actor can reach the store: see the server's log.")
    if not service.cluster.is_ready:
        raise HTTPException(503, "The CPU actors are not up yet.")
    if needs_network and service.default_network.fault:
        raise HTTPException(503, "The default model is not loaded: see /models.")
    if needs_network and not service.cluster.models_up:
        raise HTTPException(503, "No model actor is up: is a GPU node missing?")
    return Health(gpu_faults=service.cluster.gpu_faults)


@router.get("/models")
def models(service: TheService) -> Models:
    offers = [ModelOffer(name=n, available=True, description=d) for n, d in WITHOUT_WEIGHTS.items()]
    for name in service.catalog.sources:
        fault = service.default_network.faults.get(name)
        try:
            said = f"ZUNA checkpoint {service.catalog.find(name, download=False).sha256!s:.12}."
        except ModelError:
            said = "Its weights are not on this server. The first job tries a download."
            fault = fault or said
        fault = _no_gpu_works(service.cluster) or fault
        offer = ModelOffer(name=name, available=not fault, description=fault or said)
        offer.weights_sha256 = service.catalog.weights_at_hand(name).get(name)
        offers.append(offer)
    return Models(
        default=service.settings.default_model,
        models=offers,
        method=str(METHOD_VERSION),
        gpus=service.cluster.gpus,
        gpu_faults=service.cluster.gpu_faults,
        dashboard=service.dashboard,
    )


def _no_gpu_works(cluster: Cluster) -> str | None:
    return None if cluster.gpus else next(iter(cluster.gpu_faults), None)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: TheService) -> bytes:
    """In Prometheus's text format."""
    return generate_latest(service.cluster.registry)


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
    cluster, found = service.cluster, {}
    if examine:
        with _one_at_a_time:
            answers = cluster.ask_nodes("examine", partial(_examination, service), EXAMINE_SECONDS)
        found = {node.id: answer for node, answer in answers.items()}
    nodes = sorted(cluster.nodes(), key=lambda x: (x.id != cluster.here, x.host, x.id))
    return [_state(cluster, node, found.get(node.id, [])) for node in nodes]


def _state(cluster: Cluster, node: Node, found: list[Line] | BaseException) -> NodeState:
    if isinstance(found, BaseException):
        found = [("doctor", str(found) or "Its process died: see Ray's logs on that node.", False)]
    cpus = [actor for actor in cluster.cpu_actors if actor.node.id == node.id]
    gpus = [actor for actor in cluster.model_actors if actor.node.id == node.id]
    lines = [*found, *(("cpu actors", fault, False) for fault in {x.fault for x in cpus} if fault)]
    lines += [(f"gpu {index}", x.fault, False) for index, x in enumerate(gpus) if x.fault]
    return NodeState(
        id=node.id,
        host=node.host,
        is_server=node.id == cluster.here,
        cpus=node.cpus,
        gpus=node.gpus,
        cpu_actors=sum(actor.is_up for actor in cpus),
        findings=[NodeFinding(subject=subject, said=said, ok=ok) for subject, said, ok in lines],
    )


def _examination(service: Service, node: Node) -> Callable[[], list[Line]]:
    """Another node has no weights of its own: with a GPU, it is sent those that jobs would send."""
    cluster, sources = service.cluster, service.catalog.sources
    is_server, sent = node.id == cluster.here, {}
    for name, source in sources.items() if node.gpus and not is_server else ():
        with suppress(ModelError):  # the server's own lines say why
            checkpoint = locate(source, download=False)
            sent[name] = checkpoint, cluster.weights(checkpoint)
    uses_store = is_server or any(actor.node.id == node.id for actor in cluster.cpu_actors)
    bucket = service.folder.bucket if uses_store else None
    precision = service.settings.precision
    return partial(_examine, sources if is_server else {}, precision, node.gpus > 0, sent, bucket)


def _examine(
    sources: dict[str, str],
    precision: str,
    gpu_declared: bool,
    sent: dict[str, tuple[Checkpoint, Shared]],
    bucket: BucketStore | None,
) -> list[Line]:
    """Runs on the node. It returns plain tuples, so that the server need not load torch."""
    from nasion.doctor import examine

    fetched = {name: (checkpoint, file.fetch()) for name, (checkpoint, file) in sent.items()}
    lines = [(x.subject, x.said, x.ok) for x in examine(sources, precision, gpu_declared, fetched)]
    if bucket:
        lines.append(("store", *describe_bucket(bucket)))
    return lines
