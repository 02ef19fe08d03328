"""`nasion reconstruct`, `preprocess` and `embed`: one recording or many, here or on a server."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nasion.datasets import zuna_rs
from nasion.errors import InputError
from nasion.files import replacing
from nasion.options import Kind, Precision
from nasion.recording import Item, find_items
from nasion.report import table
from nasion_service.cli import console
from nasion_service.cli.console import Row
from nasion_service.cli.ledger import Ledger, fingerprint, origin
from nasion_service.cli.runners import Here, OnServer, Order, Runner, Started
from nasion_service.client import Client

WINDOW_SUFFIXES = {"arrow": ".arrow", "zuna-rs": zuna_rs.SUFFIX}


@dataclass
class Study:
    kind: Kind
    options: dict[str, Any]
    inputs: list[Path]
    output: Path
    format: str
    server: str | None = None
    precision: Precision | None = None
    overwrite: bool = False
    report: Path | bool = False  # True puts one beside each output

    def run(self) -> int:
        """Carry on past failures, say how each recording went, and return the exit code."""
        if self.server and self.precision:
            raise InputError("A server has its own --precision: set it on `nasion serve`.")
        items = self._items()
        self._check_report(items)
        with ExitStack() as stack:
            runner: Runner = Here(self.kind, self.options, self.precision or "auto")
            if self.server:
                runner = OnServer(self.kind, self.options, stack.enter_context(Client(self.server)))
            ended = runner.run_all([StudyEntry(self, item) for item in items])
            bar = tqdm(
                ended, total=len(items), unit="file", disable=len(items) < 2 or None, leave=False
            )
            by_target = {row.target: row for row in bar}
        rows = [by_target[item.target] for item in items]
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

    def report_of(self, item: Item) -> Path | None:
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


class StudyEntry:
    """One recording: skipped if the ledger says that it is done, and otherwise run and recorded."""

    _started: Started

    def __init__(self, study: Study, item: Item) -> None:
        self._study, self._item, self._ledger = study, item, Ledger(study.output)
        self._report = study.report_of(item)
        self._in_folder = item.target != study.output
        self._row: Row | None = None

    def begin(self, runner: Runner) -> None:
        try:
            self._begin(runner)
        except Exception as error:  # one recording must not cost the others their results
            self._row = self._failure(error)

    def end(self) -> Row:
        try:
            return self._row or self._complete()
        except Exception as error:
            return self._failure(error)

    @property
    def _outputs(self) -> list[Path]:
        """Those that the ledger keeps. A report that was named may lie anywhere."""
        beside = self._report and not isinstance(self._study.report, Path)
        return [self._item.target, *([self._report] if self._report and beside else [])]

    def _begin(self, runner: Runner) -> None:
        study, item, source = self._study, self._item, self._item.open()
        asked = {"kind": study.kind, "precision": study.precision, "target": item.target.name}
        self._request = fingerprint(source, {"model": runner.default_model} | study.options | asked)
        self._origin = origin(source)
        if self._in_folder and item.target.exists() and not study.overwrite:
            if (earlier := self._ledger.recall(item.target)).get("origin") != self._origin:
                raise InputError(
                    f"{item.target} is already there, and was not made from this recording or "
                    "has changed since. Choose another folder, or give --overwrite."
                )
            requests = {self._ledger.recall(output).get("request") for output in self._outputs}
            if requests == {self._request} and not isinstance(study.report, Path):
                self._row = Row(item.name, item.target, "skipped", earlier["summary"])
                return
        key = self._request if isinstance(source, Path) and not study.overwrite else None
        self._started = runner.start(Order(item, source, self._report, key))

    def _complete(self) -> Row:
        summary = self._started.complete()
        for output in self._outputs if self._in_folder else ():
            self._ledger.record(output, origin=self._origin, request=self._request, summary=summary)
        return Row(self._item.name, self._item.target, "done", summary, report=self._report)

    def _failure(self, error: Exception) -> Row:
        unexpected = f"nasion failed unexpectedly ({type(error).__name__}: {error})."
        said = str(error) if isinstance(error, InputError | OSError) else unexpected
        return Row(self._item.name, self._item.target, "failed", error=said)
