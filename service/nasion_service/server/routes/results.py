"""What a job gives out: its files, its progress, and its segments as they finish."""

import asyncio
import hashlib
import io
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send
from werkzeug.datastructures import Range
from werkzeug.http import http_date, parse_range_header

from nasion.errors import InputError
from nasion.executors import RESULT
from nasion.recording import FORMATS, SAME
from nasion.store import Stored
from nasion_service.server.problems import documented
from nasion_service.server.results import TABLES, JobFiles, main_file, stem_of, tables_in
from nasion_service.server.service import Service, TheService
from nasion_service.server.table import ACTIVE, Job

CHUNK_BYTES = 4 << 20
router = APIRouter(prefix="/jobs/{id}", tags=["Results"], responses=documented(404))

POLL_SECONDS = 0.1
ARROW_STREAM = "application/vnd.apache.arrow.stream"
TSV = "text/tab-separated-values"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
FORMATS_OF = {
    "reconstruct": (*FORMATS, SAME),
    "detect": ("tsv",),
    "preprocess": ("arrow", "zuna-rs"),
    "embed": ("arrow", "zuna-rs"),
}
Format = Literal["fif", "edf", "bdf", "brainvision", "eeglab", "same", "tsv", "arrow", "zuna-rs"]


@contextmanager
def unless_deleted() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise HTTPException(404, "The job is being deleted, and its result is gone.") from None


