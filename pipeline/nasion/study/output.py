"""One recording's output: it is skipped if it is up to date, and else made and put in place.

`process`, its arguments and its row can be pickled, and it takes its own lock, so it may run in any
process that sees the same files.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tqdm import tqdm

from nasion.atomic import Guard, Inputs, exclusive, folders_made, is_sealed, staging
from nasion.errors import InputError
from nasion.options import Kind
from nasion.recording import Writable, check_target, option_files, with_remarks
from nasion.report import overview, table
from nasion.store.mirror import Mirror
from nasion.study import bids, ledger, work
from nasion.study.calibration import Remarks, calibrated
from nasion.study.finding import Item
from nasion.study.ledger import Entry, Ledger
from nasion.study.work import JobState, Server
from nasion.wording import printable

#: What is shown of each summary where there are many.
BRIEF = ("message", "verdict", "reasons", "usable", "notes", "warnings")


class Row(NamedTuple):
    """How one recording went."""

    name: str
    target: Path
    status: Literal["done", "skipped", "failed"]
    summary: dict[str, Any] | None = None
    error: str = ""
    report: Path | None = None
    remarks: Sequence[str] = ()  # on its files: why they were made again, and which were kept
    line: table.Line | None = None  # of the study's table, once the summary has been cut short

    def as_line(self) -> table.Line:
        return self.line or overview.line(self.name, self.status, self.summary, self.error)

    def in_brief(self) -> "Row":
        """With only what is shown of many recordings, so that a driver can hold them all."""
        brief = self.summary and {key: self.summary[key] for key in BRIEF if key in self.summary}
        return self._replace(summary=brief, line=self.as_line())

    def interned(self) -> "Row":
        """Rows that come from other processes each have their own copy of the same words."""
        return self._replace(summary=_interned(self.summary), line=_interned(self.line))


def _interned(value: Any) -> Any:
    if isinstance(value, dict):
        return {_interned(key): _interned(x) for key, x in value.items()}
    if isinstance(value, list):
        return list(map(_interned, value))
    return sys.intern(value) if type(value) is str else value


@dataclass(frozen=True)
class Study:
    """What is the same for each recording."""

    kind: Kind
    options: dict[str, Any]  # as they were given, with the model and the precision
    folder: Path  # of the outputs
    inputs: Inputs  # the files of all recordings, and those that options name
    is_named: bool = False  # whether its one output was given by name
    is_part: bool = False  # whether it is a shard or some subjects, which other runs add to
    marks_table: Path | None = None  # of `detect`, which joins the marks in `folder`
    overwrite: bool = False
    report: Path | bool = False  # True puts one beside each output
    server: Server | None = None
    released_until_ns: int = 0  # when an earlier release last wrote into the folder
    mirror: Mirror = field(default_factory=Mirror)  # in which its paths lie, if a bucket's do


class Sent(NamedTuple):
    """A recording's job on a server."""

    job: JobState
    on_calibration: Remarks


def process(study: Study, item: Item, sent: Sent | None = None) -> Row:
    """Bring one recording's output up to date. A failure is a row, since others must go on.

    It may have been `sent` to the study's server ahead.
    """
    try:
        with folders_made(item.target.parent), _one_run_at_a_time(item.target) as waited:
            output = StudyOutput(study, item)
            # An output that was given by name is always made, unless another run has just made it.
            if output.earlier and output.is_up_to_date and (waited or not study.is_named):
                return Row(item.name, item.target, "skipped", output.earlier.summary)
            output.check()
            with staging(item.target.parent) as drafts:
                if server := study.server:
                    job, on_calibration = sent or output.submit(server)
                    finished = work.collect(item, server, job, drafts)
                else:
                    options, on_calibration = calibrated(item, output.options)
                    finished = work.run_locally(item, study.kind, options)
                return output.write(finished, on_calibration, drafts)
    except Exception as error:
        return failed(item, error)


