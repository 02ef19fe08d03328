"""Every error leaves the service as an RFC 9457 problem document."""

import errno
import logging
import sqlite3
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from nasion.errors import InputError, StoreError, StoreRefusedError, TooLargeError
from nasion.executors import Canceled, WorkerLost

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RETRY_SECONDS = 5
DISK_FULL = "The server's disk is full. Nothing stored was harmed: delete old jobs, and try again."


class NoSuchSource(InputError):
    """A source, or a file or folder in one, is not there."""


class SourceChanged(InputError):
    """A recording in a source is no longer the one that was opened."""


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def problem(status: int, detail: str) -> Problem:
    # A lone surrogate from a mangled file name could not be sent as JSON.
    detail = detail.encode(errors="replace").decode()
    return Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)


def respond(said: Problem, headers: Mapping[str, str] | None = None) -> JSONResponse:
    if said.status == HTTPStatus.SERVICE_UNAVAILABLE:
        headers = {"Retry-After": str(RETRY_SECONDS), **(headers or {})}
    return JSONResponse(said.model_dump(), said.status, headers, MEDIA_TYPE)


def explain(error: BaseException) -> Problem:
    """Say what went wrong. A surprise is logged without its text, which may name a subject."""
    match error:
        case HTTPException():
            return problem(error.status_code, error.detail)
        case RequestValidationError():
            fault = error.errors()[0]
            return problem(422, f"{fault['loc'][-1]}: {fault['msg']}.")
        case TooLargeError():
            return problem(413, str(error))
        case NoSuchSource():
            return problem(404, str(error))
        case SourceChanged():
            return problem(409, str(error))
        case InputError():
            return problem(422, str(error))
        case Canceled():
            return problem(503, "The server is stopping: try again once it is back.")
        case WorkerLost() | StoreError():
            return problem(503, str(error))
        case StoreRefusedError():
            logger.error("%s", error)
            return problem(507, str(error))
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return problem(507, DISK_FULL)
        case sqlite3.Error(sqlite_errorcode=sqlite3.SQLITE_FULL):
            return problem(507, DISK_FULL)
    remote = getattr(error.__cause__, "traceback_str", "")
    frames = [line + "\n" for line in remote.splitlines() if line.startswith("  File ")]
    where = "".join([*traceback.format_tb(error.__traceback__), *frames])
    logger.error("Unexpected %s\n%s", type(error).__name__, where)
    return problem(500, f"nasion failed unexpectedly ({type(error).__name__}: {error}).")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that can refuse with these statuses."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {s: {"description": HTTPStatus(s).phrase, "content": content} for s in statuses}


def install(app: FastAPI) -> None:
    """Errors of other kinds reach `AccessControl`, which answers them in the same way."""

    def handle(request: Request, error: Exception) -> JSONResponse:
        return respond(explain(error), getattr(error, "headers", None))

    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, handle)
