"""Text tables as programs and spreadsheets save them."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path

from nasion.errors import InputError

_SNIFFED_LINES = 50


def rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells, less empty rows, comments and trailing empty cells."""
    try:
        delimiter = _delimiter([line for _, line in zip(range(_SNIFFED_LINES), _lines(path))])  # noqa: B905
        for number, line in _lines(path):
            cells = (
                line.split() if delimiter is None else next(csv.reader([line], delimiter=delimiter))
            )
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def number(cell: str) -> float | None:
    """The cell's value, with a decimal point or comma. An empty cell is NaN; text is None."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan if cell.casefold() in ("", "n/a", "na", "#n/a") else None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig") as file:
        for line in enumerate(file, 1):
            if line[1].strip(' \t\n,;"') and not line[1].startswith(("#", "%")):
                yield line


def _delimiter(lines: list[tuple[int, str]]) -> str | None:
    # Commas last: beside either of the others they are decimal commas.
    most = (mark for mark in "\t;," if 2 * sum(mark in line for _, line in lines) > len(lines))
    return next(most, None)
