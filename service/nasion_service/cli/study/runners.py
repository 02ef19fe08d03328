"""Where a study's recordings are run: in this process, or on a server."""

import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from tqdm import tqdm

from nasion import METHOD_VERSION
from nasion.api import make_request, run_here
from nasion.atomic import discard_own_drafts, staging
from nasion.datasets import zuna_rs
from nasion.jobs import Product, Repair
from nasion.models import BEST, Catalog
from nasion.options import OPTIONS, Kind, Precision
from nasion.recording import Downloaded, Item, Writable, check_output, output_for, with_remarks
from nasion.report import gather, write_report
from nasion_service.cli.console import Row
from nasion_service.cli.signals import exit_code
from nasion_service.client import Client, JobState, read_fif

UPLOADS = 4  # at once
WATCHED = 8
SummaryFields = dict[str, Any]


@dataclass(frozen=True)
class Order:
    """One recording that is to be run."""

    item: Item
    options: dict[str, Any]
    report: Path | None


class Written(NamedTuple):
    files: list[Path]  # the main one first
    summary: SummaryFields


class Finished(Protocol):
    def write(self) -> Written: ...

    def write_report(self, path: Path) -> None: ...


class Started(Protocol):
    def finish(self) -> Finished:
        """Do the work, or wait for it. Nothing is written yet."""


class Steps(Protocol):
    """A recording of the study. Neither step raises."""

    def begin(self) -> None: ...

    def end(self) -> Row: ...


class Runner(Protocol):
    keeps_jobs: bool  # whether work goes on, once started, without this command
    settings: dict[str, Any]  # what decides a result unless an option says otherwise

    def method(self, model: str) -> dict[str, str]:
        """Return digests of the code, and of the weights at hand that this model may use."""

    def start(self, order: Order, key: str | None) -> Started:
        """With the same key, a run that was interrupted finds its job again."""

    def run_all(self, entries: Sequence[Steps]) -> Iterator[Row]:
        """Yield each entry's row once it has ended."""


class Here:
    keeps_jobs = False

    def __init__(self, kind: Kind, precision: Precision | None) -> None:
        self.kind, self.precision = kind, precision or "auto"
        self.settings = {"kind": kind, "model": OPTIONS[kind]().model, "precision": precision}

    def method(self, model: str) -> dict[str, str]:
        return {"code": str(METHOD_VERSION), **Catalog().weights_at_hand(model)}

    def start(self, order: Order, key: str | None) -> Started:
        return _LocalRun(self, order)

    def run_all(self, entries: Sequence[Steps]) -> Iterator[Row]:
        for entry in entries:
            entry.begin()
            yield entry.end()


@dataclass
class _LocalRun:
    runner: Here
    order: Order

    def finish(self) -> Finished:
        kind, item = self.runner.kind, self.order.item
        request = make_request(kind, item.open(), self.runner.precision, self.order.options)
        if kind != "reconstruct":
            return _LocalWindows(item, run_here(request))
        check_output(request.recording, item.target)
        return _LocalRepair(item, cast(Repair, run_here(request)))


@dataclass
class _LocalRepair:
    item: Item
    repair: Repair

    def write(self) -> Written:
        summary = with_remarks(self.repair.summary.model_dump(mode="json"), self.item.target)
        return Written(self.item.write(self.repair.writable, summary), summary)

    def write_report(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        evidence = gather(self.repair.request, self.repair.summary)
        write_report(replace(evidence, name=Path(self.item.name).name), path)


@dataclass
class _LocalWindows:
    item: Item
    windows: Product

    def write(self) -> Written:
        self.windows.save(self.item.target)
        return Written([self.item.target], self.windows.summary.model_dump(mode="json"))

    def write_report(self, path: Path) -> None:
        raise NotImplementedError("Only a repair has a report.")


class OnServer:
    keeps_jobs = True

    def __init__(self, kind: Kind, client: Client) -> None:
        self.kind, self.client = kind, client
        # With this, a wrong address or token fails once and now, not for each file.
        default = client.models()["default"]
        model = default if kind == "reconstruct" else OPTIONS[kind]().model
        self.settings = {"kind": kind, "model": model, "precision": None}

    def method(self, model: str) -> dict[str, str]:
        offered = self.client.models()  # a server of the first release tells neither digest
        weights = {
            offer["name"]: offer["weights_sha256"]
            for offer in offered["models"]
            if offer.get("weights_sha256") and model in (offer["name"], BEST)
        }
        return {"code": offered.get("method", ""), **weights}

    def start(self, order: Order, key: str | None) -> Started:
        source = order.item.open()
        key = key if isinstance(source, Path) else None  # an object's upload differs each time
        job = self.client.submit(source, kind=self.kind, idempotency_key=key, **order.options)
        if key and job["status"] in ("failed", "canceled"):
            job = self.client.submit(source, kind=self.kind, **order.options)
        return _RemoteRun(self.client, order.item, job, isinstance(source, Path))

    def run_all(self, entries: Sequence[Steps]) -> Iterator[Row]:
        """Uploads run ahead of the results, so the server has all the work as soon as it can."""
        uploading, watching = ThreadPoolExecutor(UPLOADS), ThreadPoolExecutor(WATCHED)
        try:
            rows = [watching.submit(_end, x, uploading.submit(x.begin)) for x in entries]
            yield from (row.result() for row in as_completed(rows))
        except KeyboardInterrupt as interrupt:
            print("\nnasion: the server goes on. Run this again to collect.", file=sys.stderr)
            discard_own_drafts()
            os._exit(exit_code(interrupt))  # threads that wait on the network cannot be stopped


def _end(entry: Steps, begun: Future[None]) -> Row:
    begun.result()
    return entry.end()


@dataclass
class _RemoteRun:
    client: Client
    item: Item
    job: JobState
    sent_own_files: bool

    def finish(self) -> Finished:
        with tqdm(desc=self.item.name, unit="segment", disable=None, leave=False) as bar:
            for state in self.client.watch(self.job):
                bar.total, bar.n = state["progress"]["total"] or None, state["progress"]["done"]
                bar.set_postfix_str(state["progress"]["stage"] or state["status"])
        return replace(self, job=self.client.wait(self.job))

    def write(self) -> Written:
        target, summary = self.item.target, self.job["summary"]
        with staging(target.parent) as folder:
            if self.job["kind"] != "reconstruct":
                format = "zuna-rs" if zuna_rs.is_named(target) else None
                file = self.client.download(self.job, folder, format)[0]
                return Written([file.replace(target)], summary)
            summary = with_remarks(summary, target)
            return Written(self.item.write(self._fetch_repair(folder), summary), summary)

    def _fetch_repair(self, folder: Path) -> Writable | Downloaded:
        output = output_for(self.job["summary"], self.item.target)
        if self.sent_own_files and output.get("format", "fif") != "fif":
            table = self.client.repairs(self.job) if output["patched"] else ""
            files = self.client.download(self.job, folder, output["format"])
            return Downloaded(files, table.encode())
        return Writable(read_fif(self.client.download(self.job, folder)[0], preload=False))

    def write_report(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.client.report(self.job, path)
