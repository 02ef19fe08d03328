"""The page, and the routes that only it uses. They may change with any release."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

import mne
import numpy as np
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from nasion.atomic import link_or_copy
from nasion.errors import InputError
from nasion.options import FILE_OPTIONS, Options, RepairOptions
from nasion.recording import INPUT_FORMATS
from nasion.report import Filter, display, table
from nasion.summary import GRADES, Output, Summary
from nasion_service.server import decisions, grouping, views
from nasion_service.server.admission import ViewedUpload
from nasion_service.server.decisions import Finding
from nasion_service.server.forms import controls, read_form
from nasion_service.server.results import TABLES
from nasion_service.server.routes import results
from nasion_service.server.routes.jobs import Upload
from nasion_service.server.service import Service, TheService
from nasion_service.server.sources import Pointer
from nasion_service.server.table import Job
from nasion_service.server.views import READING

router = APIRouter(include_in_schema=False)

T = TypeVar("T")
WEB = Path(__file__).parents[2] / "web"
POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

# What a search for suspects depends on, and what belongs to one recording and so to no other.
SEARCHING = READING | Options.model_fields.keys() - {"model", "max_rebuilt"}
OWN = READING - {"channels"} | {"bad_channels", "bad_spans", "channel_delays"}
# A job's verdict or else its status, the worst first. All others come last.
OUTCOMES = ("failed", "unusable", "check", "good")
NEED_A_LOOK = OUTCOMES[:3]
PAGE_LENGTH = 50
MAP_COLUMNS = 1000
TAG_LENGTH = 6  # of a job's id: two of one file share a tag once in 17 million times
LONGEST_PREFIX = 40  # bytes. With an upload's name of 200, a download's stays within 255.
WINDOW_LABELS = {"arrow": "Arrow", "zuna-rs": "zuna-rs"}
MARKS = Output(format="marks", label="Table of marks")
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
        "options": controls(RepairOptions),
        # Tokens cannot be repaired.
        "formats": list(dict.fromkeys(x.label for x in INPUT_FORMATS if x.name != "tokens")),
        "fair": GRADES["fair"],
        "files": FILE_OPTIONS,
        "reading": sorted(READING),
        "searching": sorted(SEARCHING),
        "own": sorted(OWN),
        "montages": mne.channels.get_builtin_montages(),
    }


@router.post("/ui/groups")
def groups(dropped: list[grouping.Files], waiting: list[grouping.Waiting]) -> list[grouping.Group]:
    return [one for files in dropped for one in grouping.group(files, waiting) if one.files]


@router.get("/ui/uploads/{id}")
def outline(id: str, request: Request, service: TheService) -> JSONResponse:
    return JSONResponse(_look(service, id, request.query_params, views.outline))


@router.post("/ui/uploads/{id}/rows")
def rows(id: str, names: list[str], request: Request, service: TheService) -> list[list[int] | str]:
    return _look(service, id, request.query_params, views.rows, names)


@router.post("/ui/uploads/{id}/findings")
def findings(id: str, values: dict[str, str], service: TheService) -> list[Finding]:
    return _look(service, id, values, decisions.find, slow=True)


@router.post("/ui/uploads/{id}/table")
def write_marks(
    id: str, values: dict[str, str], findings: list[Finding], service: TheService
) -> Response:
    content = _look(service, id, values, decisions.write_table, findings)
    return Response(content, media_type=results.TSV)


@router.post("/ui/uploads/{id}/decisions")
async def read_marks(id: str, request: Request, service: TheService) -> list[Finding]:
    """The rows of the table of marks that is sent or, without a file, of the query's `job`."""
    with service.folder.incoming() as incoming:
        form = await read_form(request, incoming, service.settings)
        content = next(((incoming / name).read_bytes() for name in form.digests), None)
    given, folder = request.query_params, form.fields.get("folder", "")
    return await run_in_threadpool(_look, service, id, given, decisions.read_table, folder, content)


@router.get("/ui/uploads/{id}/recordings")
def recordings(id: str, service: TheService) -> list[list[str]]:
    with service.reading(id) as upload:
        return service.peek(id, "recordings", views.recordings, upload)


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
    is_repair = job and service.job(job).kind == "reconstruct"  # detect only tries one
    workspace = service.folder.workspace(job) if job and is_repair else None
    arguments = workspace, start, stop, step, filter
    content = _look(service, id, request.query_params, views.tile, *arguments)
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
    service: Service,
    id: str,
    given: Mapping[str, Any],
    view: Callable[..., T],
    *arguments: Any,
    slow: bool = False,
) -> T:
    """Have an actor read the upload as the `job` among `given` did, or by the options in it.

    What is `slow` takes turns with the jobs, so that it cannot hold up anyone's scrolling.
    """
    if job := given.get("job"):
        if (stored := service.job(job)).upload != id:
            raise InputError("That job is not of this upload.")
        given = stored.options
    options = RepairOptions.parse({x: given[x] for x in SEARCHING if given.get(x, "") != ""})
    call = service.executor(id).call if slow else partial(service.peek, id)
    with service.reading(id, job) as upload:
        source = ViewedUpload(upload, options, service.settings.source)
        return call(view.__name__, view, source, *arguments)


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


class JobList:
    """All jobs, as the page has chosen to see them."""

    def __init__(
        self, service: TheService, only: str = "", sort: Literal["newest", "worst"] = "newest"
    ) -> None:
        self.outcomes = service.table.outcomes()
        self.ids = [id for id, outcome in self.outcomes.items() if only in ("", outcome)]
        if sort == "worst":
            ranks = {outcome: rank for rank, outcome in enumerate(OUTCOMES)}
            self.ids.sort(key=lambda id: ranks.get(self.outcomes[id], len(ranks)))


