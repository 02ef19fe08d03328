"""A headset's CSV: a row of names, then one row for each sample.

The numbers are copied once into a binary file, from which they are read in stretches. The line of
each sample is kept, so that the table can be written back with only the repairs changed.
"""

import math
import re
from array import array
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private, provenance, tables
from nasion.recording.formats.copies import COPIES, Copies
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.patching import FilePatcher, Patch, TextLayout, copy_lines
from nasion.recording.formats.scaling import bring_to_volts
from nasion.recording.names import is_electrode, listing
from nasion.recording.samples import BLOCK_SAMPLES
from nasion.recording.tables import TextTable, is_missing, is_number
from nasion.recording.timeline import mark_gaps
from nasion.recording.units import volts_in

#: Times that give a rate within `USUAL_RATE_TOLERANCE` of one of these, in Hz, have that rate.
USUAL_RATES = np.array([100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 1000, 1024, 2048])
USUAL_RATE_TOLERANCE = 0.002
#: Any other rate must lie in this range, in Hz, and its steps be even to this share of a step.
RATE_RANGE_HZ, EVEN_STEP_TOLERANCE = (50, 20_000), 0.01
#: Rows over which the jitter of their times evens out: several of a headset's packets.
JITTER_ROWS = 64
#: A gap is at least this many periods of lost time, so that one lost row is found.
LEAST_GAP_PERIODS = 0.6
#: A step back in time by more than this many periods is a clock that was set back.
SET_BACK_PERIODS = 4 * JITTER_ROWS
#: In a folder, a table without electrodes' names counts as a recording from this many rows on.
LEAST_UNNAMED_ROWS = 1000

_SUFFIXES = (".csv", ".tsv", ".txt")
_UNIT_IN_HEADING = re.compile(r"(?:\s*[(\[]([^()\[\]]+)[)\]]|(?: in |\s*/\s*|[ _])([uµμmn]V))$")
_STATED_RATE = re.compile(
    r"(?:sfreq|sampl\w*[ _]?(?:rate|freq\w*))\s*[=:]\s*(\d+(?:\.\d+)?)(?!\d|,\d| ?k)", re.I
)
_NO_VOLTAGE = re.compile(
    r"index|sample|count|time|epoch|marker|trig|stim|event|status|digital|analog|not.?used|acc|gyro"
    r"|battery|quality|delta|theta|alpha|beta|gamma|hsi_|headband",
    re.I,
)
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_DAY_SECONDS = 86_400


@dataclass(eq=False, kw_only=True)
class TablePatcher(FilePatcher):
    """It has no room for a note: any further line or column would break its readers."""

    path: Path
    layout: TextLayout

    def write(self, patch: Patch, path: Path) -> None:
        copy_lines(self.path, path, patch, self.layout)


@dataclass(frozen=True, eq=False)
class _NumbersReader:
    """Reads `columns` of a file of float64 [samples, width], each times its gain."""

    file: Path
    width: int
    columns: np.ndarray
    gains: np.ndarray

    def __call__(self, out: np.ndarray, picks: np.ndarray, start: int) -> None:
        step = BLOCK_SAMPLES // self.width + 1
        for done in range(0, out.shape[1], step):
            part = out[:, done : done + step]
            count, offset = part.shape[1] * self.width, 8 * (start + done) * self.width
            rows = np.fromfile(self.file, count=count, offset=offset).reshape(-1, self.width)
            np.multiply(rows[:, self.columns[picks]].T, self.gains[picks, None], out=part)


