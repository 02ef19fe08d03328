"""`Executor`: all that a job knows of where its work runs."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from nasion.executors.workspace import RESULT, StoredSegments, Workspace
from nasion.zuna.inference import Inference, Network

T = TypeVar("T")
#: Is told the job's stage, how many segments of its result are done, and how many there are.
Progress = Callable[[str, int, int], None]


class Canceled(Exception):
    """The job was told to stop."""


class WorkerLost(Exception):
    """An actor, its node or its result went away. The call may be made again."""


class Pending(NamedTuple):
    """A segment that waits for a network: `finish` turns the outputs for `batch` into a result."""

    batch: pa.RecordBatch
    finish: Callable[[list[np.ndarray]], pa.RecordBatch]


@dataclass(frozen=True, eq=False)
class Work:
    """A function to apply to each of some segments. All of it must survive pickling.

    Attributes
    ----------
    series : str
        The name under which the results are stored.
    function : callable
        Takes one segment, and returns the Arrow batch to store for it, or a `Pending`. It holds
        what all segments share, such as a fitted interpolator, and is sent to each process once.
    segments : sequence
        Small descriptions of the units of work. They hold no samples.
    inference : Inference or None
        What to do with the batch of a `Pending`.
    """

    series: str
    function: Callable[[Any], pa.RecordBatch | Pending]
    segments: Sequence[Any]
    inference: Inference | None = None
    key: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)  # for actors' caches


class Task(NamedTuple):
    """One segment of some work, and where to store its result."""

    workspace: Workspace
    work: Work
    number: int


class Executor(ABC):
    """One job's access to computing. A job uses `call` and `map`, and each of them blocks."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self._done = self._total = 0

    @abstractmethod
    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`, run where the recording can be read. `stage` labels it."""

    def map(self, workspace: Workspace, *works: Work) -> list[Iterable[pa.RecordBatch]]:
        """Run and store every segment of each work, side by side, and return each work's batches.

        Segments that are already in the workspace are not run again. That is how a job resumes:
        it is simply run a second time, from the top.
        """
        tasks = [
            Task(workspace, work, number)
            for work in works
            for number in sorted(set(range(len(work.segments))) - workspace.stored(work.series))
        ]
        if is_result := [work.series for work in works] == [RESULT]:
            self._total = len(works[0].segments)
            self._done = self._total - len(tasks)
            self.announce("segments")
        for _ in self.run_segments(tasks):
            if is_result:
                self._done += 1
                self.announce("segments")
        return [StoredSegments(workspace, work.series, len(work.segments)) for work in works]

    def announce(self, stage: str) -> None:
        """Tell whoever follows the job's progress that it has reached a stage."""
        if self._progress:
            self._progress(stage, self._done, self._total)

    @abstractmethod
    def run_segments(self, tasks: list[Task]) -> Iterator[None]:
        """Run the tasks, a bounded number at once, and yield once for each that is stored.

        One failure stops all the others.
        """

    @abstractmethod
    def load(self, network: Network) -> Network:
        """Make sure that the network can run, and return it with its precision resolved."""

    @abstractmethod
    def cancel(self) -> None:
        """Make the calls in flight, and all later ones, raise Canceled soon."""
