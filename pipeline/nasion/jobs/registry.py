"""Which kind of job serves a request."""

from nasion import limits
from nasion.datasets import zuna_rs
from nasion.jobs.kind import Header, JobKind, Request
from nasion.jobs.repair.plan import RepairJob
from nasion.jobs.windows.batch import BatchJob
from nasion.jobs.windows.plan import WindowsJob
from nasion.options import Kind

KINDS: dict[Kind, JobKind] = {
    "reconstruct": RepairJob(),
    "preprocess": WindowsJob(),
    "embed": WindowsJob(),
}


def kind_of(request: Request) -> JobKind:
    if request.kind == "embed" and zuna_rs.is_named(request.source.name):
        return BatchJob()
    return KINDS[request.kind]


def inspect(request: Request) -> Header:
    """Open the request's source and refuse all that its header can show. Fetches no weights."""
    request.catalog.check(request.kind, request.options)
    limits.require_steps(request.options.model_dump(exclude_unset=True).get("steps", 0))
    return kind_of(request).header(request, request.catalog.at_hand(request.options.model))