def read(source: SourceFile) -> mne.io.BaseRaw:
    path, notes = source.path, source.notes
    table, copies = SampleTable(TextTable(path)), Copies(None)
    file = copies.folder("table", lambda folder: table.copy_numbers(folder / "f64")) / "f64"
    times = _completed(np.frombuffer(table.times), as_text=table.clock_is_text)
    columns = np.arange(len(table.numeric))
    if table.clock is None:  # a first column that only rises holds times, whatever its heading
        rises = table.numeric[0] == 0 and times is not None and (np.diff(times) > 0).all()
        times, columns = (times, columns[1:]) if rises else (None, columns)
    places = [table.numeric[k] for k in columns]
    headings = [_name_and_volts(table.headings[place]) for place in places]
    names = [name or "unnamed" for name, _ in headings]
    kinds = ["misc" if _NO_VOLTAGE.search(name) else "eeg" for name in names]

    if left_out := [table.headings[k] for k in table.text if k not in table.sparse]:
        notes.append(f"Columns of text are not channels: {listing(left_out)}.")
    sfreq, gaps = source.options.sfreq, None if times is None else _find_gaps(times)
    if sfreq is None:
        stated = _STATED_RATE.search(table.file.opening_text())
        sfreq = float(stated[1]) if stated else _rate_of(times, gaps, path.name)
        notes.append(f"The rate is {sfreq:g} Hz, by the file's {'header' if stated else 'times'}.")
    volts = {k: headings[k][1] for k, kind in enumerate(kinds) if kind == "eeg"}
    if source.options.unit and len(set(volts.values())) == 1:
        volts = dict.fromkeys(volts)  # the option corrects a unit that all headings share
    bring_to_volts(source, names, volts, gains := np.ones(len(names)), must_fit=True)

    info, n_times = mne.create_info(names, sfreq, kinds), len(table.times)
    reader = _NumbersReader(file, len(table.numeric), columns, gains)
    raw = mne_private.LazyRaw(info, reader, n_times, file)
    mne_private.reader_state(raw)[0][COPIES] = copies
    if table.events:
        samples, texts = zip(*table.events, strict=True)
        raw.annotations.append(np.minimum(samples, n_times - 1) / sfreq, 0.0, list(texts))
    if gaps:
        notes += mark_gaps(raw, gaps.after + 1, gaps.lost / sfreq)
    held = {"the column of times": times is not None, "the columns of text": left_out}
    source.patcher = TablePatcher(
        endings=sorted(_SUFFIXES, key=lambda suffix: suffix != path.suffix.lower()),
        particulars=[what for what, there in held.items() if there],
        path=path.absolute(),
        layout=TextLayout(
            lines=table.lines,
            delimiter=table.file.delimiter,
            decimal_mark=table.numbers.decimal_mark,
            columns=places,
            steps=gains,
            encoding=table.file.encoding,
        ),
    )
    return raw


def looks_like_samples(path: Path) -> bool:
    """Whether a table in a folder is long and of numbers, unlike positions, events or notes."""
    headings, rows = _split_header(TextTable(path))
    if sum(map(_names_electrode, headings)) >= 3:
        return True
    is_other = {"onset", "x"} & {heading.casefold() for heading in headings}
    return not is_other and len(headings) > 3 and any(islice(rows, LEAST_UNNAMED_ROWS, None))


