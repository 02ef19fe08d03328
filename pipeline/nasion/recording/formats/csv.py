"""A headset's CSV: a row of names, then one row for each sample."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private, tables
from nasion.recording.formats.copies import COPIES, Copies
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.patching.patch import Original, Patch
from nasion.recording.formats.patching.text import Layout, copy_lines
from nasion.recording.names import listing, site, standard_sites
from nasion.recording.samples import BLOCK_CELLS
from nasion.recording.timeline import mark_gaps

_USUAL_RATES = np.array([100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 1000, 1024, 2048])
_WINDOW = 64  # rows over which jitter evens out: several of a headset's packets
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_DAY = 86_400


class Gaps(NamedTuple):
    after: np.ndarray  # the row before each
    lost: np.ndarray  # in rows, and negative where the clock was set back


def seconds_of(cell: str) -> float | None:
    """Of a date with a time, or of a time of day."""
    cell = cell.replace(",", ".")
    if match := _TIME_OF_DAY.fullmatch(cell):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def completed(times: np.ndarray, *, as_text: bool) -> np.ndarray | None:
    """With a time for each row that lacks one, and none starting anew at midnight."""
    (known,) = np.nonzero(np.isfinite(times))
    if len(known) < max(2, len(times) / 2):
        return None
    values = times[known]
    if as_text and values.max() <= _DAY:
        values = np.unwrap(values, period=_DAY)
    if len(known) == len(times):
        return values
    step, rows = np.median(np.diff(values) / np.diff(known)), np.arange(len(times))
    # Each continues from the last time before it, so that a gap stays one step.
    nearest = (np.searchsorted(known, rows, "right") - 1).clip(0)
    return values[nearest] + (rows - known[nearest]) * step


def find_gaps(times: np.ndarray) -> Gaps:
    """Steps after which the times stay late. A row that is only stamped late is caught up with."""
    found: dict[int, float] = {}
    size = min(_WINDOW, len(times) // 4)
    windows = times[: len(times) // size * size].reshape(-1, size) if size > 1 else None
    # A low quantile, since windows with a gap are longer.
    period = (
        0 if windows is None else np.quantile(windows[:, -1] - windows[:, 0], 0.25) / (size - 1)
    )
    if windows is not None and period > 0:
        lags, excess = times - np.arange(len(times)) * period, np.diff(times) - period
        set_back = excess < -4 * _WINDOW * period
        jitter = np.quantile(np.ptp(windows - np.arange(size) * period, axis=1), 0.25)
        least = max(0.6 * period, 2 * jitter, -2 * excess[~set_back].min(initial=0))
        for row in np.flatnonzero((excess > least) | set_back).tolist():
            ahead = size + math.ceil(2 * max(excess[row], 0) / period)
            shift = lags[row + 1 :][:ahead].min() - lags[max(0, row + 1 - size) : row + 1].min()
            if set_back[row] or shift > max(least, excess[row] / 2):
                found[row] = excess[row] / period
    return Gaps(np.array(list(found), int), np.array(list(found.values())))


def rate_of(times: np.ndarray | None, gaps: Gaps | None, name: str) -> float:
    """From times in seconds or milliseconds. Steps of 1 could as well count samples."""
    steps = np.delete(np.diff(times), gaps.after) if times is not None and gaps else np.zeros(0)
    if steps.sum() > 0 and steps.sum() != len(steps):
        per_unit = len(steps) / steps.sum()
        even = np.ptp(steps) * per_unit < 0.01
        for rate in (per_unit, per_unit * 1000):
            usual = _USUAL_RATES[np.abs(_USUAL_RATES / rate - 1) < 0.002]
            if len(usual):
                return float(usual[0])
            if even and 50 <= rate <= 20_000:
                return round(float(rate), 2)
    raise InputError(f"{name} does not tell its sampling rate. Set sfreq, in Hz.")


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


_SUFFIXES = (".csv", ".tsv", ".txt")
_VOLTS = {"V": 1.0, "mV": 1e-3, "uV": 1e-6}
_RATE = re.compile(
    r"(?:sfreq|sampl\w*[ _]?(?:rate|freq\w*))\s*[=:]\s*(\d+(?:\.\d+)?)(?!\d|,\d| ?k)", re.I
)
_NO_VOLTAGE = re.compile(
    r"index|sample|count|time|epoch|marker|trig|stim|event|status|digital|analog|not.?used|acc|gyro"
    r"|battery|quality|delta|theta|alpha|beta|gamma|hsi_|headband",
    re.I,
)
_UNIT_CELLS = 2**22  # from the start of the table, by which its unit is judged


@dataclass(eq=False, kw_only=True)
class OriginalTable(Original):
    """It has no room for a note: any further line or column would break its readers."""

    path: Path
    layout: Layout

    def write(self, patch: Patch, path: Path) -> None:
        copy_lines(self.path, path, patch, self.layout)


class RawTable(mne_private.StretchedRaw):
    """Reads `columns` of a file of float64 [samples, width], each times its gain."""

    @staticmethod
    def fill(out: np.ndarray, picks: np.ndarray, start: int, state: Any) -> None:
        width, step = state["width"], BLOCK_CELLS // state["width"] + 1
        for done in range(0, out.shape[1], step):
            part = out[:, done : done + step]
            rows = _stored(state["file"], width, start + done, part.shape[1])
            np.multiply(rows[:, state["columns"][picks]].T, state["gains"][picks, None], out=part)


def read(source: SourceFile) -> RawTable:
    path, options, notes = source.path, source.options, source.notes
    table, copies = Table.of(path), Copies(None)
    file = copies.folder("table", lambda folder: table.copy_numbers(folder / "f64")) / "f64"
    stamps = completed(np.frombuffer(table.times), as_text=table.clock_is_text)
    columns = np.arange(len(table.numeric))
    if table.clock is None:
        rises = table.numeric[0] == 0 and stamps is not None and (np.diff(stamps) > 0).all()
        stamps, columns = (stamps, columns[1:]) if rises else (None, columns)
    heads = [table.heads[table.numeric[k]] for k in columns]
    names = [UNIT.sub("", head) or "unnamed" for head in heads]
    kinds = ["misc" if _NO_VOLTAGE.search(name) else "eeg" for name in names]

    if left_out := [table.heads[k] for k in table.text if k not in table.sparse]:
        notes.append(f"Columns of text are not channels: {listing(left_out)}.")
    sfreq, gaps = options.sfreq, None if stamps is None else find_gaps(stamps)
    if sfreq is None:
        stated = _RATE.search(tables.opening_text(path))
        sfreq = float(stated[1]) if stated else rate_of(stamps, gaps, path.name)
        notes.append(f"The rate is {sfreq:g} Hz, by the file's {'header' if stated else 'times'}.")
    eeg, width = np.flatnonzero(np.equal(kinds, "eeg")), len(table.numeric)
    labelled = {k: match[1] for k in eeg if (match := UNIT.search(heads[k]))}
    if options.unit is None and len(labelled) < len(eeg):
        electrodes = [k for k in eeg if is_electrode(names[k])] or eeg
        opening = _stored(file, width, 0, _UNIT_CELLS // width + 1)
        size = _unit_of(opening[:, columns[electrodes]].T, sfreq, path.name)
        notes.append(f"The unit is {size}, by the size of the samples.")
    gains = np.ones(len(names))
    for k in eeg:
        gains[k] = _VOLTS[options.unit or re.sub("[µμ]", "u", labelled.get(k) or size)]

    info, n_times = mne.create_info(names, sfreq, kinds), len(table.times)
    raw = RawTable(info, file, n_times, file=file, width=width, columns=columns, gains=gains)
    mne_private.reader_state(raw)[0][COPIES] = copies
    if table.events:
        samples, texts = zip(*table.events, strict=True)
        raw.annotations.append(np.minimum(samples, n_times - 1) / sfreq, 0.0, list(texts))
    if gaps:
        notes += mark_gaps(raw, list(zip((gaps.after + 1) / sfreq, gaps.lost / sfreq, strict=True)))
    held = {"the column of times": stamps is not None, "the columns of text": left_out}
    places = [table.numeric[k] for k in columns]
    source.original = OriginalTable(
        endings=sorted(_SUFFIXES, key=lambda suffix: suffix != path.suffix.lower()),
        particulars=[what for what, there in held.items() if there],
        loaded_if_small=True,
        path=path.absolute(),
        layout=Layout(
            table.lines, tables.delimiter(path), table.numbers.decimal_mark, places, gains.tolist()
        ),
    )
    return raw


def _stored(file: Path, width: int, start: int, count: int) -> np.ndarray:
    return np.fromfile(file, count=count * width, offset=8 * start * width).reshape(-1, width)


def looks_like_samples(path: Path) -> bool:
    """Whether a table in a folder is long and of numbers, unlike positions, events or notes."""
    heads, _, rows = split_header(path)
    others = {"onset", "x"} & {head.casefold() for head in heads}
    named = sum(map(is_electrode, heads)) >= 3
    return named or (not others and len(heads) > 3 and any(islice(rows, 1000, None)))


def _unit_of(eeg: np.ndarray, sfreq: float, name: str) -> str:
    """The one unit in which a typical second swings as EEG does."""
    length = min(max(round(sfreq), 2), eeg.shape[1])
    seconds = eeg[:, : eeg.shape[1] // length * length].reshape(len(eeg), -1, length)
    swing = np.nanmedian(seconds.std(axis=2))
    for unit, volts in _VOLTS.items():
        if 2e-6 <= swing * volts <= 500e-6:
            return unit
    raise InputError(
        f"{name} does not tell its unit, and swings of {swing:.3g} fit none. "
        "Set unit to V, mV or uV."
    )


CSV = Format(
    name="csv",
    label="CSV",
    suffixes=_SUFFIXES,
    is_patched=True,
    read=read,
    holds_recording=looks_like_samples,
    takes=("sfreq", "unit"),
)
