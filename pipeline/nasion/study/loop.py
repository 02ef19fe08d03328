"""The loop over a study: each recording is skipped if its output is up to date, and else run.

`run_study` plans the study, calls `process` for each recording, and writes the table. `process`,
its arguments and its row can be pickled, and it takes its own lock, so it may run in any process
that sees the same files.
"""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from tempfile import gettempdir
from typing import Any, Literal, NamedTuple

import pyarrow as pa
from tqdm import tqdm

from nasion.atomic import Guard, Inputs, clear_abandoned_drafts, exclusive, is_sealed, staging
from nasion.errors import InputError
from nasion.options import OPTIONS, Kind, Precision
from nasion.recording import check_target, inputs_of, option_files
from nasion.report import table
from nasion.study import ledger, work
from nasion.study.finding import Item, LeftOut, find_repairs, find_windows
from nasion.study.ledger import Entry, Ledger
from nasion.study.marks import with_marks
from nasion.study.work import JobState, Server
from nasion.wording import printable

#: With a server: how many recordings are uploaded at once, and how many results are waited for.
MAX_UPLOADS, MAX_DOWNLOADS = 4, 8


class Row(NamedTuple):
    """How one recording went."""

    name: str
    target: Path
    status: Literal["done", "skipped", "failed"]
    summary: dict[str, Any] | None = None
    error: str = ""
    report: Path | None = None
    remarks: Sequence[str] = ()  # on its files: why they were made again, and which were kept

    def as_line(self) -> table.Line:
        return table.line(self.name, self.status, self.summary, self.error)


@dataclass(frozen=True)
class Study:
    """What is the same for each recording."""

    kind: Kind
    options: dict[str, Any]  # as they were given, with the model and the precision
    output: Path  # a folder, or the one recording's file
    inputs: Inputs  # the files of all recordings, and those that options name
    overwrite: bool = False
    report: Path | bool = False  # True puts one beside each output
    server: Server | None = None
    released_until_ns: int = 0  # when an earlier release last wrote into the folder


@dataclass
class StudyResult:
    rows: list[Row] = field(default_factory=list)  # in the order of the recordings
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    table_file: Path | None = None

    def as_table(self) -> pa.Table:
        return table.as_arrow(row.as_line() for row in self.rows)


def run_study(
    kind: Kind,
    inputs: list[Path],
    output: Path,
    options: dict[str, Any],
    *,
    format: str | None = None,
    overwrite: bool = False,
    report: Path | bool = False,
    precision: Precision = "auto",
    server: Server | None = None,
) -> StudyResult:
    """Run one kind of job on every recording, past any that fails.

    What is wrong with the study as a whole raises an InputError, before any work.
    """
    if server and precision != "auto":
        raise InputError("A server has its own --precision: set it on `nasion serve`.")
    options = dict(options)  # a table of marks is dealt out, so that each recording has its own
    marks = Path(given).expanduser() if (given := options.pop("marks", None)) else None
    parsed = OPTIONS[kind].parse({name: x for name, x in options.items() if name != "calibration"})
    result = StudyResult()
    if kind == "reconstruct":
        items, result.left_out = find_repairs(
            inputs, output, format, bool(parsed.add_channels or parsed.channels)
        )
    else:
        items, result.left_out = find_windows(inputs, output, kind, format or "arrow")
    in_folder = items[0].target != output
    if kind == "reconstruct" and in_folder and not format and _holds_fifs(output, items):
        items = [item.as_fif() for item in items]
        result.warnings.append(
            f"{output} holds outputs of --format fif from an earlier run, so that format is kept. "
            "For each recording's own format, give --format same or another folder."
        )
    if marks:
        items, warnings = with_marks(items, marks, parsed)
        result.warnings += warnings

    files = [*chain.from_iterable(item.files for item in items), *filter(None, [marks])]
    study = Study(
        kind=kind,
        options={"model": parsed.model, **options, "precision": precision},
        output=output,
        inputs=inputs_of(None, options, also=files),
        overwrite=overwrite,
        report=report,
        server=server,
        released_until_ns=max(
            (Ledger(output).finished_by_release(x.target) for x in items if x.run), default=0
        ),
    )
    _check_outputs(study, items)
    if server:
        # This also makes a wrong address or token fail once, and not for each recording.
        default = server.models()["default"]
        if kind == "reconstruct" and "model" not in options:
            study.options["model"] = default
    _clear_up(study, items)
    if has_table := kind == "reconstruct" and len(items) > 1:
        Ledger(output).adopt_released_table(output / table.FILE_NAME, study.inputs)

    rows = _on_server(study, items) if server else (process(study, item) for item in items)
    bar = tqdm(rows, total=len(items), unit="file", disable=len(items) < 2 or None, leave=False)
    by_target = {row.target: row for row in bar}
    result.rows = [by_target[item.target] for item in items]
    if has_table:
        _write_table(study, result)
    return result


