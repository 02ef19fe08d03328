"""Which nodes have a copy of a recording, so that its calls go to them first."""

import threading
import time
from typing import NamedTuple

from cachetools import LRUCache

# A recording stays on its first node this long, busy or not: a short job is then fetched once.
SPREAD_SECONDS = 3
RECORDINGS_KEPT = 4096


class Holders(NamedTuple):
    since: float
    nodes: set[str]


class Locality:
    """It goes by the calls that were made. A copy that has since been evicted is fetched again."""

    def __init__(self) -> None:
        self._known: LRUCache[str, Holders] = LRUCache(RECORDINGS_KEPT)
        self._lock = threading.Lock()

    def add(self, recording: str, node: str) -> None:
        with self._lock:
            self._known.setdefault(recording, Holders(time.monotonic(), set())).nodes.add(node)

    def holders(self, recording: str) -> set[str]:
        with self._lock:
            return set(self._known[recording].nodes) if recording in self._known else set()

    def may_spread(self, recording: str) -> bool:
        with self._lock:
            known = self._known.get(recording)
            return known is None or time.monotonic() - known.since >= SPREAD_SECONDS
