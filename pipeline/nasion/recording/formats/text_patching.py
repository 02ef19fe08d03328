"""Patch samples that are stored as text, one line for each, and keep every other character."""

import codecs
import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from nasion.recording.formats.patching import Patch
from nasion.recording.tables import split_row

_FINEST = 1e-10  # volts that the last decimal stands for, far below any amplifier's noise
_LINES = 2**14  # whose cells are looked up at a time
_PADDING = re.compile(r'(\s*"?)(.*?)("?\s*)', re.S)


@dataclass(frozen=True)
class Layout:
    lines: Sequence[tuple[int, int]]  # a sample and its line, from 1, wherever lines are skipped
    delimiter: str | None  # or else any white space
    decimal_mark: str
    columns: Sequence[int]  # of each channel
    steps: Sequence[float] | np.ndarray  # the volts of a 1 in each channel
    encoding: str = "latin-1"  # which gives every byte back

    def line_of(self, sample: int) -> int:
        first, line = self.lines[bisect_right(self.lines, (sample, math.inf)) - 1]
        return line + sample - first


def copy_lines(source: Path, target: Path, patch: Patch, layout: Layout) -> None:
    steps, mark = layout.steps, layout.delimiter
    decimals = [max(1, math.ceil(math.log10(abs(step) / _FINEST) - 1e-6)) for step in steps]
    cell = rf'(?:^|(?<={mark}))(?: *"(?:[^"]|"")*" *|[^{mark}\r\n]*)' if mark else r"\S+"
    cell_pattern = re.compile(cell)
    encoding = layout.encoding
    if encoding == "utf-16":  # Python would write it in this machine's byte order
        with source.open("rb") as file:
            encoding += "-be" if file.read(2) == codecs.BOM_UTF16_BE else "-le"
    with (
        source.open(encoding=encoding, newline="") as reading,
        target.open("w", encoding=encoding, newline="") as writing,
    ):
        done = 0
        for sample, changed in _changed_samples(patch):
            number = layout.line_of(sample)
            writing.writelines(islice(reading, number - done - 1))
            own_lines, _ = split_row(next(reading), reading, mark)
            line, done = "".join(own_lines), number + len(own_lines) - 1
            cells = list(cell_pattern.finditer(line))
            for channel, volts in reversed(changed):
                own = cells[layout.columns[channel]]
                value = f"{volts / steps[channel]:.{decimals[channel]}f}"
                text = _in_place_of(own[0], value.replace(".", layout.decimal_mark), mark)
                line = line[: own.start()] + text + line[own.end() :]
            writing.write(line)
        writing.writelines(reading)


def _in_place_of(cell: str, number: str, delimiter: str | None) -> str:
    """With the cell's own spaces and quotes."""
    before, _, after = _PADDING.fullmatch(cell).groups()  # type: ignore[union-attr]
    quote = '"' if delimiter and delimiter in number and '"' not in before else ""
    return f"{before}{quote}{number}{quote}{after}"


def _changed_samples(patch: Patch) -> Iterator[tuple[int, list[tuple[int, float]]]]:
    """Each sample with rebuilt cells, and their channels and volts in order."""
    for start in range(0, patch.n_times, _LINES):
        changed: dict[int, list[tuple[int, float]]] = {}
        for channel, first, volts in patch.rebuilt(start, min(start + _LINES, patch.n_times)):
            for sample, value in enumerate(np.asarray(volts).tolist(), first):
                changed.setdefault(sample, []).append((channel, value))
        for sample in sorted(changed):
            yield sample, sorted(changed[sample])
