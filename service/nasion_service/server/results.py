"""A job's files: its result, the result's copies in other formats, its tables and its report."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import pyarrow as pa

from nasion.atomic import staging
from nasion.datasets import zuna_rs
from nasion.errors import InputError
from nasion.jobs import Catalog, Detected, Repair, Request, Uploaded, Windows, reopen_repair
from nasion.options import OPTIONS, RepairOptions
from nasion.recording import CHANNELS, FORMATS, REPAIRS, Writable, channels_table
from nasion.report import gather, write_report
from nasion.store import Stored
from nasion.summary import Summary
from nasion_service.client import read_fif
from nasion_service.server import decisions
from nasion_service.server.admission import ViewedUpload, option_files
from nasion_service.server.folder import DataFolder
from nasion_service.server.sources import InSource
from nasion_service.server.table import Job

OWN_FORMATS = ("fif", "tsv", "arrow")  # in which each kind of job can always write
TABLES = {"channels": CHANNELS, "repairs": REPAIRS}  # by route, how each file's name ends


@dataclass(frozen=True)
class JobFiles:
    """Where a job's files lie, and how each is made. The `write` methods run in CPU actors."""

    job: Job
    data: DataFolder
    roots: Mapping[str, str]  # the server's sources
    catalog: Catalog

    def __truediv__(self, name: str) -> Stored:
        return self.data.jobs / self.job.id / name

    def request(self) -> Request:
        """Any actor can open the job's recording and its segments from this."""
        job, upload = self.job, self.data.uploads / self.job.upload
        options = OPTIONS[job.kind].parse(job.options)
        named = upload.store, upload.key, job.filename, option_files(options)
        source = InSource(*named, self.roots) if job.source else Uploaded(*named)
        workspace = self.data.workspace(job.id)
        return Request(job.kind, source, options, workspace, job.precision, self.catalog)

    def default_format(self, summary: Summary | None) -> str:
        """What `/result` gives unless asked: the input's own format, wherever it can be patched."""
        if self.job.kind != "reconstruct":
            return "tsv" if self.job.kind == "detect" else "arrow"
        own = summary.outputs[0] if summary and summary.outputs else None
        return own.format if own and own.patched else "fif"

    def result(self, format: str) -> Stored:
        """The folder of the result in one format: one file, with any tables that go beside it."""
        return self / ("result" if format in OWN_FORMATS else f"as-{format}")

    def first_result(self) -> Stored:
        """The folder that the job itself wrote. A data folder before version 3 has the FIF."""
        in_own_format = self.result(self.default_format(self.job.summary))
        return in_own_format if in_own_format.exists() else self.result("fif")

    def write_result(self, product: Repair | Detected | Windows) -> Summary:
        """Store the result in its default format, and return the completed summary."""
        ending = r"(?i)([-_](raw|epo))?(\.[a-z]+)?(\.gz)?$"
        name = product.file_name(re.sub(ending, "", Path(self.job.filename).name, count=1))
        format = self.default_format(product.summary)
        for written_before in {format, "fif"}:  # by a run that was cut off
            self.result(written_before).delete()
        if format not in OWN_FORMATS:
            # The repair stands even if its file cannot be patched: asking for that file says why.
            with suppress(InputError):
                with self.result(format).put() as draft:
                    _save(product.save, draft / self._file_name(stem_of(name), format))
                return product.summary
        with self.result("fif").put() as draft:
            _save(product.save, draft / name)
        return product.summary

    def write_export(self, draft: Path, format: str, stem: str | None) -> None:
        """The result in another format, or under another name."""
        first = main_file(self.first_result())
        stem = stem or stem_of(first.name)
        if format != "zuna-rs":
            with self._repair() as repair:
                _save(repair.save, draft / self._file_name(stem, format))
            return
        with pa.ipc.open_file(pa.memory_map(str(first.local()))) as file:
            batches = map(file.get_batch, range(file.num_record_batches))
            windows = pa.RecordBatchReader.from_batches(file.schema, batches)
            draft.mkdir()
            zuna_rs.write(windows, draft / f"{stem}.safetensors")

    def write_table(self, draft: Path, name: str) -> None:
        """One of the `TABLES` of a repair."""
        with self._repair() as one:
            table = one.repairs() if name == "repairs" else channels_table(one.inst, one.units)
        if not table:
            raise InputError("This job ran before nasion kept a table of repairs. Run it again.")
        draft.write_bytes(table)

    def write_marks(self, draft: Path) -> None:
        """The one table that stands for the job's `marks`, `detect`, `reject` and marks by hand."""
        options = RepairOptions.parse(self.job.options)
        viewed = ViewedUpload(self.data.uploads / self.job.upload, options, self.roots)
        found = decisions.find(viewed) if options.acting_kinds else []
        draft.write_bytes(decisions.write_table(viewed, decisions.read_table(viewed) + found))

    def write_report(self, draft: Path, folder: str) -> None:
        """Its heading names the `folder` that the recording was dropped in."""
        assert self.job.summary
        name = PurePosixPath(folder, Path(self.job.filename).name)
        evidence = replace(gather(self.request(), self.job.summary), name=str(name))
        write_report(evidence, draft.with_suffix(".html")).rename(draft)  # it demands that ending

    def _file_name(self, stem: str, format: str) -> str:
        """A format that is only ever patched, such as CSV, keeps its input's ending."""
        if format == "fif" and not stem.endswith("-epo"):
            return f"{stem}_raw.fif"
        return stem + FORMATS.get(format, Path(self.job.filename).suffix.lower())

    @contextmanager
    def _repair(self) -> Iterator[Writable]:
        """From the upload and the segments or, in a data folder of version 1, from the FIF."""
        if repair := reopen_repair(self.request()):
            yield repair
            return
        with staging() as parts:
            if (fif := main_file(self.first_result()).local()).suffix == ".zip":
                with zipfile.ZipFile(fif) as archive:
                    archive.extractall(parts)
                    fif = parts / archive.namelist()[0]
            yield Writable(read_fif(fif, preload=False))


def main_file(folder: Stored) -> Stored:
    for name in folder.list():
        if not name.endswith(tuple(TABLES.values())):
            return folder / name
    raise FileNotFoundError(folder.key)


def tables_in(folder: Stored) -> dict[str, Stored]:
    """Those of the `TABLES` that lie beside a result."""
    names = folder.list()
    return {x: folder / name for x, end in TABLES.items() for name in names if name.endswith(end)}


def stem_of(name: str) -> str:
    """What the files of one result share of their names, such as `a_repaired`."""
    return Path(name).stem.removesuffix("_raw")


def _save(save: Callable[[Path], list[Path]], path: Path) -> None:
    """Make the path's folder. A recording of several files is zipped, its main file first."""
    path.parent.mkdir()
    files = save(path)
    if not all(other.name.endswith(tuple(TABLES.values())) for other in files[1:]):
        with zipfile.ZipFile(files[0].with_suffix(".zip"), "w") as archive:
            for file in files:
                archive.write(file, file.name)
                file.unlink()
