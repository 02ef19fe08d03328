"""The HTTP application: its routes, and who may call them."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from anyio import to_thread
from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nasion import __version__
from nasion_service.server import problems
from nasion_service.server.problems import Problem, explain, problem, respond
from nasion_service.server.routes import jobs, page, results, sources, system
from nasion_service.server.service import Service
from nasion_service.server.settings import is_loopback

# A request holds a thread while it waits for an actor, and the default 40 would soon all be held.
THREADS = 1000
OPEN_PATHS = {"/", "/health", "/ready", "/docs", "/openapi.json"}
OPEN_FOLDERS = ("/static/", "/docs/")
SAFETY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = THREADS
    yield


def create_app(service: Service) -> FastAPI:
    token = service.settings.token
    # The OpenAPI page is served from here: FastAPI's own would fetch its scripts from outside.
    app = FastAPIOffline(
        title="nasion",
        summary="Repair EEG: rebuild bad channels and spans, and measure how far to trust them.",
        version=__version__,
        lifespan=_lifespan,
        redoc_url=None,
        static_url="/docs/assets",
        responses=problems.documented(401 if token else 403, 422),
        # AccessControl does the checking. This gives the OpenAPI page its Authorize button.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    app.state.service = service
    routers = jobs.router, results.router, jobs.uploads_router, sources.router
    for router in (*routers, system.router, page.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=page.WEB))
    problems.install(app)
    app.add_middleware(AccessControl, token=token.get_secret_value() if token else None)
    return app


class AccessControl:
    """Decides who may call the service, before any of a request's body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started = False

        async def send_safely(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                for name, value in SAFETY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        if refusal := self._refusal(scope["path"], Headers(scope=scope)):
            challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
            return await respond(refusal, challenge)(scope, receive, send_safely)
        try:
            await self.app(scope, receive, send_safely)
        except ClientDisconnect:
            pass
        except Exception as error:
            said = explain(error)
            if not started:  # otherwise the reply breaks off, which is all that HTTP can say
                await respond(said)(scope, receive, send_safely)
        return None

    def _refusal(self, path: str, headers: Headers) -> Problem | None:
        if self.token is None:
            return _from_another_site(headers)
        if path in OPEN_PATHS or path.startswith(OPEN_FOLDERS):
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        if scheme.lower() == "bearer" and matches:
            return None
        return problem(401, "This server needs its token: send Authorization: Bearer TOKEN.")


def _from_another_site(headers: Headers) -> Problem | None:
    """With no token, a page of any site that the user visits could otherwise call us."""
    host = headers.get("host", "")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local:
        return problem(403, "A server with no token answers only as localhost: set NASION_TOKEN.")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return problem(403, "A server with no token does not answer the pages of other sites.")
    return None
