"""Writing a job's result, and its copies in other formats. These run in CPU actors."""

import re
import zipfile
from pathlib import Path

import pyarrow as pa

from nasion.datasets import zuna_rs
from nasion.files import remove, replacing
from nasion.jobs import Outcome, Request
from nasion.recording import FORMATS, save
from nasion.summary import Summary
from nasion_service.client import read_fif


def write_result(outcome: Outcome, request: Request, key: str) -> Summary:
    """Store the result as the one file below `key`, and return the completed summary."""
    stem = re.sub(r"(?i)([-_](raw|epo))?(\.[a-z]+)?(\.gz)?$", "", request.source.name, count=1)
    product, store = outcome.write(request), request.workspace.store
    store.delete(key)
    with store.put(key) as draft:
        draft.mkdir()
        _zip_if_several(product.save(draft / product.file_name(stem)))
    return product.summary


def export_result(result: Path, format: str, folder: Path) -> None:
    source = main_result(result)
    with replacing(folder) as draft:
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


def main_result(folder: Path) -> Path:
    [file] = folder.iterdir()
    return file


def _zip_if_several(files: list[Path]) -> None:
    """The main file comes first in the zip."""
    if len(files) > 1:
        with zipfile.ZipFile(files[0].with_suffix(".zip"), "w") as archive:
            for file in files:
                archive.write(file, file.name)
                file.unlink()
