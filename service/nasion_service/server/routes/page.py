"""The page, and the routes that only it uses. They may change with any release."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

import mne
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from nasion.atomic import link_or_copy
from nasion.errors import InputError
from nasion.options import RepairOptions
from nasion.recording import INPUT_FORMATS
from nasion.report import Filter, table
from nasion.summary import GRADES, Output, Suspect
from nasion_service.server import views
from nasion_service.server.forms import controls, read_form
from nasion_service.server.results import TABLES
from nasion_service.server.routes import results
from nasion_service.server.routes.jobs import Upload
from nasion_service.server.service import Service, TheService
from nasion_service.server.sources import Pointer
from nasion_service.server.table import Job
from nasion_service.server.views import READING, ViewedUpload

router = APIRouter(include_in_schema=False)

T = TypeVar("T")
WEB = Path(__file__).parents[2] / "web"
POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

TAG_LENGTH = 6  # of a job's id: two of one file share a tag once in 17 million times
LONGEST_PREFIX = 40  # bytes. With an upload's name of 200, a download's stays within 255.
WINDOW_LABELS = {"arrow": "Arrow", "zuna-rs": "zuna-rs"}
# For the stored jobs of a data folder of version 1, whose summaries list no outputs.
FIRST_RELEASE_LABELS = {
    "fif": "FIF",
    "edf": "EDF",
    "brainvision": "BrainVision",
    "eeglab": "EEGLAB",
}


@router.get("/")
def page() -> HTMLResponse:
    headers = {"Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer"}
    return HTMLResponse((WEB / "index.html").read_bytes(), headers=headers)


@router.get("/ui/form")
def form() -> dict[str, Any]:
    return {
        "options": controls(),
        "formats": [
            {
                "name": format.label,
                "endings": format.suffixes,
                "companions": format.companions,
                "folder": format.is_folder,
            }
            for format in INPUT_FORMATS
            if format.name != "tokens"  # which cannot be repaired
        ],
        "fair": GRADES["fair"],
        "reading": sorted(READING),
        "montages": mne.channels.get_builtin_montages(),
    }


@router.get("/ui/uploads/{id}")
def outline(id: str, request: Request, service: TheService) -> JSONResponse:
    peek = service.executor(id).peek
    return JSONResponse(_look(peek, views.outline, id, request, service))


@router.get("/ui/uploads/{id}/suspects")
def suspects(id: str, request: Request, service: TheService) -> list[Suspect]:
    return _look(service.executor(id).call, views.suspects, id, request, service)


@router.post("/ui/uploads/{id}/rows")
def rows(id: str, names: list[str], request: Request, service: TheService) -> list[int | str]:
    return _look(service.executor(id).peek, views.rows, id, request, service, names)


@router.get("/ui/uploads/{id}/recordings")
def recordings(id: str, service: TheService) -> list[list[str]]:
    with service.reading(id) as upload:
        return service.executor(id).peek("recordings", views.recordings, upload)


@router.get("/ui/uploads/{id}/tile")
def tile(
    id: str,
    request: Request,
    service: TheService,
    start: Annotated[int, Query(ge=0)],
    stop: int,
    step: Annotated[int, Query(ge=1)],
    filter: Filter = "none",
    job: str | None = None,
) -> Response:
    workspace = service.folder.workspace(job) if job else None
    arguments = workspace, start, stop, step, filter
    content = _look(service.executor(id).peek, views.tile, id, request, service, *arguments)
    return Response(content, media_type="application/octet-stream")


@router.post("/ui/uploads/{id}/copy", status_code=201)
async def copy_upload(id: str, request: Request, service: TheService) -> Upload:
    """A new upload: the files sent, such as positions, and those of `id` not listed `without`."""
    with service.folder.incoming() as incoming:
        form = await read_form(request, incoming, service.settings)
        replaced = {*form.digests, *json.loads(form.fields.get("without", "[]"))}
        await run_in_threadpool(_link_others, service, id, replaced, incoming)
        files = sorted(path.name for path in incoming.iterdir() if path.is_file())
        await run_in_threadpool(service.folder.keep, incoming)
    return Upload(id=incoming.name, files=files)


def _look(
    call: Callable[..., T],
    view: Callable[..., T],
    id: str,
    request: Request,
    service: Service,
    *arguments: Any,
) -> T:
    """Have an actor read the upload as the query's `job` did, or by the query's own options."""
    given: Any = request.query_params
    if job := given.get("job"):
        if (stored := service.job(job)).upload != id or stored.kind != "reconstruct":
            raise InputError("That job is no repair of this upload.")
        given = stored.options
    options = RepairOptions.parse({name: given[name] for name in READING if name in given})
    with service.reading(id, job) as upload:
        return call(
            view.__name__, view, ViewedUpload(upload, options, service.settings.source), *arguments
        )


def _link_others(service: Service, id: str, replaced: set[str], target: Path) -> None:
    with service.reading(id) as upload:
        for path in upload.local().iterdir():
            if path.is_file() and path.name not in replaced:
                link_or_copy(path, target / path.name)
        if pointer := Pointer.of(upload.local()):
            pointer.write(target)


class Listing(BaseModel):
    """What only the page knows of a job. It is stored with the job, so fields may only be added."""

    folder: str = Field("", max_length=4096)  # in which the recording was dropped
    order: float | None = Field(None, allow_inf_nan=False)  # ms since 1970; the highest is on top
    origin: str | None = Field(None, max_length=64)  # the upload that its own is a copy of


@router.get("/ui/jobs")
def entries(service: TheService, limit: Annotated[int, Query(ge=1, le=500)]) -> dict[str, Any]:
    rows = service.table.page(limit + 1, 2**62, None)
    jobs = [_entry(service, service.with_progress(job)) for _, job in rows[:limit]]
    return {"jobs": jobs, "more": len(rows) > limit}


@router.get("/ui/jobs/{id}")
def entry(id: str, service: TheService) -> dict[str, Any]:
    return _entry(service, service.job(id))


@router.put("/ui/jobs/{id}")
def keep_listing(id: str, listing: Listing, service: TheService) -> dict[str, Any]:
    service.table.keep_listing(id, listing.model_dump_json())
    return entry(id, service)


@router.get("/ui/jobs/{id}/formats")
def formats(id: str, service: TheService) -> list[Output]:
    """What `download` gives of this job, the input's own format first."""
    job = service.job(id)
    if job.summary and job.summary.outputs:
        tables = [Output(format=name, label=f"Table of {name}") for name in TABLES]
        return [*job.summary.outputs, *tables]
    labels = FIRST_RELEASE_LABELS if job.kind == "reconstruct" else WINDOW_LABELS
    return [Output(format=name, label=label) for name, label in labels.items()]


