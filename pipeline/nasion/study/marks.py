"""A study's table of marks: `nasion detect` writes it, and a repair of the study follows it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from nasion.atomic import Guard, Inputs, is_sealed
from nasion.errors import InputError
from nasion.jobs import detect, make_request, run_here
from nasion.options import DetectOptions, GivenMarks, Options
from nasion.recording import listing, open_recording, option_files
from nasion.recording.marks_table import Mark, as_tsv, read_marks, recording_key
from nasion.report import gather, write_report
from nasion.study.finding import Item, LeftOut, find_recordings
from nasion.wording import count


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
) -> tuple[list[Searched], list[LeftOut]]:
    """Search each recording, past any that fails, and write one table unless all have failed.

    With `report`, each recording's goes into a folder that is named after the table.
    """
    if output.suffix.lower() != ".tsv" or output.is_dir():
        raise InputError(f"{output} is no .tsv file. Name one, such as marks.tsv.")
    DetectOptions.parse(options)
    items, left_out = find_recordings(inputs)
    _require_distinct_names(items)
    # The table is made to be edited, so even an earlier one of ours needs `overwrite`.
    files = [file for item in items for file in item.files]
    guard = Guard(Inputs([*files, *option_files(options)]), overwrite)
    guard.check(output)
    reports = output.with_name(f"{output.stem}_reports") if report else None
    bar = tqdm(items, unit="file", disable=len(items) < 2 or None, leave=False)
    searched = [_search(item, options, reports, guard) for item in bar]
    if not all(one.error for one in searched):
        with guard.writing(output) as draft:
            draft.write_bytes(as_tsv(mark for one in searched for mark in one.marks))
    return searched, left_out


def _search(item: Item, options: dict[str, Any], reports: Path | None, guard: Guard) -> Searched:
    try:
        found = run_here(detect, request := make_request("detect", item.open(), "auto", options))
        if reports:
            (page := reports / item.target.with_suffix(".html")).parent.mkdir(
                parents=True, exist_ok=True
            )
            evidence = replace(gather(request, found.summary), name=item.name)
            write_report(evidence, page, replace(guard, is_ours=is_sealed))
    except (InputError, OSError) as error:
        return Searched(item.name, error=str(error))
    marks = [mark._replace(recording=item.name) for mark in found.marks]
    return Searched(item.name, marks, found.summary.model_dump(mode="json"))


def with_marks(items: list[Item], table: Path, options: Options) -> tuple[list[Item], list[str]]:
    """Return the items with the marks of the table, and any warning. All rows are checked first."""
    if options.detect:
        raise InputError("--detect would also repair what --marks says no to. Give one of them.")
    _require_distinct_names(items)
    by_name: dict[str, list[Mark]] = defaultdict(list)
    for mark in (marks := read_marks(table)):
        by_name[recording_key(mark.recording)].append(mark)
    own = [(item, by_name.pop(recording_key(item.name), [])) for item in items]
    warnings = []
    if others := [mark for rows in by_name.values() for mark in rows]:
        names = listing(dict.fromkeys(mark.recording for mark in others))
        if len(others) == len(marks):
            raise InputError(
                f"No row of {table.name} is for this run. It names {names}, and the run has "
                f"{listing(item.name for item in items)}."
            )
        warnings.append(f"{table.name} has {count(len(others), 'row')} outside this run: {names}.")
    marked = [replace(x, marks=_as_options(x, rows, options)) if rows else x for x, rows in own]
    return marked, warnings


def _as_options(item: Item, marks: list[Mark], options: Options) -> dict[str, Any]:
    try:
        recording = open_recording(item.open(), options)
    except (InputError, OSError):
        return {}  # it fails alone, when its turn comes
    recording.require_placeable(marks)
    # No more than changes the result, so that only such an edit makes an output again.
    wanted = [mark._replace(recording="this", reason="") for mark in marks if mark.repair]
    return {"marks": GivenMarks(as_tsv(wanted))} if wanted else {}


def _require_distinct_names(items: list[Item]) -> None:
    if twice := [name for name, uses in Counter(x.name for x in items).items() if uses > 1]:
        raise InputError(
            f"Several inputs are called {listing(twice)}, and a table of marks could not tell "
            "them apart. Give the folder that holds them all."
        )
