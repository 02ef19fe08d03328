"""A study's table of marks: `nasion detect` writes it, and a repair of the study follows it."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nasion.atomic import Guard, folders_made
from nasion.datasets import subject_in
from nasion.errors import InputError
from nasion.options import GivenMarks, Options
from nasion.recording import listing, open_recording
from nasion.recording.marks_table import Mark, as_tsv, read_marks, recording_key
from nasion.store.mirror import Mirror
from nasion.study import ledger
from nasion.study.finding import Item
from nasion.study.output import Study
from nasion.wording import count


def as_searches(items: list[Item], table: Path) -> tuple[Path, list[Item]]:
    """Return a hidden folder beside the table, and items that each write their own marks there.

    So `detect` is a study like any other, whose parts add up. The folder is named after the
    study too, so that another study's marks never join the table.
    """
    _require_distinct_names(items)
    roots = sorted(map(ledger.digest_of_place, {item.root for item in items}))
    folder = table.with_name(f".{table.name}-{ledger.digest(repr(roots)):.8}")
    reports = table.with_name(f"{table.stem}_reports")
    return folder, [
        replace(item, target=folder / f"{item.name}.tsv", report=item.target_in(reports, ".html"))
        for item in items
    ]


def check_table(study: Study, table: Path) -> None:
    """A table is made to be edited, so only a further part may replace even an unedited one."""
    with Mirror.temporary() as mirror, mirror.respelling():
        book = ledger.Ledger(mirror.local(study.folder), mirror)

        def is_of_other_parts(file: Path) -> bool:
            with folders_made(book.folder), book.one_writer():
                return book.made_shared(file)

        mirror.fetch(table := mirror.local(table))
        is_ours = is_of_other_parts if study.is_part else None
        Guard(study.inputs, study.overwrite, is_ours).check(table)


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
