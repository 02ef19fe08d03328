"""Where a job's recording is: with the caller, or in a store that any process can reach."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from cachetools import LRUCache, cached

from nasion.dsp import Reader
from nasion.errors import InputError
from nasion.jobs.workspace import Workspace
from nasion.options import Options
from nasion.recording import Inst, Recording, Samples, is_cheap_to_reread, main_file, open_recording
from nasion.store import Store

KEPT_OPEN = 8  # headers in one process, which takes turns between jobs
SPOOL_CELLS = 500_000  # written at once


class Located(NamedTuple):
    value: Any  # a path, a Raw or an Epochs
    upload: Path | None = None  # the stored folder that holds it, and the files that options name


class Source(Protocol):
    @property
    def name(self) -> str:
        """The file's name, to show and to name the result by."""

    @property
    def key(self) -> str:
        """Tells the recording from any other, wherever its store has been moved to."""

    def locate(self) -> Located: ...

    def reader(self, recording: Recording, options: Options, workspace: Workspace) -> Reader:
        """Return what the stages read samples from, wherever they run."""


@dataclass(frozen=True, eq=False)
class Given:
    """The argument of a call in this process."""

    value: str | os.PathLike[str] | Inst

    @property
    def name(self) -> str:
        path: Any = self.value
        if not isinstance(path, str | os.PathLike):
            path = next(iter(getattr(path, "filenames", [])), getattr(path, "filename", None))
        return Path(path).name if path else "Unnamed recording"

    @property
    def key(self) -> str:
        return self.name

    def locate(self) -> Located:
        return Located(self.value)

    def reader(self, recording: Recording, options: Options, workspace: Workspace) -> Reader:
        return recording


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
        return f"{self.folder}/{self.filename}"

    def locate(self) -> Located:
        folder = self.store.local(self.folder)
        if self.store.is_remote and not (folder / self.filename).exists():
            main_file(folder, ignore=self.others)  # unpacks it in this node's copy too
        return Located(folder / self.filename, folder)

    def reader(self, recording: Recording, options: Options, workspace: Workspace) -> Reader:
        if is_cheap_to_reread(recording.inst):
            return Reopened(self, options)
        # Or every actor would load it whole.
        spooled = Spooled(workspace.store, f"{workspace.key}/samples.f64", len(recording.names))
        spooled.write(recording)
        return spooled


def open_source(source: Source, options: Options) -> Recording:
    value, upload = source.locate()
    if source.name.lower().endswith(".safetensors"):
        raise InputError(
            f"{source.name} is not a recording. A zuna-rs batch holds normalised "
            "windows, which only embed takes: embed it, or give the recording itself."
        )
    return open_recording(value, options, upload)


@dataclass(frozen=True, eq=False)
class Reopened:
    """Reads from the recording's own files, which each process opens once."""

    source: Uploaded
    options: Options

    def read(self, start: int, stop: int) -> np.ndarray:
        return _samples(self.source.locate(), self.options).read(start, stop)


@cached(
    LRUCache(KEPT_OPEN),
    key=lambda located, options: (located, options.model_dump_json()),
    lock=threading.Lock(),
)
def _samples(located: Located, options: Options) -> Samples:
    return open_recording(located.value, options, located.upload).samples


@dataclass(frozen=True)
class Spooled:
    """Reads from a copy of the samples, as float64 [n_times, rows]."""

    store: Store
    key: str
    rows: int

    def write(self, recording: Recording) -> None:
        if self.store.exists(self.key):
            return
        step = SPOOL_CELLS // self.rows + 1
        with self.store.put(self.key) as draft, draft.open("wb") as file:
            for start in range(0, recording.n_times, step):
                file.write(recording.read(start, min(start + step, recording.n_times)).T.tobytes())

    def read(self, start: int, stop: int) -> np.ndarray:
        with self.store.open(self.key) as file:
            stored = file.read_at(8 * self.rows * (stop - start), 8 * self.rows * start)
        return np.frombuffer(stored).reshape(-1, self.rows).T.copy()
