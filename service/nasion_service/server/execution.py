"""Running a job on the cluster, and having the default model's network ready for it."""

import logging
import threading
from dataclasses import replace

from nasion.errors import StoreError
from nasion.executors import Canceled, Executor
from nasion.executors.ray import Cluster, RayExecutor
from nasion.jobs import BEST, run
from nasion.summary import Summary
from nasion_service.server.problems import RETRY_SECONDS, explain
from nasion_service.server.results import JobFiles
from nasion_service.server.settings import Settings
from nasion_service.server.table import Progress

logger = logging.getLogger(__name__)

RELOAD_SECONDS = 60
CANCEL_POLL_SECONDS = 0.2
LONG_WRITE_SAMPLES = 50_000_000  # which take a second or so


class DefaultNetwork:
    """The network that the default model runs. A thread fetches and loads it, until that works.

    Attributes
    ----------
    name : str or None
        None if the default model needs no network.
    fault : str or None
        Why it cannot run, or not yet.
    fetched : threading.Event
        Set once the first download has succeeded or failed. Jobs of `best` wait for it, so that
        their models do not depend on how soon after the start they came.
    """

    def __init__(self, settings: Settings, executor: Executor) -> None:
        self._settings, self._executor = settings, executor
        self.name = settings.catalog.network_for(settings.default_model)
        self.fault = self.name and f"{self.name} is not loaded yet."
        self.fetched, self._closing = threading.Event(), threading.Event()
        self._has_failed = False

    @property
    def is_needed(self) -> bool:
        """Whether a job that names no model waits for it. `best` does without one that failed."""
        is_named = self.name == self._settings.default_model
        return bool(self.name) and (is_named or not self._has_failed)

    @property
    def faults(self) -> dict[str, str]:
        """For `Catalog.faults`."""
        return {self.name: fault} if self.name and (fault := self.fault) else {}

    def start(self) -> None:
        if self.name:
            threading.Thread(target=self._keep_loading, args=[self.name], daemon=True).start()
        else:
            self.fetched.set()

    def close(self) -> None:
        self._closing.set()
        self._executor.cancel()

    def _keep_loading(self, name: str) -> None:
        while self.fault and not self._closing.is_set():
            try:
                model = self._settings.catalog.find(name)
                self.fetched.set()
                model.loaded(self._executor, self._settings.precision)
                self.fault, self._has_failed = None, False
            except Canceled:
                return
            except Exception as error:
                self.fault, self._has_failed = explain(error).detail, True
                self.fetched.set()
                logger.error("%s cannot run: %s", name, self.fault)
                self._closing.wait(RELOAD_SECONDS)


class ClusterExecution:
    """Runs one job for the scheduler, and stores its result."""

    def __init__(self, files: JobFiles, cluster: Cluster, default_network: DefaultNetwork) -> None:
        self._files, self._default_network, job = files, default_network, files.job
        copied = job.upload if files.data.store.is_remote or job.source else None
        self._executor = RayExecutor(cluster, job.id, job.options["model"], copied, self._show)
        self._canceled = threading.Event()
        self.progress = Progress()

    def run(self) -> Summary:
        """The actors' calls wait for a store that is down. After the server's own, it resumes."""
        job, fetched = self._files.job, self._default_network.fetched
        while not self._canceled.is_set():
            if job.options["model"] == BEST and not fetched.wait(CANCEL_POLL_SECONDS):
                continue
            try:
                return self._resume()
            except StoreError as error:
                logger.warning("Job %s waits. %s", job.id, error)
                self._canceled.wait(RETRY_SECONDS)
        raise Canceled

    def cancel(self) -> None:
        self._canceled.set()
        self._executor.cancel()

    def _resume(self) -> Summary:
        files, job, request = self._files, self._files.job, self._files.request()
        (files.data.jobs / job.id).delete_unfinished()
        request.catalog = replace(request.catalog, faults=self._default_network.faults)
        product = run(request, self._executor)
        long = len(job.info["ch_names"]) * job.info["n_times_raw"] > LONG_WRITE_SAMPLES
        return self._executor.call("write", files.write_result, product, long=long)

    def _show(self, stage: str, done: int, total: int) -> None:
        self.progress = Progress(done=done, total=total, stage=stage)
