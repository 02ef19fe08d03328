"""The page, and the routes that only it uses. They may change with any release."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import mne
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.concurrency import run_in_threadpool

from nasion.atomic import link_or_copy
from nasion.errors import InputError
from nasion.options import RepairOptions
from nasion.recording import INPUT_FORMATS
from nasion.report import GRADES, Filter
from nasion.summary import Suspect
from nasion_service.server.routes.forms import read_form
from nasion_service.server.routes.page import listing, views
from nasion_service.server.routes.page.controls import controls
from nasion_service.server.routes.page.opened import READING, Source
from nasion_service.server.routes.uploads import Upload
from nasion_service.server.service import Service, TheService

router = APIRouter(include_in_schema=False)
router.include_router(listing.router)

T = TypeVar("T")
WEB = Path(__file__).parents[3] / "web"
POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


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
    peek = service.workers(id).peek
    return JSONResponse(_look(peek, views.outline, id, request, service))


@router.get("/ui/uploads/{id}/suspects")
def suspects(id: str, request: Request, service: TheService) -> list[Suspect]:
    return _look(service.workers(id).call, views.suspects, id, request, service)


@router.post("/ui/uploads/{id}/rows")
def rows(id: str, names: list[str], request: Request, service: TheService) -> list[int | str]:
    return _look(service.workers(id).peek, views.rows, id, request, service, names)


@router.get("/ui/uploads/{id}/recordings")
def recordings(id: str, service: TheService) -> list[list[str]]:
    with service.reading(id) as upload:
        return service.workers(id).peek("recordings", views.recordings, upload)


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
    """A new upload: the files sent, such as positions, and those of `id` not listed `without`."""
    with service.folder.incoming() as incoming:
        form = await read_form(request, incoming, service.settings)
        replaced = {*form.digests, *json.loads(form.fields.get("without", "[]"))}
        await run_in_threadpool(_link_others, service, id, replaced, incoming)
        files = sorted(path.name for path in incoming.iterdir())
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
        return call(view.__name__, view, Source(upload, options, service.settings), *arguments)


def _link_others(service: Service, id: str, replaced: set[str], target: Path) -> None:
    with service.reading(id) as upload:
        for path in upload.local().iterdir():
            if path.is_file() and path.name not in replaced:
                link_or_copy(path, target / path.name)
