"""Making a job's result, and its copies in other formats. CPU actors do the writing."""

import logging
import re
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from nasion.atomic import staging
from nasion.datasets import zuna_rs
from nasion.errors import InputError, StoreError
from nasion.executors import Canceled
from nasion.executors.ray import Cluster, RayExecutor
from nasion.jobs import BEST, Detected, Repair, Request, Uploaded, Windows, reopen_repair, run
from nasion.options import OPTIONS, Kind
from nasion.recording import CHANNELS, FORMATS, REPAIRS, Writable, channels_table
from nasion.store import Stored
from nasion.summary import Summary
from nasion_service.client import read_fif
from nasion_service.server.admission import option_files
from nasion_service.server.default_network import DefaultNetwork
from nasion_service.server.folder import DataFolder
from nasion_service.server.problems import RETRY_SECONDS
from nasion_service.server.settings import Settings
from nasion_service.server.sources import InSource
from nasion_service.server.table import Job, Progress

logger = logging.getLogger(__name__)

CANCEL_POLL_SECONDS = 0.2
LONG_WRITE_SAMPLES = 50_000_000  # which take a second or so
OWN_FORMATS = ("fif", "tsv", "arrow")  # in which each kind of job can always write
TABLES = {"channels": CHANNELS, "repairs": REPAIRS}  # by route, how each file's name ends


def request_of(job: Job, folder: DataFolder, settings: Settings) -> Request:
    """Any actor can open the job's recording and its segments from this."""
    options, upload = OPTIONS[job.kind].parse(job.options), folder.uploads / job.upload
    named = folder.store, upload.key, job.filename, option_files(options)
    return Request(
        job.kind,
        InSource(*named, settings.source) if job.source else Uploaded(*named),
        options,
        folder.workspace(job.id),
        job.precision,
        settings.catalog,
    )


class ClusterExecution:
    """Runs one job on the cluster, for the scheduler, and stores its result."""

    def __init__(
        self,
        job: Job,
        folder: DataFolder,
        cluster: Cluster,
        settings: Settings,
        default_network: DefaultNetwork,
    ) -> None:
        self._job, self._folder, self._settings = job, folder, settings
        self._default_network = default_network
        copied = job.upload if folder.store.is_remote or job.source else None
        model = job.options["model"]
        self._executor = RayExecutor(cluster, job.id, model, copied, self._show)
        self._canceled = threading.Event()
        self.progress = Progress()

    def run(self) -> Summary:
        """The actors' calls wait for a store that is down. After the server's own, it resumes."""
        is_best, fetched = self._job.options["model"] == BEST, self._default_network.fetched
        while not self._canceled.is_set():
            if is_best and not fetched.wait(CANCEL_POLL_SECONDS):
                continue
            try:
                return self._resume()
            except StoreError as error:
                logger.warning("Job %s waits. %s", self._job.id, error)
                self._canceled.wait(RETRY_SECONDS)
        raise Canceled

    def _resume(self) -> Summary:
        job = self._job
        (self._folder.jobs / job.id).delete_unfinished()
        request = request_of(job, self._folder, self._settings)
        request.catalog = replace(request.catalog, faults=self._default_network.faults)
        product = run(request, self._executor)
        long = len(job.info["ch_names"]) * job.info["n_times_raw"] > LONG_WRITE_SAMPLES
        files = self._folder.jobs / job.id
        return self._executor.call("write", write_result, product, request, files, long=long)

    def cancel(self) -> None:
        self._canceled.set()
        self._executor.cancel()

    def _show(self, stage: str, done: int, total: int) -> None:
        self.progress = Progress(done=done, total=total, stage=stage)


def default_format(kind: Kind, summary: Summary | None) -> str:
    """What `/result` gives unless asked: the input's own format, wherever it can be patched."""
    if kind != "reconstruct":
        return "tsv" if kind == "detect" else "arrow"
    own = summary.outputs[0] if summary and summary.outputs else None
    return own.format if own and own.patched else "fif"


