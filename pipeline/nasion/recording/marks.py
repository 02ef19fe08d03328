"""The marks on a recording, which say what to rebuild.

They come from the recording's own bad channels and annotations, from the options, from a mask, or
from a study's table of marks. All end as bad rows, and as spans on rows (see `nasion.spans`).
"""

import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasion import limits, spans
from nasion.errors import InputError
from nasion.options import Options, Span
from nasion.recording import tables
from nasion.recording.names import Index, listing
from nasion.recording.quiet import refusing
from nasion.recording.timeline import SampleAnnotation, Timeline

MARK_COLUMNS = ("recording", "channel", "epoch", "start", "stop", "kind", "repair", "reason")
_NEEDED_COLUMNS = ("recording", "channel", "repair")
_TIME_COLUMNS = ("epoch", "start", "stop")
_ANSWERS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}

# The arrays of a mask file as upstream ZUNA writes it. Its columns may be tokens at ZUNA's rate.
_MASK_KEYS = ("mask", "ch_names", "sfreq", "num_fine_time_pts", "n_times")
_TOKEN_SAMPLES, _TOKEN_RATE_HZ = 32, 256
# No mask is larger than one of float64, with room for the names.
_MASK_BYTES_PER_SAMPLE, _MASK_SPARE_BYTES = 8, 2**20


@dataclass(frozen=True)
class ChannelRows:
    """The working channels by name, and why each other channel is not one."""

    number: dict[str, int]
    passed: dict[str, str]
    index: Index

    def find(self, name: str, option: str) -> int:
        found = self.index.find(name, option)
        if found in self.passed:
            reason = self.passed[found]
            way_out = "Place it with montage, or leave" if "position" in reason else "Leave"
            raise InputError(
                f"{option}: {found} {reason}, so it cannot be rebuilt. {way_out} it out."
            )
        return self.number[found]

    def cannot_rebuild(self, marked: list[str], where: str) -> list[str]:
        """A warning for each reason why channels that the file marks stay as they are."""
        by_reason: dict[str, list[str]] = {}
        for name in dict.fromkeys(marked):
            if name in self.passed:
                by_reason.setdefault(self.passed[name], []).append(name)
        return [
            f"{listing(names)}: marked in {where} but not rebuilt, because "
            f"{'it' if len(names) == 1 else 'each'} {reason}. The mark stays."
            for reason, names in by_reason.items()
        ]


class Marks(NamedTuple):
    bad_rows: list[int]  # marked throughout
    spans: np.ndarray  # [n, 3]: row, start and stop, merged
    rejected: np.ndarray  # [n, 2]: start and stop of BAD annotations that name no channel
    warnings: list[str]


def gather_marks(
    timeline: Timeline,
    as_read: Timeline,
    annotations: Sequence[SampleAnnotation],
    rows: ChannelRows,
    options: Options,
    mask: Path | np.ndarray | None,
) -> Marks:
    """Merge the marks of the recording itself with those of the options.

    The result counts the samples of `timeline`, which has the working channels' rate. A mask counts
    those of `as_read`, whose rate is higher if the file has a faster signal.
    """
    n_times, bads = timeline.n_times, as_read.inst.info["bads"]
    bad_rows = {rows.number[name] for name in bads if name in rows.number}
    bad_rows |= {rows.find(name, "bad_channels") for name in options.bad_channels}
    marked, warnings = _place_spans(options.bad_spans, rows, timeline)

    if mask is not None:
        masked, names = _read_mask(mask, rows, as_read)
        masked = spans.rescale(masked, as_read.n_times, n_times)
        throughout = masked[:, 2] - masked[:, 1] == n_times
        bad_rows |= set(masked[throughout, 0].tolist())
        marked = np.concatenate([marked, masked[~throughout]])
        warnings += rows.cannot_rebuild(names, "the mask")

    bad = [one for one in annotations if one.is_bad]
    named = [(name, one.start, one.stop) for one in bad for name in one.channels]
    annotated = [(rows.number[name], *edges) for name, *edges in named if name in rows.number]
    rejected = spans.as_spans((0, one.start, one.stop) for one in bad if not one.channels)
    warnings += rows.cannot_rebuild(bads, "the file's bads")
    warnings += rows.cannot_rebuild([name for name, _, _ in named], "an annotation")
    marked = spans.merge(marked, spans.as_spans(annotated))
    return Marks(sorted(bad_rows), marked, spans.merge(rejected)[:, 1:], warnings)


