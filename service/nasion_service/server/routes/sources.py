"""Listing what lies in the server's sources."""

from typing import Annotated, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from nasion_service.server import sources
from nasion_service.server.folder import new_id
from nasion_service.server.problems import documented
from nasion_service.server.service import TheService
from nasion_service.server.sources import Recordings, SourceEntry

router = APIRouter(tags=["Sources"])


class Sources(BaseModel):
    sources: list[str]


class EntryPage(BaseModel):
    entries: list[SourceEntry]
    next: str | None = Field(description="The address of the next page.")


@router.get("/sources")
def list_sources(service: TheService) -> Sources:
    """The names of the folders and buckets that the server reads in place."""
    return Sources(sources=sorted(service.settings.source))


@router.get("/sources/{folder:path}", responses=documented(404, 503))
def list_folder(
    folder: str,
    service: TheService,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
    after: Annotated[str, Query(description="From `next`.")] = "",
) -> EntryPage:
    """The files and folders in NAME or NAME/PATH, by name. Hidden ones are left out."""
    found = sources.entries(folder, service.settings.source, after, limit + 1)
    if len(found) <= limit:
        return EntryPage(entries=found, next=None)
    query = urlencode({"limit": limit, "after": found[limit - 1].name})
    return EntryPage(entries=found[:limit], next=f"/sources/{quote(folder)}?{query}")


@router.get("/recordings", responses=documented(404, 503))
def find_recordings(
    source: Annotated[list[str], Query(min_length=1, description="NAME/PATH. May be repeated.")],
    service: TheService,
    format: Literal["same", "fif", "edf", "bdf", "brainvision", "eeglab"] | None = None,
    adds_channels: bool = False,
) -> Recordings:
    """Every recording at or below some places of one source, as `nasion reconstruct` finds them.

    `format` and `adds_channels` decide only the endings of `output`.
    """
    arguments = source, service.settings.source, format, adds_channels
    return service.executor(new_id()).call("find", sources.recordings, *arguments, long=True)
