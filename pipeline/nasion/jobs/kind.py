"""What a kind of job must say, so that the engine runs any kind alike.

`JobKind.plan` gives a `Plan`. Its `Work` prepares and finishes each segment, wherever that runs.
The plan then concludes in an `Outcome`, which writes the `Product`.
"""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from nasion.dsp import Segment
from nasion.jobs.sources import Source, open_source
from nasion.jobs.workspace import Workspace
from nasion.models import Candidates, Catalog, Model
from nasion.options import Kind, Options, Precision
from nasion.recording import Inst, Recording
from nasion.repair import CalibrationFit
from nasion.summary import Summary

T = TypeVar("T")


@dataclass(eq=False)
class Request:
    """What a job was asked to do."""

    kind: Kind
    source: Source
    options: Options
    workspace: Workspace = field(default_factory=Workspace)
    precision: Precision = "auto"
    catalog: Catalog = field(default_factory=Catalog)
    calibration: CalibrationFit | Inst | None = None  # one in memory, which the option cannot name

    @cached_property
    def recording(self) -> Recording:
        return open_source(self.source, self.options)


class Header(NamedTuple):
    info: dict[str, Any]  # zuna-rs's FifInfo
    warnings: list[str]
    n_channels: int
    n_spans: int


class Sampling(NamedTuple):
    """What batch mates must agree on. Without it, windows are only encoded."""

    steps: int
    sampler: str


class Prepared(NamedTuple):
    windows: pa.RecordBatch | None  # what the model's network must see, if it has one
    draft: Any = None  # what `finish` needs besides


@dataclass(frozen=True, eq=False, kw_only=True)
class Work(ABC):
    """A series of segments, with all that their stages need and no more: it goes to each actor."""

    model: Model
    segments: list[Segment]
    sampling: Sampling | None = None
    seed: int = 0
    key: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)  # for actors' caches

    @abstractmethod
    def prepare(self, number: int) -> Prepared: ...

    @abstractmethod
    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        """Return what is stored for the segment, given the network's output for each window."""


class Crew(Protocol):
    """The engine, as a kind of job sees it."""

    workspace: Workspace

    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        """Run a function where the recording can be read."""

    def store(self, series: Mapping[str, Work]) -> None:
        """Run those segments of each series that are not in the workspace yet."""

    def announce(self, stage: str) -> None: ...


class Product(Protocol):
    """A job's result, complete."""

    @property
    def summary(self) -> Summary: ...

    def file_name(self, stem: str) -> str:
        """What it is called in nasion's own format."""

    def save(self, path: Path) -> list[Path]:
        """Write in the format of the path's extension. Return every file, the main one first."""


class Outcome(Protocol):
    """A job that lacks only its write stage."""

    def write(self, request: Request) -> Product: ...


class Plan(Protocol):
    @property
    def work(self) -> Work: ...

    @property
    def digest(self) -> str:
        """Of the decisions that a resumed job must make alike to keep its segments."""

    def conclude(self, crew: Crew) -> Outcome:
        """Called once the work's segments are stored."""


class JobKind(Protocol):
    def header(self, request: Request, model: Model | None) -> Header:
        """Open the source, and refuse all that its header can show."""

    def plan(self, request: Request, candidates: Candidates, crew: Crew) -> Plan: ...
