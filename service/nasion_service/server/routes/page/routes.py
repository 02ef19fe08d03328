"""The page, and the routes that only it uses. They may change with any release."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import mne
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.concurrency import run_in_threadpool

from nasion.errors import InputError
from nasion.options import RepairOptions
from nasion.report import Filter, table
from nasion_service.server.routes.forms import read_form
from nasion_service.server.routes.page import views
from nasion_service.server.routes.page.opened import READING, Source
from nasion_service.server.routes.uploads import Upload
from nasion_service.server.service import Service, TheService

router = APIRouter(include_in_schema=False)

T = TypeVar("T")
WEB = Path(__file__).parents[3] / "web"
POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


@router.get("/")
def page() -> HTMLResponse:
    headers = {"Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer"}
    return HTMLResponse((WEB / "index.html").read_bytes(), headers=headers)


@router.get("/ui/form")
def form() -> dict[str, Any]:
    """What the page needs besides the form's schema in /openapi.json."""
    return {
        "defaults": RepairOptions().model_dump(mode="json"),
        "reading": sorted(READING),
        "montages": mne.channels.get_builtin_montages(),
    }


@router.get("/ui/uploads/{id}")
def outline(id: str, request: Request, service: TheService) -> JSONResponse:
    peek = service.workers(id).peek
    return JSONResponse(_look(peek, views.outline, id, request, service))


@router.get("/ui/uploads/{id}/suspects")
def suspects(id: str, request: Request, service: TheService) -> list[dict[str, Any]]:
    return _look(service.workers(id).call, views.suspects, id, request, service)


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
    content = _look(service.workers(id).peek, views.tile, id, request, service, *arguments)
    return Response(content, media_type="application/octet-stream")


@router.post("/ui/uploads/{id}/copy", status_code=201)
async def copy_upload(id: str, request: Request, service: TheService) -> Upload:
    """A new upload: the files sent, such as positions, and those of `id` except `without`."""
    with service.folder.incoming() as incoming:
        form = await read_form(request, incoming, service.settings)
        replaced = {*form.digests, form.fields.get("without")}
        for path in (await run_in_threadpool(lambda: service.upload(id).local())).iterdir():
            if path.is_file() and path.name not in replaced:
                await run_in_threadpool(_link, path, incoming / path.name)
        files = sorted(path.name for path in incoming.iterdir())
        await run_in_threadpool(service.folder.keep, incoming)
    return Upload(id=incoming.name, files=files)


@router.get("/ui/table")
def batch_table(service: TheService) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{table.FILE_NAME}"'}
    return Response(table.as_csv(_lines(service)), media_type="text/csv", headers=headers)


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
    source = Source(service.upload(id), options, service.settings)
    try:
        return call(view.__name__, view, source, *arguments)
    except FileNotFoundError:
        raise InputError("The job or its upload was removed while it was being read.") from None


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        shutil.copyfile(source, target)


def _lines(service: Service) -> Iterator[table.Line]:
    before = 2**62
    while rows := service.table.page(100, before, None):
        before = rows[-1][0]
        for _, job in rows:
            if job.kind == "reconstruct":
                error = job.error.detail if job.error else ""
                yield table.line(Path(job.filename).name, job.status, job.summary, error)