def _place_spans(
    given: list[Span], rows: ChannelRows, timeline: Timeline
) -> tuple[np.ndarray, list[str]]:
    """The option `bad_spans` as spans, and a warning about any that run past the end."""
    sfreq, n_times = timeline.sfreq, timeline.n_times
    duration = n_times / sfreq
    named, everywhere, overlong = [], [], []
    for start, stop, channel in given:
        if start >= duration:
            raise InputError(
                f"bad_spans: {start:g}-{stop:g} lies outside the recording, which lasts "
                f"{duration:g} s. Give seconds from its first sample."
            )
        if stop > duration + 1 / sfreq:
            overlong.append(f"{start:g}-{stop:g}")
        first = min(round(start * sfreq), n_times - 1)
        last = max(round(min(stop, duration) * sfreq), first + 1)
        if channel is None:
            everywhere.append((0, first, last))
        else:
            named.append((rows.find(channel, "bad_spans"), first, last))
    stretches = spans.merge(spans.as_spans(everywhere))[:, 1:]
    limits.require_spans(len(stretches) * len(rows.number))
    on_all = spans.on_rows(rows.number.values(), stretches)
    warning = f"bad_spans: {listing(overlong)} cut at the recording's end, {duration:g} s."
    return np.concatenate([spans.as_spans(named), on_all]), [warning] if overlong else []


# Masks: arrays of booleans, given as they are or in a .npz, and upstream ZUNA's files


