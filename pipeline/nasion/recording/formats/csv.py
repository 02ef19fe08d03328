"""A headset's CSV: a row of names, then one row for each sample."""

import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import tables
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.names import listing, site, standard_sites

_VOLTS = {"V": 1.0, "mV": 1e-3, "uV": 1e-6}
_UNIT = re.compile(r"\s*[(\[]([uµμm]?V)[)\]]$")
_RATE = re.compile(
    r"(?:sfreq|sampl\w*[ _]?(?:rate|freq\w*))\s*[=:]\s*(\d+(?:\.\d+)?)(?!\d|,\d| ?k)", re.I
)
_NO_VOLTAGE = re.compile(
    r"index|sample|count|time|epoch|marker|trig|stim|event|status|digital|analog|not.?used|acc|gyro"
    r"|battery|quality",
    re.I,
)
_USUAL_RATES = np.array([100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 1000, 1024, 2048])


def read(source: SourceFile) -> mne.io.RawArray:
    path, options, notes = source.path, source.options, source.notes
    heads, first, rows = _split_header(path)
    clock = next((k for k, head in enumerate(heads) if _is_time(head)), None)
    text = [
        k
        for k, cell in enumerate(first)
        if not (tables.is_number(cell) or tables.is_missing(cell) or _is_electrode(heads[k]))
    ]
    columns = [k for k, head in enumerate(heads) if k not in text and (head or k == 0)]
    data = _read_values(path, rows, columns, len(heads))
    if clock is None and 0 in columns and (np.diff(data[0]) > 0).all():
        clock = 0
    kept = [k for k in columns if k != clock]
    names = [_UNIT.sub("", heads[k]) or "unnamed" for k in kept]
    kinds = ["misc" if _NO_VOLTAGE.search(name) else "eeg" for name in names]
    times = data[columns.index(clock)] if clock in columns else None
    data = data[[columns.index(k) for k in kept]]

    if text:
        notes.append(f"Columns of text are left out: {listing(heads[k] for k in text)}.")
    sfreq, unit = options.sfreq, options.unit
    if sfreq is None:
        stated = _RATE.search(tables.opening_text(path))
        sfreq = float(stated[1]) if stated else _rate_of(times, path.name)
        notes.append(f"The rate is {sfreq:g} Hz, by the file's {'header' if stated else 'times'}.")
    eeg = np.flatnonzero(np.equal(kinds, "eeg"))
    labelled = {k: match[1] for k in eeg if (match := _UNIT.search(heads[kept[k]]))}
    if unit is None and len(labelled) < len(eeg):
        electrodes = [k for k in eeg if _is_electrode(names[k])] or eeg
        size = _unit_of(data[electrodes], sfreq, path.name)
        notes.append(f"The unit is {size}, by the size of the samples.")
    for k in eeg:
        data[k] *= _VOLTS[unit or re.sub("[µμ]", "u", labelled.get(k) or size)]
    return mne.io.RawArray(data, mne.create_info(names, sfreq, kinds))


def looks_like_samples(path: Path) -> bool:
    """Whether a table in a folder is long and of numbers, unlike positions, events or notes."""
    heads, _, rows = _split_header(path)
    others = {"onset", "x"} & {head.casefold() for head in heads}
    named = sum(map(_is_electrode, heads)) >= 3
    return named or (not others and len(heads) > 3 and any(islice(rows, 1000, None)))


def _is_time(head: str) -> bool:
    return "time" in head.casefold() or head.casefold() in ("t", "ts")


def _is_electrode(head: str) -> bool:
    return site(_UNIT.sub("", head)) in standard_sites()


def _split_header(path: Path) -> tuple[list[str], list[str], Iterator[tuple[int, list[str]]]]:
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


def _read_values(
    path: Path, rows: Iterator[tuple[int, list[str]]], columns: list[int], width: int
) -> np.ndarray:
    numbers, values = tables.Numbers(path.name), array("d")
    for line, cells in rows:
        if len(cells) <= columns[-1] or any(cells[width:]):
            way_out = (
                "If the file was cut short, copy it again or remove that line."
                if len(cells) < width
                else "With decimal commas, separate the columns by semicolons."
            )
            raise InputError(
                f"Line {line} of {path.name} has {len(cells)} values for {width} names. {way_out}"
            )
        values.extend(numbers.parse(line, [cells[k] for k in columns]))
    return np.frombuffer(values).reshape(-1, len(columns)).T


def _rate_of(times: np.ndarray | None, name: str) -> float:
    """From times in seconds or milliseconds. Steps of 1 could as well count samples."""
    if times is not None and times[-1] > times[0] and times[-1] - times[0] != len(times) - 1:
        per_unit = (len(times) - 1) / (times[-1] - times[0])
        even = np.ptp(np.diff(times)) * per_unit < 0.01
        for rate in (per_unit, per_unit * 1000):
            usual = _USUAL_RATES[np.abs(_USUAL_RATES / rate - 1) < 0.002]
            if len(usual):
                return float(usual[0])
            if even and 50 <= rate <= 20_000:
                return round(float(rate), 2)
    raise InputError(f"{name} does not tell its sampling rate. Set sfreq, in Hz.")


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
    suffixes=(".csv", ".tsv", ".txt"),
    read=read,
    holds_recording=looks_like_samples,
    states_rate=False,
)
