"""What a job gives out: its files, its progress, and its segments as they finish."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from email.utils import formatdate
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from nasion.errors import InputError
from nasion.jobs import RESULT
from nasion.options import RepairOptions
from nasion.recording import FORMATS, SAME
from nasion.store import Stored
from nasion_service.server import views
from nasion_service.server.problems import documented
from nasion_service.server.results import (
    export_repair,
    export_result,
    main_result,
    repairs_name,
    request_of,
    write_repairs_table,
)
from nasion_service.server.service import Service, TheService
from nasion_service.server.table import ACTIVE, Job
from nasion_service.server.views import Source

CHUNK = 4 << 20  # bytes
MOST_RANGES = 100  # with more, the whole file is sent
router = APIRouter(prefix="/jobs/{id}", tags=["Results"], responses=documented(404))

POLL = 0.1
ARROW_STREAM = "application/vnd.apache.arrow.stream"
TSV = "text/tab-separated-values"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
REPAIR_FORMATS = (*FORMATS, SAME)
WINDOW_FORMATS = ("arrow", "zuna-rs")
Format = Literal["fif", "edf", "bdf", "brainvision", "eeglab", "same", "arrow", "zuna-rs"]

_HTML: dict[str, dict] = {"content": {"text/html": {}}}


@contextmanager
def unless_deleted() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise HTTPException(404, "The job is being deleted, and its result is gone.") from None


class Download(StreamingResponse):
    """The file is opened at once, so a delete comes first and gives a 404, or comes too late."""

    def __init__(self, file: Stored, name: str, media_type: str, inline: bool = False) -> None:
        with unless_deleted():
            stored_at = file.store.stored_at(file.key)
            self._file = file.store.stream(file.key)
        self._size = self._file.seek(0, 2)
        named = f'filename="{name}"' if quote(name) == name else f"filename*=utf-8''{quote(name)}"
        tag = hashlib.sha256(f"{stored_at} {self._size}".encode()).hexdigest()[:32]
        headers = {
            "Accept-Ranges": "bytes",
            "Content-Disposition": f"{'inline' if inline else 'attachment'}; {named}",
            "ETag": f'"{tag}"',
            "Last-Modified": formatdate(stored_at, usegmt=True),
        }
        self._parts: list[bytes | range] = [range(self._size)]
        super().__init__(self._chunks(), headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            asked = Headers(scope=scope)
            same_file = None, self.headers["etag"], self.headers["last-modified"]
            if "range" in asked and asked.get("if-range") in same_file:
                self._restrict(_ranges(asked["range"], self._size))
            self.headers["Content-Length"] = str(sum(map(len, self._parts)))
            await super().__call__(scope, receive, send)

    def _restrict(self, ranges: list[range]) -> None:
        if len(ranges) > MOST_RANGES or sum(map(len, ranges)) > self._size:
            return
        self.status_code = 206
        places = [f"bytes {part.start}-{part.stop - 1}/{self._size}" for part in ranges]
        if len(ranges) == 1:
            self.headers["Content-Range"], self._parts = places[0], [*ranges]
            return
        boundary, self._parts = secrets.token_hex(13), []
        for part, place in zip(ranges, places, strict=True):
            head = f"--{boundary}\r\nContent-Type: {self.media_type}\r\nContent-Range: {place}"
            self._parts += [f"{head}\r\n\r\n".encode(), part, b"\r\n"]
        self._parts.append(f"--{boundary}--".encode())
        self.headers["Content-Type"] = f"multipart/byteranges; boundary={boundary}"

    def _chunks(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
                continue
            self._file.seek(part.start)
            for start in part[::CHUNK]:
                yield self._file.read(min(CHUNK, part.stop - start))


def _ranges(header: str, size: int) -> list[range]:
    unit, _, items = header.lower().replace(" ", "").partition("=")
    ranges = []
    for item in filter(None, items.split(",")):
        if unit == "bytes" and (match := re.fullmatch(r"([0-9]{1,30})-([0-9]{0,30})", item)):
            ranges.append(range(int(match[1]), min(size, int(match[2] or size) + 1)))
        elif unit == "bytes" and re.fullmatch(r"-[0-9]{1,30}", item):  # the last so many
            ranges.append(range(max(0, size + int(item)), size))
    if any(part.start >= size for part in ranges):
        whole = {"Content-Range": f"bytes */{size}"}
        raise HTTPException(416, "That Range is not in the file.", whole)
    if not ranges or not all(ranges):
        raise HTTPException(400, "That Range is not in the file.")
    return ranges


def _gives(*media_types: str) -> dict[str, Any]:
    return {"content": {media_type: {} for media_type in media_types}}


_FILE = _gives("application/octet-stream", "application/zip")


@router.get(
    "/result",
    response_class=FileResponse,
    responses={200: _FILE, 206: _FILE, **documented(400, 409, 416, 503, 507)},
)
def get_result(id: str, service: TheService, format: Format | None = None) -> Download:
    """The FIF, or the Arrow file of windows. Several files come as a zip. Takes `Range`.

    The summary's `outputs` lists the formats that will work, and what each loses.
    """
    job = require_success(service.job(id))
    formats = REPAIR_FORMATS if job.kind == "reconstruct" else WINDOW_FORMATS
    folder = service.folder.result(id)
    if format not in (None, *formats):
        raise InputError(f"The result of {job.kind} comes as {', '.join(formats)}, not {format}.")
    wanted = format or formats[0]
    if format == SAME:
        wanted = job.summary.outputs[0].format if job.summary and job.summary.outputs else "fif"
    if wanted != formats[0]:
        original, folder = folder, service.folder.result(id, wanted)
        if not folder.exists() and job.kind == "reconstruct":
            request = request_of(job, service.folder, service.settings)
            service.add_to(id, "export", export_repair, request, original, wanted, folder)
        elif not folder.exists():
            service.add_to(id, "export", export_result, original, wanted, folder)
    with unless_deleted():
        file = main_result(folder)
    zipped = file.name.endswith(".zip")
    return Download(file, file.name, "application/zip" if zipped else "application/octet-stream")


@router.get(
    "/repairs",
    response_class=FileResponse,
    responses={200: _gives(TSV), 206: _gives(TSV), **documented(400, 409, 416, 503, 507)},
)
def get_repairs(id: str, service: TheService) -> Download:
    """A row for each marked span: its channel, epoch and seconds, and whether it was rebuilt."""
    if (job := service.job(id)).kind != "reconstruct":
        raise InputError(f"Only a repair has this table. For {job.kind}, see the job's summary.")
    require_success(job)
    if not (table := service.folder.jobs / id / "repairs.tsv").exists():
        request = request_of(job, service.folder, service.settings)
        service.add_to(id, "report", write_repairs_table, request, table)
    with unless_deleted():
        return Download(table, repairs_name(service.folder.result(id)), TSV)


@router.get(
    "/events", response_class=StreamingResponse, responses={200: _gives("text/event-stream")}
)
async def get_events(id: str, service: TheService) -> EventSourceResponse:
    """Server-sent events: the job, whenever its status or progress changes, until it ends."""
    service.job(id)
    return EventSourceResponse(_events(service, id), sep="\n")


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
    shown = None
    while not service.stopping and (stored := service.table.get(id)):
        job = service.with_progress(stored)
        if (job.status, job.progress) != shown:
            shown = job.status, job.progress
            yield job.model_dump_json()
        if job.status not in ACTIVE:
            return
        await asyncio.sleep(POLL)


async def _segments(service: Service, id: str) -> AsyncIterator[bytes]:
    """Read from the store, so that no reader can hold up the job."""
    workspace, number = service.folder.workspace(id), 0
    while True:
        job = service.job(id)
        if job.status not in ("succeeded", *ACTIVE) or service.stopping:
            raise HTTPException(409, "The job stopped before its last segment.")
        if job.progress.total and number == job.progress.total:
            yield END_OF_STREAM
            return
        if not job.progress.total or not await run_in_threadpool(workspace.has, RESULT, number):
            await asyncio.sleep(POLL)
            continue
        with unless_deleted():
            batch = await run_in_threadpool(workspace.load, RESULT, number)
        if number == 0:
            kept = {key: value for key, value in batch.schema.metadata.items() if key != b"found"}
            yield batch.schema.with_metadata(kept).serialize().to_pybytes()
        yield batch.serialize().to_pybytes()
        number += 1


@router.get(
    "/report",
    response_class=FileResponse,
    responses={200: _HTML, 206: _HTML, **documented(400, 409, 416, 503, 507)},
)
def get_report(id: str, service: TheService) -> Download:
    """One self-contained HTML page: what was rebuilt, how it looks, and how far to trust it."""
    if (job := service.job(id)).kind != "reconstruct":
        raise InputError(f"Only a repair has a report. For {job.kind}, see the job's summary.")
    require_success(job)
    page = service.folder.jobs / id / "report.html"
    if not page.exists():
        options = RepairOptions.parse(job.options)
        source = Source(service.upload(job.upload), options, service.settings)
        arguments = source, service.folder.workspace(id), job.summary, page
        service.add_to(id, "report", views.make_report, *arguments)
    name = f"{Path(job.filename).stem}_report.html"
    return Download(page, name, "text/html", inline=True)
