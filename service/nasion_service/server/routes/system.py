"""What can run here, whether the server is up, and its metrics."""

from collections.abc import Iterator
from typing import Annotated, get_args

from fastapi import APIRouter, HTTPException
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from nasion import METHOD_VERSION, __version__
from nasion.engine.cluster import Fleet
from nasion.errors import ModelError
from nasion.models import BEST, BUILT_IN
from nasion_service.server.problems import documented
from nasion_service.server.records import Status
from nasion_service.server.service import TheService
from nasion_service.server.table import JobTable

router = APIRouter(tags=["Server"])

WITHOUT_WEIGHTS = {name: model.description for name, model in BUILT_IN.items()} | {
    BEST: "Tries each available model on the recording, and uses the winner.",
}


GpuFaults = Annotated[
    list[str], Field(description="Each GPU that failed its self-test: the cause and the way out.")
]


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
    """Whether the CPU actors are up and the default model is loaded."""
    needs_network = service.settings.default_model in service.catalog.sources
    if needs_network and (fault := _no_gpu_works(service.fleet)):
        raise HTTPException(503, fault)
    if not service.fleet.ready and any(slot.fault for slot in service.fleet.cpu_slots.values()):
        raise HTTPException(503, "No CPU actor can reach the store: see the server's log.")
    if not service.fleet.ready:
        raise HTTPException(503, "The CPU actors are not up yet.")
    if service.default_model_fault:
        raise HTTPException(503, "The default model is not loaded: see /models.")
    if needs_network and not service.fleet.models_up:
        raise HTTPException(503, "No model actor is up: is a GPU node missing?")
    return Health(gpu_faults=service.fleet.gpu_faults)


@router.get("/models")
def models(service: TheService) -> Models:
    offers = [ModelOffer(name=n, available=True, description=d) for n, d in WITHOUT_WEIGHTS.items()]
    for name in service.catalog.sources:
        try:
            said = f"ZUNA checkpoint {service.catalog.find(name, download=False).sha256!s:.12}."
            fault = service.default_model_fault if name == service.settings.default_model else None
        except ModelError:
            said = fault = "Its weights are not on this server. The first job tries a download."
        fault = _no_gpu_works(service.fleet) or fault
        offer = ModelOffer(name=name, available=not fault, description=fault or said)
        offer.weights_sha256 = service.catalog.weights_at_hand(name).get(name)
        offers.append(offer)
    return Models(
        default=service.settings.default_model,
        models=offers,
        method=str(METHOD_VERSION),
        gpus=service.fleet.gpus,
        gpu_faults=service.fleet.gpu_faults,
        dashboard=service.dashboard,
    )


def _no_gpu_works(fleet: Fleet) -> str | None:
    return None if fleet.gpus else next(iter(fleet.gpu_faults), None)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: TheService) -> bytes:
    """In Prometheus's text format."""
    return generate_latest(service.registry) + generate_latest(JobCounts(service.table))


class JobCounts(Collector):
    def __init__(self, table: JobTable) -> None:
        self._counts = table.counts()

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("nasion_jobs", "Jobs by status", labels=["status"])
        for status in get_args(Status):
            jobs.add_metric([status], self._counts.get(status, 0))
        yield jobs
        queued = self._counts.get("queued", 0)
        yield GaugeMetricFamily("nasion_queue_depth", "Jobs that wait to start", queued)
