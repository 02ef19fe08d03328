"""What a job is asked to do, and where its recording is: with the caller, or in a store."""

import os
import threading
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from nasion.datasets import zuna_rs
from nasion.dsp import Reader
from nasion.errors import InputError
from nasion.executors import Workspace
from nasion.jobs.models import Catalog
from nasion.options import Kind, Options, Precision
from nasion.recording import Inst, Recording, Samples, is_cheap_to_reread, main_file, open_recording
from nasion.store import Store

#: How many recordings one process keeps open, since it takes turns between jobs.
MAX_OPEN_RECORDINGS = 8
#: How many values are copied at once to a spool file.
SPOOL_VALUES = 500_000
#: A job reads most samples several times, so it loads a recording of up to so many values, 32 MB.
MAX_LOADED_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class Given:
    """The recording that was given to a call in this process."""

    value: str | os.PathLike[str] | Inst

    @property
    def name(self) -> str:
        """The file's name, to show and to name the result by."""
        path: Any = self.value
        if not isinstance(path, str | os.PathLike):
            path = next(iter(getattr(path, "filenames", [])), getattr(path, "filename", None))
        return Path(path).name if path else "Unnamed recording"

    @property
    def key(self) -> str:
        return self.name

    def path(self) -> Path:
        assert isinstance(self.value, str | os.PathLike)
        return Path(self.value)

    def upload(self) -> None:
        return None

    def open(self, options: Options) -> Recording:
        return open_recording(self.value, options)


@dataclass(frozen=True)
class Uploaded:
    """The recording `filename` among the files that are stored below `folder`."""

    store: Store
    folder: str
    filename: str
    others: tuple[str, ...] = ()  # files beside it that options name

    @property
    def name(self) -> str:
        return Path(self.filename).name

    @property
    def key(self) -> str:
        """Tells the recording from any other, wherever its store has been moved to."""
        return f"{self.folder}/{self.filename}"

    def path(self) -> Path:
        return self.upload() / self.filename

    def upload(self) -> Path:
        """Return the folder on this node that holds the files, fetching them if need be."""
        folder = self.store.local(self.folder)
        if self.store.is_remote and not (folder / self.filename).exists():
            main_file(folder, ignore=self.others)  # unpacks it in this node's copy too
        return folder

    def open(self, options: Options) -> Recording:
        return open_recording(self.path(), options, self.upload())


@dataclass(eq=False)
class Request:
    """What a job is asked to do. Any process that can reach its source can work from it."""

    kind: Kind
    source: Given | Uploaded
    options: Options
    workspace: Workspace = field(default_factory=Workspace)
    precision: Precision = "auto"
    catalog: Catalog = field(default_factory=Catalog)

    @property
    def is_batch(self) -> bool:
        """Whether its source is a batch of zuna-rs, and not a recording."""
        return zuna_rs.is_named(self.source.name)

    @cached_property
    def recording(self) -> Recording:
        """Opened on first use. A job uses it only inside `Executor.call`."""
        if self.is_batch:
            raise InputError(
                f"{self.source.name} is not a recording. A zuna-rs batch holds normalised "
                "windows, which only embed takes: embed it, or give the recording itself."
            )
        return self.source.open(self.options)

    def as_kind(self, kind: Kind, options: Options) -> "Request":
        """Return the request for another job, whose options read the recording in the same way."""
        other = copy(self)  # with the recording, if it is open
        other.kind, other.options = kind, options
        return other

    def reader(self) -> Reader:
        """Return what segments read their samples from. An upload's is small enough to send."""
        if isinstance(self.source, Given):
            return self._nearest_copy
        if is_cheap_to_reread(self.recording.inst):
            return _Reopened(self.source, self.options)
        # Without a copy, every actor would load the whole recording.
        key, n_rows = f"{self.workspace.key}/samples.f64", len(self.recording.names)
        spooled = _Spooled(self.workspace.store, key, n_rows)
        spooled.write(self.recording)
        return spooled

    @cached_property
    def _nearest_copy(self) -> Reader:
        recording = self.recording
        if recording.inst.preload or recording.n_times * len(recording.names) > MAX_LOADED_VALUES:
            return recording
        return _Loaded(recording.read(0, recording.n_times))


@dataclass(frozen=True, eq=False)
class _Loaded:
    data: np.ndarray  # (n_rows, n_times)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.data[:, start:stop].copy()


@dataclass(frozen=True, eq=False)
class _Reopened:
    """Reads from the recording's own files, which each process opens once."""

    source: Uploaded
    options: Options

    def read(self, start: int, stop: int) -> np.ndarray:
        return _open_samples(self.source, self.options).read(start, stop)


@cached(
    LRUCache(MAX_OPEN_RECORDINGS),
    key=lambda source, options: (source.key, source.path(), options.model_dump_json()),
    lock=threading.Lock(),
)
def _open_samples(source: Uploaded, options: Options) -> Samples:
    return source.open(options).samples


@dataclass(frozen=True)
class _Spooled:
    """Reads from a copy of the samples, stored as float64 with shape (n_times, n_rows)."""

    store: Store
    key: str
    n_rows: int

    def write(self, recording: Recording) -> None:
        if self.store.exists(self.key):
            return
        step = SPOOL_VALUES // self.n_rows + 1
        with self.store.put(self.key) as draft, draft.open("wb") as file:
            for start in range(0, recording.n_times, step):
                file.write(recording.read(start, min(start + step, recording.n_times)).T.tobytes())

    def read(self, start: int, stop: int) -> np.ndarray:
        row_bytes = 8 * self.n_rows
        with self.store.open(self.key) as file:
            stored = file.read_at(row_bytes * (stop - start), row_bytes * start)
        return np.frombuffer(stored).reshape(-1, self.n_rows).T.copy()
