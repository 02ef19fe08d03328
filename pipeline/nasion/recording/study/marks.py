"""Read a study's table of marks, as `nasion detect` writes it and a spreadsheet saves it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nasion.errors import InputError
from nasion.options import Span
from nasion.recording import tables
from nasion.recording.names import Index, listing
from nasion.recording.opening import Recording

MARK_COLUMNS = ("recording", "channel", "epoch", "start", "stop", "kind", "repair", "reason")
_NEEDED, _TIMES = ("recording", "channel", "repair"), ("epoch", "start", "stop")
_ANSWERS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


class Mark(NamedTuple):
    """One row. Times are seconds from the first sample, with epochs laid end to end."""

    where: str  # its line and file, to begin a message with
    recording: str
    channel: str
    epoch: int | None
    times: tuple[float, float] | None
    repair: bool


def read_marks(path: Path) -> list[Mark]:
    if not path.is_file():
        raise InputError(f"There is no table of marks {path}. `nasion detect` writes one.")
    rows, numbers = tables.rows(path), tables.Numbers(path.name)
    header, marks = _header(rows, path.name), []
    for line, cells in rows:
        where = f"Line {line} of {path.name}"
        row = dict.fromkeys(MARK_COLUMNS, "") | dict(zip(header, cells, strict=False))
        for column in _NEEDED:
            if not row[column]:
                raise InputError(f"{where} has nothing under {column}. Fill it, or delete the row.")
        if (repair := _ANSWERS.get(row["repair"].casefold())) is None:
            raise InputError(f"{where} has {row['repair']!r:.40} under repair. Write yes or no.")
        epoch, start, stop = numbers.parse(line, [row[column] for column in _TIMES])
        if not (math.isnan(epoch) or (epoch >= 0 and epoch.is_integer())):
            raise InputError(f"{where} has epoch {row['epoch']}. Count epochs 0, 1, 2 and so on.")
        untimed = math.isnan(start) and math.isnan(stop)
        if not (untimed or 0 <= start < stop < math.inf):
            raise InputError(
                f"{where} has start {row['start']!r} and stop {row['stop']!r}. Give seconds from "
                "0 on, the start first, or leave both empty."
            )
        number, times = None if math.isnan(epoch) else int(epoch), (start, stop)
        # An apostrophe keeps a name such as "-1.edf" from being a formula.
        recording, channel = (row[column].removeprefix("'") for column in _NEEDED[:2])
        marks.append(Mark(where, recording, channel, number, None if untimed else times, repair))
    return marks


def _header(rows: Iterator[tuple[int, list[str]]], name: str) -> list[str]:
    """Skip any title. A column of times may be left out, but a misspelt one must not seem so."""
    for line, cells in rows:
        header = [cell.casefold() for cell in cells]
        if len(set(header) & set(MARK_COLUMNS)) < 2:
            continue
        others = set(header) - {*MARK_COLUMNS, ""}
        wanted = (*_NEEDED, *_TIMES) if others else _NEEDED
        if missing := [column for column in wanted if column not in header]:
            raise InputError(f"Line {line} of {name} has no column {listing(missing)}. Add it.")
        if twice := [column for column in MARK_COLUMNS if header.count(column) > 1]:
            raise InputError(f"Line {line} of {name} has {listing(twice)} twice. Keep one.")
        return header
    raise InputError(f"{name} is no table of marks: no line names {', '.join(MARK_COLUMNS)}.")


def place_marks(marks: list[Mark], recording: Recording) -> tuple[list[str], list[Span]]:
    """Check one recording's rows, and return those to repair as `bad_channels` and `bad_spans`."""
    index, channels, stretches = Index(recording.inst.ch_names), [], []
    for mark in marks:
        channel, times = index.find(mark.channel, mark.where), _times(mark, recording)
        if mark.repair:
            recording.row(channel, mark.where)
            if times:
                stretches.append(Span(*times, channel))
            else:
                channels.append(channel)
    return channels, stretches


def _times(mark: Mark, recording: Recording) -> tuple[float, float] | None:
    first, last, length = 0, recording.n_times, recording.epoch_length
    if mark.epoch is not None:
        if length is None or mark.epoch >= last // length:
            has = f"epochs 0 to {last // length - 1}" if length else "none"
            raise InputError(f"{mark.where} has epoch {mark.epoch}, and the recording has {has}.")
        first, last = mark.epoch * length, (mark.epoch + 1) * length
    low, high, slack = first / recording.sfreq, last / recording.sfreq, 1 / recording.sfreq
    if mark.times is None:
        return None if mark.epoch is None else (low, high)
    start, stop = mark.times
    if not (low - slack <= start < high and low < stop <= high + slack):
        what = "the recording" if mark.epoch is None else f"epoch {mark.epoch}"
        raise InputError(
            f"{mark.where} has {start:g} to {stop:g} s, and {what} runs from {low:g} to {high:g} "
            "s. Give seconds from the recording's first sample."
        )
    return max(start, low), min(stop, high)
