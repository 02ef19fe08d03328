"""A study's table of marks: `nasion detect` writes it, and `--marks` follows it."""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nasion.atomic import replacing
from nasion.errors import InputError
from nasion.jobs import find_faults
from nasion.options import Options
from nasion.recording import (
    Item,
    LeftOut,
    Mark,
    find_items,
    listing,
    open_recording,
    place_marks,
    read_marks,
)
from nasion.report import as_tsv, mark_lines
from nasion.report.table import Line, as_text_cell
from nasion.wording import count
from nasion_service.cli.console import printable, say, show_left_out


def detect(options: Options, inputs: list[Path], output: Path, overwrite: bool) -> int:
    """Carry on past a recording that fails, and return the exit code."""
    if output.suffix.lower() != ".tsv" or output.is_dir():
        raise InputError(f"{output} is no .tsv file. Name one, such as marks.tsv.")
    if output.resolve() in {path.resolve() for path in inputs}:
        raise InputError(f"The output would overwrite the input {output.name}.")
    if output.exists() and not overwrite:
        raise InputError(f"{output} is already there, and may hold edits. Give --overwrite.")
    left_out: list[LeftOut] = []
    items = find_items(inputs, output.with_name(f".{output.name}-unwritten"), left_out=left_out)
    show_left_out(left_out)
    _require_distinct_names(items)
    lines, failed = [], 0
    with threadpool_limits(1, "blas"):
        for item in tqdm(items, unit="file", disable=len(items) < 2 or None, leave=False):
            try:
                lines += _search(item, options)
            except (InputError, OSError) as error:
                failed += 1
                tqdm.write(printable(f"nasion: {item.name}: {error}"), sys.stderr)
    if failed < len(items):
        output.parent.mkdir(parents=True, exist_ok=True)
        with replacing(output) as draft:
            draft.write_bytes(as_tsv(lines))
        say(f"Wrote {output}. Edit it, and give it to `nasion reconstruct` as --marks.")
    return int(failed > 0)


def _search(item: Item, options: Options) -> list[Line]:
    recording = open_recording(item.open(), options)
    found = mark_lines(item.name, recording, find_faults(recording, options), options.detect_kinds)
    wanted = sum(line["repair"] == "yes" for line in found)
    said = f"{count(len(found), 'suspect')}, {wanted} to repair" if found else "nothing suspect"
    for text in (f"{item.name}: {said}.", *(f"  Warning: {x}" for x in recording.warnings)):
        tqdm.write(printable(text))
    return found


def marked_options(table: Path, items: list[Item], options: Options) -> dict[str, dict[str, Any]]:
    """Return the options that the table changes, by recording. All rows are checked first."""
    if options.detect:
        raise InputError("--detect would also repair what --marks says no to. Give one of them.")
    _require_distinct_names(items)
    by_name: dict[str, list[Mark]] = defaultdict(list)
    for mark in (marks := read_marks(table)):
        by_name[_key(mark.recording)].append(mark)
    own = [(item, by_name.pop(_key(item.name), [])) for item in items]
    if others := [mark for rows in by_name.values() for mark in rows]:
        names = listing(dict.fromkeys(mark.recording for mark in others))
        if len(others) == len(marks):
            raise InputError(
                f"No row of {table.name} is for this run. It names {names}, and the run has "
                f"{listing(item.name for item in items)}."
            )
        say(f"Warning: {table.name} has {count(len(others), 'row')} outside this run: {names}.")
    return {item.name: _with_marks(item, rows, options) for item, rows in own if rows}


def _with_marks(item: Item, marks: list[Mark], options: Options) -> dict[str, Any]:
    try:
        recording = open_recording(item.open(), options)
    except (InputError, OSError):
        return {}  # it fails alone, when its turn comes
    channels, stretches = place_marks(marks, recording)
    return {
        "bad_channels": [*options.bad_channels, *channels],
        "bad_spans": [list(span) for span in (*options.bad_spans, *stretches)],  # as in a ledger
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
