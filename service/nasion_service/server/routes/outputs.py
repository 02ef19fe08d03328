"""What a job gives out: its result, its progress and its segments as they finish."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, Literal

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from nasion.errors import InputError
from nasion.jobs import RESULT
from nasion_service.server.problems import documented
from nasion_service.server.records import ACTIVE, Job
from nasion_service.server.results import export_result, main_result
from nasion_service.server.service import Service, TheService

router = APIRouter(prefix="/jobs/{id}", tags=["Results"], responses=documented(404))

POLL = 0.1
KEEP_ALIVE = 15
ARROW_STREAM = "application/vnd.apache.arrow.stream"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
REPAIR_FORMATS = ("fif", "edf", "brainvision", "eeglab")
WINDOW_FORMATS = ("arrow", "zuna-rs")
Format = Literal["fif", "edf", "brainvision", "eeglab", "arrow", "zuna-rs"]


class Download(FileResponse):
    """Starlette answers a bad Range in plain text. Ours is a problem document."""

    chunk_size = 1 << 20

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def refuse_errors(message: Any) -> None:
            if message.get("status", 200) >= 400:
                ranges = {"Content-Range": self._whole()} if message["status"] == 416 else None
                raise HTTPException(message["status"], "That Range is not in the file.", ranges)
            await send(message)

        await super().__call__(scope, receive, refuse_errors)

    def _whole(self) -> str:
        return f"bytes */{self.headers['content-length']}"


def _gives(*media_types: str) -> dict[str, Any]:
    return {"content": {media_type: {} for media_type in media_types}}


_FILE = _gives("application/octet-stream", "application/zip")


@router.get(
    "/result",
    response_class=FileResponse,
    responses={200: _FILE, 206: _FILE, **documented(400, 409, 416, 503, 507)},
)
def get_result(id: str, service: TheService, format: Format | None = None) -> FileResponse:
    """The FIF, or the Arrow file of windows. Several files come as a zip. Takes `Range`."""
    job = require_success(service.job(id))
    formats = REPAIR_FORMATS if job.kind == "reconstruct" else WINDOW_FORMATS
    folder = service.folder.result(id)
    if not folder.exists():
        raise HTTPException(404, "The job is being deleted, and its result is gone.")
    if format not in (None, *formats):
        raise InputError(f"The result of {job.kind} comes as {', '.join(formats)}, not {format}.")
    if format and format != formats[0]:
        original, folder = folder, service.folder.result(id, format)
        if not folder.exists():
            service.add_to(id, "export", export_result, original, format, folder)
    file = main_result(folder)
    media_type = "application/zip" if file.suffix == ".zip" else "application/octet-stream"
    return Download(file, filename=file.name, media_type=media_type)


@router.get(
    "/events", response_class=StreamingResponse, responses={200: _gives("text/event-stream")}
)
async def get_events(id: str, service: TheService) -> StreamingResponse:
    """Server-sent events: the job, whenever its status or progress changes, until it ends."""
    service.job(id)
    return StreamingResponse(_events(service, id), media_type="text/event-stream")


@router.get(
    "/stream",
    response_class=StreamingResponse,
    responses={200: _gives(ARROW_STREAM), **documented(409)},
)
async def get_stream(id: str, service: TheService) -> StreamingResponse:
    """An Arrow IPC stream, one batch per segment in time order, while the job still runs."""
    if (job := service.job(id)).status not in ACTIVE:
        require_success(job)
    return StreamingResponse(_segments(service, id), media_type=ARROW_STREAM)


def require_success(job: Job) -> Job:
    if job.status == "succeeded":
        return job
    if job.status in ACTIVE:
        raise HTTPException(409, f"The job is {job.status}: wait for it to end.")
    why = f"failed: {job.error.detail}" if job.error else "was canceled."
    raise HTTPException(409, f"The job has no result. It {why}")


async def _events(service: Service, id: str) -> AsyncIterator[str]:
    shown, sent_at = None, time.monotonic()
    while not service.stopping and (stored := service.store.get(id)):
        job = service.with_progress(stored)
        if (job.status, job.progress) != shown:
            shown, sent_at = (job.status, job.progress), time.monotonic()
            yield f"data: {job.model_dump_json()}\n\n"
        elif time.monotonic() - sent_at > KEEP_ALIVE:
            sent_at = time.monotonic()
            yield ": still here\n\n"
        if job.status not in ACTIVE:
            return
        await asyncio.sleep(POLL)


async def _segments(service: Service, id: str) -> AsyncIterator[bytes]:
    """Read from the disk, so that no reader can hold up the job."""
    workspace, number = service.folder.workspace(id), 0
    while True:
        job = service.job(id)
        if job.status not in ("succeeded", *ACTIVE) or service.stopping:
            raise HTTPException(409, "The job stopped before its last segment.")
        if job.progress.total and number == job.progress.total:
            yield END_OF_STREAM
            return
        if not job.progress.total or not workspace.has(RESULT, number):
            await asyncio.sleep(POLL)
            continue
        batch = await run_in_threadpool(workspace.load, RESULT, number)
        if number == 0:
            kept = {key: value for key, value in batch.schema.metadata.items() if key != b"found"}
            yield batch.schema.with_metadata(kept).serialize().to_pybytes()
        yield batch.serialize().to_pybytes()
        number += 1
