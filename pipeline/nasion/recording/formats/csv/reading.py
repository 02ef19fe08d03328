"""Read a table of samples, and keep what it takes to write that table back."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private, tables
from nasion.recording.formats.copies import COPIES, Copies
from nasion.recording.formats.csv import times
from nasion.recording.formats.csv.rows import UNIT, Table, is_electrode, split_header
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.patching.patch import Original, Patch
from nasion.recording.formats.patching.text import Layout, copy_lines
from nasion.recording.names import listing
from nasion.recording.samples import BLOCK_CELLS
from nasion.recording.timeline import mark_gaps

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
    stamps = times.completed(np.frombuffer(table.times), as_text=table.clock_is_text)
    columns = np.arange(len(table.numeric))
    if table.clock is None:
        rises = table.numeric[0] == 0 and stamps is not None and (np.diff(stamps) > 0).all()
        stamps, columns = (stamps, columns[1:]) if rises else (None, columns)
    heads = [table.heads[table.numeric[k]] for k in columns]
    names = [UNIT.sub("", head) or "unnamed" for head in heads]
    kinds = ["misc" if _NO_VOLTAGE.search(name) else "eeg" for name in names]

    if left_out := [table.heads[k] for k in table.text if k not in table.sparse]:
        notes.append(f"Columns of text are not channels: {listing(left_out)}.")
    sfreq, gaps = options.sfreq, None if stamps is None else times.find_gaps(stamps)
    if sfreq is None:
        stated = _RATE.search(tables.opening_text(path))
        sfreq = float(stated[1]) if stated else times.rate_of(stamps, gaps, path.name)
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
