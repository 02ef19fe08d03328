"""A study's table of marks: `nasion detect` writes it, and a repair of the study follows it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nasion.atomic import Guard, Inputs
from nasion.errors import InputError
from nasion.jobs import find_faults
from nasion.options import Options
from nasion.recording import Mark, listing, open_recording, option_files, read_marks
from nasion.report import as_tsv, mark_lines
from nasion.report.table import Line, as_text_cell
from nasion.study.finding import Item, LeftOut, find_recordings
from nasion.wording import count


class Searched(NamedTuple):
    """What detection found in one recording, or why it could not look."""

    name: str
    lines: Sequence[Line] = ()
    warnings: Sequence[str] = ()
    error: str = ""


def detect_study(
    inputs: list[Path], output: Path, options: dict[str, Any], overwrite: bool = False
) -> tuple[list[Searched], list[LeftOut]]:
    """Search each recording, past any that fails, and write one table unless all have failed."""
    if output.suffix.lower() != ".tsv" or output.is_dir():
        raise InputError(f"{output} is no .tsv file. Name one, such as marks.tsv.")
    parsed = Options.parse(options)
    items, left_out = find_recordings(inputs)
    _require_distinct_names(items)
    # The table is made to be edited, so even an earlier one of ours needs `overwrite`.
    files = [file for item in items for file in item.files]
    guard = Guard(Inputs([*files, *option_files(options)]), overwrite)
    guard.check(output)
    with threadpool_limits(1, "blas"):
        bar = tqdm(items, unit="file", disable=len(items) < 2 or None, leave=False)
        searched = [_search(item, parsed) for item in bar]
    if not all(one.error for one in searched):
        with guard.writing(output) as draft:
            draft.write_bytes(as_tsv(line for one in searched for line in one.lines))
    return searched, left_out


def _search(item: Item, options: Options) -> Searched:
    try:
        recording = open_recording(item.open(), options)
        findings = find_faults(recording, options)
    except (InputError, OSError) as error:
        return Searched(item.name, error=str(error))
    lines = mark_lines(item.name, recording, findings, options.detect_kinds)
    return Searched(item.name, lines, recording.warnings)


def with_marks(items: list[Item], table: Path, options: Options) -> tuple[list[Item], list[str]]:
    """Return the items with the marks of the table, and any warning. All rows are checked first."""
    if options.detect:
        raise InputError("--detect would also repair what --marks says no to. Give one of them.")
    _require_distinct_names(items)
    by_name: dict[str, list[Mark]] = defaultdict(list)
    for mark in (marks := read_marks(table)):
        by_name[_key(mark.recording)].append(mark)
    own = [(item, by_name.pop(_key(item.name), [])) for item in items]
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
    channels, stretches = recording.place_marks(marks)
    return {
        "bad_channels": [*options.bad_channels, *channels],
        "bad_spans": [*options.bad_spans, *stretches],
    }


def _key(name: str) -> str:
    """The same for a name as it is, as the table escapes it, and as Windows writes a path."""
    return as_text_cell(name).removeprefix("'").replace("\\", "/")


def _require_distinct_names(items: list[Item]) -> None:
    if twice := [name for name, uses in Counter(x.name for x in items).items() if uses > 1]:
        raise InputError(
            f"Several inputs are called {listing(twice)}, and a table of marks could not tell "
            "them apart. Give the folder that holds them all."
        )
