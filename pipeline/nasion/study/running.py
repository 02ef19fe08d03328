"""Where a study's recordings run: in this process, in others on this machine, or on Ray."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from nasion.atomic import staging
from nasion.errors import InputError
from nasion.executors import WorkerLost
from nasion.executors.processes import ProcessPool
from nasion.executors.spread import MAX_TRIES, Needs, Pool, spread
from nasion.store.mirror import in_bucket, version_of
from nasion.study.finding import Item
from nasion.study.output import folders_made
from nasion.wording import spelt

R = TypeVar("R")

#: What a worker takes for a recording that it reads and writes in stretches, of any length.
WORKER_BYTES = 600_000_000
#: One that is loaded whole takes this many times its size besides: 16 bits become 64, twice over.
LOADED_RATIO = 8
_IN_STRETCHES = (".fif", ".edf", ".bdf", ".vhdr")


@dataclass(frozen=True)
class Where:
    """`jobs` is how many recordings run at once. With 0 they run in this process, in turn."""

    jobs: int | None = None
    ray_address: str | None = None

    @classmethod
    def parse(cls, jobs: int | str | None, ray_address: str | None) -> "Where":
        if jobs is None and not ray_address:
            jobs = os.environ.get("NASION_JOBS") or None
        if jobs is not None and not str(jobs).isdecimal():
            raise InputError(
                f"--jobs: give a whole number, not {jobs!r}. The default is all cores."
            )
        if ray_address and jobs is not None and not int(jobs):
            raise InputError("--jobs 0 runs nothing on a cluster. Leave it out, or --ray-address.")
        return cls(None if jobs is None else int(jobs), ray_address)

    def run(
        self,
        function: Callable[[Item], R],
        items: list[Item],
        if_lost: Callable[[Item, str], R],
        *,
        network: bool = False,
        reads: Sequence[Path] = (),
        writes: Path | None = None,
    ) -> Generator[R, None, None]:
        """Yield `function` of each item, as they finish.

        `if_lost` gives the result of an item that kills its process, from a message. A node that
        does not see the first recording, the files in `reads` and the folder `writes` gets no work.
        """
        if self.jobs == 0 or (len(items) < 2 and not self.ray_address):
            yield from map(function, items)
            return
        needs = Needs(self.jobs, WORKER_BYTES + max(map(_loaded_bytes, items), default=0), network)
        with ExitStack() as stack:
            pool: Pool
            if self.ray_address:
                from nasion.executors.actors import ActorPool  # slow to import
                from nasion.executors.ray import connect, is_joined

                if not is_joined():  # as a notebook may be, whose Ray must outlive the study
                    stack.enter_context(connect(self.ray_address))
                pool, seen = ActorPool(needs), [*(item.root for item in items[:1]), *reads]
                if writes and not in_bucket(writes):
                    # A draft in it, since a node may have a folder of that name on its own disk.
                    stack.enter_context(folders_made(writes))
                    writes = stack.enter_context(staging(writes))
                seen += filter(None, [writes])
            else:
                pool, seen = stack.enter_context(ProcessPool(needs)), []
            results = spread(pool, function, items, partial(_require_seen, seen))
            for item, result in stack.enter_context(closing(results)):
                yield if_lost(item, _lost(result)) if isinstance(result, WorkerLost) else result


def with_progress(results: Iterable[R], total: int) -> Iterable[R]:
    """One bar on a terminal: recordings done, and the time left at the mean rate so far."""
    bar = {"unit": "recording", "smoothing": 0, "leave": False}
    return tqdm(results, total=total, disable=total < 2 or None, **bar)


def _loaded_bytes(item: Item) -> int:
    """A conversion to anything but FIF loads a recording, as most formats' readers do."""
    source, target = item.files[0].suffix.lower(), item.target.suffix.lower()
    streams = source in _IN_STRETCHES and target in (source, ".fif", ".arrow")
    return 0 if streams and not item.files[0].stem.endswith("epo") else LOADED_RATIO * item.size


def _require_seen(paths: Sequence[Path]) -> None:
    for path in paths:
        if in_bucket(path):
            version_of(path)  # raises if this node lacks the keys, or cannot reach the bucket
        elif not path.exists():
            name = path.parent if path.name.startswith(".nasion-") else path
            raise InputError(
                f"It does not see {spelt(name)}. Mount that at the same path, or use a bucket."
            )


def _lost(error: WorkerLost) -> str:
    said = str(error) or "Its process died."
    return (
        f"{said} That happened {MAX_TRIES} times, the last with no other recording running. The "
        "file crashes its reader, or needs more memory: export it again, or in parts."
    )
