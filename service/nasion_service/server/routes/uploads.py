"""Recordings that are stored apart from jobs, to be viewed first or used more than once."""

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from nasion.errors import InputError
from nasion_service.server.problems import documented
from nasion_service.server.routes.form_schema import FILES, request_body
from nasion_service.server.routes.forms import read_form
from nasion_service.server.service import TheService

router = APIRouter(prefix="/uploads", tags=["Uploads"])


class Upload(BaseModel):
    id: str
    files: list[str]


@router.post(
    "",
    status_code=201,
    openapi_extra=request_body({"file": FILES}),
    responses=documented(400, 413, 415, 503, 507),
)
async def create_upload(request: Request, service: TheService) -> Upload:
    """Store a recording for later jobs. If no job uses it, it is removed after a day."""
    with service.folder.incoming() as incoming:
        form = await read_form(request, incoming, service.settings)
        if form.fields or not form.digests:
            raise InputError("Send each file as `file`, and nothing else. Options go with a job.")
        await run_in_threadpool(service.folder.keep, incoming)
    return Upload(id=incoming.name, files=list(form.digests))


@router.delete("/{id}", status_code=204, responses=documented(404, 409, 503))
def delete_upload(id: str, service: TheService) -> None:
    service.upload(id)
    if not service.release(id):
        raise HTTPException(409, "A job uses this upload: delete the job, and it goes too.")