class StudyOutput:
    """One recording's output: what the ledger knows of it, and what it may replace."""

    def __init__(self, study: Study, item: Item) -> None:
        self.study, self.item, self.target = study, item, item.target
        self.options = study.options | item.marks
        self.mirror, self.ledger = study.mirror, ledger_of(study, item)

        last = self.ledger.recall(item.target)
        known = last.recipe.recording if isinstance(last, Entry) else {}
        main = item.files[0].absolute()
        stamps = ledger.stamp_all(main.parent, (file.absolute() for file in item.files), known)
        stamps |= {main.name: ledger.Stamp(content=item.on_server)} if item.on_server else {}
        self.recipe = recipe_of(study, item, stamps)
        self.in_any_format = self.ledger.outputs_like(item.target, self.recipe)
        self.earlier = self.in_any_format.get(item.target)

        own = [*item.files, *option_files(self.options)]
        # Marks are parts of one table, and as private as that.
        inputs = study.inputs if study.marks_table else study.inputs.as_readable_as(own)
        self.guard = Guard(inputs, study.overwrite, self._is_earlier_output)
        self.report_guard = Guard(inputs, study.overwrite, self._is_earlier_report)
        self.own_report = own_report(item)
        earlier_files = map(self.target.with_name, self._earlier_files())
        self.mirror.fetch(self.target, self.own_report, *earlier_files)
        self.report = self._choose_report()

        self.why_again, self.is_up_to_date = None, False
        if self.earlier and item.target.exists() and not study.overwrite:
            self.guard.check(item.target)
            self.why_again = self.earlier.why_again(item.target, self.recipe, self.report)
            if self.report not in (None, self.own_report):
                self.why_again = "a report was named"
            self.is_up_to_date = self.why_again is None

    def _is_earlier_output(self, file: Path) -> bool:
        return self.ledger.made(file, self.in_any_format)

    def _is_earlier_report(self, file: Path) -> bool:
        if is_sealed(file):
            return True
        return file == self.own_report and (
            self._is_earlier_output(file) or self.ledger.release_made_report(self.target, file)
        )

    def _choose_report(self) -> Path | None:
        if isinstance(self.study.report, Path):
            return self.study.report
        # A report that stayed as it was would describe a repair that is no longer there.
        renewed = self.own_report.exists() and self.ledger.has_report(self.target, self.own_report)
        return self.own_report if self.study.report or renewed else None

    def check(self, *files: Path) -> None:
        """Refuse what is in the way. Only after the job are all of an output's `files` known."""
        earlier = (self.target.parent / name for name in self._earlier_files())
        self.mirror.fetch(*files, *filter(None, [self.report]))
        self.guard.check(self.target, *files, *earlier)
        if self.study.kind == "reconstruct":
            check_target(self.target, self.guard)
        if self.report:
            self.report_guard.check(self.report)

    def submit(self, server: Server) -> Sent:
        key = None if self.study.overwrite else ledger.digest(self.target.name + self.recipe.key)
        options, remarks = calibrated(self.item, self.options)
        return Sent(work.submit(server, self.item, self.study.kind, options, key), remarks)

    def write(self, finished: work.Finished, on_calibration: Remarks, drafts: Path) -> Row:
        """Write the output's files within `drafts`, and put them in place."""
        folder, summary = self.target.parent, finished.summary
        again = self.why_again and not self.study.is_named
        remarks = [f"Made again: {self.why_again}."] if again else []
        # Weights that the job has fetched are known only now.
        self.recipe.method = work.method_of(str(self.options["model"]), self.study.server)
        summary = summary | {key: summary[key] + x for key, x in on_calibration.items()}
        if self.study.kind == "reconstruct":
            summary = with_remarks(summary, self.target)
        (drafts / "own").mkdir()
        files = work.save(self.item, finished.product, summary, drafts / "own" / self.target.name)
        self.check(*(folder / file.name for file in files))
        if self.item.in_derivative and isinstance(finished.product, Writable):
            remarks += self._publish_shared(finished.product, summary, drafts / "shared")

        # Recorded first, so that the files are known as ours wherever this run is killed.
        entry = self.in_any_format[self.target] = self._unfinished_entry(files)
        self._record(entry)
        self.mirror.publish(self.guard.publish(files, folder))
        entry.files = ledger.after_moving(entry.files, folder)
        remarks += self._clear_earlier(entry)
        if self.report:
            with self.report_guard.writing(self.report) as draft:
                finished.write_report(draft)
            self.mirror.push(self.report)
        entry.report = self.recipe.key if self.report == self.own_report else None
        entry.summary, entry.replacing = summary, {}
        self._record(entry)
        return Row(self.item.name, self.target, "done", summary, "", self.report, remarks)

    def _unfinished_entry(self, drafts: list[Path]) -> Entry:
        """An entry that knows both the new files and those which they are about to replace."""
        with_report, earlier = self.report == self.own_report, self._earlier_files()
        replaced = [self.target.with_name(draft.name) for draft in drafts]
        replaced += [self.own_report] if with_report else []
        return Entry(
            recipe=self.recipe,
            name=self.item.name,
            target=self.ledger.within(self.target),
            files=ledger.stamp_all(drafts[0].parent, drafts, {}),
            replacing=earlier | ledger.stamp_all(self.target.parent, replaced, earlier),
            report="" if with_report else None,
        )

    def _earlier_files(self) -> ledger.Stamps:
        """The last run's files, without its report, which may lie elsewhere."""
        entry = self.earlier
        stamps = entry.replacing | entry.files if isinstance(entry, Entry) else {}
        return {name: stamp for name, stamp in stamps.items() if not name.endswith(".html")}

    def _record(self, entry: Entry) -> None:
        # In a folder that all may write to, such as /tmp, the ledger may be another user's.
        with suppress(*([PermissionError] if self.study.is_named else [])):
            self.ledger.record(self.target, entry, self.guard.inputs)

    def _publish_shared(self, repair: Writable, summary: dict, drafts: Path) -> Iterator[str]:
        """Keep a file of the derivative that someone has edited, as people do its description."""
        assert self.item.run
        root, guard = self.study.folder, replace(self.guard, is_ours=self._is_earlier_shared)
        bids.write_shared(self.item.run, repair.inst, summary, root, drafts, self.mirror)
        for draft in sorted(filter(Path.is_file, drafts.rglob("*"))):
            path = root / draft.relative_to(drafts)
            self.mirror.fetch(path)
            same = ledger.stamp(path).content == ledger.stamp(draft).content
            if same and self.ledger.made_shared(path):
                continue
            with self.ledger.one_writer():
                if is_allowed := guard.allows(path):
                    self.ledger.publish_shared(draft, path, guard)
            if not (is_allowed or same):
                yield f"Kept {path.name}, which is not as nasion left it. --overwrite replaces it."

    def _is_earlier_shared(self, file: Path) -> bool:
        released = file.stat().st_mtime_ns <= self.study.released_until_ns
        return released or self.ledger.made_shared(file)

    def _clear_earlier(self, entry: Entry) -> Iterator[str]:
        """Delete the last run's parts that this output lacks, and name outputs now out of date."""
        others = {path: x for path, x in self.in_any_format.items() if path != self.target}
        for name in self._earlier_files().keys() - entry.files.keys():
            file = self.target.parent / name
            ours = self.earlier and self.earlier.holds(file) and file not in self.guard.inputs
            if ours and file.exists() and not any(x.holds(file) for x in others.values()):
                file.unlink()
                self.mirror.push(file)
        for path, other in () if self.study.is_named else others.items():
            if self.mirror.exists(path) and other.why_again(path, self.recipe, None):
                yield f"{path.name} is from an earlier run, and was not made again."


