"""Who may call the service. This runs before any of a request's body is read."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nasion_service.server.problems import Problem, explain, problem, respond
from nasion_service.server.settings import is_loopback

OPEN_PATHS = {"/", "/health", "/ready", "/docs", "/openapi.json"}
OPEN_FOLDERS = ("/static/", "/docs/")
SAFETY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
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