class Download(StreamingResponse):
    """A stored file as a reply, whole or in ranges. Starlette's own cannot read from a bucket.

    The file is opened at once, so a delete comes first and gives a 404, or comes too late.
    """

    def __init__(self, file: Stored, name: str, media_type: str, inline: bool = False) -> None:
        with unless_deleted():
            stored_at = file.store.stored_at(file.key)
            self._file = file.store.stream(file.key)
        self._size = self._file.seek(0, io.SEEK_END)
        named = f'filename="{name}"' if quote(name) == name else f"filename*=utf-8''{quote(name)}"
        tag = hashlib.sha256(f"{stored_at} {self._size}".encode()).hexdigest()[:32]
        headers = {
            "Accept-Ranges": "bytes",
            "Content-Disposition": f"{'inline' if inline else 'attachment'}; {named}",
            "ETag": f'"{tag}"',
            "Last-Modified": http_date(stored_at),
        }
        self._parts: list[bytes | range] = [range(self._size)]
        super().__init__(self._chunks(), headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            asked = Headers(scope=scope)
            same_file = None, self.headers["etag"], self.headers["last-modified"]
            if "range" in asked and asked.get("if-range") in same_file:
                self._restrict(parse_range_header(asked["range"]))
            self.headers["Content-Length"] = str(sum(map(len, self._parts)))
            await super().__call__(scope, receive, send)

    def _restrict(self, asked: Range | None) -> None:
        """Send only these ranges of bytes (RFC 9110, section 14)."""
        if asked is None or asked.units != "bytes":
            raise HTTPException(400, "Write a Range as bytes=0-99, and several in rising order.")
        if not all(ranges := [range(self._size)[start:stop] for start, stop in asked.ranges]):
            whole = {"Content-Range": f"bytes */{self._size}"}
            raise HTTPException(416, "That Range is not in the file.", whole)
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
            for start in part[::CHUNK_BYTES]:
                yield self._file.read(min(CHUNK_BYTES, part.stop - start))


def _downloads(*media_types: str) -> dict[str, Any]:
    """How a route that gives a stored file is documented."""
    statuses = dict.fromkeys([200, 206], _gives(*media_types))
    refusals = documented(400, 409, 416, 503, 507)
    return {"response_class": FileResponse, "responses": statuses | refusals}


def _gives(*media_types: str) -> dict[str, Any]:
    return {"content": {media_type: {} for media_type in media_types}}


@router.get("/result", **_downloads("application/octet-stream", "application/zip"))
def get_result(id: str, service: TheService, format: Format | None = None) -> Download:
    """The repair, in its input's own format if that can be patched, and else as FIF.

    Windows come as an Arrow file. A recording of several files comes as a zip. Otherwise `Link`
    names the tables that belong beside the file. The summary's `outputs` lists the formats that
    will work, and what each loses. Takes `Range`.
    """
    return download_result(service, id, format)


@router.get("/repairs", **_downloads(TSV))
def get_repairs(id: str, service: TheService) -> Download:
    """A row for each marked span: its channel, epoch and seconds, and whether it was rebuilt."""
    return download_table(service, id, "repairs")


@router.get("/channels", **_downloads(TSV))
def get_channels(id: str, service: TheService) -> Download:
    """Each channel's type, unit and status, which most formats cannot hold."""
    return download_table(service, id, "channels")


@router.get("/report", **_downloads("text/html"))
def get_report(id: str, service: TheService) -> Download:
    """One self-contained HTML page: what was rebuilt, how it looks, and how far to trust it."""
    return download_report(service, id)


def download_result(
    service: Service, id: str, format: str | None, rename: Callable[[str], str] = str
) -> Download:
    """`rename` gives the download another name than its file's, and so the files in a zip."""
    job = (files := files_of(service, id)).job
    if format not in (None, *(formats := FORMATS_OF[job.kind])):
        raise InputError(f"The result of {job.kind} comes as {', '.join(formats)}, not {format}.")
    if format == SAME and job.summary:
        format = job.summary.outputs[0].format if job.summary.outputs else None
    format = format or files.default_format(job.summary)

    def export(folder: Stored, stem: str | None = None) -> Stored:
        return main_file(service.derive(job, folder, "export", files.write_export, format, stem))

    with unless_deleted():
        file = export(folder := files.result(format))
        if (name := rename(file.name)).endswith(".zip"):
            if name != file.name:  # a header names its companions, so all are written again
                tag = hashlib.sha256(name.encode()).hexdigest()[:8]
                file = export(files / f"{folder.name}-{tag}", stem_of(name))
            return Download(file, name, "application/zip")
    links = [f'<{job.urls[table]}>; rel="{table}"' for table in tables_in(folder)]
    reply = Download(file, name, "application/octet-stream")
    if links:
        reply.headers["Link"] = ", ".join(links)
    return reply


def download_table(
    service: Service, id: str, name: str, rename: Callable[[str], str] = str
) -> Download:
    """It is named to lie beside the result, where nasion and BIDS look for it."""
    first = (files := files_of(service, id, only_repairs_have="this table")).first_result()
    table = tables_in(first).get(name, files / f"{name}.tsv")
    service.derive(files.job, table, "report", files.write_table, name)
    with unless_deleted():
        return Download(table, stem_of(rename(main_file(first).name)) + TABLES[name], TSV)


def download_marks(service: Service, id: str, rename: Callable[[str], str]) -> Download:
    job = (files := files_of(service, id, only_repairs_have="this table")).job
    table = service.derive(job, files / "marks.tsv", "report", files.write_marks)
    return Download(table, rename(f"{Path(job.filename).stem}_marks.tsv"), TSV)


def download_report(
    service: Service,
    id: str,
    rename: Callable[[str], str] = str,
    inline: bool = True,
    folder: str = "",
) -> Download:
    """A report whose heading names the recording's `folder` is kept apart from the plain one."""
    files = files_of(service, id, "" if service.job(id).kind == "detect" else "a report")
    page = files / ("report-of-page.html" if folder else "report.html")
    service.derive(files.job, page, "report", files.write_report, folder)
    name = rename(f"{Path(files.job.filename).stem}_report.html")
    return Download(page, name, "text/html", inline)


def files_of(service: Service, id: str, only_repairs_have: str = "") -> JobFiles:
    """Of a job that has succeeded."""
    if (job := service.job(id)).kind != "reconstruct" and only_repairs_have:
        raise InputError(
            f"Only a repair has {only_repairs_have}. For {job.kind}, see the job's summary."
        )
    return service.files(require_success(job))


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
    if (job := service.job(id)).kind == "detect":  # its segments are of a repair that it only tries
        raise InputError("detect rebuilds nothing, so it has no stream. See its result.")
    if job.status not in ACTIVE:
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
        await asyncio.sleep(POLL_SECONDS)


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
            await asyncio.sleep(POLL_SECONDS)
            continue
        with unless_deleted():
            batch = await run_in_threadpool(workspace.load, RESULT, number)
        if number == 0:
            kept = {key: value for key, value in batch.schema.metadata.items() if key != b"found"}
            yield batch.schema.with_metadata(kept).serialize().to_pybytes()
        yield batch.serialize().to_pybytes()
        number += 1
