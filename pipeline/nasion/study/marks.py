"""A study's table of marks: `nasion detect` writes it, and a repair of the study follows it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nasion.atomic import Guard, Inputs, is_sealed
from nasion.datasets import subject_in
from nasion.errors import InputError
from nasion.jobs import detect, make_request, run_here
from nasion.options import DetectOptions, GivenMarks, Options
from nasion.recording import listing, open_recording, option_files
from nasion.recording.marks_table import Mark, as_tsv, read_marks, recording_key
from nasion.report import gather, write_report
from nasion.store.mirror import Mirror
from nasion.study import buckets
from nasion.study.finding import Item, LeftOut, Part, find_recordings
from nasion.study.output import brief, explain
from nasion.study.running import Where, with_progress
from nasion.wording import count, spelt


class Searched(NamedTuple):
    """What detection found in one recording, or why it could not look."""

    name: str
    marks: Sequence[Mark] = ()
    summary: dict[str, Any] | None = None
    error: str = ""


def detect_study(
    inputs: list[Path],
    output: Path,
    options: dict[str, Any],
    overwrite: bool = False,
    report: bool = False,
    participant_label: str | Collection[str] | None = None,
    shard: str | None = None,
    jobs: int | str | None = None,
    ray_address: str | None = None,
) -> tuple[list[Searched], list[LeftOut]]:
    """Search each recording, past any that fails, and write one table unless all have failed.

    With `report`, each recording's goes into a folder that is named after the table.
    """
    if output.suffix.lower() != ".tsv" or output.is_dir():
        raise InputError(f"{spelt(output)} is no .tsv file. Name one, such as marks.tsv.")
    DetectOptions.parse(options)
    part, where = Part.parse(participant_label, shard), Where.parse(jobs, ray_address)
    items, left_out = buckets.find(inputs, output, lambda x, _: find_recordings(x, part.subjects))
    _require_distinct_names(items)
    # The table is made to be edited, so even an earlier one of ours needs `overwrite`.
    files = [*(file for item in items for file in item.files), *option_files(options)]
    guard, items = Guard(Inputs(files), overwrite), part.of(items)
    if output in files:
        raise InputError(f"The output would overwrite the input {output.name}.")
    reports = output.with_name(f"{output.stem}_reports") if report else None
    with Mirror.temporary() as mirror:
        mirror.fetch(table := mirror.local(output))
        with mirror.respelling():
            guard.check(table)
        results = where.run(
            partial(_search, options, reports, guard),
            items,
            lambda item, why: Searched(item.name, error=why),
            reads=option_files(options),
            writes=reports,
        )
        with closing(results):
            by_name = {one.name: one for one in with_progress(results, len(items))}
        searched = [by_name[item.name] for item in items]
        if not (searched and all(one.error for one in searched)):
            with guard.writing(table) as draft:
                draft.write_bytes(as_tsv(mark for one in searched for mark in one.marks))
            mirror.push(table)
    return searched, left_out


def _search(options: dict[str, Any], reports: Path | None, guard: Guard, item: Item) -> Searched:
    try:
        with buckets.fetched(item) as (item, mirror):
            request = make_request("detect", item.open(), "auto", options)
            found = run_here(detect, request)
            if reports:
                mirror.fetch(page := mirror.local(reports / item.target.with_suffix(".html")))
                page.parent.mkdir(parents=True, exist_ok=True)
                evidence = replace(gather(request, found.summary), name=item.name)
                mirror.push(write_report(evidence, page, replace(guard, is_ours=is_sealed)))
    except Exception as error:
        return Searched(item.name, error=explain(error))
    marks = [mark._replace(recording=item.name) for mark in found.marks]
    return Searched(item.name, marks, brief(found.summary.model_dump(mode="json")))


def with_marks(
    items: list[Item], table: Path, options: Options, whole: list[Item] | None = None
) -> tuple[list[Item], list[str]]:
    """Return the items with the marks of the table, and any warning. All rows are checked first.

    Where the items are a part of a study, `whole` is all of it that was found.
    """
    if options.detect:
        raise InputError("--detect would also repair what --marks says no to. Give one of them.")
    _require_distinct_names(items)
    by_name: dict[str, list[Mark]] = defaultdict(list)
    for mark in (marks := read_marks(table)):
        by_name[recording_key(mark.recording)].append(mark)
    own = [(item, by_name.pop(recording_key(item.name), [])) for item in items]
    warnings = []
    for item in whole or ():
        by_name.pop(recording_key(item.name), None)
    others = [mark for rows in by_name.values() for mark in rows]
    if whole is not None:  # other subjects were not even looked for
        subjects = {None, *(subject_in(item.name) for item in whole)}
        others = [mark for mark in others if subject_in(mark.recording) in subjects]
    if others:
        names = listing(dict.fromkeys(mark.recording for mark in others))
        if len(others) == len(marks) and not any(item.in_derivative for item in whole or ()):
            raise InputError(
                f"No row of {table.name} is for this run. It names {names}, and the run has "
                f"{listing(item.name for item in items)}."
            )
        warnings.append(f"{table.name} has {count(len(others), 'row')} outside this run: {names}.")
    marked = [replace(x, marks=_as_options(x, rows, options)) if rows else x for x, rows in own]
    return marked, warnings


def _as_options(item: Item, marks: list[Mark], options: Options) -> dict[str, Any]:
    recording = None
    with suppress(InputError, OSError):  # it lies elsewhere, or fails alone when its turn comes
        recording = open_recording(item.open(), options) if item.files[0].exists() else None
    if recording:
        recording.place(marks)
    # No more than changes the result, so that only such an edit makes an output again.
    wanted = [mark._replace(recording="this", reason="") for mark in marks if mark.repair]
    return {"marks": GivenMarks(as_tsv(wanted))} if wanted else {}


def _require_distinct_names(items: list[Item]) -> None:
    if twice := [name for name, uses in Counter(x.name for x in items).items() if uses > 1]:
        raise InputError(
            f"Several inputs are called {listing(twice)}, and a table of marks could not tell "
            "them apart. Give the folder that holds them all."
        )
