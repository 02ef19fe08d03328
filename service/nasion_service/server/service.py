"""What the routes act on: accepting, showing and deleting jobs and uploads."""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Self, TypeVar

from fastapi import Depends, HTTPException, Request

from nasion.errors import InputError
from nasion.executors import WorkerLost
from nasion.executors.ray import Cluster, RayExecutor
from nasion.store import FolderStore, Stored
from nasion_service.server import admission, sources
from nasion_service.server.default_network import DefaultNetwork
from nasion_service.server.folder import ID, DataFolder, new_id
from nasion_service.server.forms import Form
from nasion_service.server.problems import explain
from nasion_service.server.results import ClusterExecution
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
        self.registry = self.cluster.registry
        self.default_network = DefaultNetwork(settings, self.executor("default"))
        execution_of = partial(
            ClusterExecution,
            folder=folder,
            cluster=self.cluster,
            settings=settings,
            default_network=self.default_network,
        )
        self.scheduler = Scheduler(
            table, folder, execution_of, settings.running_jobs, self.registry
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

    def add_to(self, id: str, stage: str, function: Callable[..., object], *args: object) -> None:
        """Have an actor write a further file of an ended job, which may be deleted meanwhile."""
        try:
            self.executor(id).call(stage, function, *args, long=stage == "export")
        finally:
            if self._is_gone(id):
                (self.folder.jobs / id).delete()
                raise HTTPException(404, NO_SUCH_JOB)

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
            if job and self._is_gone(job):
                raise HTTPException(404, NO_SUCH_JOB)
            self.upload(id)

    def require_room_in_queue(self, key: str | None) -> None:
        """A repeat of an accepted request needs none."""
        if key and self.table.by_key(key):
            return
        counts = self.table.counts()
        if sum(counts.get(status, 0) for status in ACTIVE) >= self.settings.max_queue:
            detail = f"The queue is full, at {self.settings.max_queue} jobs. Try again later."
            raise HTTPException(429, detail, {"Retry-After": "5"})

    def submit(self, form: Form, incoming: Path, key: str | None) -> Job:
        """Check a form and store its job. Once this returns, the job survives a power cut."""
        request = json.dumps([form.fields, form.digests], sort_keys=True)
        fingerprint = hashlib.sha256(request.encode()).hexdigest()
        if earlier := self._replayed(key, fingerprint):
            return earlier
        fields = dict(form.fields)
        stored, source = fields.pop("upload", None), fields.pop("source", None)
        kind, options = admission.parse_options(fields, self.settings)
        if bool(stored) == bool(form.digests or source):
            raise InputError(
                "Send a recording as `file`, or name one as `source`, or else give the id of an "
                "earlier `upload` that holds every file, a montage or mask too."
            )
        if source and (others := form.digests.keys() - admission.option_files(options)):
            raise InputError(
                f"With `source`, send only files that options name, not {min(others)}."
            )
        sent = Stored(FolderStore(incoming.parent), incoming.name)
        id = new_id()
        if source:
            self.point_at(source, incoming)
        with self.reading(stored) if stored else nullcontext(sent) as upload:
            arguments = kind, upload, options, self.catalog, self.settings.source
            filename, source, header = self._open(id, admission.inspect_upload, *arguments)
        job = Job(
            id=id,
            kind=kind,
            upload=upload.name,
            filename=filename,
            source=source,
            options=options.model_dump(mode="json"),
            precision=self.settings.precision,
            info=header.info,
            warnings=header.warnings,
            created_at=datetime.now(UTC),
        )
        if not stored:
            self.folder.keep(incoming)
        with self._uploads_lock:
            try:
                if earlier := self._replayed(key, fingerprint):
                    return earlier
                self.require_room_in_queue(None)
                self.upload(job.upload)
                needs_network = self.catalog.may_need_network(kind, options.model)
                self.table.add(job, admission.size_class(needs_network, header), key, fingerprint)
            finally:
                if not stored:
                    self.release(job.upload)
        with suppress(Exception):  # the job is accepted, and the next tidying tries again
            self.scheduler.start_waiting()
        return job

    def point_at(self, source: str, incoming: Path) -> None:
        """Make an upload in progress stand for a recording of a source."""
        self._open(new_id(), sources.point_at, source, self.settings.source).write(incoming)

    def _open(self, id: str, function: Callable[..., T], *arguments: object) -> T:
        try:
            return self.executor(id).peek("header", function, *arguments)
        except WorkerLost:  # a 503 would have clients send it again
            raise InputError(
                "Opening this recording crashes its reader: export it again."
            ) from None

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
            pointer = sources.into_bucket(self.folder.uploads / upload, self.settings.source)
            with self._marked_deleting(upload):
                (self.folder.uploads / upload).delete()
        self._drop_copies(self.folder.uploads / upload)
        if pointer:
            self.cluster.tell_nodes(
                "forget", partial(sources.drop_copy, pointer.id), FORGET_SECONDS
            )
        return True

    @contextmanager
    def _marked_deleting(self, id: str) -> Iterator[None]:
        """Files go one by one, and a half-deleted folder must not pass for a damaged one."""
        self._deleting.add(id)
        try:
            yield
        finally:
            self._deleting.discard(id)

    def _is_gone(self, job: str) -> bool:
        return job in self._deleting or not self.table.status(job)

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


async def _of_app(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_of_app)]
