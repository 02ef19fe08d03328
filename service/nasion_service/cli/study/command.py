"""`nasion reconstruct`, `preprocess` and `embed`: one recording or many, here or on a server."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from tqdm import tqdm

from nasion.atomic import clear_abandoned_drafts, replacing
from nasion.datasets import zuna_rs
from nasion.errors import InputError
from nasion.options import OPTIONS, Kind, Precision
from nasion.recording import Item, LeftOut, find_items
from nasion.report import table
from nasion_service.cli import console
from nasion_service.cli.console import Row
from nasion_service.cli.study import ledger
from nasion_service.cli.study.entry import FolderOutput, NamedOutput, StudyEntry
from nasion_service.cli.study.marks import marked_options
from nasion_service.cli.study.runners import Here, OnServer, Order, Runner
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
    marks: Path | None = None

    def run(self) -> int:
        """Carry on past failures, say how each recording went, and return the exit code."""
        if self.server and self.precision:
            raise InputError("A server has its own --precision: set it on `nasion serve`.")
        left_out: list[LeftOut] = []
        items = self._items(left_out)
        self._check_report(items)
        parsed = OPTIONS[self.kind].parse(self.options)
        marked = marked_options(self.marks, items, parsed) if self.marks else {}
        self._clear_up(items)
        with ExitStack() as stack:
            runner: Runner = Here(self.kind, self.precision)
            if self.server:
                runner = OnServer(self.kind, stack.enter_context(Client(self.server)))
            ended = runner.run_all([self._entry(x, marked.get(x.name, {}), runner) for x in items])
            bar = tqdm(
                ended, total=len(items), unit="file", disable=len(items) < 2 or None, leave=False
            )
            by_target = {row.target: row for row in bar}
        rows = [by_target[item.target] for item in items]
        console.show(rows)
        console.show_left_out(left_out)
        if self.kind == "reconstruct" and len(rows) > 1:
            self._write_table(rows)
        return int(any(row.status == "failed" for row in rows))

    def _items(self, left_out: list[LeftOut]) -> list[Item]:
        if self.kind == "reconstruct":
            adds = bool(self.options.get("add_channels"))
            return find_items(
                self.inputs, self.output, self.format, adds_channels=adds, left_out=left_out
            )
        # Windows are not recordings, so only the items' names and their layout are wanted.
        elsewhere = self.output.parent / f".{self.output.name}-windows"
        items = find_items(self.inputs, elsewhere, left_out=left_out)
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

    def _clear_up(self, items: list[Item]) -> None:
        """After runs that were killed."""
        folders = {self.output, self.output / ledger.FOLDER, *(x.target.parent for x in items)}
        if isinstance(self.report, Path):
            folders.add(self.report.parent)
        for folder in {*folders, Path(gettempdir())}:
            clear_abandoned_drafts(folder)

    def _entry(self, item: Item, marks: dict[str, Any], runner: Runner) -> StudyEntry:
        stem = Path(item.target.name.removesuffix(".gz")).stem
        beside = item.target.with_name(f"{stem}_report.html")
        report = self.report if isinstance(self.report, Path) else beside if self.report else None
        order = Order(item, self.options | marks, report)
        if item.target == self.output:
            return NamedOutput(order, runner, self.overwrite)
        return FolderOutput(order, runner, self.overwrite, ledger.Ledger(self.output), beside)

    def _write_table(self, rows: list[Row]) -> None:
        lines = [table.line(row.name, row.status, row.summary, row.error) for row in rows]
        self.output.mkdir(parents=True, exist_ok=True)
        with replacing(path := self.output / table.FILE_NAME) as draft:
            draft.write_bytes(table.as_csv(lines))
        console.say(f"Wrote {path}, which lists first what is worth a second look.")
