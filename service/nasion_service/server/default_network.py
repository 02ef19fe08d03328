"""The network that the server's default model runs, which is fetched and loaded at the start."""

import logging
import threading

from nasion.executors import Canceled, Executor
from nasion_service.server.problems import explain
from nasion_service.server.settings import Settings

logger = logging.getLogger(__name__)

RETRY_SECONDS = 60


class DefaultNetwork:
    """Keeps trying to load it, in a thread.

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
                self._closing.wait(RETRY_SECONDS)