@router.get("/ui/jobs")
def entries(
    service: TheService,
    listed: Annotated[JobList, Depends()],
    page: Annotated[int, Query(ge=0)] = 0,
) -> dict[str, Any]:
    """One page of the list, without the summaries, and how many jobs have each outcome."""
    page = min(page, max(len(listed.ids) - 1, 0) // PAGE_LENGTH)
    first = page * PAGE_LENGTH
    jobs = filter(None, map(service.table.get, listed.ids[first : first + PAGE_LENGTH]))
    return {
        "jobs": [_entry(service, service.with_progress(job)) for job in jobs],
        "page": page,
        "first": first,
        "total": len(listed.ids),
        "counts": Counter(listed.outcomes.values()),
    }


@router.get("/ui/next")
def next_to_look_at(
    listed: Annotated[JobList, Depends()], after: str = "", backwards: bool = False
) -> dict[str, Any] | None:
    """The next job of the list that needs a look, and its page. The list's end wraps around."""
    places = [k for k, id in enumerate(listed.ids) if listed.outcomes[id] in NEED_A_LOOK]
    current = listed.ids.index(after) if after in listed.ids else -1
    if not places:
        return None
    if backwards:
        place = max((k for k in places if k < current), default=places[-1])
    else:
        place = min((k for k in places if k > current), default=places[0])
    return {"id": listed.ids[place], "page": place // PAGE_LENGTH}


@router.get("/ui/jobs/{id}")
def entry(id: str, service: TheService) -> dict[str, Any]:
    return _entry(service, service.job(id))


@router.put("/ui/jobs/{id}")
def keep_listing(id: str, listing: Listing, service: TheService) -> dict[str, Any]:
    service.table.keep_listing(id, listing.model_dump_json(), listing.order)
    return entry(id, service)


@router.get("/ui/jobs/{id}/outcome")
def outcome(id: str, service: TheService) -> dict[str, Any]:
    """A job's summary at the rate of the traces, its map, and what `download` gives of it."""
    job = results.require_success(service.job(id))
    assert job.summary
    summary = job.summary.at_rate(job.info["sfreq"])
    shown = _map(summary, job.info["ch_names"], job.info["n_times_raw"]) if _has_traces(job) else []
    return {"summary": summary, "map": shown, "formats": _formats(job)}


@router.get("/ui/jobs/{id}/download/{what}")
def download(id: str, what: str, service: TheService) -> Response:
    """A public route's file. A browser would ignore any other name that the page gave it."""
    folder = _listing(service, service.job(id)).folder
    rename = partial(distinct_name, folder=folder, id=id)
    if what == "report":
        return results.download_report(service, id, rename, inline=False, folder=folder)
    if what == MARKS.format:
        return results.download_marks(service, id, rename)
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


def _listing(service: Service, job: Job) -> Listing:
    if stored := service.table.listing(job.id):
        return Listing.model_validate_json(stored)
    return Listing.model_validate({"folder": (job.source or "").rpartition("/")[0]})


def _entry(service: Service, job: Job) -> dict[str, Any]:
    """A row of the list. `outcome` has the rest."""
    listing, summary = _listing(service, job), job.summary
    return job.model_dump(mode="json", exclude={"summary", "info"}) | {
        "name": Path(job.filename).name,
        "tag": job.id[:TAG_LENGTH],
        "folder": listing.folder,
        "order": listing.order or 1000 * job.created_at.timestamp(),
        "origin": listing.origin or job.upload,
        "has_traces": _has_traces(job),
        "verdict": summary and summary.verdict,
        "model": summary and summary.model,
        "rebuilt": list(dict.fromkeys(x.channel for x in summary.rebuilt)) if summary else [],
    }


def _has_traces(job: Job) -> bool:
    """The other kinds make windows for a model."""
    return job.kind in ("reconstruct", "detect")


def _formats(job: Job) -> list[Output]:
    """The input's own format comes first."""
    if job.kind == "detect":
        return [Output(format="tsv", label=MARKS.label)]
    if job.summary and job.summary.outputs:
        tables = [Output(format=name, label=f"Table of {name}") for name in TABLES]
        return [*job.summary.outputs, *tables, MARKS]
    labels = FIRST_RELEASE_LABELS if job.kind == "reconstruct" else WINDOW_LABELS
    return [Output(format=name, label=label) for name, label in labels.items()]


def _map(summary: Summary, names: list[str], n_times: int) -> list[tuple[str, int, float, float]]:
    """The report's map of channels by time, as runs: a state, a row, and two samples."""
    states = display.states(summary, names, n_times, n_columns := min(MAP_COLUMNS, n_times))
    runs = []
    for row, line in enumerate(states):
        edges = [0, *(np.flatnonzero(np.diff(line)) + 1).tolist(), n_columns]
        runs += [
            (display.STATES[line[a]], row, a * n_times / n_columns, b * n_times / n_columns)
            for a, b in pairwise(edges)
            if line[a]
        ]
    return runs


def _lines(service: Service) -> Iterator[table.Line]:
    for job in map(service.table.get, service.table.outcomes()):
        if job and job.kind == "reconstruct":
            name = PurePosixPath(_listing(service, job).folder, Path(job.filename).name)
            error = job.error.detail if job.error else ""
            yield table.line(str(name), job.status, job.summary, error) | {
                "job": job.id,
                "submitted": job.created_at.isoformat(timespec="seconds"),
            }
