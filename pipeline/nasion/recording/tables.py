"""Text tables as programs and spreadsheets save them: of samples, positions or marks."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nasion.errors import InputError
from nasion.recording.text import encoding_of

#: So many lines from the top of a table tell its delimiter, and hold any header.
OPENING_LINES = 100

# What a spreadsheet writes for a value that it lacks.
_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
_MISSING = ("", "n/a", "na", *_ERRORS)
# Such a value starts no comment. Nor does a "#" alone, which heads a column of numbers.
# A code fence comes with a table that was copied from a README.
_COMMENT = re.compile(rf"%|```|(?!{'|'.join(map(re.escape, _ERRORS))}|#+[,;\t])#", re.I)
_QUOTED = re.compile(r'"[^"]*"')

Rows = Iterator[tuple[int, list[str]]]


class TextTable:
    """A table's file, which can be gone through row by row any number of times."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.encoding = encoding_of(path)
        self.delimiter = self._find_delimiter()  # None stands for any white space

    def rows(self) -> Rows:
        """The number of each row's first line, from 1, and its cells.

        Empty rows and comments are left out. A quoted cell may run over several lines.
        """
        lines, number = self._lines(), 0
        for line in lines:
            number += 1
            if not _holds_cells(line):
                continue
            try:
                own_lines, cells = split_row(line, lines, self.delimiter)
            except csv.Error:
                raise InputError(
                    f"Line {number} of {self.path.name} opens a quotation mark that is not closed "
                    "at the end of a cell. Close it, or remove it."
                ) from None
            if "\0" in line:  # the padding of a fixed-width export
                cells = [cell.replace("\0", "") for cell in cells]
            yield number, [cell.strip() for cell in cells]
            number += len(own_lines) - 1

    def opening_text(self) -> str:
        return "".join(islice(self._lines(), OPENING_LINES))

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding) as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file

    def _find_delimiter(self) -> str | None:
        opening = "".join(islice(filter(_holds_cells, self._lines()), OPENING_LINES))
        lines = _QUOTED.sub("", opening).splitlines()
        # Commas come last: beside either of the others they are decimal commas.
        usual = (mark for mark in "\t;," if 2 * sum(mark in line for line in lines) > len(lines))
        return next(usual, None)


def rows(path: Path) -> Rows:
    return TextTable(path).rows()


def split_row(
    line: str, following: Iterator[str], delimiter: str | None
) -> tuple[list[str], list[str]]:
    """Return the lines of the row that starts with `line`, and its cells."""
    lines = [line]
    if not delimiter or '"' not in line:
        return lines, line.split(delimiter)

    def as_needed() -> Iterator[str]:
        yield line
        for further in following:
            lines.append(further)
            yield further

    cells = next(csv.reader(as_needed(), delimiter=delimiter, skipinitialspace=True))
    if len(lines) > 1:  # strictly, or a stray quotation mark would swallow the rows below it
        next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    return lines, cells


def is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


class Numbers:
    """Reads one file's numbers, with decimal points or decimal commas. An empty cell is NaN."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._has_points = self._has_commas = False

    @property
    def decimal_mark(self) -> str:
        return "," if self._has_commas else "."

    def parse(self, line: int, cells: list[str]) -> list[float]:
        text = "\0".join(cells)  # all at once, which is several times as fast
        self._has_points |= "." in text
        self._has_commas |= "," in text
        if self._has_points and self._has_commas:
            raise InputError(
                f"By line {line}, {self._file_name} has both points and commas in its numbers. "
                "Save it with one decimal mark and no thousands separator."
            )
        try:
            return list(map(float, text.replace(",", ".").split("\0", len(cells) - 1)))
        except ValueError:
            return [self._parse_cell(line, cell) for cell in cells]

    def _parse_cell(self, line: int, cell: str) -> float:
        if is_number(cell):
            return _number(cell)
        if is_missing(cell):
            return math.nan
        raise InputError(
            f"Line {line} of {self._file_name} has {cell!r:.40} where a number belongs. Correct "
            "it, and save numbers without units or a thousands separator."
        )


def _number(cell: str) -> float:
    """Also with a decimal comma, a typographic minus sign or full-width characters."""
    return float(unicodedata.normalize("NFKC", cell).replace("−", "-").replace(",", "."))


def _holds_cells(line: str) -> bool:
    return bool(line.strip(' \t\n,;"-')) and not _COMMENT.match(line)