class SampleTable:
    """What each column of a table holds, counted from 0, and what `copy_numbers` finds in them."""

    def __init__(self, file: TextTable) -> None:
        self.file = file
        self.headings, rows = _split_header(file)
        self.numbers = tables.Numbers(file.path.name)
        self.times = array("d")  # of each sample, or else its first number
        self.events: list[tuple[int, str]] = []  # a sample and a text
        self.lines: list[tuple[int, int]] = []  # a sample and its line, wherever lines are skipped

        # A column is what its first value is.
        width = len(self.headings)
        opening = [(cells + [""] * width)[:width] for _, cells in islice(rows, 2)]
        first = list(opening[0])
        others = [k for k, one in enumerate(self.headings) if one and not _names_electrode(one)]
        # Columns that most rows leave empty, as those of events do.
        self.sparse = waiting = [k for k in others if is_missing(first[k])]
        for cells in chain(opening, (cells for _, cells in rows)):
            for k in waiting:
                first[k] = cells[k] if k < len(cells) else ""
            if not (waiting := [k for k in waiting if is_missing(first[k])]):
                break
        self.text = [
            k
            for k, cell in enumerate(first)
            if not (is_number(cell) or is_missing(cell) or _names_electrode(self.headings[k]))
        ]
        self.clock = next((k for k, one in enumerate(self.headings) if _names_time(one)), None)
        self.clock_is_text = self.clock in self.text and _seconds(first[self.clock]) is not None
        # Where only the first time is spoilt, reading it will name that line.
        if self.clock_is_text or (self.clock in self.text and is_number(opening[-1][self.clock])):
            self.text = [k for k in self.text if k != self.clock]
        elif self.clock in self.text:
            self.clock = None
        if _holds_numbers(opening[-1]):  # an event may lie on the very first sample
            self.sparse = self.sparse + [k for k in self.text if is_missing(opening[-1][k])]
        self.numeric = [
            k
            for k, heading in enumerate(self.headings)
            if k not in (*self.text, self.clock) and (heading or k == 0)
        ]

    def copy_numbers(self, target: Path) -> None:
        """Write the numeric columns as float64 [samples, columns]."""
        values, last_line, width = array("d"), -1, len(self.headings)
        timed = [] if self.clock is None else [self.clock]
        needed = max(set(self.numeric + timed) - set(self.sparse), default=0) + 1
        event_columns = [k for k in self.text if k in self.sparse]
        with target.open("wb") as file:
            for line, cells in _split_header(self.file)[1]:
                if len(cells) < needed or any(cells[width:]):
                    raise self._wrong_width(line, len(cells))
                cells += [""] * (width - len(cells))
                numeric = [cells[k] for k in self.numeric]
                if events := [cells[k] for k in event_columns if not is_missing(cells[k])]:
                    self.events += [(len(self.times), text) for text in events]
                    if all(map(is_missing, numeric)):
                        continue  # a row that holds only an event is no sample
                if line != last_line + 1:
                    self.lines.append((len(self.times), line))
                row, last_line = self.numbers.parse(line, numeric), line
                values.extend(row)
                self.times.append(
                    row[0] if self.clock is None else self._time(line, cells[self.clock])
                )
                if len(values) > BLOCK_SAMPLES:
                    values.tofile(file)
                    del values[:]
            values.tofile(file)

    def _time(self, line: int, cell: str) -> float:
        if not self.clock_is_text:
            return self.numbers.parse(line, [cell])[0]
        if (seconds := _seconds(cell)) is None and not is_missing(cell):
            raise InputError(
                f"Line {line} of {self.file.path.name} has {cell!r:.40} where a time belongs. "
                "Correct it."
            )
        return math.nan if seconds is None else seconds

    def _wrong_width(self, line: int, count: int) -> InputError:
        way_out = (
            "If the file was cut short, copy it again or remove that line."
            if count < len(self.headings)
            else "With decimal commas, separate the columns by semicolons."
        )
        return InputError(
            f"Line {line} of {self.file.path.name} has {count} values for {len(self.headings)} "
            f"names. {way_out}"
        )


def _split_header(file: TextTable) -> tuple[list[str], tables.Rows]:
    """The headings, and the rows from the first numbers on.

    The headings are the fullest row above the numbers. A row of units below them joins them.
    """
    rows, name = file.rows(), file.path.name
    headings: list[str] = []
    for line, cells in rows:
        if _holds_numbers(cells):
            if not headings:
                raise InputError(f"{name} has no row of channel names. Add one at the top.")
            while not headings[-1]:
                headings.pop()
            return headings, chain([(line, cells)], rows)
        units = [cell.strip("()[]") for cell in cells]
        if headings and 2 * sum(bool(volts_in(unit)) for unit in units) >= len(headings):
            pairs = zip(headings, chain(units, repeat("")), strict=False)
            headings = [f"{one} ({unit})" if one and volts_in(unit) else one for one, unit in pairs]
        elif sum(map(bool, cells)) > sum(map(bool, headings)):
            headings = cells
    raise InputError(f"{name} is not a recording: it has no rows of numbers under its names.")


def _holds_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return sum(map(is_number, filled)) > max(len(filled) / 2, 1)


def _name_and_volts(heading: str) -> tuple[str, float | None]:
    """'Fp1 (µV)' is ('Fp1', 1e-6). A heading may run over two lines."""
    heading = heading.replace("\n", " ")
    if (unit := _UNIT_IN_HEADING.search(heading)) and (volts := volts_in(unit[1] or unit[2])):
        return heading[: unit.start()], volts
    return heading, None


