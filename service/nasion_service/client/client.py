"""A client of the service."""

import io
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import httpx
import pyarrow as pa
from httpx_sse import EventSource

from nasion.atomic import replacing, staging
from nasion.errors import InputError
from nasion.options import OPTIONS, GivenMask, GivenMontage, Kind, as_text
from nasion_service.client.connection import Connection, ServiceError
from nasion_service.client.recordings import as_files, calibration_file, read_fif

if TYPE_CHECKING:
    from nasion_service.client.recordings import Instance, Source

JobState = dict[str, Any]  # a job as the server showed it at one moment
ENDED = ("succeeded", "failed", "canceled")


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
        self._server = Connection(url, token or os.environ.get("NASION_TOKEN"), patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.http.close()

    def submit(
        self,
        recording: "Source",
        *,
        kind: Kind = "reconstruct",
        idempotency_key: str | None = None,
        **options: Any,
    ) -> JobState:
        """Upload a path, a Raw or an Epochs with the options of `kind`, and return the job."""
        if kind not in OPTIONS:
            raise InputError(f"Unknown kind {kind!r}. Choose from {', '.join(OPTIONS)}.")
        calibration = options.get("calibration")
        parsed = OPTIONS[kind].parse(
            options | ({} if calibration is None else {"calibration": None})
        )
        fields = as_text(parsed) | {"kind": kind}
        arrays: list[tuple[str, tuple[str, Any]]] = []
        if isinstance(parsed.montage, GivenMontage):
            arrays.append(("montage", ("montage.tsv", parsed.montage.as_tsv())))
            del fields["montage"]
        if isinstance(parsed.mask, GivenMask):
            arrays.append(("mask", ("mask.npz", parsed.mask.as_npz())))
            del fields["mask"]
        key = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        with as_files(recording) as paths, calibration_file(calibration, parsed) as learnt:
            parts = [("file", path) for path in paths] + [("calibration", path) for path in learnt]
            for name in ("montage", "mask"):
                if os.path.isfile(path := fields.get(name, "")):  # noqa: PTH113
                    parts.append((name, Path(path)))
                    del fields[name]

            def send() -> httpx.Response:
                with ExitStack() as stack:
                    files = [(f, (p.name, stack.enter_context(p.open("rb")))) for f, p in parts]
                    every = [*files, *arrays]
                    return self._server.http.post("/jobs", data=fields, files=every, headers=key)

            return self._server.retrying(send).json()

    def models(self) -> dict[str, Any]:
        """Return what can run on the server. This call does not wait for it to be up."""
        return self._server.retrying(lambda: self._server.http.get("/models"), once=True).json()

    def nodes(self, examine: bool = False) -> list[dict[str, Any]]:
        """Return the cluster's nodes. With `examine`, each first runs `nasion doctor`."""
        send = partial(self._server.http.get, "/nodes", params={"examine": examine})
        return self._server.retrying(send, once=True).json()

    def job(self, job: JobState | str) -> JobState:
        """Return the job as it stands."""
        return self._server.request("GET", _url(job)).json()

    def watch(self, job: JobState | str) -> Iterator[JobState]:
        """Yield the job whenever its status or progress changes, until it ends."""
        while True:
            with self._server.reading(f"{_url(job)}/events") as response:
                for event in EventSource(response).iter_sse():
                    yield (state := event.json())
                    if state["status"] in ENDED:
                        return

    def wait(self, job: JobState | str) -> JobState:
        """Return the job once it has succeeded, or raise JobFailedError."""
        while True:
            state = self._server.request("GET", _url(job), headers={"Prefer": "wait=60"}).json()
            if state["status"] == "succeeded":
                return state
            if state["status"] in ENDED:
                error = state["error"] or {"detail": "The job was canceled."}
                raise JobFailedError(error["detail"], error.get("status"))

    def stream(self, job: JobState | str) -> Iterator[pa.RecordBatch]:
        """Yield each segment once, in time order, while the job still runs."""
        given = 0
        while True:
            if self.job(job)["status"] in ENDED:
                self.wait(job)
            with self._server.reading(f"{_url(job)}/stream") as response:
                body = io.BufferedReader(_Body(response.iter_bytes()))
                for number, batch in enumerate(pa.ipc.open_stream(body)):
                    if number == given:
                        given += 1
                        yield batch
                return

    def download(
        self, job: JobState | str, folder: str | os.PathLike[str], format: str | None = None
    ) -> list[Path]:
        """Wait for the job and put its files in `folder`. Return them, the main one first."""
        self.wait(job)
        with staging(folder := Path(folder)) as drafts:
            query = f"?format={format}" if format else ""
            files = [self._server.download(f"{_url(job)}/result{query}", drafts)]
            if files[0].suffix == ".zip":
                with zipfile.ZipFile(files[0]) as archive:
                    files = [Path(archive.extract(name, drafts)) for name in archive.namelist()]
            return [Path(shutil.move(file, folder / file.name)) for file in files]

    def result(self, job: JobState | str) -> "Instance | pa.Table":
        """Wait for the job and load its result: a Raw or Epochs, or the table of windows."""
        with staging() as folder:
            file = self.download(job, folder)[0]
            if file.suffix != ".arrow":
                return read_fif(file, preload=True)
            with pa.ipc.open_file(pa.OSFile(str(file))) as windows:
                return windows.read_all()

    def report(self, job: JobState | str, path: str | os.PathLike[str]) -> None:
        """Wait for a repair, and save its HTML report."""
        self.wait(job)
        with replacing(Path(path)) as draft:
            draft.write_bytes(self._server.request("GET", f"{_url(job)}/report").content)

    def repairs(self, job: JobState | str) -> str:
        """Wait for a repair, and return its table of the spans that were rebuilt or left."""
        self.wait(job)
        return self._server.request("GET", f"{_url(job)}/repairs").content.decode()

    def cancel(self, job: JobState | str) -> JobState:
        return self._server.request("POST", f"{_url(job)}/cancel").json()

    def delete(self, job: JobState | str) -> None:
        """Remove the job, its result and its upload from the server, if they are still there."""
        try:
            self._server.request("DELETE", _url(job))
        except ServiceError as error:
            if error.status != 404:
                raise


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


def _url(job: JobState | str) -> str:
    return f"/jobs/{job if isinstance(job, str) else job['id']}"
