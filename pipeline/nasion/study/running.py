"""Where a study's recordings run: in this process, in others beside it, on Ray or on a server."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from nasion.atomic import folders_made, staging
from nasion.errors import InputError
from nasion.executors import WorkerLost
from nasion.executors.processes import ProcessPool
from nasion.executors.spread import MAX_TRIES, Needs, Pool, spread
from nasion.jobs import Catalog
from nasion.recording import option_files
from nasion.store.mirror import in_bucket, version_of
from nasion.study import buckets
from nasion.study.finding import Item
from nasion.study.output import Row, Sent, Study, StudyOutput, failed
from nasion.study.work import Server
from nasion.wording import spelt

#: What a worker takes for a recording that it reads and writes in stretches, of any length.
WORKER_BYTES = 600_000_000
#: One that is loaded whole takes this many times its size besides: 16 bits become 64, twice over.
LOADED_RATIO = 8
#: With a server: how many recordings are uploaded at once, and how many results are waited for.
MAX_UPLOADS, MAX_DOWNLOADS = 4, 8
_IN_STRETCHES = (".fif", ".edf", ".bdf", ".vhdr")

Rows = Generator[Row, None, None]  # as their recordings finish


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


def run_all(study: Study, items: list[Item], where: Where) -> list[Row]:
    """Return each item's row. A terminal shows how many are done, and the time left."""
    process = partial(_in_brief if len(items) > 1 else buckets.process, study)
    if study.server:
        rows = _on_server(process, study, study.server, items)
    elif where.ray_address or (where.jobs != 0 and len(items) > 1):
        rows = _in_workers(process, study, items, where)
    else:
        rows = (process(item) for item in items)
    hidden = len(items) < 2 or None
    bar = tqdm(rows, total=len(items), unit="recording", disable=hidden, smoothing=0, leave=False)
    with closing(rows):
        by_target = {row.target: row.interned() for row in bar}
    return [by_target[item.target] for item in items]


def _in_brief(study: Study, item: Item, sent: Sent | None = None) -> Row:
    return buckets.process(study, item, sent).in_brief()


def _in_workers(
    process: Callable[[Item], Row], study: Study, items: list[Item], where: Where
) -> Rows:
    network = Catalog().may_need_network(study.kind, str(study.options["model"]))
    needs = Needs(where.jobs, WORKER_BYTES + max(map(_loaded_bytes, items), default=0), network)
    with ExitStack() as stack:
        pool: Pool
        if where.ray_address:
            from nasion.executors.actors import actor_pool  # slow to import

            pool = stack.enter_context(actor_pool(where.ray_address, needs))
            # A node that does not see all of these gets no work.
            seen = [*(item.root for item in items[:1]), *option_files(study.options)]
            if in_bucket(study.folder):
                seen.append(study.folder)
            else:  # a draft in it, since a node may have a folder of that name on its own disk
                stack.enter_context(folders_made(study.folder))
                seen.append(stack.enter_context(staging(study.folder)))
        else:
            pool, seen = stack.enter_context(ProcessPool(needs)), []
        results = spread(pool, process, items, partial(_require_seen, seen))
        for item, result in stack.enter_context(closing(results)):
            yield _lost(item, result) if isinstance(result, WorkerLost) else result


def _loaded_bytes(item: Item) -> int:
    """A conversion to anything but FIF loads a recording, as most formats' readers do."""
    source, target = item.files[0].suffix.lower(), item.target.suffix.lower()
    streams = source in _IN_STRETCHES and target in (source, ".fif", ".arrow", ".tsv")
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


def _lost(item: Item, error: WorkerLost) -> Row:
    said = (
        f"{str(error) or 'Its process died.'} That happened {MAX_TRIES} times, the last with no "
        "other recording running. The file crashes its reader, or needs more memory: export it "
        "again, or in parts."
    )
    return Row(item.name, item.target, "failed", error=said)


def _on_server(
    process: Callable[[Item, Sent | None], Row], study: Study, server: Server, items: list[Item]
) -> Rows:
    """Uploads run ahead of the results, so that the server has all the work as soon as it can."""

    def send(item: Item) -> Sent | None:
        if item.touches_bucket:  # its files are here only while it is collected
            return None
        output = StudyOutput(study, item)
        if output.is_up_to_date and not study.is_named:
            return None
        output.check()
        return output.submit(server)

    def collect(item: Item, sent: Future[Sent | None]) -> Row:
        try:
            return process(item, sent.result())
        except Exception as error:
            return failed(item, error)

    uploads, downloads = ThreadPoolExecutor(MAX_UPLOADS), ThreadPoolExecutor(MAX_DOWNLOADS)
    try:
        rows = [downloads.submit(collect, item, uploads.submit(send, item)) for item in items]
        yield from (row.result() for row in as_completed(rows))
    finally:
        for pool in (uploads, downloads):
            pool.shutdown(wait=False, cancel_futures=True)
