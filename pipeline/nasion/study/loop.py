"""A whole study: plan it, bring each recording's output up to date, and write the table."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import pyarrow as pa

from nasion.atomic import Guard, clear_abandoned_drafts
from nasion.errors import InputError
from nasion.options import OPTIONS, Kind, Precision
from nasion.recording import check_target, inputs_of
from nasion.report import table
from nasion.store.mirror import Mirror, in_bucket
from nasion.study import buckets, ledger, marks
from nasion.study.calibration import wants_auto
from nasion.study.finding import NOWHERE, Found, Item, LeftOut, Part, as_windows, find_repairs
from nasion.study.ledger import Ledger
from nasion.study.output import Row, Study
from nasion.study.running import Where, run_all
from nasion.study.sources import find_on_server
from nasion.study.tables import Tables, write_tables
from nasion.study.work import Server
from nasion.wording import in_source, spelt


@dataclass
class StudyResult:
    rows: list[Row]  # of this run, in the order of the recordings
    left_out: list[LeftOut]
    warnings: list[str]
    tables: Tables  # of all that the output folder holds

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

    `output` is a folder or, for one recording, a file. That of `detect` is one table of marks.
    What is wrong with the study as a whole raises an InputError, before any work.
    """
    if server and precision != "auto":
        raise InputError("A server has its own --precision: set it on `nasion serve`.")
    if server and (ray_address or jobs is not None):
        raise InputError("A server decides where its jobs run: leave out --jobs and --ray-address.")
    if kind == "detect" and (output.suffix.lower() != ".tsv" or output.is_dir()):
        raise InputError(f"{spelt(output)} is no .tsv file. Name one, such as marks.tsv.")
    part, where = Part.parse(participant_label, shard), Where.parse(jobs, ray_address)
    options = dict(options)  # a table of marks is dealt out, so that each recording has its own
    given_marks = Path(named).expanduser() if (named := options.pop("marks", None)) else None
    parsed = OPTIONS[kind].parse({name: x for name, x in options.items() if name != "calibration"})
    adds_channels = bool(parsed.add_channels or parsed.channels)

    def search(inputs: list[Path], output: Path) -> Found:
        folder, own = (output, format) if kind == "reconstruct" else (NOWHERE, "fif")
        if any(map(in_source, inputs)):
            return find_on_server(server, inputs, folder, own, adds_channels)
        return find_repairs(inputs, folder, own, adds_channels, part.subjects, wants_auto(options))

    found, left_out = buckets.find(inputs, output, search)
    found = [item.in_unit(parsed.unit) for item in found] if parsed.unit else found
    warnings, marks_table = [], None
    if kind == "detect":
        marks_table, (output, found) = output, marks.as_searches(found, output)
    elif kind != "reconstruct":
        found = as_windows(found, output, kind, format or "arrow")
    is_named = any(item.target == output for item in found)
    if kind == "reconstruct" and not (is_named or format) and _holds_fifs(output, found):
        found = [item.as_fif() for item in found]
        warnings.append(
            f"{output} holds outputs of --format fif from an earlier run, so that format is kept. "
            "For each recording's own format, give --format same or another folder."
        )

    files = [*chain.from_iterable(item.files for item in found), *filter(None, [given_marks])]
    items, given = part.of(found), set(inputs)
    study = Study(
        kind=kind,
        options={"model": parsed.model, **options, "precision": precision},
        folder=output.parent if is_named else output,
        inputs=inputs_of(None, options, also=files),
        is_named=is_named,
        is_part=part != Part() or any(x.in_derivative and x.root not in given for x in found),
        marks_table=marks_table,
        overwrite=overwrite,
        report=report,
        server=server,
        released_until_ns=max(
            (Ledger(output).finished_by_release(x.target) for x in found if x.run), default=0
        ),
    )
    if given_marks:
        items, said = marks.with_marks(items, given_marks, parsed, found if study.is_part else None)
        warnings += said
    _check(study, items, objects=set(filter(in_bucket, files)))
    if server:
        # This also makes a wrong address or token fail once, and not for each recording.
        default = server.models()["default"]
        if kind == "reconstruct" and "model" not in options:
            study.options["model"] = default
    if not is_named:
        Ledger(output).adopt_released_table(output / table.FILE_NAME, study.inputs)

    _clear_up(study, items)
    rows = run_all(study, items, where)
    _clear_up(study, items)  # after any worker that died
    tables = write_tables(study, items, rows)
    return StudyResult(rows, left_out, warnings + tables.warnings, tables)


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


def _check(study: Study, items: list[Item], objects: set[Path]) -> None:
    """Refuse what would fail for the whole study. `objects` are its inputs that lie in a bucket."""
    if wants_auto(study.options) and (others := [item.name for item in items if not item.session]):
        raise InputError(
            f"--calibration auto chooses among the runs of a BIDS session, and {others[0]} is in "
            "no dataset that this machine reads. Name a calibration or a recording."
        )
    guard = Guard(study.inputs, overwrite=True)
    for target in [*(item.target for item in items), *filter(None, [study.marks_table])]:
        if target in objects:
            raise InputError(f"The output would overwrite the input {spelt(target)}.")
        if study.kind == "reconstruct" and not in_bucket(target):
            check_target(target, guard)
        else:
            guard.check(target)
    if study.marks_table:
        marks.check_table(study, study.marks_table)
    if in_bucket(study.folder):  # so that keys which may only read stop the study at once
        with Mirror.temporary() as mirror:
            trial = mirror.local(study.folder / ledger.FOLDER / uuid.uuid4().hex)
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
    folders = {study.folder, *(item.target.parent for item in items)}
    folders |= {folder / ledger.FOLDER for folder in folders}
    named = [study.report, *(item.report for item in items)]
    folders |= {report.parent for report in named if isinstance(report, Path)}
    for folder in {*folders, Path(gettempdir())}:
        clear_abandoned_drafts(folder)
