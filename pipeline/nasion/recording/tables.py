"""Text tables as programs and spreadsheets save them."""

import csv
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nasion.errors import InputError

_FIRST_LINES = 100
_MISSING = ("", "n/a", "na", "#n/a")


def rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells, less empty rows and comments."""
    first = [line for _, line in islice(_table_lines(path), _FIRST_LINES)]
    # Commas last: beside either of the others they are decimal commas.
    usual = (mark for mark in "\t;," if 2 * sum(mark in line for line in first) > len(first))
    delimiter = next(usual, None)
    for number, line in _table_lines(path):
        if delimiter and '"' in line:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        else:
            cells = line.split(delimiter)
        yield number, [cell.strip() for cell in cells]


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
        # A spreadsheet's "#N/A" is a value, and "#" alone heads a column of numbers.
        comment = line.startswith(("#", "%")) and not line.startswith(("#N/A", "#,", "#;", "#\t"))
        if line.strip(' \t\n,;"') and not comment:
            yield number, line
