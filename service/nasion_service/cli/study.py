"""`nasion reconstruct`, `preprocess` and `embed`: one recording or many, here or on a server."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nasion.api import Source, make_job, run_here
from nasion.datasets import zuna_rs
from nasion.datasets.storage import write_arrow
from nasion.errors import InputError
from nasion.files import replacing, staging
from nasion.jobs.write import repaired, stored_windows
from nasion.options import Kind, Precision
from nasion.recording import Item, check_target, find_items
from nasion.report import table
from nasion.report.evidence import gather
from nasion_service.cli import console
from nasion_service.cli.console import Row
from nasion_service.cli.ledger import Ledger, fingerprint, origin
from nasion_service.client.client import Client, Job
from nasion_service.server.results import read_fif

UPLOADS = 4
WATCHED = 8
WINDOW_SUFFIXES = {"arrow": ".arrow", "zuna-rs": zuna_rs.SUFFIX}
Summary = dict[str, Any]


@dataclass
class Batch:
    kind: Kind
    options: dict[str, Any]
    inputs: list[Path]
    output: Path
    format: str
    server: str | None = None
    precision: Precision | None = None
    overwrite: bool = False
    report: Path | bool = False  # True puts one beside each output
    _default_model: str = field(default="kriging", init=False)

    def run(self) -> int:
        """Carry on past failures, say how each recording went, and return the exit code."""
        if self.server and self.precision:
            raise InputError("A server has its own --precision: set it on `nasion serve`.")
        items = self._items()
        self._check_report(items)
        with tqdm(
            total=len(items), unit="file", disable=len(items) < 2 or None, leave=False
        ) as bar:
            rows = self._on_server(items, bar) if self.server else self._here(items, bar)
        console.show(rows)
        if self.kind == "reconstruct" and len(rows) > 1:
            self._write_table(rows)
        return int(any(row.status == "failed" for row in rows))

    def _items(self) -> list[Item]:
        if self.kind == "reconstruct":
            return find_items(self.inputs, self.output, self.format)
        # Windows are not recordings, so only the items' names and their layout are wanted.
        elsewhere = self.output.parent / f".{self.output.name}-windows"
        items = find_items(self.inputs, elsewhere)
        if self.output.suffix in WINDOW_SUFFIXES.values() and len(items) == 1:
            targets = [self.output]
        else:
            suffix = (
                f"_{'latents' if self.kind == 'embed' else 'epochs'}{WINDOW_SUFFIXES[self.format]}"
            )
            within = [item.target.relative_to(elsewhere) for item in items]
            targets = [self.output / path.with_name(path.stem + suffix) for path in within]
        if clash := {path.resolve() for path in self.inputs} & {t.resolve() for t in targets}:
            raise InputError(f"The output would overwrite the input {clash.pop().name}.")
        return [replace(item, target=path) for item, path in zip(items, targets, strict=True)]

    def _check_report(self, items: list[Item]) -> None:
        if not isinstance(self.report, Path):
            return
        if self.report.suffix.lower() != ".html" or self.report.is_dir():
            raise InputError(
                f"--report: {self.report} is no .html file. Name one, or put --report last."
            )
        if len(items) > 1:
            raise InputError("--report: one file cannot report on several recordings. Name none.")

    def _report_of(self, item: Item) -> Path | None:
        if isinstance(self.report, Path):
            return self.report
        stem = Path(item.target.name.removesuffix(".gz")).stem
        return item.target.with_name(f"{stem}_report.html") if self.report else None

    def _write_table(self, rows: list[Row]) -> None:
        lines = [table.line(row.name, row.status, row.summary, row.error) for row in rows]
        self.output.mkdir(parents=True, exist_ok=True)
        with replacing(path := self.output / table.FILE_NAME) as draft:
            draft.write_bytes(table.as_csv(lines))
        console.say(f"Wrote {path}, which lists first what is worth a second look.")

    def _here(self, items: list[Item], bar: tqdm) -> list[Row]:
        rows = []
        for item in items:
            rows.append(self._finish(item, partial(self._start, item, self._start_here)))
            bar.update()
        return rows

    def _on_server(self, items: list[Item], bar: tqdm) -> list[Row]:
        """Uploads run ahead of the results, so the server has all the work as soon as it can."""
        assert self.server
        uploading, watching = ThreadPoolExecutor(UPLOADS), ThreadPoolExecutor(WATCHED)
        with Client(self.server) as client:
            # With this, a wrong address or token fails once and now, not for each file.
            self._default_model = client.models()["default"]
            rows: list[Future[Row]] = []
            try:
                for item in items:
                    started = uploading.submit(self._start, item, partial(self._submit, client))
                    rows.append(watching.submit(self._finish, item, started.result))
                    rows[-1].add_done_callback(lambda _: bar.update())
                return [row.result() for row in rows]
            except KeyboardInterrupt:
                print("\nnasion: the server goes on. Run this again to collect.", file=sys.stderr)
                os._exit(130)  # threads that wait on the network cannot be told to stop

    def _start(
        self, item: Item, start: Callable[[Item, Source, str], Callable[[], Summary]]
    ) -> Callable[[], Row]:
        """Begin on an item unless it is done, and return what completes it."""
        source, ledger = item.open(), Ledger(self.output)
        asked = {"kind": self.kind, "precision": self.precision, "target": item.target.name}
        request = fingerprint(source, {"model": self._default_model} | self.options | asked)
        report = self._report_of(item)
        outputs = [item.target, report] if report else [item.target]
        remembered = item.target != self.output and not isinstance(self.report, Path)
        if item.target != self.output and item.target.exists() and not self.overwrite:
            if (earlier := ledger.recall(item.target)).get("origin") != origin(source):
                raise InputError(
                    f"{item.target} is already there, and was not made from this recording or "
                    "has changed since. Choose another folder, or give --overwrite."
                )
            if remembered and all(ledger.recall(o).get("request") == request for o in outputs):
                return partial(Row, item.name, item.target, "skipped", earlier["summary"])
        complete = start(item, source, request)

        def finish() -> Row:
            summary = complete()
            if item.target != self.output:
                for output in outputs if remembered else [item.target]:
                    ledger.record(output, origin=origin(source), request=request, summary=summary)
            return Row(item.name, item.target, "done", summary, report=report)

        return finish

    def _finish(self, item: Item, started: Callable[[], Callable[[], Row]]) -> Row:
        try:
            return started()()
        except (InputError, OSError) as error:
            return Row(item.name, item.target, "failed", error=str(error))
        except Exception as error:  # one recording must not cost the others their results
            said = f"nasion failed unexpectedly ({type(error).__name__}: {error})."
            return Row(item.name, item.target, "failed", error=said)

    def _start_here(self, item: Item, source: Source, request: str) -> Callable[[], Summary]:
        return partial(self._run_here, item, source)

    def _run_here(self, item: Item, source: Source) -> Summary:
        job = make_job(self.kind, source, self.precision or "auto", self.options)
        if self.kind == "reconstruct":
            check_target(item.target, inst=job.recording.inst)
        plan, found, summary = run_here(job)
        if self.kind == "reconstruct":
            inst, summary = repaired(plan, job.recording, job.workspace, found, summary)
            item.write(inst, summary.model_dump(mode="json"))
            if report := self._report_of(item):
                from nasion.report.document import write_report  # matplotlib is slow to import

                report.parent.mkdir(parents=True, exist_ok=True)
                evidence = gather(item.name, job.recording, job.workspace, summary, job.options)
                write_report(evidence, report)
        else:
            item.target.parent.mkdir(parents=True, exist_ok=True)
            write = zuna_rs.write if item.target.suffix == zuna_rs.SUFFIX else write_arrow
            write(stored_windows(plan, job.workspace, summary), item.target)
        return summary.model_dump(mode="json")

    def _submit(
        self, client: Client, item: Item, source: Source, request: str
    ) -> Callable[[], Summary]:
        # With the same key, a run that was interrupted finds its jobs again.
        key = request if isinstance(source, Path) and not self.overwrite else None
        job = client.submit(source, kind=self.kind, idempotency_key=key, **self.options)
        if key and job["status"] in ("failed", "canceled"):
            job = client.submit(source, kind=self.kind, **self.options)
        return partial(self._collect, client, item, job)

    def _collect(self, client: Client, item: Item, job: Job) -> Summary:
        with tqdm(desc=item.name, unit="segment", disable=None, leave=False) as bar:
            for state in client.watch(job):
                bar.total, bar.n = state["progress"]["total"] or None, state["progress"]["done"]
                bar.set_postfix_str(state["progress"]["stage"] or state["status"])
        summary: Summary = client.wait(job)["summary"]
        with staging(item.target.parent) as folder:
            format = "zuna-rs" if item.target.suffix == zuna_rs.SUFFIX else None
            file = client.download(job, folder, format)[0]
            if self.kind == "reconstruct":
                item.write(read_fif(file, preload=False), summary)
            else:
                file.replace(item.target)
        if report := self._report_of(item):
            report.parent.mkdir(parents=True, exist_ok=True)
            client.report(job, report)
        return summary