def process(study: Study, item: Item, job: JobState | None = None) -> Row:
    """Bring one recording's output up to date. A failure is a row, since others must go on.

    `job` is its job on the study's server, if it has been sent ahead.
    """
    try:
        with _folders_made_for(item.target), _one_run_at_a_time(item.target) as waited:
            output = _Output(study, item)
            # An output that was given by name is always made, unless another run has just made it.
            if output.is_up_to_date and (waited or not output.is_named):
                return output.skipped()
            output.check()
            finished: work.LocalJob | work.RemoteJob
            if study.server:
                finished = work.RemoteJob(item, study.server, job or output.submit(study.server))
            else:
                finished = work.LocalJob(item, study.kind, output.options)
            return output.write(finished)
    except Exception as error:
        return _failed(item, error)


class _Output:
    """One recording's output: what the ledger knows of it, and what it may replace."""

    def __init__(self, study: Study, item: Item) -> None:
        self.study, self.item, self.target = study, item, item.target
        self.options = study.options | item.marks
        self.is_named = item.target == study.output
        self.ledger = Ledger.of_file(item.target) if self.is_named else Ledger(study.output)

        last = self.ledger.recall(item.target)
        known = last.recipe.recording if isinstance(last, Entry) else {}
        method = work.method_of(str(self.options["model"]), study.server)
        self.recipe = ledger.make_recipe(item.files, study.kind, self.options, method, known)
        self.in_any_format = self.ledger.outputs_like(item.target, self.recipe)
        self.earlier = self.in_any_format.get(item.target)

        inputs = study.inputs.as_readable_as([*item.files, *option_files(self.options)])
        self.guard = Guard(inputs, study.overwrite, self._is_earlier_output)
        self.report_guard = Guard(inputs, study.overwrite, self._is_earlier_report)
        self.own_report = item.target.with_name(f"{ledger.stem_of(item.target)}_report.html")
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

    def skipped(self) -> Row:
        assert self.earlier
        return Row(self.item.name, self.target, "skipped", self.earlier.summary)

    def check(self, *files: Path) -> None:
        """Refuse what is in the way. Only after the job are all of an output's `files` known."""
        earlier = (self.target.parent / name for name in self._earlier_files())
        self.guard.check(self.target, *files, *earlier)
        if self.study.kind == "reconstruct":
            check_target(self.target, self.guard)
        if self.report:
            self.report_guard.check(self.report)

    def submit(self, server: Server) -> JobState:
        key = None if self.study.overwrite else ledger.digest(self.target.name + self.recipe.key)
        return work.submit(server, self.item, self.study.kind, self.options, key)

    def write(self, finished: work.LocalJob | work.RemoteJob) -> Row:
        folder = self.target.parent
        again = self.why_again and not self.is_named
        remarks = [f"Made again: {self.why_again}."] if again else []
        # Weights that the job has fetched are known only now.
        self.recipe.method = work.method_of(str(self.options["model"]), self.study.server)
        with staging(folder) as own, staging(folder) as shared:
            drafts, summary = finished.write(work.Drafts(own, shared, self.study.output))
            self.check(*(folder / draft.name for draft in drafts))
            remarks += self._publish_shared(shared)
            # Recorded first, so that the files are known as ours wherever this run is killed.
            entry = self._unfinished_entry(drafts)
            self._record(entry)
            self.in_any_format[self.target] = entry
            self.guard.publish(drafts, folder)
        entry.files = ledger.after_moving(entry.files, folder)
        remarks += self._clear_earlier(entry)
        if self.report:
            with self.report_guard.writing(self.report) as draft:
                finished.write_report(draft)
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
            files=ledger.stamp_all(drafts[0].parent, drafts, {}),
            replacing=earlier | ledger.stamp_all(self.target.parent, replaced, earlier),
            report="" if with_report else None,
        )

    def _earlier_files(self) -> ledger.Stamps:
        """The last run's files, without its report."""
        entry = self.earlier
        stamps = entry.replacing | entry.files if isinstance(entry, Entry) else {}
        return {name: stamp for name, stamp in stamps.items() if name != self.own_report.name}

    def _record(self, entry: Entry) -> None:
        # In a folder that all may write to, such as /tmp, the ledger may be another user's.
        with suppress(*([PermissionError] if self.is_named else [])):
            self.ledger.record(self.target, entry, self.guard.inputs)

    def _publish_shared(self, drafts: Path) -> Iterator[str]:
        """Keep a file of the derivative that someone has edited, as people do its description."""
        guard = replace(self.guard, is_ours=self._is_earlier_shared)
        for draft in sorted(filter(Path.is_file, drafts.rglob("*"))):
            path = self.study.output / draft.relative_to(drafts)
            same = ledger.stamp(path).content == ledger.stamp(draft).content
            if same and self.ledger.made_shared(path):
                continue
            if guard.allows(path):
                self.ledger.publish_shared(draft, path, guard)
            elif not same:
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
        for path, other in others.items():
            if path.exists() and not self.is_named and other.why_again(path, self.recipe, None):
                yield f"{path.name} is from an earlier run, and was not made again."


