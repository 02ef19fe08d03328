"""Making a job's result, and its copies in other formats. CPU actors do the writing."""

import re
import threading
import zipfile
from functools import partial
from pathlib import Path

import pyarrow as pa

from nasion.atomic import remove
from nasion.datasets import zuna_rs
from nasion.engine import Canceled, run
from nasion.engine.cluster import ClusterWorkers, Fleet
from nasion.errors import InputError, StoreError
from nasion.jobs import Outcome, Request, Uploaded, reopen_repair
from nasion.options import OPTIONS
from nasion.recording import FORMATS, save
from nasion.store import Stored
from nasion.summary import Summary
from nasion_service.client import read_fif
from nasion_service.server.admission import option_files
from nasion_service.server.folder import DataFolder
from nasion_service.server.problems import RETRY_SECONDS
from nasion_service.server.settings import Settings
from nasion_service.server.table import Job, Progress

LONG_WRITE = 50_000_000  # cells, which take a second or so


def request_of(job: Job, folder: DataFolder, settings: Settings) -> Request:
    """Any actor can open the job's recording and its segments from this."""
    options, upload = OPTIONS[job.kind].parse(job.options), folder.uploads / job.upload
    return Request(
        job.kind,
        Uploaded(folder.store, upload.key, job.filename, option_files(options)),
        options,
        folder.workspace(job.id),
        job.precision,
        settings.catalog,
    )


class ClusterExecution:
    def __init__(self, job: Job, folder: DataFolder, fleet: Fleet, settings: Settings) -> None:
        self._job, self._folder, self._settings = job, folder, settings
        copied = job.upload if folder.store.is_remote else None
        self._new_workers = partial(ClusterWorkers, fleet, job.id, job.options["model"], copied)
        self._workers = self._new_workers()
        self._canceled = threading.Event()
        self.progress = Progress()

    def run(self) -> Summary:
        """The actors' calls wait for a store that is down. After the server's own, it resumes."""
        while not self._canceled.is_set():
            try:
                return self._resume()
            except StoreError:
                self._workers.cancel()
                self._canceled.wait(RETRY_SECONDS)
                self._workers = self._new_workers()
        raise Canceled

    def _resume(self) -> Summary:
        job = self._job
        (self._folder.jobs / job.id).delete_unfinished()
        request = request_of(job, self._folder, self._settings)
        outcome = run(request, self._workers, self._show, resumable=True)
        long = len(job.info["ch_names"]) * job.info["n_times_raw"] > LONG_WRITE
        result = self._folder.result(job.id)
        return self._workers.call("write", write_result, outcome, request, result, long=long)

    def cancel(self) -> None:
        self._canceled.set()
        self._workers.cancel()

    def _show(self, stage: str, done: int, total: int) -> None:
        self.progress = Progress(done=done, total=total, stage=stage)


def write_result(outcome: Outcome, request: Request, folder: Stored) -> Summary:
    """Store the result as the one file in `folder`, and return the completed summary."""
    stem = re.sub(r"(?i)([-_](raw|epo))?(\.[a-z]+)?(\.gz)?$", "", request.source.name, count=1)
    product = outcome.write(request)
    folder.delete()
    with folder.put() as draft:
        draft.mkdir()
        _zip_if_several(product.save(draft / product.file_name(stem)))
    return product.summary


def export_repair(request: Request, result: Stored, format: str, folder: Stored) -> None:
    """Patch the upload, or convert it. `same` is a format that is only ever patched."""
    if (repair := reopen_repair(request)) is None:
        return export_result(result, format, folder)
    ending = FORMATS.get(format) or (repair.original.endings[0] if repair.original else ".fif")
    with folder.put() as draft:
        draft.mkdir()
        _zip_if_several(repair.save(draft / (_stem_of(result) + ending)))
    return None


def write_repairs_table(request: Request, table: Stored) -> None:
    if (repair := reopen_repair(request)) is None:
        raise InputError("This job ran before nasion kept a table of repairs. Run it again.")
    with table.put() as draft:
        draft.write_bytes(repair.repairs())


def repairs_name(result: Stored) -> str:
    return f"{_stem_of(result)}_repairs.tsv"


def _stem_of(result: Stored) -> str:
    return Path(main_result(result).name).stem.removesuffix("_raw")


def export_result(result: Stored, format: str, folder: Stored) -> None:
    """From the stored result alone."""
    source = main_result(result).local()
    with folder.put() as draft:
        draft.mkdir()
        if format == "zuna-rs":
            file = pa.ipc.open_file(pa.memory_map(str(source)))
            batches = map(file.get_batch, range(file.num_record_batches))
            windows = pa.RecordBatchReader.from_batches(file.schema, batches)
            zuna_rs.write(windows, draft / f"{source.stem}.safetensors")
            return
        parts = draft / "parts"
        if source.suffix == ".zip":
            with zipfile.ZipFile(source) as archive:
                archive.extractall(parts)
                source = parts / archive.namelist()[0]
        name = source.stem.removesuffix("_raw") + FORMATS[format]
        _zip_if_several(save(read_fif(source, preload=False), draft / name))
        remove(parts)


def main_result(folder: Stored) -> Stored:
    if not (names := folder.list()):
        raise FileNotFoundError(folder.key)
    return folder / names[0]


def _zip_if_several(files: list[Path]) -> None:
    """The main file comes first in the zip."""
    if len(files) > 1:
        with zipfile.ZipFile(files[0].with_suffix(".zip"), "w") as archive:
            for file in files:
                archive.write(file, file.name)
                file.unlink()
