"""Start queued jobs, see each through to its end, and stop them on request."""

import logging
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client import Counter as Meter

from nasion.engine import run
from nasion.engine.cluster import ClusterWorkers, Fleet
from nasion.files import remove
from nasion.jobs import RESULT, Request
from nasion.models import Catalog
from nasion.options import OPTIONS
from nasion.summary import Summary
from nasion_service.server.folder import DataFolder
from nasion_service.server.problems import explain
from nasion_service.server.records import Job, Progress, Status
from nasion_service.server.results import write_result
from nasion_service.server.table import Store

logger = logging.getLogger(__name__)

LONG_WRITE = 50_000_000  # cells, which take a second or so


@dataclass
class Running:
    size_class: int
    workers: ClusterWorkers
    progress: Progress = field(default_factory=Progress)
    ended: threading.Event = field(default_factory=threading.Event)


class Scheduler:
    def __init__(
        self,
        store: Store,
        folder: DataFolder,
        fleet: Fleet,
        catalog: Catalog,
        per_class: int,
        registry: CollectorRegistry,
    ) -> None:
        self._store, self._folder, self._fleet, self._catalog = store, folder, fleet, catalog
        self._per_class = per_class
        self._lock = threading.RLock()
        self._closing = False
        self.running: dict[str, Running] = {}
        self._eeg_seconds = Meter(
            "nasion_eeg_seconds", "Length of the recordings done", ["kind"], registry=registry
        )
        for id in store.with_status("running"):  # cut off last time: they resume from segments
            store.move(id, "queued")

    def start_waiting(self) -> None:
        with self._lock:
            while not self._closing:
                busy = Counter(running.size_class for running in self.running.values())
                free = [q for q in self._store.oldest_queued() if busy[q[1]] < self._per_class]
                if not free:
                    return
                for id, size_class in free:
                    if job := self._store.move(id, "running"):
                        workers = ClusterWorkers(self._fleet, id, job.options["model"])
                        self.running[id] = Running(size_class, workers)
                        threading.Thread(target=self._see_through, args=[job], daemon=True).start()

    def cancel(self, id: str) -> threading.Event | None:
        """Return an event for the moment when no worker touches the job any more."""
        with self._lock:
            running = self.running.get(id)
            progress = (
                running.progress.model_copy(update={"stage": None}) if running else Progress()
            )
            if self._store.move(id, "canceled", progress=progress) and not running:
                remove(self._folder.job(id))
        if running:
            running.workers.cancel()
        return running.ended if running else None

    def close(self) -> None:
        """Stop the work, and leave the jobs for the next start."""
        with self._lock:
            self._closing = True
            interrupted = list(self.running.values())
        for running in interrupted:
            running.workers.cancel()
        deadline = time.monotonic() + 3
        for running in interrupted:
            running.ended.wait(max(0, deadline - time.monotonic()))

    def _see_through(self, job: Job) -> None:
        running = self.running[job.id]
        logger.info("Job %s started: %s with %s.", job.id, job.kind, job.options["model"])
        try:
            summary = self._run(job, running)
            self._end(job, running, "succeeded", summary=summary, warnings=summary.warnings)
        except Exception as error:
            if not self._closing:
                # First, because on a full disk this makes the room to record the failure.
                remove(self._folder.job(job.id))
                if self._store.status(job.id) == "running":
                    self._end(job, running, "failed", error=explain(error))
        finally:
            with self._lock:
                del self.running[job.id]
                running.ended.set()
        self.start_waiting()

    def _run(self, job: Job, running: Running) -> Summary:
        def show(stage: str, done: int, total: int) -> None:
            running.progress = Progress(done=done, total=total, stage=stage)

        for draft in self._folder.job(job.id).glob(".*.part"):
            remove(draft)
        request = Request(
            job.kind,
            self._folder.source(job.upload, job.filename),
            OPTIONS[job.kind].parse(job.options),
            self._folder.workspace(job.id),
            job.precision,
            self._catalog,
        )
        outcome = run(request, running.workers, show, resumable=True)
        long = len(job.info["ch_names"]) * job.info["n_times_raw"] > LONG_WRITE
        result = f"jobs/{job.id}/result"
        return running.workers.call("write", write_result, outcome, request, result, long=long)

    def _end(self, job: Job, running: Running, status: Status, **outcome: Any) -> None:
        progress = running.progress.model_copy(update={"stage": None})
        while True:
            try:
                ended = self._store.move(job.id, status, progress=progress, **outcome)
                break
            except Exception as error:
                if self._closing or explain(error).status != 507:
                    raise
                time.sleep(1)  # until someone frees space
        if not ended:  # canceled at the last moment
            return remove(self._folder.job(job.id))
        logger.info("Job %s %s.", job.id, status)
        if status == "succeeded":
            self._eeg_seconds.labels(job.kind).inc(job.info["duration_s"])
            self._folder.workspace(job.id).keep_only(RESULT)  # which /stream reads
        return None
