"""The table of marks: `nasion detect` writes it, a person edits it, and a repair follows it."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.atomic import staging
from nasion.errors import InputError
from nasion.options import GivenMarks
from nasion.recording import tables
from nasion.recording.marks import STRETCH_KINDS, ChannelRows, Fault
from nasion.recording.names import listing
from nasion.recording.timeline import Timeline
from nasion.wording import as_text_cell

COLUMNS = (
    *("recording", "channel", "epoch", "start", "stop", "kind", "repair", "reason"),
    *("low", "high"),
)
_NEEDED_COLUMNS = ("recording", "channel", "repair")
_TIME_COLUMNS, _BAND_COLUMNS = ("epoch", "start", "stop"), ("low", "high")
_ANSWERS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


class Mark(NamedTuple):
    """A row of the table. Times are seconds from the first sample, with epochs end to end."""

    recording: str
    channel: str  # or an electrode; empty for a stretch
    epoch: int | None
    times: tuple[float, float] | None
    kind: str
    repair: bool  # or, for a stretch, reject
    reason: str
    hertz: tuple[float, float] | None
    where: str = "marks"  # its line and file, to begin a message with


def marks_of(
    name: str, faults: Iterable[Fault], acting: Container[str], sfreq: float, length: int | None
) -> list[Mark]:
    """Whole channels first, then spans in the order of time. `length` is that of an epoch."""
    digits = max(1, math.ceil(math.log10(sfreq)) + 1)  # enough to name a sample
    found: list[tuple[int, list[int], Mark]] = []
    for one in faults:
        mark = Mark(name, one.name, None, None, one.kind, one.kind in acting, one.reason, one.hertz)
        if one.whole:
            found.append((-1, one.rows, mark))
            continue
        times = spans.on_rows([0], one.times)
        for _, start, stop in (spans.split(times, length) if length else times).tolist():
            seconds = round(start / sfreq, digits), round(stop / sfreq, digits)
            timed = mark._replace(
                epoch=start // length if length else None,
                times=None if stop - start == length else seconds,
            )
            found.append((start, one.rows, timed))
    return [mark for *_, mark in sorted(found, key=lambda each: each[:2])]


def as_tsv(marks: Iterable[Mark]) -> bytes:
    def text(cell: str) -> str:
        """A line that began with # or % would be read as a comment."""
        return f"'{cell}" if cell.startswith(("#", "%", "'")) else as_text_cell(cell)

    writer = csv.writer(table := io.StringIO(), dialect="excel-tab")
    writer.writerow(COLUMNS)
    for mark in marks:
        where = [text(mark.recording), text(mark.channel), mark.epoch, *(mark.times or ("", ""))]
        what = [text(mark.kind), "yes" if mark.repair else "no", text(mark.reason)]
        writer.writerow([*where, *what, *(mark.hertz or ("", ""))])
    return table.getvalue().encode("utf-8", "replace")


def read_marks(source: Path | GivenMarks) -> list[Mark]:
    if isinstance(source, GivenMarks):
        with staging() as folder:
            (folder / "marks").write_bytes(source.tsv)
            return read_marks(folder / "marks")
    if not source.is_file():
        raise InputError(f"There is no table of marks {source}. `nasion detect` writes one.")
    rows, numbers = tables.rows(source), tables.Numbers(source.name)
    header, marks = _header(rows, source.name), []
    for line, cells in rows:
        row = dict.fromkeys(COLUMNS, "") | dict(zip(header, cells, strict=False))
        figures = numbers.parse(line, [row[x] for x in (*_TIME_COLUMNS, *_BAND_COLUMNS)])
        marks.append(_parse_row(row, list(figures), f"Line {line} of {source.name}"))
    return marks


def _header(rows: Iterator[tuple[int, list[str]]], name: str) -> list[str]:
    """Skip any title. A column of numbers may be left out, but a misspelt one must not seem so."""
    for line, cells in rows:
        header = [cell.casefold() for cell in cells]
        if len(set(header) & set(COLUMNS)) < 2:
            continue
        wanted = [*_NEEDED_COLUMNS, *(_TIME_COLUMNS if set(header) - {*COLUMNS, ""} else ())]
        wanted += _BAND_COLUMNS if set(header) & set(_BAND_COLUMNS) else ()
        if missing := [column for column in wanted if column not in header]:
            raise InputError(f"Line {line} of {name} has no column {listing(missing)}. Add it.")
        if twice := [column for column in COLUMNS if header.count(column) > 1]:
            raise InputError(f"Line {line} of {name} has {listing(twice)} twice. Keep one.")
        return header
    raise InputError(f"{name} is no table of marks: no line names {', '.join(COLUMNS)}.")


