"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio import to_thread
from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from nasion import __version__
from nasion_service.server import problems
from nasion_service.server.routes import jobs, nodes, outputs, report, system, uploads
from nasion_service.server.routes.guard import Guard
from nasion_service.server.routes.page import routes
from nasion_service.server.service import Service

# A request holds a thread while it waits for an actor, and the default 40 would soon all be held.
THREADS = 1000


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
        # The guard does the checking. This gives the OpenAPI page its Authorize button.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    app.state.service = service
    for module in (jobs, outputs, report, uploads, system, nodes, routes):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=routes.WEB))
    problems.install(app)
    app.add_middleware(Guard, token=token.get_secret_value() if token else None)
    return app
