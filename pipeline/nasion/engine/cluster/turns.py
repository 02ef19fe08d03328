"""The queue in which jobs take turns. It knows nothing of Ray."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from nasion.engine.workers import Canceled

P = TypeVar("P")
# Of one job in one batch. The job keeps twice as many in flight, so the next batch is ready.
BATCH_SHARE = 4


@dataclass(eq=False)
class Ticket(Generic[P]):
    """A call that waits for its turn."""

    job: str
    canceled: threading.Event
    stage: str
    payload: P
    long: bool = False
    tokens: int = 0
    mates: Hashable | None = None  # equal ones may share a batch; None goes alone
    recording: str | None = None  # that it reads from a copy, which some nodes may hold already
    node: str | None = None  # the only one that may serve it
    future: Future[Any] = field(default_factory=Future)


class TurnQueue(Generic[P]):
    """Each job has a line. The job that was served last goes to the back."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[Ticket[P]]] = OrderedDict()
        self._changed = threading.Condition()
        self._closed = False

    def put(self, ticket: Ticket[P], *, front: bool = False) -> None:
        with self._changed:
            if self._closed or ticket.canceled.is_set():
                ticket.future.set_exception(Canceled())
                return
            line = self._lines.setdefault(ticket.job, deque())
            line.insert(0 if front else len(line), ticket)
            self._changed.notify_all()

    def take(self, timeout: float, accept: Callable[[Ticket[P]], bool]) -> Ticket[P] | None:
        with self._changed:
            return self._changed.wait_for(lambda: self._pop(accept), timeout)

    def fill_batch(self, first: Ticket[P], budget: int) -> list[Ticket[P]]:
        """Return `first` with the waiting tickets, of any job, that fit beside it."""
        batch = [first]

        def fits(ticket: Ticket[P]) -> bool:
            return (
                ticket.mates == first.mates
                and ticket.tokens + sum(mate.tokens for mate in batch) <= budget
                and sum(mate.job == ticket.job for mate in batch) < BATCH_SHARE
            )

        with self._changed:
            while first.mates is not None and (mate := self._pop(fits)):
                batch.append(mate)
        return batch

    def drop_canceled(self) -> None:
        with self._changed:
            while ticket := self._pop(lambda ticket: self._closed or ticket.canceled.is_set()):
                ticket.future.set_exception(Canceled())

    def close(self) -> None:
        """Cancel all that waits, and all that comes later, since no one will serve it."""
        self._closed = True
        self.drop_canceled()

    def _pop(self, accept: Callable[[Ticket[P]], bool]) -> Ticket[P] | None:
        for job, line in self._lines.items():
            if ticket := next(filter(accept, line), None):
                line.remove(ticket)
                self._lines.move_to_end(job)
                if not line:
                    del self._lines[job]
                return ticket
        return None
