"""What the routes act on: accepting, showing and deleting jobs and uploads."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Self, TypeVar

from fastapi import Depends, HTTPException, Request

from nasion.errors import InputError
from nasion.executors import WorkerLost
from nasion.executors.ray import Cluster, RayExecutor
from nasion.store import FolderStore, Stored
from nasion_service.server import admission, sources
from nasion_service.server.execution import ClusterExecution, DefaultNetwork
from nasion_service.server.folder import ID, DataFolder
from nasion_service.server.forms import Form
from nasion_service.server.problems import explain
from nasion_service.server.results import JobFiles
from nasion_service.server.scheduler import Scheduler
from nasion_service.server.settings import Settings
from nasion_service.server.table import ACTIVE, Job, JobTable

logger = logging.getLogger(__name__)

T = TypeVar("T")

DAY_SECONDS = 86_400
TIDY_SECONDS = 60
SWEEP_SECONDS = 3600  # a sweep lists the whole bucket
FORGET_SECONDS = 2  # that a delete waits for a busy node to drop its copies
NO_SUCH_JOB = "There is no such job: it may have been deleted, or have expired."


class Service:
    """One running server: its job table, its store, its cluster and its scheduler.

    While it is entered, a thread deletes what has expired, and another loads the default model.
    """

    def __init__(
        self, settings: Settings, folder: DataFolder, table: JobTable, dashboard: str | None
    ) -> None:
        self.settings, self.folder, self.table = settings, folder, table
        self.dashboard = settings.dashboard_url or dashboard
        self.catalog = settings.catalog
        self.cluster = Cluster(
            settings.cpu_actors,
            every_node=folder.store.is_remote,
            require_data=folder.require_access,
            wait_for_gpu=settings.wait_for_gpu,
            peeks=True,
        )
        self.default_network = DefaultNetwork(settings, self.executor("default"))
        self.scheduler = Scheduler(
            table,
            folder,
            lambda job: ClusterExecution(self.files(job), self.cluster, self.default_network),
            settings.running_jobs,
            self.cluster.registry,
        )
        self.stopping = False
        self._uploads_lock = threading.RLock()  # an upload must not go while a job is added to it
        self._closing = threading.Event()
        self._deleting: set[str] = set()

    def __enter__(self) -> Self:
        self.folder.uploads.delete_unfinished()
        self.cluster.__enter__()
        self.default_network.start()
        self._tidier = threading.Thread(target=self._keep_tidy, daemon=True)
        self._tidier.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self.default_network.close()
        self.scheduler.close()
        self._tidier.join(5)
        self.cluster.__exit__()

    def executor(self, id: str) -> RayExecutor:
        """For the calls of a request, whose sender must hear of a store that is down."""
        return RayExecutor(self.cluster, id, waits_for_store=False)

    def job(self, id: str) -> Job:
        if job := self.table.get(id):
            return self.with_progress(job)
        raise HTTPException(404, NO_SUCH_JOB)

    def with_progress(self, job: Job) -> Job:
        if job.status == "running" and (running := self.scheduler.running.get(job.id)):
            job.progress = running.execution.progress
        return job

    def files(self, job: Job) -> JobFiles:
        return JobFiles(job, self.folder, self.settings.source, self.catalog)

    def derive(
        self, job: Job, file: Stored, stage: str, write: Callable[..., None], *args: object
    ) -> Stored:
        """Return a further file of an ended job. At first, an actor runs `write(draft, *args)`."""
        if not file.exists():
            with self.reading(job.upload, job.id):
                self.executor(job.id).call(stage, _put, file, write, *args, long=stage == "export")
        return file

    def peek(self, upload: str, stage: str, function: Callable[..., T], *args: object) -> T:
        """Have an actor take a short look at an upload's recording, for someone who is waiting."""
        try:
            return self.executor(upload).peek(stage, function, *args)
        except WorkerLost:  # a 503 would have clients send it again
            raise InputError(
                "Opening this recording crashes its reader: export it again."
            ) from None

    def upload(self, id: str) -> Stored:
        is_wanted = ID.fullmatch(id) and id not in self._deleting
        if is_wanted and (upload := self.folder.uploads / id).exists():
            return upload
        raise HTTPException(404, "There is no such upload: send the recording again.")

    @contextmanager
    def reading(self, id: str, job: str | None = None) -> Iterator[Stored]:
        """An upload to read. If it or `job` is deleted meanwhile, whatever came of it is a 404."""
        upload = self.upload(id)
        try:
            yield upload
        finally:
            if job and (job in self._deleting or not self.table.status(job)):
                (self.folder.jobs / job).delete()  # whatever was written for it too late
                raise HTTPException(404, NO_SUCH_JOB)
            self.upload(id)

    def require_room_in_queue(self, key: str | None) -> None:
        """A repeat of an accepted request needs none."""
        is_full = self.table.count(*ACTIVE) >= self.settings.max_queue
        if is_full and not (key and self.table.by_key(key)):
            detail = f"The queue is full, at {self.settings.max_queue} jobs. Try again later."
            raise HTTPException(429, detail, {"Retry-After": "5"})

    def submit(self, form: Form, incoming: Path, key: str | None) -> Job:
        """Check a form and store its job. Once this returns, the job survives a power cut."""
        if earlier := self._replayed(key, form.fingerprint):
            return earlier
        kind, options, stored, source = admission.parse(form, self.settings)
        sent = Stored(FolderStore(incoming.parent), incoming.name)
        try:
            if source:
                self.point_at(source, incoming)
            with self.reading(stored) if stored else nullcontext(sent) as upload:
                viewed = admission.ViewedUpload(upload, options, self.settings.source)
                arguments = kind, viewed, self.catalog, self.settings.precision
                job, size_class = self.peek(upload.name, "header", admission.admit, *arguments)
            if not stored:
                self.folder.keep(incoming)
            with self._uploads_lock:
                if earlier := self._replayed(key, form.fingerprint):
                    return earlier
                self.require_room_in_queue(None)
                self.upload(job.upload)
                self.table.add(job, size_class, key, form.fingerprint)
        finally:
            if not stored:
                self.release(incoming.name)
        with suppress(Exception):  # the job is accepted, and the next tidying tries again
            self.scheduler.start_waiting()
        return job

    def point_at(self, source: str, incoming: Path) -> None:
        """Make an upload in progress stand for a recording of a source."""
        id, roots = incoming.name, self.settings.source
        self.peek(id, "header", sources.point_at, source, roots, id).write(incoming)

    def with_changes(self, job: Job) -> Job:
        """Warn if an ended job's recording is no longer the one that it read."""
        if job.source and job.status not in ACTIVE:
            job.warnings += sources.warning_about(
                self.folder.uploads / job.upload, self.settings.source
            )
        return job

    def delete(self, job: Job) -> None:
        if ended := self.scheduler.cancel(job.id):
            ended.wait()
        with self._marked_deleting(job.id):
            # The files first: a full disk has no room for the table's change until they are gone.
            (self.folder.jobs / job.id).delete()
            self.table.delete(job.id)
        self._drop_copies(self.folder.jobs / job.id)
        self.release(job.upload)

    def release(self, upload: str) -> bool:
        """Remove an upload unless a job uses it, and say whether it is gone."""
        with self._uploads_lock:
            if self.table.uses(upload):
                return False
            with self._marked_deleting(upload):
                (self.folder.uploads / upload).delete()
        self._drop_copies(self.folder.uploads / upload)
        if sources.has_bucket(self.settings.source):
            self.cluster.tell_nodes("forget", partial(sources.drop_copy, upload), FORGET_SECONDS)
        return True

    @contextmanager
    def _marked_deleting(self, id: str) -> Iterator[None]:
        """Files go one by one, and a half-deleted folder must not pass for a damaged one."""
        self._deleting.add(id)
        try:
            yield
        finally:
            self._deleting.discard(id)

    def _drop_copies(self, deleted: Stored) -> None:
        if deleted.store.is_remote:
            drop = partial(deleted.store.drop_copies, deleted.key)
            self.cluster.tell_nodes("forget", drop, seconds=FORGET_SECONDS)

    def _sweep_bucket(self) -> None:
        """A node that was cut off may have gone on writing for a job that was then deleted."""
        for id in self.folder.jobs.list(unfinished=True):
            if ID.fullmatch(id) and not self.table.status(id):
                (self.folder.jobs / id).delete()
        self.cluster.tell_nodes("forget", self.folder.store.drop_copies, seconds=0)

    def _replayed(self, key: str | None, fingerprint: str) -> Job | None:
        """Return the job that the same request made before, under the same idempotency key."""
        if not key or not (earlier := self.table.by_key(key)):
            return None
        if earlier[1] != fingerprint:
            raise InputError("This Idempotency-Key was used for another request: choose a new one.")
        return self.job(earlier[0])

    def _keep_tidy(self) -> None:
        retention = (self.settings.retention_days or float("inf")) * DAY_SECONDS
        unused_for = min(DAY_SECONDS, retention)  # how long an upload may lie without a job
        sweep_at = 0.0
        while not self._closing.is_set():
            try:
                self.scheduler.start_waiting()
                for id in self.table.ended_before(time.time() - retention):
                    if job := self.table.get(id):
                        self.delete(job)
                for upload in self.folder.uploads.list():
                    if not self.table.uses(upload) and self._age(upload) > unused_for:
                        self.release(upload)
                if self.folder.store.is_remote and time.monotonic() >= sweep_at:
                    self._sweep_bucket()
                    sweep_at = time.monotonic() + SWEEP_SECONDS
            except Exception as error:
                explain(error)
            self._closing.wait(min(TIDY_SECONDS, retention))

    def _age(self, upload: str) -> float:
        try:
            return time.time() - self.folder.store.stored_at((self.folder.uploads / upload).key)
        except FileNotFoundError:
            return 0


def _put(file: Stored, write: Callable[..., None], *args: object) -> None:
    with file.put() as draft:
        write(draft, *args)


async def _of_app(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_of_app)]
