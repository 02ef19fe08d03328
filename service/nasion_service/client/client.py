"""A client of the service."""

import filecmp
import io
import os
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from email.message import Message
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import quote

import httpx
import pyarrow as pa
from httpx_sse import EventSource

from nasion.atomic import Guard, Inputs, is_sealed, staging
from nasion.errors import InputError
from nasion.options import (
    FILE_OPTIONS,
    OPTIONS,
    GivenMarks,
    GivenMask,
    GivenMontage,
    Kind,
    Options,
    as_text,
)
from nasion.wording import SOURCE, in_source

if TYPE_CHECKING:
    import mne

    Instance: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs
    Source: TypeAlias = str | os.PathLike[str] | Instance

JobState = dict[str, Any]  # a job as the server showed it at one moment
ENDED = ("succeeded", "failed", "canceled")
EPOCHS_ENDING = "-epo.fif"
QUEUE_FULL = 429
PASSING = (QUEUE_FULL, 502, 503, 504)
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5  # seconds between tries, where the server names none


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
        self._server = _Connection(url, token or os.environ.get("NASION_TOKEN"), patience)
        self._inputs: dict[str, Inputs] = {}  # by job's address: files that no download replaces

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
        name: str = "recording",
        **options: Any,
    ) -> JobState:
        """Upload a path, a Raw or an Epochs with the options of `kind`, and return the job.

        `name` is what the server calls a Raw or an Epochs, which have no file's name. A path that
        is spelt ``source:NAME/PATH`` is read by the server where it lies.
        """
        from nasion.recording import inputs_of

        if kind not in OPTIONS:
            raise InputError(f"Unknown kind {kind!r}. Choose from {', '.join(OPTIONS)}.")
        calibration = options.get("calibration")
        parsed = OPTIONS[kind].parse(
            options | ({} if calibration is None else {"calibration": None})
        )
        fields = as_text(parsed) | {"kind": kind}
        arrays: list[tuple[str, tuple[str | None, Any]]] = []
        if isinstance(recording, str | os.PathLike) and in_source(Path(recording)):
            # As a part without a file's name, so that the form is multipart even with no file.
            arrays.append(("source", (None, Path(str(recording)).as_posix().removeprefix(SOURCE))))
        for option in FILE_OPTIONS:
            match getattr(parsed, option, None):
                case GivenMontage() as given:
                    arrays.append((option, (f"{option}.tsv", given.as_tsv())))
                case GivenMask() as given:
                    arrays.append((option, (f"{option}.npz", given.as_npz())))
                case GivenMarks(tsv):
                    arrays.append((option, (f"{option}.tsv", tsv)))
        fields = {name: text for name, text in fields.items() if name not in dict(arrays)}
        key = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        with _as_files(recording, name) as paths, _calibration_file(calibration, parsed) as learnt:
            parts = [("file", path) for path in paths] + [("calibration", path) for path in learnt]
            for option in FILE_OPTIONS:
                if os.path.isfile(path := fields.get(option, "")):  # noqa: PTH113
                    parts.append((option, Path(path)))
                    del fields[option]

            def send() -> httpx.Response:
                with ExitStack() as stack:
                    files = [(f, (p.name, stack.enter_context(p.open("rb")))) for f, p in parts]
                    every = [*files, *arrays]
                    return self._server.http.post("/jobs", data=fields, files=every, headers=key)

            job: JobState = self._server.retrying(send).json()
        self._inputs[_url(job)] = inputs_of(recording, options)
        return job

    def models(self) -> dict[str, Any]:
        """Return what can run on the server. This call does not wait for it to be up."""
        return self._server.request("GET", "/models", once=True).json()

    def browse(self, folder: str) -> Iterator[dict[str, Any]]:
        """Yield the files and folders in NAME or NAME/PATH of the server's sources."""
        url = f"/sources/{quote(folder)}"
        while url:
            page = self._server.request("GET", url).json()
            yield from page["entries"]
            url = page["next"]

    def recordings(
        self, sources: list[str], format: str | None = None, adds_channels: bool = False
    ) -> dict[str, Any]:
        """Return every recording at or below each NAME/PATH, as a study finds them."""
        query: dict[str, Any] = {"source": sources, "adds_channels": adds_channels}
        query |= {"format": format} if format else {}
        reply = self._server.request("GET", "/recordings", once=True, params=query, timeout=None)
        return reply.json()

    def nodes(self, examine: bool = False) -> list[dict[str, Any]]:
        """Return the cluster's nodes. With `examine`, each first runs `nasion doctor`."""
        return self._server.request("GET", "/nodes", once=True, params={"examine": examine}).json()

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
        self,
        job: JobState | str,
        folder: str | os.PathLike[str],
        format: str | None = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """Wait for the job and put its files in `folder`. Return them, the main one first.

        Without `format`, a repair comes in its input's own format if that can be patched, and
        else as FIF. A different file of the same name is replaced only with `overwrite`.
        """
        self.wait(job)
        with staging(Path(folder)) as drafts:
            query = f"?format={format}" if format else ""
            main, tables = self._server.download(f"{_url(job)}/result{query}", drafts)
            files = [main, *(self._server.download(f"{_url(job)}/{x}", drafts)[0] for x in tables)]
            if main.suffix == ".zip":
                with zipfile.ZipFile(main) as archive:
                    files = [Path(archive.extract(name, drafts)) for name in archive.namelist()]

            def is_the_same(path: Path) -> bool:
                return filecmp.cmp(path, drafts / path.name, shallow=False)

            return self._guard(job, overwrite, is_the_same).publish(files, Path(folder))

    def result(self, job: JobState | str) -> "Instance | pa.Table":
        """Wait for the job and load its result: a Raw or Epochs, or a table."""
        with staging() as folder:
            if (kind := self.wait(job)["kind"]) == "detect":
                from pyarrow import csv

                tabs = csv.ParseOptions(delimiter="\t")
                # Or a channel that is named 01 would become the number 1.
                as_typed = csv.ConvertOptions(column_types={"channel": pa.string()})
                return csv.read_csv(self.download(job, folder)[0], None, tabs, as_typed)
            if kind == "reconstruct":
                # The input's own format would round the repair, and may hold no bad marks.
                return read_fif(self.download(job, folder, "fif")[0], preload=True)
            with pa.ipc.open_file(pa.OSFile(str(self.download(job, folder)[0]))) as windows:
                return windows.read_all()

    def report(
        self, job: JobState | str, path: str | os.PathLike[str], overwrite: bool = False
    ) -> None:
        """Wait for a repair, and save its HTML report. It may replace an unedited report."""
        self.wait(job)
        with self._guard(job, overwrite, is_sealed).writing(Path(path)) as draft:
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
        self._inputs.pop(_url(job), None)

    def _guard(
        self, job: JobState | str, overwrite: bool, is_ours: Callable[[Path], bool]
    ) -> Guard:
        return Guard(self._inputs.get(_url(job), Inputs()), overwrite, is_ours)