def _names_electrode(heading: str) -> bool:
    return is_electrode(_name_and_volts(heading)[0])


def _names_time(heading: str) -> bool:
    return "time" in heading.casefold() or heading.casefold() in ("t", "ts")


class Gaps(NamedTuple):
    after: np.ndarray  # the row before each
    lost: np.ndarray  # in rows, and negative where the clock was set back


def _seconds(cell: str) -> float | None:
    """Of a date with a time, or of a time of day."""
    cell = cell.replace(",", ".")
    if match := _TIME_OF_DAY.fullmatch(cell):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _completed(times: np.ndarray, *, as_text: bool) -> np.ndarray | None:
    """With a time for each row that lacks one, and none starting anew at midnight."""
    (known,) = np.nonzero(np.isfinite(times))
    if len(known) < max(2, len(times) / 2):
        return None
    values = times[known]
    if as_text and values.max() <= _DAY_SECONDS:
        values = np.unwrap(values, period=_DAY_SECONDS)
    if len(known) == len(times):
        return values
    step, rows = np.median(np.diff(values) / np.diff(known)), np.arange(len(times))
    # Each continues from the last time before it, so that a gap stays one step.
    nearest = (np.searchsorted(known, rows, "right") - 1).clip(0)
    return values[nearest] + (rows - known[nearest]) * step


def _find_gaps(times: np.ndarray) -> Gaps:
    """Find the steps after which the times stay late. Their unit need not be known.

    A row's lag is its time less its number times the period. A row that was only stamped late is
    soon caught up with, while after lost rows even the least lag stays higher.
    """
    found: dict[int, float] = {}
    size = min(JITTER_ROWS, len(times) // 4)
    if size > 1:
        blocks = times[: len(times) // size * size].reshape(-1, size)
        # The lower quartile, here and for the jitter, since blocks with a gap are longer.
        period = np.quantile(blocks[:, -1] - blocks[:, 0], 0.25) / (size - 1)
    if size > 1 and period > 0:
        lags, excess = times - np.arange(len(times)) * period, np.diff(times) - period
        set_back = excess < -SET_BACK_PERIODS * period
        jitter = np.quantile(np.ptp(blocks - np.arange(size) * period, axis=1), 0.25)
        least = max(LEAST_GAP_PERIODS * period, 2 * jitter, -2 * excess[~set_back].min(initial=0))
        for row in np.flatnonzero((excess > least) | set_back).tolist():
            ahead = size + math.ceil(2 * max(excess[row], 0) / period)
            shift = lags[row + 1 :][:ahead].min() - lags[max(0, row + 1 - size) : row + 1].min()
            if set_back[row] or shift > max(least, excess[row] / 2):
                found[row] = excess[row] / period
    return Gaps(np.array(list(found), int), np.array(list(found.values())))


def _rate_of(times: np.ndarray | None, gaps: Gaps | None, file_name: str) -> float:
    """From times in seconds or milliseconds. Steps of 1 could as well count samples."""
    steps = np.delete(np.diff(times), gaps.after) if times is not None and gaps else np.zeros(0)
    if steps.sum() > 0 and steps.sum() != len(steps):
        rows_per_unit = len(steps) / steps.sum()
        is_even = np.ptp(steps) * rows_per_unit < EVEN_STEP_TOLERANCE
        for rate in (rows_per_unit, rows_per_unit * 1000):
            usual = USUAL_RATES[np.abs(USUAL_RATES / rate - 1) < USUAL_RATE_TOLERANCE]
            if len(usual):
                return float(usual[0])
            if is_even and RATE_RANGE_HZ[0] <= rate <= RATE_RANGE_HZ[1]:
                return round(float(rate), 2)
    raise InputError(f"{file_name} does not tell its sampling rate. Set sfreq, in Hz.")


CSV = Format(
    name="csv",
    label="CSV",
    suffixes=_SUFFIXES,
    files=provenance.with_repairs_table,
    is_patched=True,
    read=read,
    holds_recording=looks_like_samples,
    takes=("sfreq", "unit"),
)
