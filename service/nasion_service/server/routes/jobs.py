"""Making, listing, canceling and deleting jobs, and uploads that are stored apart from jobs."""

import asyncio
import re
import time
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from nasion.errors import InputError
from nasion_service.server.forms import FILES, SOURCE, job_form, read_form, request_body
from nasion_service.server.problems import documented
from nasion_service.server.service import Service, TheService
from nasion_service.server.table import ACTIVE, Job, JobPage, Status

router = APIRouter(prefix="/jobs", tags=["Jobs"])

LONGEST_WAIT_SECONDS = 3600
POLL_SECONDS = 0.05
Prefer = Annotated[
    str, Header(description="`wait=60` holds the reply for up to 60 s, until the job ends.")
]
uploads_router = APIRouter(prefix="/uploads", tags=["Uploads"])


@router.post(
    "",
    status_code=201,
    openapi_extra=job_form(),
    responses=documented(400, 404, 409, 413, 415, 429, 503, 507),
)
async def create_job(
    request: Request,
    response: Response,
    service: TheService,
    prefer: Prefer = "",
    idempotency_key: Annotated[
        str, Header(max_length=255, description="A repeat with this key returns the same job.")
    ] = "",
) -> Job:
    """Start a job on an upload or a source's recording. Header and options are checked at once."""
    key = idempotency_key or None
    service.require_room_in_queue(key)
    with service.folder.incoming() as incoming:
        form = await read_form(request, incoming, service.settings)
        job = await run_in_threadpool(service.submit, form, incoming, key)
    response.headers["Location"] = job.urls["self"]
    return await _once_ended(request, service, job.id, prefer)


@router.get("")
def list_jobs(
    service: TheService,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    before: Annotated[int | None, Query(ge=0, le=2**53, description="From `next`.")] = None,
    status: Status | None = None,
) -> JobPage:
    """Newest first."""
    rows = service.table.page(limit + 1, 2**62 if before is None else before, status)
    query = f"limit={limit}" + (f"&status={status}" if status else "")
    older = f"/jobs?{query}&before={rows[limit - 1][0]}" if len(rows) > limit else None
    return JobPage(jobs=[service.with_progress(job) for _, job in rows[:limit]], next=older)


@router.get("/{id}", responses=documented(404))
async def get_job(id: str, request: Request, service: TheService, prefer: Prefer = "") -> Job:
    return await _once_ended(request, service, id, prefer)


@router.post("/{id}/cancel", responses=documented(404))
def cancel_job(id: str, service: TheService) -> Job:
    """Stop a job. One that has already ended stays as it is."""
    service.scheduler.cancel(id)
    return service.job(id)


@router.delete("/{id}", status_code=204, responses=documented(404, 503, 507))
def delete_job(id: str, service: TheService) -> None:
    """Remove a job with its result and, unless another job uses it, its upload."""
    service.delete(service.job(id))


async def _once_ended(request: Request, service: Service, id: str, prefer: str) -> Job:
    asked = re.search(r'\bwait\s*=\s*"?([0-9]{1,9})', prefer, re.IGNORECASE)
    deadline = time.monotonic() + (min(int(asked[1]), LONGEST_WAIT_SECONDS) if asked else 0)
    while time.monotonic() < deadline and service.table.status(id) in ACTIVE:
        if service.stopping or await request.is_disconnected():
            break
        await asyncio.sleep(POLL_SECONDS)
    job = service.job(id)
    return await run_in_threadpool(service.with_changes, job) if job.source else job


class Upload(BaseModel):
    id: str
    files: list[str]


@uploads_router.post(
    "",
    status_code=201,
    openapi_extra=request_body({"file": FILES, "source": SOURCE}),
    responses=documented(400, 404, 413, 415, 503, 507),
)
async def create_upload(request: Request, service: TheService) -> Upload:
    """Store a recording, or open a source's, for later jobs. Without one it goes after a day."""
    with service.folder.incoming() as incoming:
        form = await read_form(request, incoming, service.settings)
        source = form.fields.pop("source", None)
        if form.fields or not (form.digests or source):
            raise InputError("Send each file as `file`, or a `source`. Options go with a job.")
        if source:
            await run_in_threadpool(service.point_at, source, incoming)
        await run_in_threadpool(service.folder.keep, incoming)
    return Upload(id=incoming.name, files=list(form.digests))


@uploads_router.delete("/{id}", status_code=204, responses=documented(404, 409, 503, 507))
def delete_upload(id: str, service: TheService) -> None:
    service.upload(id)
    if not service.release(id):
        raise HTTPException(409, "A job uses this upload: delete the job, and it goes too.")
