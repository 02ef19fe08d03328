"""Jobs as the page lists them, and their downloads under names that tell them apart."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, cast
from urllib.parse import quote, unquote

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from nasion.report import concerns, table, verdict
from nasion.summary import Output
from nasion_service.server.records import Job
from nasion_service.server.routes import outputs, report
from nasion_service.server.service import Service, TheService

router = APIRouter(prefix="/ui", include_in_schema=False)

TAG_LENGTH = 6  # of a job's id: two of one file share a tag once in 17 million times
LONGEST_PREFIX = 40  # bytes. With an upload's name of 200, a download's stays within 255.
WINDOW_LABELS = {"arrow": "Arrow", "zuna-rs": "zuna-rs"}
# For the jobs of 0.1.0, whose summaries list no outputs.
FIRST_RELEASE_LABELS = {
    "fif": "FIF",
    "edf": "EDF",
    "brainvision": "BrainVision",
    "eeglab": "EEGLAB",
}


class Listing(BaseModel):
    """What only the page knows of a job. It is stored with the job, so fields may only be added."""

    folder: str = Field("", max_length=4096)  # in which the recording was dropped
    order: float | None = Field(None, allow_inf_nan=False)  # ms since 1970; the highest is on top
    origin: str | None = Field(None, max_length=64)  # the upload that its own is a copy of


@router.get("/jobs")
def entries(service: TheService, limit: Annotated[int, Query(ge=1, le=500)]) -> dict[str, Any]:
    rows = service.table.page(limit + 1, 2**62, None)
    jobs = [_entry(service, service.with_progress(job)) for _, job in rows[:limit]]
    return {"jobs": jobs, "more": len(rows) > limit}


@router.get("/jobs/{id}")
def entry(id: str, service: TheService) -> dict[str, Any]:
    return _entry(service, service.job(id))


@router.put("/jobs/{id}")
def keep_listing(id: str, listing: Listing, service: TheService) -> dict[str, Any]:
    service.table.keep_listing(id, listing.model_dump_json())
    return entry(id, service)


@router.get("/jobs/{id}/formats")
def formats(id: str, service: TheService) -> list[Output]:
    """What `download` gives of this job, the input's own format first."""
    job = service.job(id)
    if job.summary and job.summary.outputs:
        return [*job.summary.outputs, Output(format="repairs", label="Table of repairs")]
    labels = FIRST_RELEASE_LABELS if job.kind == "reconstruct" else WINDOW_LABELS
    return [Output(format=name, label=label) for name, label in labels.items()]


@router.get("/jobs/{id}/download/{what}")
def download(id: str, what: str, service: TheService) -> Response:
    """A public route's file. A browser would ignore any other name that the page gave it."""
    if what == "report":
        response = report.get_report(id, service)
    elif what == "repairs":
        response = outputs.get_repairs(id, service)
    else:
        response = outputs.get_result(id, service, cast(outputs.Format, what))
    released = unquote(re.split(""""|utf-8\'\'""", response.headers["content-disposition"])[1])
    name = distinct_name(released, _listing(service, id).folder, id)
    response.headers["content-disposition"] = f"attachment; filename*=utf-8''{quote(name)}"
    return response


@router.get("/table")
def batch_table(service: TheService) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{table.FILE_NAME}"'}
    return Response(table.as_csv(_lines(service)), media_type="text/csv", headers=headers)


def distinct_name(name: str, folder: str, id: str) -> str:
    """Put the folders before a file's name, and the job's tag before the ending that MNE needs."""
    folders = "".join(f"{part}_" for part in folder.split("/") if part not in name)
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
        "verdict": summary and verdict(summary),
        "concerns": concerns(summary) if summary else [],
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
