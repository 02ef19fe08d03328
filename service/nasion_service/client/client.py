"""A client of the service."""

import io
import json
import os
import shutil
import tempfile
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from email.message import Message
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import mne
import pyarrow as pa

from nasion.api import Source
from nasion.errors import InputError
from nasion.files import replacing, staging
from nasion.jobs.write import Instance
from nasion.options import OPTIONS, Kind, as_text
from nasion.recording import recording_files
from nasion_service.server.results import EPOCHS_ENDING, read_fif

T = TypeVar("T")
Job = dict[str, Any]
ENDED = ("succeeded", "failed", "canceled")
PASSING = (429, 502, 503, 504)


class ServiceError(OSError):
    """The server could not be reached, or could not do it. A refused input is an InputError."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class JobFailedError(ServiceError):
    """The job failed or was canceled."""


class Client:
    """Submit recordings to a nasion server and fetch the results.

    Parameters
    ----------
    url : str
        The server's address.
    token : str, optional
        Its bearer token. Default: the variable NASION_TOKEN.
    patience : float
        Seconds for which to keep trying a server that is down. A full queue is waited for
        without limit. A repeated upload never makes a second job.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8000", token: str | None = None, patience: float = 120
    ) -> None:
        token = token or os.environ.get("NASION_TOKEN")
        self._patience = patience
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InputError(f"{url!r} is not a server's address ({error}).") from None
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(600, connect=10),
            limits=httpx.Limits(keepalive_expiry=2),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self,
        recording: Source,
        *,
        kind: Kind = "reconstruct",
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Job:
        """Upload a path, a Raw or an Epochs with the options of `kind`, and return the job."""
        if kind not in OPTIONS:
            raise InputError(f"Unknown kind {kind!r}. Choose from {', '.join(OPTIONS)}.")
        fields = as_text(OPTIONS[kind].parse(options)) | {"kind": kind}
        key = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        with _as_files(recording) as paths:
            parts = [("file", path) for path in paths]
            for name in ("montage", "mask"):
                if os.path.isfile(path := fields.get(name, "")):  # noqa: PTH113
                    parts.append((name, Path(path)))
                    del fields[name]

            def send() -> httpx.Response:
                with ExitStack() as stack:
                    files = [(f, (p.name, stack.enter_context(p.open("rb")))) for f, p in parts]
                    return _checked(self._http.post("/jobs", data=fields, files=files, headers=key))

            return self._retrying(send).json()

    def models(self) -> dict[str, Any]:
        """Return what can run on the server. This call alone does not wait for it to be up."""
        try:
            return _checked(self._http.get("/models")).json()
        except httpx.TransportError as error:
            raise ServiceError(self._no_answer(error)) from None

    def job(self, job: Job | str) -> Job:
        """Return the job as it stands."""
        return self._request("GET", _url(job)).json()

    def watch(self, job: Job | str) -> Iterator[Job]:
        """Yield the job whenever its status or progress changes, until it ends."""
        while True:
            with self._reading(f"{_url(job)}/events") as response:
                for line in response.iter_lines():
                    if line.startswith("data:"):
                        yield (state := json.loads(line.removeprefix("data:")))
                        if state["status"] in ENDED:
                            return

    def wait(self, job: Job | str) -> Job:
        """Return the job once it has succeeded, or raise JobFailedError."""
        while True:
            state = self._request("GET", _url(job), headers={"Prefer": "wait=60"}).json()
            if state["status"] == "succeeded":
                return state
            if state["status"] in ENDED:
                error = state["error"] or {"detail": "The job was canceled."}
                raise JobFailedError(error["detail"], error.get("status"))

    def stream(self, job: Job | str) -> Iterator[pa.RecordBatch]:
        """Yield each segment once, in time order, while the job still runs."""
        given = 0
        while True:
            if self.job(job)["status"] in ENDED:
                self.wait(job)
            with self._reading(f"{_url(job)}/stream") as response:
                body = io.BufferedReader(_Body(response.iter_bytes()))
                for number, batch in enumerate(pa.ipc.open_stream(body)):
                    if number == given:
                        given += 1
                        yield batch
                return

    def download(
        self, job: Job | str, folder: str | os.PathLike[str], format: str | None = None
    ) -> list[Path]:
        """Wait for the job and put its files in `folder`. Return them, the main one first."""
        self.wait(job)
        with staging(folder := Path(folder)) as drafts:
            query = f"?format={format}" if format else ""
            files = [self._save(f"{_url(job)}/result{query}", drafts)]
            if files[0].suffix == ".zip":
                with zipfile.ZipFile(files[0]) as archive:
                    files = [Path(archive.extract(name, drafts)) for name in archive.namelist()]
            return [Path(shutil.move(file, folder / file.name)) for file in files]

    def result(self, job: Job | str) -> Instance | pa.Table:
        """Wait for the job and load its result: a Raw or Epochs, or the table of windows."""
        with tempfile.TemporaryDirectory() as folder:
            file = self.download(job, folder)[0]
            if file.suffix != ".arrow":
                return read_fif(file, preload=True)
            with pa.ipc.open_file(pa.OSFile(str(file))) as windows:
                return windows.read_all()

    def report(self, job: Job | str, path: str | os.PathLike[str]) -> None:
        """Wait for a repair, and save its HTML report."""
        self.wait(job)
        with replacing(Path(path)) as draft:
            draft.write_bytes(self._request("GET", f"{_url(job)}/report").content)

    def cancel(self, job: Job | str) -> Job:
        return self._request("POST", f"{_url(job)}/cancel").json()

    def delete(self, job: Job | str) -> None:
        """Remove the job, its result and its upload from the server, if they are still there."""
        try:
            self._request("DELETE", _url(job))
        except ServiceError as error:
            if error.status != 404:
                raise

    def _save(self, url: str, folder: Path) -> Path:
        """Download a file, going on from where a broken connection left off."""
        draft = folder / "download"
        with draft.open("wb") as file:
            while True:
                rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
                with self._reading(url, rest) as response:
                    file.writelines(response.iter_bytes())
                    break
        header = Message()
        header["content-disposition"] = response.headers["content-disposition"]
        return draft.rename(folder / Path(header.get_filename("result")).name)

    def _request(self, method: str, url: str, **arguments: Any) -> httpx.Response:
        return self._retrying(lambda: _checked(self._http.request(method, url, **arguments)))

    @contextmanager
    def _reading(
        self, url: str, headers: Mapping[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        """If the connection breaks, the block ends quietly, for its loop to connect again."""
        request = self._http.build_request("GET", url, headers=headers)
        response = self._retrying(lambda: _checked(self._http.send(request, stream=True)))
        try:
            yield response
        except httpx.TransportError:
            time.sleep(0.5)
        finally:
            response.close()

    def _no_answer(self, error: Exception) -> str:
        return f"No answer from {self._http.base_url} ({error}). Is `nasion serve` running there?"

    def _retrying(self, attempt: Callable[[], T]) -> T:
        deadline, pause = None, 0.25
        while True:
            try:
                return attempt()
            except _Later as later:
                reason, wait = str(later), later.seconds or pause
                deadline = None if later.status == 429 else deadline
            except httpx.TransportError as error:
                reason, wait = self._no_answer(error), pause
            deadline = deadline or time.monotonic() + self._patience
            if time.monotonic() >= deadline:
                raise ServiceError(reason)
            time.sleep(wait)
            pause = min(2 * pause, 5)


class _Later(ServiceError):
    seconds = 0


class _Body(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _url(job: Job | str) -> str:
    return f"/jobs/{job if isinstance(job, str) else job['id']}"


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    response.read()
    status = response.status_code
    is_problem = "problem+json" in response.headers.get("content-type", "")
    detail = response.json()["detail"] if is_problem else f"{response.url} answered {status}."
    if status in (413, 422):
        raise InputError(detail)
    if status not in PASSING:
        raise ServiceError(detail, status)
    later = _Later(detail, status)
    if (seconds := response.headers.get("retry-after", "")).isdecimal():
        later.seconds = int(seconds)
    raise later


@contextmanager
def _as_files(recording: Source) -> Iterator[list[Path]]:
    if isinstance(recording, str | os.PathLike):
        yield recording_files(Path(recording))
        return
    ending = EPOCHS_ENDING if isinstance(recording, mne.BaseEpochs) else "_raw.fif"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"recording{ending}"
        recording.save(path, fmt="double", verbose="error")
        yield recording_files(path)
