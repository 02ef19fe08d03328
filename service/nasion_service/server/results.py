"""Writing a job's result, and its copies in other formats. These run in CPU actors."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mne
import pyarrow as pa

from nasion.datasets import zuna_rs
from nasion.datasets.storage import write_arrow
from nasion.engine.job import Job
from nasion.files import sync
from nasion.jobs.prepare import AnyPlan
from nasion.jobs.summarise import Found
from nasion.jobs.write import repaired, stored_windows
from nasion.recording import FORMATS, save
from nasion.summary import Summary
from nasion_service.server.folder import new_id, remove

EPOCHS_ENDING = "-epo.fif"


def write_result(plan: AnyPlan, job: Job, found: Found, summary: Summary, folder: Path) -> Summary:
    """Fill `folder` with the result, and return the completed summary."""
    stem = re.sub(r"(?i)([-_](raw|epo))?(\.[a-z]+)?(\.gz)?$", "", job.source.name, count=1)
    remove(folder)
    with _published(folder) as draft:
        if job.kind != "reconstruct":
            name = f"{stem}_{'latents' if job.kind == 'embed' else 'epochs'}.arrow"
            write_arrow(stored_windows(plan, job.workspace, summary), draft / name)
            return summary
        inst, summary = repaired(plan, job.recording, job.workspace, found, summary)
        ending = EPOCHS_ENDING if isinstance(inst, mne.BaseEpochs) else "_raw.fif"
        _zip_if_several(save(inst, draft / f"{stem}_repaired{ending}"))
    return summary


def export_result(result: Path, format: str, folder: Path) -> None:
    source = main_result(result)
    with _published(folder) as draft:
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


def main_result(folder: Path) -> Path:
    [file] = folder.iterdir()
    return file


def read_fif(path: Path, preload: bool) -> mne.io.BaseRaw | mne.BaseEpochs:
    if path.name.endswith(EPOCHS_ENDING):
        return mne.read_epochs(path, proj=False, verbose="error")
    return mne.io.read_raw_fif(path, allow_maxshield="yes", preload=preload, verbose="error")


def _zip_if_several(files: list[Path]) -> None:
    """The main file comes first in the zip."""
    if len(files) > 1:
        with zipfile.ZipFile(target := files[0].with_suffix(".zip"), "w") as archive:
            for file in files:
                archive.write(file, file.name)
                file.unlink()
        sync(target)


@contextmanager
def _published(folder: Path) -> Iterator[Path]:
    draft = folder.with_name(f"draft-{new_id()}")
    draft.mkdir()
    try:
        yield draft
        sync(draft)
        if not folder.exists():  # two requests for one format may race
            draft.rename(folder)
        sync(folder.parent)
    finally:
        remove(draft)
