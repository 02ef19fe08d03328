"""Where a job keeps its finished segments, from which it can resume."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from nasion.store import Store, TemporaryStore

#: The series that makes a job's result. The search and the self-check have series of their own.
RESULT = "segments"


@dataclass(frozen=True)
class Workspace:
    """A folder of a store. Each series of segments is a folder in it, with one Arrow file each."""

    store: Store = field(default_factory=TemporaryStore)
    key: str = "work"

    def segment_key(self, series: str, number: int) -> str:
        return f"{self.key}/{series}/{number:07d}.arrow"

    def has(self, series: str, number: int) -> bool:
        return self.store.exists(self.segment_key(series, number))

    def stored(self, series: str) -> set[int]:
        """Return the numbers of the finished segments."""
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
        """Delete every other series and file."""
        for name in set(self.store.list(self.key)) - set(names):
            self.store.delete(f"{self.key}/{name}")


@dataclass(frozen=True)
class StoredSegments:
    """A finished series. It holds no data: iterating loads one segment's batch at a time."""

    workspace: Workspace
    series: str
    count: int

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self.workspace.load(self.series, number) for number in range(self.count))
