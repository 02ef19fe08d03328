"""A whole study: plan it, bring each recording's output up to date, and write the table."""

import uuid
from collections.abc import Collection, Generator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import pyarrow as pa

from nasion.atomic import Guard, clear_abandoned_drafts
from nasion.errors import InputError
from nasion.jobs import Catalog
from nasion.options import OPTIONS, Kind, Options, Precision
from nasion.recording import check_target, inputs_of, option_files
from nasion.report import table
from nasion.store.mirror import Mirror, in_bucket
from nasion.study import buckets, ledger
from nasion.study.calibration import AUTO
from nasion.study.finding import (
    Found,
    Item,
    LeftOut,
    Part,
    as_windows,
    find_recordings,
    find_repairs,
)
from nasion.study.ledger import Ledger
from nasion.study.marks import with_marks
from nasion.study.output import Row, Study, StudyOutput, failed, process
from nasion.study.running import Where, with_progress
from nasion.study.sources import find_on_server
from nasion.study.tables import Tables, write_tables
from nasion.study.work import JobState, Server
from nasion.wording import in_source, spelt

#: With a server: how many recordings are uploaded at once, and how many results are waited for.
MAX_UPLOADS, MAX_DOWNLOADS = 4, 8


@dataclass
class StudyResult:
    rows: list[Row] = field(default_factory=list)  # of this run, in the order of the recordings
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tables: Tables = field(default_factory=Tables)  # of all that the output folder holds

    def as_table(self) -> pa.Table:
        return table.as_arrow(self.tables.lines)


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
    participant_label: str | Collection[str] | None = None,
    shard: str | None = None,
    jobs: int | str | None = None,
    ray_address: str | None = None,
) -> StudyResult:
    """Run one kind of job on every recording, past any that fails.

    What is wrong with the study as a whole raises an InputError, before any work.
    """
    if server and precision != "auto":
        raise InputError("A server has its own --precision: set it on `nasion serve`.")
    if server and (ray_address or jobs is not None):
        raise InputError("A server decides where its jobs run: leave out --jobs and --ray-address.")
    part, where = Part.parse(participant_label, shard), Where.parse(jobs, ray_address)
    options = dict(options)  # a table of marks is dealt out, so that each recording has its own
    marks = Path(named).expanduser() if (named := options.pop("marks", None)) else None
    parsed = OPTIONS[kind].parse({name: x for name, x in options.items() if name != "calibration"})
    is_auto = isinstance(options.get("calibration"), str) and options["calibration"] == AUTO
    result = StudyResult()

    search = partial(_find, kind, parsed, format, part, is_auto, server)
    items, result.left_out = buckets.find(inputs, output, search)
    in_folder = all(item.target != output for item in items)
    if kind == "reconstruct" and in_folder and not format and _holds_fifs(output, items):
        items = [item.as_fif() for item in items]
        result.warnings.append(
            f"{output} holds outputs of --format fif from an earlier run, so that format is kept. "
            "For each recording's own format, give --format same or another folder."
        )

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
    chosen, given = part.of(items), set(inputs)
    is_part = part != Part() or any(x.in_derivative and x.root not in given for x in items)
    if marks:
        chosen, warnings = with_marks(chosen, marks, parsed, items if is_part else None)
        result.warnings += warnings
    items = chosen
    _check_outputs(study, items, set(filter(in_bucket, files)))
    if server:
        # This also makes a wrong address or token fail once, and not for each recording.
        default = server.models()["default"]
        if kind == "reconstruct" and "model" not in options:
            study.options["model"] = default
    if in_folder:
        Ledger(output).adopt_released_table(output / table.FILE_NAME, study.inputs)

    _clear_up(study, items)
    with closing(_on_server(study, items) if server else _run(study, items, where)) as rows:
        by_target = {row.target: row.interned() for row in with_progress(rows, len(items))}
    result.rows = [by_target[item.target] for item in items]
    if in_folder:
        is_part = is_part or any(item.in_derivative for item in items)
        result.tables = write_tables(study, items, result.rows, is_part)
        result.warnings += result.tables.warnings
    else:
        result.tables.lines = [row.as_line() for row in result.rows]
    return result


def _find(
    kind: Kind,
    options: Options,
    format: str | None,
    part: Part,
    is_auto: bool,
    server: Server | None,
    inputs: list[Path],
    output: Path,
) -> Found:
    adds_channels, on_server = (
        bool(options.add_channels or options.channels),
        any(map(in_source, inputs)),
    )
    if kind != "reconstruct":
        if on_server:
            found = find_on_server(server, inputs, Path(), "fif", adds_channels)
        else:
            found = find_recordings(inputs, part.subjects)
        return as_windows(found, output, kind, format or "arrow")
    if on_server:
        found = find_on_server(server, inputs, output, format, adds_channels)
    else:
        found = find_repairs(inputs, output, format, adds_channels, part.subjects, is_auto)
    if is_auto and (others := [item.name for item in found[0] if not item.run]):
        raise InputError(
            f"--calibration auto chooses among the runs of a BIDS session, and {others[0]} is in "
            "no dataset that this machine reads. Name a calibration or a recording."
        )
    return found


def _run(study: Study, items: list[Item], where: Where) -> Generator[Row, None, None]:
    yield from where.run(
        partial(_in_brief if len(items) > 1 else buckets.process, study),
        items,
        lambda item, why: Row(item.name, item.target, "failed", error=why),
        network=Catalog().may_need_network(study.kind, str(study.options["model"])),
        reads=option_files(study.options),
        writes=_folder_of(study, items),
    )
    _clear_up(study, items)  # after any worker that died


def _folder_of(study: Study, items: list[Item]) -> Path:
    return study.output.parent if items and items[0].target == study.output else study.output


def _in_brief(study: Study, item: Item) -> Row:
    return buckets.process(study, item).in_brief()


def _on_server(study: Study, items: list[Item]) -> Generator[Row, None, None]:
    """Uploads run ahead of the results, so that the server has all the work as soon as it can."""

    def is_remote(item: Item) -> bool:
        return in_bucket(item.target) or in_bucket(item.files[0])

    def send(item: Item) -> JobState | None:
        assert study.server
        if is_remote(item):  # its files are here only while it is collected
            return None
        output = StudyOutput(study, item)
        if output.is_up_to_date and not output.is_named:
            return None
        output.check()
        return output.submit(study.server)

    def collect(item: Item, sent: Future[JobState | None]) -> Row:
        try:
            job = sent.result()
            row = buckets.process(study, item) if is_remote(item) else process(study, item, job)
            return row.in_brief() if len(items) > 1 else row
        except Exception as error:
            return failed(item, error)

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


def _check_outputs(study: Study, items: list[Item], objects: set[Path]) -> None:
    """`objects` are the inputs that lie in a bucket."""
    guard = Guard(study.inputs, overwrite=True)
    for item in items:
        if item.target in objects:
            raise InputError(f"The output would overwrite the input {spelt(item.target)}.")
        if study.kind == "reconstruct" and not in_bucket(item.target):
            check_target(item.target, guard)
        else:
            guard.check(item.target)
    if in_bucket(study.output):  # so that keys which may only read stop the study at once
        with Mirror.temporary() as mirror:
            trial = mirror.local(_folder_of(study, items) / ledger.FOLDER / uuid.uuid4().hex)
            trial.parent.mkdir(parents=True)
            for change in (trial.touch, trial.unlink):
                change()
                mirror.push(trial)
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