def _parse_row(row: dict[str, str], figures: list[float], where: str) -> Mark:
    # An apostrophe keeps a name such as "-1.edf" from being a formula.
    recording, channel = (row[column].removeprefix("'") for column in ("recording", "channel"))
    kind, (epoch, start, stop, low, high) = row["kind"].casefold(), figures
    for column in _NEEDED_COLUMNS:
        if not row[column] and not (column == "channel" and kind in STRETCH_KINDS):
            raise InputError(f"{where} has nothing under {column}. Fill it, or delete the row.")
    if (repair := _ANSWERS.get(row["repair"].casefold())) is None:
        raise InputError(f"{where} has {row['repair']!r:.40} under repair. Write yes or no.")
    if not (math.isnan(epoch) or (epoch >= 0 and epoch.is_integer())):
        raise InputError(f"{where} has epoch {row['epoch']}. Count epochs 0, 1, 2 and so on.")
    untimed, all_frequencies = (
        math.isnan(a) and math.isnan(b) for a, b in [figures[1:3], figures[3:]]
    )
    if not (untimed or 0 <= start < stop < math.inf):
        raise InputError(
            f"{where} has start {row['start']!r} and stop {row['stop']!r}. Give seconds from "
            "0 on, the start first, or leave both empty."
        )
    low, high = (0 if math.isnan(low) else low), (math.inf if math.isnan(high) else high)
    if not 0 <= low < high:
        raise InputError(
            f"{where} has low {row['low']!r} and high {row['high']!r}. Give hertz from 0 on, the "
            "lower first, or leave both empty."
        )
    return Mark(
        recording=recording,
        channel=channel,
        epoch=None if math.isnan(epoch) else int(epoch),
        times=None if untimed else (start, stop),
        # With a channel, those two kinds are only a person's own words, as they were in 0.2.0.
        kind="marked" if channel and kind in STRETCH_KINDS else kind,
        repair=repair,
        reason=row["reason"],
        hertz=None if all_frequencies else (low, high),
        where=where,
    )


def recording_key(name: str) -> str:
    """The same for a name as it is, as the table escapes it, and as Windows writes a path."""
    return as_text_cell(name).removeprefix("'").replace("\\", "/")


def rows_for(marks: list[Mark], name: str | None) -> list[Mark]:
    """Return the rows of the recording whose file has this name, or of an unnamed one."""
    keys = {recording_key(mark.recording) for mark in marks}
    own = {key for key in keys if name is None or PurePosixPath(key).name == recording_key(name)}
    if keys and len(own) != 1:
        raise InputError(
            f"marks: the table names {listing(sorted(own or keys))}, and this recording is "
            f"{name or 'not a file'}. Give it a table of its own, or repair the whole study."
        )
    return [mark for mark in marks if recording_key(mark.recording) in own]


def place_marks(
    marks: Sequence[Mark], rows: ChannelRows, timeline: Timeline, pieces: list[tuple[int, int]]
) -> list[Fault]:
    """Check one recording's rows, and return those that say yes. Rows that are alike are joined."""
    alike: dict[Mark, list[tuple[int, int]]] = defaultdict(list)
    channels: dict[str, list[int]] = {"": []}
    for mark in marks:
        samples = _samples_of(mark, timeline)
        is_passed = set(rows.index.matches(mark.channel)) & set(rows.passed)
        if mark.channel not in channels and (mark.repair or not is_passed):
            channels[mark.channel] = rows.find_all(mark.channel, mark.where)
        if mark.hertz and mark.hertz[0] >= timeline.sfreq / 2:
            raise InputError(
                f"{mark.where} has low {mark.hertz[0]:g}, and the recording holds nothing above "
                f"{timeline.sfreq / 2:g} Hz."
            )
        if mark.repair:
            key = mark._replace(epoch=None, times=samples and (0, 0), where="")
            alike[key] += [samples] if samples else pieces
    return [
        Fault(
            x.channel, channels[x.channel], x.kind, x.reason, not x.times, np.array(times), x.hertz
        )
        for x, times in alike.items()
    ]


def _samples_of(mark: Mark, timeline: Timeline) -> tuple[int, int] | None:
    """The start and stop that a row marks, or None for all the time."""
    first, last, length, sfreq = 0, timeline.n_times, timeline.epoch_length, timeline.sfreq
    if mark.epoch is not None:
        if length is None or mark.epoch >= last // length:
            has = f"epochs 0 to {last // length - 1}" if length else "none"
            raise InputError(f"{mark.where} has epoch {mark.epoch}, and the recording has {has}.")
        first, last = mark.epoch * length, (mark.epoch + 1) * length
    if mark.times is None:
        return None if mark.epoch is None else (first, last)
    start, stop = (seconds * sfreq for seconds in mark.times)
    if not (first - 1 <= start < last and first < stop <= last + 1):
        what = "the recording" if mark.epoch is None else f"epoch {mark.epoch}"
        raise InputError(
            f"{mark.where} has {mark.times[0]:g} to {mark.times[1]:g} s, and {what} runs from "
            f"{first / sfreq:g} to {last / sfreq:g} s. Give seconds from the recording's first "
            "sample."
        )
    begin = min(max(round(start), first), last - 1)
    return begin, max(min(round(stop), last), begin + 1)
