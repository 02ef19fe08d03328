"""Text tables as programs and spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nasion.errors import InputError

_FIRST_LINES = 100
# What a spreadsheet writes for a value that it lacks.
_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
_MISSING = ("", "n/a", "na", *_ERRORS)
# Neither such a value is a comment, nor a "#" alone, which heads a column of numbers.
_COMMENT = re.compile(rf"%|(?!{'|'.join(map(re.escape, _ERRORS))}|#+[,;\t])#", re.I)


def rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells, less empty rows and comments."""
    mark = delimiter(path)
    for number, line in _table_lines(path):
        if mark and '"' in line:
            cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
        else:
            cells = line.split(mark)
        yield number, [cell.strip() for cell in cells]


def delimiter(path: Path) -> str | None:
    """None stands for white space."""
    first = [line for _, line in islice(_table_lines(path), _FIRST_LINES)]
    # Commas last: beside either of the others they are decimal commas.
    usual = (mark for mark in "\t;," if 2 * sum(mark in line for line in first) > len(first))
    return next(usual, None)


def opening_text(path: Path) -> str:
    return "".join(islice(_lines(path), _FIRST_LINES))


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


class Numbers:
    """Reads one file's numbers, with decimal points or decimal commas. An empty cell is NaN."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._points = self._commas = False

    @property
    def decimal_mark(self) -> str:
        return "," if self._commas else "."

    def parse(self, line: int, cells: list[str]) -> list[float]:
        text = "\n".join(cells)
        self._points |= "." in text
        self._commas |= "," in text
        if self._points and self._commas:
            raise InputError(
                f"By line {line}, {self._name} has both points and commas in its numbers. Save it "
                "with one decimal mark and no thousands separator."
            )
        try:
            return list(map(float, text.replace(",", ".").split("\n")))
        except ValueError:
            return [self._slowly(line, cell) for cell in cells]

    def _slowly(self, line: int, cell: str) -> float:
        if is_number(cell):
            return float(cell.replace(",", "."))
        if is_missing(cell):
            return math.nan
        raise InputError(
            f"Line {line} of {self._name} has {cell!r:.40} where a number belongs. Correct it, "
            "and save numbers without units or a thousands separator."
        )


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _table_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(_lines(path), 1):
        if line.strip(' \t\n,;"') and not _COMMENT.match(line):
            yield number, line
