"""One recording of a study: skipped if its output is up to date, and otherwise run and recorded."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from nasion.atomic import exclusive
from nasion.errors import InputError
from nasion.recording import recording_files
from nasion_service.cli.console import Row, printable
from nasion_service.cli.study.ledger import Entry, Ledger, Recipe, Stamps, digest, stamp_all
from nasion_service.cli.study.runners import Order, Runner, Started, SummaryFields


class StudyEntry(ABC):
    """Neither step raises: one recording must not cost the others their results."""

    def __init__(self, order: Order, runner: Runner, overwrite: bool) -> None:
        self._order, self._runner, self._overwrite = order, runner, overwrite
        self._target = order.item.target
        self._started: Started | None = None
        self._failed: Row | None = None

    def begin(self) -> None:
        try:
            self._begin()
        except Exception as error:
            self._failed = self._failure(error)

    def end(self) -> Row:
        try:
            with _folders_made_for(self._target):
                return self._failed or self._end()
        except Exception as error:
            return self._failure(error)

    @abstractmethod
    def _begin(self) -> None:
        """Let a server start on it."""

    @abstractmethod
    def _end(self) -> Row: ...

    @contextmanager
    def _turn(self, purpose: str = "") -> Iterator[bool]:
        """Wait for any other command that writes this output. Yields whether there was one."""
        said = printable(f"nasion: waiting for another run that writes {self._target}")
        key = digest(self._target.name + purpose)
        with exclusive(self._target.parent, key, lambda: tqdm.write(said, sys.stderr)) as waited:
            yield waited

    def _done(self, summary: SummaryFields, why: str | None = None) -> Row:
        name, report = self._order.item.name, self._order.report
        return Row(name, self._target, "done", summary, report=report, why_again=why)

    def _failure(self, error: Exception) -> Row:
        unexpected = f"nasion failed unexpectedly ({type(error).__name__}: {error})."
        said = str(error) if isinstance(error, InputError | OSError) else unexpected
        return Row(self._order.item.name, self._target, "failed", error=said)

    def _recipe(self, earlier: Entry | None = None) -> Recipe:
        item, options = self._order.item, self._order.options
        known = earlier.recipe.recording if earlier else {}
        main = item.files[0].absolute()
        named: Stamps = {}
        for option, value in options.items():
            if isinstance(value, str) and os.path.exists(value):  # noqa: PTH110 (any text is safe)
                stamps = stamp_all(Path(value).absolute().parent, _with_companions(value), {})
                named |= {f"{option}/{name}": stamp for name, stamp in stamps.items()}
        asked = self._runner.settings | options
        return Recipe(
            origin=digest(str(main.resolve())),
            recording=stamp_all(main.parent, (file.absolute() for file in item.files), known),
            named=named,
            options=asked,
            method=self._runner.method(asked["model"]),
        )

    def _start(self, recipe: Recipe) -> Started:
        key = None if self._overwrite else digest(self._target.name + recipe.key)
        return self._runner.start(self._order, key)


class NamedOutput(StudyEntry):
    """An output that was given by name is made anew, unless the same command has just made it."""

    def _begin(self) -> None:
        self._before = _identity(self._target)
        resumable = self._runner.keeps_jobs and not self._overwrite
        self._started = self._start(self._recipe()) if resumable else None

    def _end(self) -> Row:
        item, options, report = self._order.item, self._order.options, self._order.report
        asked = repr([item.files[0].resolve(), sorted(options.items()), report])
        with self._turn(asked) as had_a_twin, self._turn():
            if had_a_twin and not self._overwrite and _identity(self._target) != self._before:
                return Row(item.name, self._target, "skipped")
            finished = (self._started or self._runner.start(self._order, None)).finish()
            summary = finished.write().summary
            if report:
                finished.write_report(report)
            return self._done(summary)


class FolderOutput(StudyEntry):
    """An output in a folder, whose ledger knows what it was made from."""

    def __init__(
        self, order: Order, runner: Runner, overwrite: bool, ledger: Ledger, own_report: Path
    ) -> None:
        super().__init__(order, runner, overwrite)
        self._ledger, self._own_report = ledger, own_report

    def _begin(self) -> None:
        earlier = self._ledger.recall(self._target)
        self._asked = self._recipe(earlier if isinstance(earlier, Entry) else None)
        # A report that stayed as it was would describe a repair that is no longer there.
        reported = isinstance(earlier, Entry) and earlier.report is not None
        reported = reported or self._ledger.recall(self._own_report) is not None  # format 1
        if reported and self._order.report is None and self._own_report.exists():
            self._order = replace(self._order, report=self._own_report)
        if self._runner.keeps_jobs and not isinstance(self._judge(), Row):
            self._started = self._start(self._asked)

    def _end(self) -> Row:
        with self._turn():
            if isinstance(why := self._judge(), Row):
                return why
            finished = (self._started or self._start(self._asked)).finish()
            # Weights that the run has fetched are known only now.
            method = self._runner.method(self._asked.options["model"])
            entry = Entry(recipe=self._asked.model_copy(update={"method": method}))
            entry.report = "" if self._order.report == self._own_report else None
            files = [self._target]
            self._ledger.record(self._target, entry)
            try:
                files, entry.summary = finished.write()
                if report := self._order.report:
                    finished.write_report(report)
                    entry.report = None if entry.report is None else entry.recipe.key
            finally:
                entry.files = stamp_all(self._target.parent, files, {})
                self._ledger.record(self._target, entry)
            return self._done(entry.summary, why)

    def _judge(self) -> Row | str | None:
        """Return the row of an output that is up to date, or why one that is there is not."""
        target, report = self._target, self._order.report
        if self._overwrite or not target.exists():
            return None
        earlier = self._ledger.recall(target)
        if earlier is None or not earlier.is_from(self._asked):
            raise _in_the_way(target)
        edited = earlier.edited(target)
        why = earlier.why_again(target, self._asked, self._own_report if report else None)
        if report not in (None, self._own_report):
            why = "a report was named"
        if edited and (why or target.name in edited):
            raise _in_the_way(target.parent / edited[0])
        return why or Row(self._order.item.name, target, "skipped", earlier.summary)


def _in_the_way(file: Path) -> InputError:
    return InputError(
        f"{file} is already there, and was not made from this recording or has changed since. "
        "Choose another folder, or give --overwrite."
    )


def _with_companions(name: str) -> list[Path]:
    """An option may name a recording. Any other folder is a model, which is told by its weights."""
    path = Path(name).absolute()
    with suppress(InputError):
        return recording_files(path)
    return [path] if path.is_file() else []


def _identity(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_ino, file.stat().st_mtime_ns) if file.exists() else None


@contextmanager
def _folders_made_for(target: Path) -> Iterator[None]:
    """Those that stay empty are removed again."""
    new = [folder for folder in target.absolute().parents if not folder.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in new:
                folder.rmdir()
