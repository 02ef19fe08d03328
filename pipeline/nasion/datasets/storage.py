"""Files of windows, the results of `preprocess` and `embed`. Reading them needs no torch."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

import pyarrow as pa

from nasion.atomic import Guard, Inputs
from nasion.datasets import zuna_rs
from nasion.datasets.latents import INPUT_ONLY, LATENTS_FORMAT, as_floats
from nasion.datasets.windows import FORMAT, WINDOWS, WINDOWS_FORMAT
from nasion.errors import InputError

_COLUMNS = {
    WINDOWS_FORMAT: set(WINDOWS.names) - {"bad"},  # which 0.2.0 did not write
    LATENTS_FORMAT: {*WINDOWS.names, "latent"} - {*INPUT_ONLY, "bad"},
}
_KEYS = {"info", "recipe", "summary", "descriptions"}
_WAY_OUT = "Give an Arrow file as preprocess or embed wrote it."
_INPUTS: WeakKeyDictionary[pa.RecordBatchReader, Inputs] = WeakKeyDictionary()


def made_from(windows: pa.RecordBatchReader, inputs: Inputs) -> pa.RecordBatchReader:
    """Tell `write_windows` which files a reader comes from. Arrow's readers take no attributes."""
    _INPUTS[windows] = inputs
    return windows


def write_windows(
    windows: pa.RecordBatchReader, path: str | os.PathLike[str], overwrite: bool = False
) -> None:
    """Write what `preprocess` or `embed` returned to a file, whole or not at all.

    Parameters
    ----------
    windows : pyarrow.RecordBatchReader
        Used up by the call.
    path : path
        An Arrow IPC file or, if the name ends in ``.safetensors``, zuna-rs's layout.
    overwrite : bool
        Whether to replace a file of that name. Earlier windows or latents of nasion's are replaced
        in any case, and an input never is.
    """
    if not isinstance(windows, pa.RecordBatchReader):
        raise InputError(
            f"A {type(windows).__name__} is not a reader of windows: give what preprocess or "
            "embed returned, or a table's to_reader()."
        )
    _require_format(windows.schema, "The reader")
    path = Path(path).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name a file in a folder that exists.")
    guard = Guard(_INPUTS.get(windows, Inputs()), overwrite, _holds_our_windows)
    windows = pa.RecordBatchReader.from_batches(windows.schema, _all_of(windows))
    with guard.writing(path) as draft:
        write_draft(windows, draft)


def _holds_our_windows(path: Path) -> bool:
    """A table to which someone has added a column, or whose rows they have picked, is theirs."""
    if zuna_rs.is_named(path):
        return zuna_rs.is_ours(path)
    with suppress(InputError):
        table = (file := open_arrow(path)).read_all()
        known = {*WINDOWS.names, "latent", "latent_scale", "latent_zero_point"}
        n_windows = json.loads(file.schema.metadata[b"info"])["n_epochs"]
        return set(table.column_names) <= known and len(table) == n_windows
    return False


def read_windows(path: str | os.PathLike[str]) -> pa.RecordBatchReader:
    """Read an Arrow file of `preprocess` or `embed`.

    Parameters
    ----------
    path : path

    Returns
    -------
    windows : pyarrow.RecordBatchReader
        Memory-mapped. Latents are float32, even where the file holds int8.
    """
    path = Path(path).expanduser()
    file = open_arrow(path)

    def batches() -> Iterator[pa.RecordBatch]:
        for number in range(file.num_record_batches):
            with refusing_damage(path):
                batch = file.get_batch(number)
                batch.validate(full=True)
            yield batch

    windows = as_floats(pa.RecordBatchReader.from_batches(file.schema, batches()))
    return made_from(windows, Inputs().as_readable_as([path]))


def write_draft(windows: pa.RecordBatchReader, draft: Path) -> None:
    """Write in the format of the name's extension. A failure leaves a part of a file."""
    if zuna_rs.is_named(draft):
        zuna_rs.write(windows, draft)
        return
    with pa.ipc.new_file(str(draft), windows.schema) as writer:
        for batch in windows:
            writer.write_batch(batch)


def open_arrow(path: Path) -> pa.ipc.RecordBatchFileReader:
    """Map a file and check its format. The map holds no descriptor, of which a process has few."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    with refusing_damage(path), pa.memory_map(str(path)) as mapped:
        file = pa.ipc.open_file(mapped.read_buffer())
    _require_format(file.schema, path.name)
    return file


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{path.name} cannot be read ({cause}). {_WAY_OUT}") from None


def _require_format(schema: pa.Schema, name: str) -> None:
    found = (schema.metadata or {}).get(FORMAT, b"")
    if not found.startswith((b"epochs/", b"latents/")):
        raise InputError(f"{name} holds neither nasion's epochs nor its latents. {_WAY_OUT}")
    if found not in _COLUMNS:
        raise InputError(
            f"{name} has the format {found.decode(errors='replace')!r:.40}, and this release "
            f"reads {b' and '.join(_COLUMNS).decode()}: upgrade nasion."
        )
    keys = {key.decode(errors="replace") for key in schema.metadata}
    if missing := sorted(_COLUMNS[found] - set(schema.names)) + sorted(_KEYS - keys):
        raise InputError(f"{name} has no {missing[0]}. {_WAY_OUT}")


def _all_of(windows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """A reader that was read before gives only its rest, without a word."""
    count, total = 0, json.loads(windows.schema.metadata[b"info"])["n_epochs"]
    for batch in windows:
        count += len(batch)
        yield batch
    if count != total:
        raise InputError(
            f"The reader gave {count} of {total} windows. It can be read only once, and a file "
            "holds all of a recording: call preprocess or embed again."
        )


def subject_in(name: str) -> str | None:
    """The label of the BIDS subject that a file's name or path begins a part with, if any."""
    found = re.search(r"(?:^|[_/\\])sub-([a-zA-Z0-9+]+)", name)
    return found[1] if found else None
