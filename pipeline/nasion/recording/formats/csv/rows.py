"""From a table's rows to its samples, which go into a binary file to be read in stretches."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from nasion.errors import InputError
from nasion.recording import tables
from nasion.recording.formats.csv.times import seconds_of
from nasion.recording.names import site, standard_sites

UNIT = re.compile(r"\s*[(\[]([uµμm]?V)[)\]]$")
_BUFFER = 2**18  # values

Rows = Iterator[tuple[int, list[str]]]


def is_electrode(head: str) -> bool:
    return site(UNIT.sub("", head)) in standard_sites()


def _is_time(head: str) -> bool:
    return "time" in head.casefold() or head.casefold() in ("t", "ts")


def split_header(path: Path) -> tuple[list[str], list[str], Rows]:
    """The names, which are the fullest row above the numbers; the first numbers; all the rows."""
    rows = tables.rows(path)
    heads: list[str] = []
    for line, cells in rows:
        filled = [cell for cell in cells if not tables.is_missing(cell)]
        if sum(map(tables.is_number, filled)) > max(len(filled) / 2, 1):
            if not heads:
                raise InputError(f"{path.name} has no row of channel names. Add one at the top.")
            while not heads[-1]:
                heads.pop()
            return heads, cells[: len(heads)], chain([(line, cells)], rows)
        if sum(map(bool, cells)) > sum(map(bool, heads)):
            heads = cells
    raise InputError(f"{path.name} is not a recording: it has no rows of numbers under its names.")


@dataclass
class Table:
    """Columns count from 0. After `copy_numbers`, it knows the times, the events and the lines."""

    path: Path
    heads: list[str]
    numeric: list[int]
    clock: int | None
    clock_is_text: bool
    text: list[int]
    sparse: list[int]  # those that the first row leaves empty, and any row may leave out
    times: array = field(default_factory=lambda: array("d"))  # or else the first column
    events: list[tuple[int, str]] = field(default_factory=list)  # a sample and a text
    lines: list[tuple[int, int]] = field(default_factory=list)  # a sample and its line, at a jump
    numbers: tables.Numbers = field(init=False)

    @classmethod
    def of(cls, path: Path) -> "Table":
        heads, first, rows = split_header(path)
        clock = next((k for k, head in enumerate(heads) if _is_time(head)), None)
        # A column is what its first value is.
        values = dict(enumerate(first + [""] * (len(heads) - len(first))))
        named = [k for k, head in enumerate(heads) if head and not is_electrode(head)]
        sparse = waiting = [k for k in named if tables.is_missing(values[k])]
        while waiting and (row := next(rows, None)):
            values |= {k: row[1][k] for k in waiting if k < len(row[1])}
            waiting = [k for k in waiting if tables.is_missing(values[k])]
        text = [
            k
            for k, cell in values.items()
            if not (tables.is_number(cell) or tables.is_missing(cell) or is_electrode(heads[k]))
        ]
        clock_is_text = clock in text and seconds_of(values[clock]) is not None
        if clock_is_text:
            text = [k for k in text if k != clock]
        elif clock in text:
            clock = None
        numeric = [k for k, head in enumerate(heads) if k not in [*text, clock] and (head or not k)]
        return cls(path, heads, numeric, clock, clock_is_text, text, sparse)

    def copy_numbers(self, target: Path) -> None:
        """As float64 [samples, numeric columns]."""
        self.numbers, values, last_line = tables.Numbers(self.path.name), array("d"), -1
        timed = [] if self.clock is None else [self.clock]
        needed = max(set(self.numeric + timed) - set(self.sparse), default=0) + 1
        noting, width = [k for k in self.text if k in self.sparse], len(self.heads)
        with target.open("wb") as file:
            for line, cells in split_header(self.path)[2]:
                if len(cells) < needed or any(cells[width:]):
                    raise self._misfit(line, len(cells))
                cells += [""] * (width - len(cells))
                own = [cells[k] for k in self.numeric]
                if said := [cells[k] for k in noting if not tables.is_missing(cells[k])]:
                    self.events += [(len(self.times), text) for text in said]
                    if all(map(tables.is_missing, own)):
                        continue  # a row that holds only an event is no sample
                if line != last_line + 1:
                    self.lines.append((len(self.times), line))
                row, last_line = self.numbers.parse(line, own), line
                values.extend(row)
                self.times.append(
                    row[0] if self.clock is None else self._time(line, cells[self.clock])
                )
                if len(values) > _BUFFER:
                    values.tofile(file)
                    del values[:]
            values.tofile(file)

    def _time(self, line: int, cell: str) -> float:
        if not self.clock_is_text:
            return self.numbers.parse(line, [cell])[0]
        if (seconds := seconds_of(cell)) is None and not tables.is_missing(cell):
            raise InputError(
                f"Line {line} of {self.path.name} has {cell!r:.40} where a time belongs. "
                "Correct it."
            )
        return math.nan if seconds is None else seconds

    def _misfit(self, line: int, count: int) -> InputError:
        way_out = (
            "If the file was cut short, copy it again or remove that line."
            if count < len(self.heads)
            else "With decimal commas, separate the columns by semicolons."
        )
        return InputError(
            f"Line {line} of {self.path.name} has {count} values for {len(self.heads)} names. "
            f"{way_out}"
        )