class _Connection:
    """HTTP with a server that may be busy, restarting or behind a connection that breaks."""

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

    def request(self, method: str, url: str, once: bool = False, **more: Any) -> httpx.Response:
        return self.retrying(lambda: self.http.request(method, url, **more), once)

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

    def download(self, url: str, folder: Path) -> tuple[Path, list[str]]:
        """Save a file under the server's name for it, going on where a connection broke off.

        Also return the names of the tables that belong beside it.
        """
        draft = folder / "download"
        with draft.open("wb") as file:
            while True:
                rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
                with self.reading(url, rest) as response:
                    if response.status_code != httpx.codes.PARTIAL_CONTENT:  # a proxy may send all
                        file.truncate(file.seek(0))
                    file.writelines(response.iter_bytes())
                    break
        header = Message()
        header["content-disposition"] = response.headers["content-disposition"]
        tables: list[str] = [name for name in ("channels", "repairs") if name in response.links]
        return draft.rename(folder / Path(header.get_filename("result")).name), tables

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
                said = f"No answer from {self.http.base_url} ({error})."
                failure, asked = ServiceError(f"{said} Is `nasion serve` running there?"), ""
            if once or failure.status not in (None, *PASSING):
                raise failure
            if deadline is None or failure.status == QUEUE_FULL:
                deadline = time.monotonic() + self._patience
            if time.monotonic() >= deadline:
                raise ServiceError(str(failure))
            time.sleep((asked.isdecimal() and int(asked)) or pause)
            pause = min(2 * pause, LONGEST_PAUSE)


def _failure(response: httpx.Response) -> ServiceError:
    response.read()
    status = response.status_code
    is_problem = "problem+json" in response.headers.get("content-type", "")
    detail = response.json()["detail"] if is_problem else f"{response.url} answered {status}."
    if status in (413, 422):
        raise InputError(detail)
    return ServiceError(detail, status)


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


@contextmanager
def _as_files(recording: "Source", name: str) -> Iterator[list[Path]]:
    import mne

    from nasion.recording import recording_files, write_to_send

    if isinstance(recording, str | os.PathLike):
        yield [] if in_source(Path(recording)) else recording_files(Path(recording))
        return
    ending = EPOCHS_ENDING if isinstance(recording, mne.BaseEpochs) else "_raw.fif"
    with staging() as folder:
        path = folder / Path(name + ending).name
        write_to_send(recording, path)
        yield recording_files(path)


@contextmanager
def _calibration_file(calibration: Any, options: Options) -> Iterator[list[Path]]:
    """The file to send for a `calibration`, if any. A recording is large, so it is learnt here."""
    if calibration is None or (isinstance(calibration, str) and not calibration):
        yield []
        return
    from nasion.api import as_calibration

    with staging() as folder:
        yield [as_calibration(calibration, options).save(Path(folder, "sent.calibration"))]


def read_fif(path: Path, preload: bool) -> "Instance":
    import mne

    from nasion.recording import with_true_names

    if path.name.endswith(EPOCHS_ENDING):
        return with_true_names(mne.read_epochs(path, proj=False, verbose="error"))
    raw = mne.io.read_raw_fif(path, allow_maxshield="yes", preload=preload, verbose="error")
    return with_true_names(raw)
