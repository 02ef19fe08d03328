"""Start queued jobs, see each through to its end, and stop them on request.

This decides only which jobs run. Where their calls run, and what follows a worker's death, is the
executor's business. A job is a function that blocks, so each running one has a thread.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, get_args

from prometheus_client import CollectorRegistry, Gauge
from prometheus_client import Counter as Meter

from nasion.executors import RESULT
from nasion.jobs import CHANGES
from nasion.summary import Summary
from nasion_service.server.folder import DataFolder
from nasion_service.server.problems import explain
from nasion_service.server.table import Job, JobTable, Progress, Status

logger = logging.getLogger(__name__)

CLOSING_SECONDS = 3  # for all running jobs to stop
FULL_DISK_PAUSE = 1  # seconds between tries to record how a job ended


class Execution(Protocol):
    """The work of one job."""

    progress: Progress

    def run(self) -> Summary:
        """Store the result, going on from whatever an earlier execution stored."""

    def cancel(self) -> None:
        """Make `run` raise soon."""


@dataclass
class Running:
    size_class: int
    execution: Execution
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def final_progress(self) -> Progress:
        return self.execution.progress.model_copy(update={"stage": None})


class Scheduler:
    """Runs up to `per_class` jobs of each size, so that no short one queues behind long ones."""

    def __init__(
        self,
        table: JobTable,
        folder: DataFolder,
        execution_of: Callable[[Job], Execution],
        per_class: int,
        registry: CollectorRegistry,
    ) -> None:
        self._table, self._folder, self._execution_of = table, folder, execution_of
        self._per_class = per_class
        self._lock = threading.RLock()
        self._closing = False
        self.running: dict[str, Running] = {}
        self._eeg_seconds = Meter(
            "nasion_eeg_seconds", "Length of the recordings done", ["kind"], registry=registry
        )
        jobs = Gauge("nasion_jobs", "Jobs by status", ["status"], registry=registry)
        for status in get_args(Status):
            jobs.labels(status).set_function(partial(table.count, status))
        queued = Gauge("nasion_queue_depth", "Jobs that wait to start", registry=registry)
        queued.set_function(partial(table.count, "queued"))
        for id in table.with_status("running"):  # cut off last time: they resume from segments
            table.move(id, "queued")

    def start_waiting(self) -> None:
        with self._lock:
            while not self._closing:
                busy = Counter(running.size_class for running in self.running.values())
                free = [q for q in self._table.oldest_queued() if busy[q[1]] < self._per_class]
                if not free:
                    return
                for id, size_class in free:
                    if job := self._table.move(id, "running"):
                        self.running[id] = Running(size_class, self._execution_of(job))
                        threading.Thread(target=self._see_through, args=[job], daemon=True).start()

    def cancel(self, id: str) -> threading.Event | None:
        """Return an event for the moment when no worker touches the job any more."""
        with self._lock:
            running = self.running.get(id)
            progress = running.final_progress if running else Progress()
            canceled = self._table.move(id, "canceled", progress=progress)
        if running:
            running.execution.cancel()
        elif canceled:
            self._discard(id)
        return running.ended if running else None

    def close(self) -> None:
        """Stop the work, and leave the jobs for the next start."""
        with self._lock:
            self._closing = True
            interrupted = list(self.running.values())
        for running in interrupted:
            running.execution.cancel()
        deadline = time.monotonic() + CLOSING_SECONDS
        for running in interrupted:
            running.ended.wait(max(0, deadline - time.monotonic()))

    def _see_through(self, job: Job) -> None:
        running = self.running[job.id]
        logger.info("Job %s started: %s with %s.", job.id, job.kind, job.options["model"])
        try:
            self._conclude(job, running)
        finally:
            with self._lock:
                del self.running[job.id]
                running.ended.set()
        self.start_waiting()

    def _conclude(self, job: Job, running: Running) -> None:
        try:
            summary = running.execution.run()
            kept = self._end(job, running, "succeeded", summary=summary, warnings=summary.warnings)
        except Exception as error:
            if not self._closing:
                self._discard(job.id)  # first: on a full disk this makes room to record the failure
                if self._table.status(job.id) == "running":
                    self._end(job, running, "failed", error=explain(error))
            return
        if not kept:  # canceled at the last moment
            self._discard(job.id)
            return
        with _cleaning_up(job.id):
            self._eeg_seconds.labels(job.kind).inc(job.info["duration_s"])
            self._folder.workspace(job.id).keep_only(RESULT, CHANGES)  # for /stream and /result

    def _end(self, job: Job, running: Running, status: Status, **outcome: Any) -> bool:
        """Say whether the job ended so, and not in another way before."""
        while True:
            try:
                ended = self._table.move(job.id, status, progress=running.final_progress, **outcome)
                break
            except Exception as error:
                if self._closing or explain(error).status != 507:
                    raise
                time.sleep(FULL_DISK_PAUSE)
        if ended:
            logger.info("Job %s %s.", job.id, status)
        return ended is not None

    def _discard(self, id: str) -> None:
        with _cleaning_up(id):
            (self._folder.jobs / id).delete()


@contextmanager
def _cleaning_up(id: str) -> Iterator[None]:
    """A job's outcome stands, whatever becomes of its leftovers."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not clean up after job %s (%s).", id, type(error).__name__)