def _failed(item: Item, error: Exception) -> Row:
    unexpected = f"nasion failed unexpectedly ({type(error).__name__}: {error})."
    said = str(error) if isinstance(error, InputError | OSError) else unexpected
    return Row(item.name, item.target, "failed", error=said)


def _on_server(study: Study, items: list[Item]) -> Iterator[Row]:
    """Uploads run ahead of the results, so that the server has all the work as soon as it can."""

    def send(item: Item) -> JobState | None:
        assert study.server
        output = _Output(study, item)
        if output.is_up_to_date and not output.is_named:
            return None
        output.check()
        return output.submit(study.server)

    def collect(item: Item, sent: Future[JobState | None]) -> Row:
        try:
            return process(study, item, sent.result())
        except Exception as error:
            return _failed(item, error)

    uploads, downloads = ThreadPoolExecutor(MAX_UPLOADS), ThreadPoolExecutor(MAX_DOWNLOADS)
    try:
        rows = [downloads.submit(collect, item, uploads.submit(send, item)) for item in items]
        yield from (row.result() for row in as_completed(rows))
    finally:
        for pool in (uploads, downloads):
            pool.shutdown(wait=False, cancel_futures=True)


def _holds_fifs(folder: Path, items: list[Item]) -> bool:
    """Whether a recording's only output in the folder is a FIF, where its own format would be.

    Outputs in a second format would leave those FIFs to go stale, while scripts still read them.
    """
    recall = Ledger(folder).recall
    return any(
        fif.exists() and recall(fif) and not recall(item.target)
        for item in items
        for fif in [item.as_fif().target]
    )


def _check_outputs(study: Study, items: list[Item]) -> None:
    guard = Guard(study.inputs, overwrite=True)
    for item in items:
        if study.kind == "reconstruct":
            check_target(item.target, guard)
        else:
            guard.check(item.target)
    if isinstance(report := study.report, Path):
        if report.suffix.lower() != ".html" or report.is_dir():
            raise InputError(
                f"--report: {report} is no .html file. Name one, or put --report last."
            )
        if len(items) > 1:
            raise InputError("--report: one file cannot report on several recordings. Name none.")


def _clear_up(study: Study, items: list[Item]) -> None:
    """Remove the drafts of runs that were killed."""
    folders = {study.output, *(item.target.parent for item in items)}
    folders |= {folder / ledger.FOLDER for folder in folders}
    if isinstance(study.report, Path):
        folders.add(study.report.parent)
    for folder in {*folders, Path(gettempdir())}:
        clear_abandoned_drafts(folder)


def _write_table(study: Study, result: StudyResult) -> None:
    """People take notes in the table. Such a one is kept, and the new one gets a number."""
    book, usual = Ledger(study.output), study.output / table.FILE_NAME
    guard = Guard(study.inputs, study.overwrite, book.made_shared)
    numbered = (usual.with_stem(f"{usual.stem}-{number}") for number in count(2))
    result.table_file = path = next(filter(guard.allows, chain([usual], numbered)))
    with staging(study.output) as folder:
        (draft := folder / path.name).write_bytes(table.as_csv(x.as_line() for x in result.rows))
        book.publish_shared(draft, path, guard)
    if path != usual:
        result.warnings.append(f"{usual} is not as nasion left it, so it was kept.")


@contextmanager
def _one_run_at_a_time(target: Path) -> Iterator[bool]:
    """Wait for any other run that writes this output. Yields whether there was one."""
    said = printable(f"nasion: waiting for another run that writes {target}")
    key = ledger.digest(target.name)
    with exclusive(target.parent, key, lambda: tqdm.write(said, sys.stderr)) as waited:
        yield waited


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
