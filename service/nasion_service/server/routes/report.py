"""A job's report."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from nasion.errors import InputError
from nasion.options import RepairOptions
from nasion_service.server.problems import documented
from nasion_service.server.routes.downloads import Download
from nasion_service.server.routes.outputs import require_success
from nasion_service.server.routes.page import views
from nasion_service.server.routes.page.opened import Source
from nasion_service.server.service import TheService

router = APIRouter(prefix="/jobs/{id}", tags=["Results"], responses=documented(404))

_HTML: dict[str, dict] = {"content": {"text/html": {}}}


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
