"""HTTP with a server that may be busy, restarting or behind a connection that breaks."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from email.message import Message
from pathlib import Path
from typing import Any

import httpx

from nasion.errors import InputError

QUEUE_FULL = 429
PASSING = (QUEUE_FULL, 502, 503, 504)
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5  # seconds between tries, where the server names none


class ServiceError(OSError):
    """The server could not be reached, or could not do it. A refused input is an InputError."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        self._patience = patience
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InputError(f"{url!r} is not a server's address ({error}).") from None
        self.http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(600, connect=10),
            limits=httpx.Limits(keepalive_expiry=2),  # uvicorn drops an idle connection after 5 s
        )

    def request(self, method: str, url: str, **arguments: Any) -> httpx.Response:
        return self.retrying(lambda: self.http.request(method, url, **arguments))

    @contextmanager
    def reading(
        self, url: str, headers: Mapping[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        """If the connection breaks, the block ends quietly, for its loop to connect again."""
        request = self.http.build_request("GET", url, headers=headers)
        response = self.retrying(lambda: self.http.send(request, stream=True))
        try:
            yield response
        except httpx.TransportError:
            time.sleep(2 * FIRST_PAUSE)
        finally:
            response.close()

    def download(self, url: str, folder: Path) -> Path:
        """Save a file under the server's name for it, going on where a connection broke off."""
        draft = folder / "download"
        with draft.open("wb") as file:
            while True:
                rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
                with self.reading(url, rest) as response:
                    file.writelines(response.iter_bytes())
                    break
        header = Message()
        header["content-disposition"] = response.headers["content-disposition"]
        return draft.rename(folder / Path(header.get_filename("result")).name)

    def retrying(self, send: Callable[[], httpx.Response], once: bool = False) -> httpx.Response:
        """Return a successful reply.

        Patience counts from the first failure, since an upload may take longer than it, and a
        full queue renews it. Retry libraries count from the first try.
        """
        deadline, pause = None, FIRST_PAUSE
        while True:
            try:
                if (response := send()).is_success:
                    return response
                failure = _failure(response)
                asked = response.headers.get("retry-after", "")
            except httpx.TransportError as error:
                failure, asked = self._no_answer(error), ""
            if once or failure.status not in (None, *PASSING):
                raise failure
            if deadline is None or failure.status == QUEUE_FULL:
                deadline = time.monotonic() + self._patience
            if time.monotonic() >= deadline:
                raise ServiceError(str(failure))
            time.sleep((asked.isdecimal() and int(asked)) or pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _no_answer(self, error: Exception) -> ServiceError:
        return ServiceError(
            f"No answer from {self.http.base_url} ({error}). Is `nasion serve` running there?"
        )


def _failure(response: httpx.Response) -> ServiceError:
    response.read()
    status = response.status_code
    is_problem = "problem+json" in response.headers.get("content-type", "")
    detail = response.json()["detail"] if is_problem else f"{response.url} answered {status}."
    if status in (413, 422):
        raise InputError(detail)
    return ServiceError(detail, status)