def ledger_of(study: Study, item: Item) -> Ledger:
    if study.is_named:
        return Ledger.of_file(item.target, study.mirror)
    return Ledger(study.folder, study.mirror)


def recipe_of(study: Study, item: Item, recording: ledger.Stamps) -> ledger.Recipe:
    origin = study.mirror.remote(item.files[0])
    method = work.method_of(str(study.options["model"]), study.server)
    return ledger.make_recipe(origin, recording, study.kind, study.options | item.marks, method)


def own_report(item: Item) -> Path:
    return item.report or report_beside(item.target)


def report_beside(target: Path) -> Path:
    return target.with_name(f"{ledger.stem_of(target)}_report.html")


def failed(item: Item, error: Exception) -> Row:
    unexpected = f"nasion failed unexpectedly ({type(error).__name__}: {error})."
    said = str(error) if isinstance(error, InputError | OSError) else unexpected
    return Row(item.name, item.target, "failed", error=said)


@contextmanager
def _one_run_at_a_time(target: Path) -> Iterator[bool]:
    """Wait for any other run that writes this output. Yields whether there was one."""
    said = printable(f"nasion: waiting for another run that writes {target}")
    key = ledger.digest(target.name)
    with exclusive(target.parent, key, lambda: tqdm.write(said, sys.stderr)) as waited:
        yield waited
