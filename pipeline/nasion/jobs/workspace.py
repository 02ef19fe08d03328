"""Where a job keeps its finished segments, from which it can resume."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from nasion.datasets import cells_in
from nasion.store import Store, TemporaryStore

RESULT = "segments"  # the series that makes the result; the self-check's trials have their own


@dataclass(frozen=True)
class Workspace:
    store: Store = field(default_factory=TemporaryStore)
    key: str = "work"

    def segment_key(self, series: str, number: int) -> str:
        return f"{self.key}/{series}/{number:07d}.arrow"

    def has(self, series: str, number: int) -> bool:
        return self.store.exists(self.segment_key(series, number))

    def stored(self, series: str) -> set[int]:
        names = self.store.list(f"{self.key}/{series}")
        return {int(name.removesuffix(".arrow")) for name in names}

    def save(self, series: str, number: int, batch: pa.RecordBatch) -> None:
        with (
            self.store.put(self.segment_key(series, number)) as draft,
            pa.ipc.new_file(str(draft), batch.schema) as writer,
        ):
            writer.write_batch(batch)

    def load(self, series: str, number: int) -> pa.RecordBatch:
        with self.store.open(self.segment_key(series, number)) as file:
            return pa.ipc.open_file(file).get_batch(0)

    def keep_only(self, *names: str) -> None:
        for name in set(self.store.list(self.key)) - set(names):
            self.store.delete(f"{self.key}/{name}")


@dataclass(frozen=True)
class StoredCells:
    """Looks up rebuilt cells by time. `bounds` holds the first and last sample of each segment."""

    workspace: Workspace
    bounds: np.ndarray

    def __call__(self, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        for index in np.flatnonzero((self.bounds[:, 0] < stop) & (self.bounds[:, 1] > start)):
            yield from cells_in(self.workspace.load(RESULT, int(index)), start, stop)