def _read_mask(
    mask: Path | np.ndarray, rows: ChannelRows, timeline: Timeline
) -> tuple[np.ndarray, list[str]]:
    """The marked samples as merged spans, and the names of all channels that have any."""
    sfreq, n_times = timeline.sfreq, timeline.n_times
    name = mask.name if isinstance(mask, Path) else "mask"
    way_out = "Save plain arrays: mask as booleans, and ch_names, if any, as strings."
    with refusing(f"{name} cannot be read as a mask", way_out):
        columns = max(n_times, n_times * _TOKEN_RATE_HZ / sfreq) + _TOKEN_SAMPLES
        most_bytes = _MASK_BYTES_PER_SAMPLE * columns * len(rows.index.names) + _MASK_SPARE_BYTES
        arrays = _load_mask(mask, most_bytes) if isinstance(mask, Path) else {"mask": mask}
        flags = arrays["mask"]
        if flags.ndim != 2 or not (flags.dtype == bool or np.isin(flags, (0, 1)).all()):
            raise ValueError(f"mask is {flags.dtype} {list(flags.shape)}")
        if "ch_names" in arrays:
            names = arrays["ch_names"].astype(str).tolist()
            if len(flags) != len(names):
                raise ValueError(f"mask is {list(flags.shape)} for {len(names)} names")
            step = _samples_per_column(arrays, name, sfreq, n_times)
        else:
            names, (flags, step) = timeline.inst.ch_names, _flags_by_channel(flags, name, timeline)
    found, marked, n_spans = [], [], 0
    for given, line in zip(names, flags.astype(bool, copy=False), strict=True):
        if line.any():
            marked.append(channel := rows.index.find(given, name))
            if channel in rows.number:
                is_edge = np.diff(line, prepend=False, append=False)
                limits.require_spans(n_spans := n_spans + int(np.count_nonzero(is_edge)) // 2)
                edges = np.flatnonzero(is_edge)
                bounds = np.where(edges == len(line), n_times, np.round(edges * step))
                found.append(
                    spans.on_rows([rows.number[channel]], bounds.clip(0, n_times).reshape(-1, 2))
                )
    return spans.merge(*found), marked


def _flags_by_channel(flags: np.ndarray, name: str, timeline: Timeline) -> tuple[np.ndarray, float]:
    """Return a row for each of the recording's channels, and the samples in a column."""
    size, length = len(timeline.inst.ch_names), timeline.epoch_length
    wanted = (timeline.n_times // length, size) if length else (size, timeline.n_times)
    if flags.shape != wanted:
        layout = "epoch by channel" if length else "channel by sample"
        hint = "Transpose it" if flags.shape == wanted[::-1] else "Count channels of every type"
        raise InputError(
            f"{name} is {list(flags.shape)}, and this recording needs {list(wanted)}, {layout}. "
            f"{hint}."
        )
    return (flags.T, length) if length else (flags, 1)


def _load_mask(path: Path, most_bytes: float) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise ValueError("it is larger than any mask of this recording")
    with np.load(path, allow_pickle=False) as file:
        # An array that is alone in its file may have any name: np.savez calls it arr_0.
        alone = len(file.files) == 1 and file.files[0] not in _MASK_KEYS
        keys = {"mask": file.files[0]} if alone else {key: key for key in _MASK_KEYS if key in file}
        if "mask" not in keys:
            raise ValueError("it has no mask")
        try:
            return {key: file[stored] for key, stored in keys.items()}
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise ValueError("it holds a pickled object, which could run code") from None


def _samples_per_column(
    arrays: dict[str, np.ndarray], name: str, sfreq: float, n_times: int
) -> float:
    """A column is a token or a sample, at the recording's rate or at the model's."""
    width = arrays["mask"].shape[1]
    stated = [float(arrays["sfreq"].item())] if "sfreq" in arrays else [sfreq, _TOKEN_RATE_HZ]
    per_token = (
        int(arrays["num_fine_time_pts"].item()) if "num_fine_time_pts" in arrays else _TOKEN_SAMPLES
    )
    for rate in stated:
        own_rate = np.isclose(rate, sfreq, rtol=1e-6)
        ratio = 1.0 if own_rate else sfreq / rate
        length = round(n_times / ratio)
        if abs(arrays.get("n_times", length) - length) <= (0 if own_rate else 1):
            for samples in (1, per_token):
                if width == -(-length // samples):
                    return samples * ratio
    raise InputError(
        f"{name} was made for another recording: its {width} columns do not fit {n_times} samples "
        f"at {sfreq:g} Hz. It needs one column for each sample, or for each {per_token}."
    )


# A study's table of marks, as `nasion detect` writes it and a spreadsheet saves it


class Mark(NamedTuple):
    """A row of the table. Times are seconds from the first sample, with epochs end to end."""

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
    header, marks = _table_header(rows, path.name), []
    for line, cells in rows:
        where = f"Line {line} of {path.name}"
        row = dict.fromkeys(MARK_COLUMNS, "") | dict(zip(header, cells, strict=False))
        for column in _NEEDED_COLUMNS:
            if not row[column]:
                raise InputError(f"{where} has nothing under {column}. Fill it, or delete the row.")
        if (repair := _ANSWERS.get(row["repair"].casefold())) is None:
            raise InputError(f"{where} has {row['repair']!r:.40} under repair. Write yes or no.")
        epoch, start, stop = numbers.parse(line, [row[column] for column in _TIME_COLUMNS])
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
        recording, channel = (row[column].removeprefix("'") for column in _NEEDED_COLUMNS[:2])
        marks.append(Mark(where, recording, channel, number, None if untimed else times, repair))
    return marks


def _table_header(rows: Iterator[tuple[int, list[str]]], name: str) -> list[str]:
    """Skip any title. A column of times may be left out, but a misspelt one must not seem so."""
    for line, cells in rows:
        header = [cell.casefold() for cell in cells]
        if len(set(header) & set(MARK_COLUMNS)) < 2:
            continue
        others = set(header) - {*MARK_COLUMNS, ""}
        wanted = (*_NEEDED_COLUMNS, *_TIME_COLUMNS) if others else _NEEDED_COLUMNS
        if missing := [column for column in wanted if column not in header]:
            raise InputError(f"Line {line} of {name} has no column {listing(missing)}. Add it.")
        if twice := [column for column in MARK_COLUMNS if header.count(column) > 1]:
            raise InputError(f"Line {line} of {name} has {listing(twice)} twice. Keep one.")
        return header
    raise InputError(f"{name} is no table of marks: no line names {', '.join(MARK_COLUMNS)}.")


def place_marks(
    marks: list[Mark], rows: ChannelRows, timeline: Timeline
) -> tuple[list[str], list[Span]]:
    """Check one recording's rows, and return those to repair as `bad_channels` and `bad_spans`."""
    index, channels, stretches = Index(timeline.inst.ch_names), [], []
    for mark in marks:
        channel, times = index.find(mark.channel, mark.where), _row_seconds(mark, timeline)
        if mark.repair:
            rows.find(channel, mark.where)
            if times:
                stretches.append(Span(*times, channel))
            else:
                channels.append(channel)
    return channels, stretches


def _row_seconds(mark: Mark, timeline: Timeline) -> tuple[float, float] | None:
    """The start and stop that a row marks, or None for the whole channel."""
    first, last, length = 0, timeline.n_times, timeline.epoch_length
    if mark.epoch is not None:
        if length is None or mark.epoch >= last // length:
            has = f"epochs 0 to {last // length - 1}" if length else "none"
            raise InputError(f"{mark.where} has epoch {mark.epoch}, and the recording has {has}.")
        first, last = mark.epoch * length, (mark.epoch + 1) * length
    low, high, slack = first / timeline.sfreq, last / timeline.sfreq, 1 / timeline.sfreq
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
