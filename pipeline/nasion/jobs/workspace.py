"""The folder in which a job keeps its finished segments, from which it can resume."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nasion.datasets.cells import cells_in
from nasion.files import replacing

RESULT = "segments"  # the series that makes the result; the self-check's trials have their own


class Workspace:
    durable = True

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, series: str, index: int) -> Path:
        return self.folder / series / f"{index:07d}.arrow"

    def store(self, series: str, index: int, batch: pa.RecordBatch) -> None:
        path = self.path(series, index)
        path.parent.mkdir(exist_ok=True)  # not its parents: a deleted job stays deleted
        with (
            replacing(path, durable=self.durable) as draft,
            pa.ipc.new_file(str(draft), batch.schema) as writer,
        ):
            writer.write_batch(batch)

    def load(self, series: str, index: int) -> pa.RecordBatch:
        with pa.memory_map(str(self.path(series, index))) as file:
            return pa.ipc.open_file(file).get_batch(0)


class Scratch(Workspace):
    """A temporary workspace that lasts as long as a result that reads from it."""

    durable = False

    def __init__(self, contents: dict[str, bytes] | None = None) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="nasion-")))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        (self.folder / RESULT).mkdir()
        for name, content in (contents or {}).items():
            (self.folder / RESULT / name).write_bytes(content)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        files = (self.folder / RESULT).iterdir()
        return Scratch, ({file.name: file.read_bytes() for file in files},)


@dataclass(frozen=True)
class StoredCells:
    """Looks up rebuilt cells by time. `bounds` holds the first and last sample of each segment."""

    workspace: Workspace
    bounds: np.ndarray

    def __call__(self, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        for index in np.flatnonzero((self.bounds[:, 0] < stop) & (self.bounds[:, 1] > start)):
            yield from cells_in(self.workspace.load(RESULT, int(index)), start, stop)