@router.get("/ui/jobs/{id}/download/{what}")
def download(id: str, what: str, service: TheService) -> Response:
    """A public route's file. A browser would ignore any other name that the page gave it."""
    rename = partial(distinct_name, folder=_listing(service, id).folder, id=id)
    if what == "report":
        return results.download_report(service, id, rename, inline=False)
    if what in TABLES:
        return results.download_table(service, id, what, rename)
    return results.download_result(service, id, what, rename)


@router.get("/ui/table")
def batch_table(service: TheService) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{table.FILE_NAME}"'}
    return Response(table.as_csv(_lines(service)), media_type="text/csv", headers=headers)


def distinct_name(name: str, folder: str, id: str) -> str:
    """Put the folders before a file's name, and the job's tag before the ending that MNE needs."""
    folders = "".join(f"{part}_" for part in folder.split("/") if part not in name)
    folders = re.sub(r'[\x00-\x1f\x7f\\:*?"<>|]', "_", folders)  # which no file's name can hold
    prefix = folders.encode()[-LONGEST_PREFIX:].decode(errors="ignore")
    return prefix + re.sub(r"((_raw|-epo)?\.[^.]+)$", rf"_{id[:TAG_LENGTH]}\1", name, count=1)


def _listing(service: Service, id: str) -> Listing:
    return Listing.model_validate_json(service.table.listing(id) or "{}")


def _entry(service: Service, job: Job) -> dict[str, Any]:
    listing, summary = _listing(service, job.id), job.summary
    return job.model_dump(mode="json") | {
        "name": Path(job.filename).name,
        "tag": job.id[:TAG_LENGTH],
        "folder": listing.folder,
        "order": listing.order or 1000 * job.created_at.timestamp(),
        "origin": listing.origin or job.upload,
        "verdict": summary and summary.verdict,
        "concerns": summary.reasons if summary else [],
    }


def _lines(service: Service) -> Iterator[table.Line]:
    before = 2**62
    while rows := service.table.page(100, before, None):
        before = rows[-1][0]
        for _, job in rows:
            if job.kind == "reconstruct":
                name = PurePosixPath(_listing(service, job.id).folder, Path(job.filename).name)
                error = job.error.detail if job.error else ""
                yield table.line(str(name), job.status, job.summary, error) | {
                    "job": job.id,
                    "submitted": job.created_at.isoformat(timespec="seconds"),
                }
