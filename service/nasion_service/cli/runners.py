"""Where a study's recordings are run: in this process, or on a server."""

import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from tqdm import tqdm

from nasion.api import Source, make_request, run_here
from nasion.datasets import zuna_rs
from nasion.files import staging
from nasion.jobs import Repair
from nasion.options import Kind, Precision, RepairOptions
from nasion.recording import Item, check_target
from nasion.report import gather, write_report
from nasion_service.cli.console import Row
from nasion_service.client import Client, JobState, read_fif

UPLOADS = 4  # at once
WATCHED = 8
SummaryFields = dict[str, Any]


class Order(NamedTuple):
    """One recording that is to be run."""

    item: Item
    source: Source
    report: Path | None
    key: str | None  # with the same key, a run that was interrupted finds its job again


class Started(Protocol):
    def complete(self) -> SummaryFields:
        """Write the order's outputs."""


class Entry(Protocol):
    """A recording of the study, in its two steps. Neither raises."""

    def begin(self, runner: "Runner") -> None: ...

    def end(self) -> Row: ...


class Runner(Protocol):
    default_model: str

    def start(self, order: Order) -> Started: ...

    def run_all(self, entries: Sequence[Entry]) -> Iterator[Row]:
        """Yield each entry's row once it has ended."""


@dataclass
class Here:
    kind: Kind
    options: dict[str, Any]
    precision: Precision
    default_model: str = RepairOptions().model

    def start(self, order: Order) -> Started:
        return _LocalRun(self, order)

    def run_all(self, entries: Sequence[Entry]) -> Iterator[Row]:
        for entry in entries:
            entry.begin(self)
            yield entry.end()


@dataclass
class _LocalRun:
    runner: Here
    order: Order

    def complete(self) -> SummaryFields:
        runner, (item, source, report, _) = self.runner, self.order
        request = make_request(runner.kind, source, runner.precision, runner.options)
        if runner.kind != "reconstruct":
            item.target.parent.mkdir(parents=True, exist_ok=True)
            windows = run_here(request)
            windows.save(item.target)
            return windows.summary.model_dump(mode="json")
        check_target(item.target, inst=request.recording.inst)
        repair = cast(Repair, run_here(request))
        item.write(repair.inst, summary := repair.summary.model_dump(mode="json"))
        if report:
            report.parent.mkdir(parents=True, exist_ok=True)
            write_report(
                replace(gather(request, repair.summary), name=Path(item.name).name), report
            )
        return summary


class OnServer:
    def __init__(self, kind: Kind, options: dict[str, Any], client: Client) -> None:
        self.kind, self.options, self.client = kind, options, client
        # With this, a wrong address or token fails once and now, not for each file.
        self.default_model: str = client.models()["default"]

    def start(self, order: Order) -> Started:
        source, key = order.source, order.key
        job = self.client.submit(source, kind=self.kind, idempotency_key=key, **self.options)
        if key and job["status"] in ("failed", "canceled"):
            job = self.client.submit(source, kind=self.kind, **self.options)
        return _RemoteRun(self.client, order, job)

    def run_all(self, entries: Sequence[Entry]) -> Iterator[Row]:
        """Uploads run ahead of the results, so the server has all the work as soon as it can."""
        uploading, watching = ThreadPoolExecutor(UPLOADS), ThreadPoolExecutor(WATCHED)
        try:
            rows = [watching.submit(_end, x, uploading.submit(x.begin, self)) for x in entries]
            yield from (row.result() for row in as_completed(rows))
        except KeyboardInterrupt:
            print("\nnasion: the server goes on. Run this again to collect.", file=sys.stderr)
            os._exit(130)  # threads that wait on the network cannot be told to stop


def _end(entry: Entry, begun: Future[None]) -> Row:
    begun.result()
    return entry.end()


@dataclass
class _RemoteRun:
    client: Client
    order: Order
    job: JobState

    def complete(self) -> SummaryFields:
        client, job, (item, _, report, _) = self.client, self.job, self.order
        with tqdm(desc=item.name, unit="segment", disable=None, leave=False) as bar:
            for state in client.watch(job):
                bar.total, bar.n = state["progress"]["total"] or None, state["progress"]["done"]
                bar.set_postfix_str(state["progress"]["stage"] or state["status"])
        summary: SummaryFields = client.wait(job)["summary"]
        with staging(item.target.parent) as folder:
            format = "zuna-rs" if zuna_rs.is_named(item.target) else None
            file = client.download(job, folder, format)[0]
            if job["kind"] == "reconstruct":
                item.write(read_fif(file, preload=False), summary)
            else:
                file.replace(item.target)
        if report:
            report.parent.mkdir(parents=True, exist_ok=True)
            client.report(job, report)
        return summary