def result_folder(job_files: Stored, format: str) -> Stored:
    """Where a job's result in one format lies: one file, with any tables that go beside it."""
    return job_files / ("result" if format in OWN_FORMATS else f"as-{format}")


def first_result(job: Job, job_files: Stored) -> Stored:
    """The folder that the job itself wrote. In a data folder before version 3 it has the FIF."""
    in_own_format = result_folder(job_files, default_format(job.kind, job.summary))
    return in_own_format if in_own_format.exists() else result_folder(job_files, "fif")


def main_file(folder: Stored) -> Stored:
    for name in folder.list():
        if not name.endswith(tuple(TABLES.values())):
            return folder / name
    raise FileNotFoundError(folder.key)


def stem_of(name: str) -> str:
    """What the files of one result share of their names, such as `a_repaired`."""
    return Path(name).stem.removesuffix("_raw")


def write_result(
    product: Repair | Detected | Windows, request: Request, job_files: Stored
) -> Summary:
    """Store the result in its default format, and return the completed summary."""
    stem = re.sub(r"(?i)([-_](raw|epo))?(\.[a-z]+)?(\.gz)?$", "", request.source.name, count=1)
    name, format = product.file_name(stem), default_format(request.kind, product.summary)
    for written_before in {format, "fif"}:  # by a run that was cut off
        result_folder(job_files, written_before).delete()
    if format not in OWN_FORMATS:
        # The repair stands even if its file cannot be patched: asking for that file says why.
        with suppress(InputError):
            own_name = _file_name(request, stem_of(name), format)
            _store(product.save, own_name, result_folder(job_files, format))
            return product.summary
    _store(product.save, name, result_folder(job_files, "fif"))
    return product.summary


def export(request: Request, result: Stored, format: str, stem: str, folder: Stored) -> None:
    """Store an ended job's result in another format, or under another name."""
    if format == "zuna-rs":
        with pa.ipc.open_file(pa.memory_map(str(main_file(result).local()))) as file:
            batches = map(file.get_batch, range(file.num_record_batches))
            windows = pa.RecordBatchReader.from_batches(file.schema, batches)
            with folder.put() as draft:
                draft.mkdir()
                zuna_rs.write(windows, draft / f"{stem}.safetensors")
        return
    with _repair_of(request, result) as repair:
        _store(repair.save, _file_name(request, stem, format), folder)


def write_table(request: Request, result: Stored, name: str, table: Stored) -> None:
    """Store one of the `TABLES` of an ended repair."""
    with _repair_of(request, result) as repair:
        made = repair.repairs() if name == "repairs" else channels_table(repair.inst, repair.units)
    if not made:
        raise InputError("This job ran before nasion kept a table of repairs. Run it again.")
    with table.put() as draft:
        draft.write_bytes(made)


def _file_name(request: Request, stem: str, format: str) -> str:
    """A format that is only ever patched, such as CSV, keeps its input's ending."""
    if format == "fif" and not stem.endswith("-epo"):
        return f"{stem}_raw.fif"
    return stem + FORMATS.get(format, Path(request.source.name).suffix.lower())


@contextmanager
def _repair_of(request: Request, result: Stored) -> Iterator[Writable]:
    """From the upload and the stored segments or, in a data folder of version 1, from the FIF."""
    if repair := reopen_repair(request):
        yield repair
        return
    with staging() as parts:
        if (fif := main_file(result).local()).suffix == ".zip":
            with zipfile.ZipFile(fif) as archive:
                archive.extractall(parts)
                fif = parts / archive.namelist()[0]
        yield Writable(read_fif(fif, preload=False))


def _store(save: Callable[[Path], list[Path]], name: str, folder: Stored) -> None:
    """A recording of several files is zipped with its tables, the main file first."""
    with folder.put() as draft:
        draft.mkdir()
        files = save(draft / name)
        if not all(other.name.endswith(tuple(TABLES.values())) for other in files[1:]):
            with zipfile.ZipFile(files[0].with_suffix(".zip"), "w") as archive:
                for file in files:
                    archive.write(file, file.name)
                    file.unlink()
