"""What the routes act on: accepting, showing and deleting jobs and uploads."""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from fastapi import Depends, HTTPException, Request
from prometheus_client import CollectorRegistry

from nasion.engine import Canceled, WorkerLost
from nasion.engine.cluster import ClusterWorkers, Fleet
from nasion.errors import InputError
from nasion.files import remove
from nasion_service.server import admission
from nasion_service.server.folder import ID, DataFolder, new_id
from nasion_service.server.problems import explain
from nasion_service.server.records import ACTIVE, Job
from nasion_service.server.routes.forms import Form
from nasion_service.server.scheduler import Scheduler
from nasion_service.server.settings import Settings
from nasion_service.server.table import Store

logger = logging.getLogger(__name__)

DAY = 86_400
TIDY_SECONDS = 60


class Service:
    def __init__(
        self, settings: Settings, folder: DataFolder, store: Store, dashboard: str | None
    ) -> None:
        self.settings, self.folder, self.store = settings, folder, store
        self.dashboard = settings.dashboard_url or dashboard
        self.catalog = settings.catalog
        self.registry = CollectorRegistry()
        self.fleet = Fleet(self.registry, settings.cpu_actors, not settings.wait_for_gpu)
        self.scheduler = Scheduler(
            store, folder, self.fleet, self.catalog, settings.running_jobs, self.registry
        )
        self.default_model_fault: str | None = None
        self.stopping = False
        self._warmer = self.workers("default")
        self._references = threading.RLock()  # an upload must not go while a job is added to it
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self.fleet.__enter__()
        if self.settings.default_model in self.catalog.sources:
            self.default_model_fault = f"{self.settings.default_model} is not loaded yet."
            threading.Thread(target=self._warm, daemon=True).start()
        self._tidier = threading.Thread(target=self._keep_tidy, daemon=True)
        self._tidier.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._warmer.cancel()
        self.scheduler.close()
        self._tidier.join(5)
        self.fleet.__exit__()

    def workers(self, id: str) -> ClusterWorkers:
        return ClusterWorkers(self.fleet, id)

    def job(self, id: str) -> Job:
        if job := self.store.get(id):
            return self.with_progress(job)
        raise HTTPException(404, "There is no such job: it may have been deleted, or have expired.")

    def with_progress(self, job: Job) -> Job:
        if job.status == "running" and (running := self.scheduler.running.get(job.id)):
            job.progress = running.progress
        return job

    def add_to(self, id: str, stage: str, function: Callable[..., object], *args: object) -> None:
        """Have an actor write a further file of an ended job, which may be deleted meanwhile."""
        try:
            self.workers(id).call(stage, function, *args, long=stage == "export")
        finally:
            if not self.store.status(id):
                remove(self.folder.job(id))
                self.job(id)

    def upload(self, id: str) -> Path:
        if ID.fullmatch(id) and (path := self.folder.upload(id)).is_dir():
            return path
        raise HTTPException(404, "There is no such upload: send the recording again.")

    def require_room_in_queue(self, key: str | None) -> None:
        if key and self.store.by_key(key):
            return
        counts = self.store.counts()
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
        stored = fields.pop("upload", None)
        kind, options = admission.parse_options(fields, self.settings)
        if bool(stored) == bool(form.digests):
            raise InputError(
                "Send a recording as `file`, or else the id of an earlier `upload` that holds "
                "every file, a montage or mask too."
            )
        upload, id = self.upload(stored) if stored else incoming, new_id()
        try:
            filename, header = self.workers(id).peek(
                "header", admission.inspect_upload, kind, upload, options, self.settings
            )
        except WorkerLost:  # a 503 would have clients send it again
            raise InputError(
                "Opening this recording crashes its reader: export it again."
            ) from None
        job = Job(
            id=id,
            kind=kind,
            upload=upload.name,
            filename=filename,
            options=options.model_dump(mode="json"),
            precision=self.settings.precision,
            info=header.info,
            warnings=header.warnings,
            created_at=datetime.now(UTC),
        )
        if not stored:
            self.folder.keep(incoming)
        with self._references:
            try:
                if earlier := self._replayed(key, fingerprint):
                    return earlier
                self.require_room_in_queue(None)
                self.upload(job.upload)
                needs_network = self.catalog.may_need_network(kind, options.model)
                self.store.add(job, admission.size_class(needs_network, header), key, fingerprint)
            finally:
                if not stored:
                    self.release(job.upload)
        with suppress(Exception):  # the job is accepted, and the next tidying tries again
            self.scheduler.start_waiting()
        return job

    def delete(self, job: Job) -> None:
        if ended := self.scheduler.cancel(job.id):
            ended.wait()
        # The files first: a full disk has no room for the database's change until they are gone.
        remove(self.folder.job(job.id))
        self.store.delete(job.id)
        self.release(job.upload)

    def release(self, upload: str) -> bool:
        """Remove an upload unless a job uses it, and say whether it is gone."""
        with self._references:
            if self.store.uses(upload):
                return False
            remove(self.folder.upload(upload))
            return True

    def _replayed(self, key: str | None, fingerprint: str) -> Job | None:
        if not key or not (earlier := self.store.by_key(key)):
            return None
        if earlier[1] != fingerprint:
            raise InputError("This Idempotency-Key was used for another request: choose a new one.")
        return self.job(earlier[0])

    def _warm(self) -> None:
        while self.default_model_fault and not self._closing.is_set():
            try:
                model = self.catalog.find(self.settings.default_model)
                self._warmer.load(model, self.settings.precision)
                self.default_model_fault = None
            except Canceled:
                return
            except Exception as error:
                self.default_model_fault = explain(error).detail
                logger.error("The default model cannot run: %s", self.default_model_fault)
                self._closing.wait(TIDY_SECONDS)

    def _keep_tidy(self) -> None:
        retention = (self.settings.retention_days or float("inf")) * DAY
        while not self._closing.is_set():
            try:
                self.scheduler.start_waiting()
                for id in self.store.ended_before(time.time() - retention):
                    if job := self.store.get(id):
                        self.delete(job)
                for upload in self.folder.uploads.iterdir():
                    if not self.store.uses(upload.name) and _age(upload) > min(DAY, retention):
                        self.release(upload.name)
            except Exception as error:
                explain(error)
            self._closing.wait(min(TIDY_SECONDS, retention))


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


async def _of_app(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_of_app)]
