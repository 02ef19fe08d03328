"""The queue in which jobs take turns. It knows nothing of Ray."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from nasion.engine.workers import Canceled

# Of one job in one batch. The job keeps twice as many in flight, so the next batch is ready.
BATCH_SHARE = 4


@dataclass(eq=False)
class Request:
    job: str
    canceled: threading.Event
    stage: str
    payload: Any
    long: bool = False
    tokens: int = 0
    mates: Hashable | None = None  # equal ones may share a batch; None goes alone
    future: Future[Any] = field(default_factory=Future)


class TurnQueue:
    """Each job has a line. The job that was served last goes to the back."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[Request]] = OrderedDict()
        self._changed = threading.Condition()
        self._closed = False

    def put(self, request: Request, *, front: bool = False) -> None:
        with self._changed:
            if self._closed or request.canceled.is_set():
                request.future.set_exception(Canceled())
                return
            line = self._lines.setdefault(request.job, deque())
            line.insert(0 if front else len(line), request)
            self._changed.notify_all()

    def take(self, timeout: float, accept: Callable[[Request], bool]) -> Request | None:
        with self._changed:
            return self._changed.wait_for(lambda: self._pop(accept), timeout)

    def fill_batch(self, first: Request, budget: int) -> list[Request]:
        """Return `first` with the waiting requests, of any job, that fit beside it."""
        batch = [first]

        def fits(request: Request) -> bool:
            return (
                request.mates == first.mates
                and request.tokens + sum(mate.tokens for mate in batch) <= budget
                and sum(mate.job == request.job for mate in batch) < BATCH_SHARE
            )

        with self._changed:
            while first.mates is not None and (mate := self._pop(fits)):
                batch.append(mate)
        return batch

    def drop_canceled(self) -> None:
        with self._changed:
            while request := self._pop(lambda request: self._closed or request.canceled.is_set()):
                request.future.set_exception(Canceled())

    def close(self) -> None:
        """Cancel all that waits, and all that comes later, since no one will serve it."""
        self._closed = True
        self.drop_canceled()

    def _pop(self, accept: Callable[[Request], bool]) -> Request | None:
        for job, line in self._lines.items():
            if request := next(filter(accept, line), None):
                line.remove(request)
                self._lines.move_to_end(job)
                if not line:
                    del self._lines[job]
                return request
        return None
