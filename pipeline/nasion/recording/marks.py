"""The marks on a recording, which say what to rebuild.

They come from the recording's own bad channels and annotations, from the options, from a mask, or
from a table (`marks_table.py`). They end as bad rows, and as spans on rows (see `nasion.spans`).
"""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasion import limits, spans
from nasion.errors import InputError, suggest
from nasion.options import Options, Span
from nasion.recording.names import Index, fold, listing
from nasion.recording.pairs import Wiring
from nasion.recording.quiet import refusing
from nasion.recording.timeline import SampleAnnotation, Timeline

# The arrays of a mask file as upstream ZUNA writes it. Its columns may be tokens at ZUNA's rate.
_MASK_KEYS = ("mask", "ch_names", "sfreq", "num_fine_time_pts", "n_times")
_TOKEN_SAMPLES, _TOKEN_RATE_HZ = 32, 256
# No mask is larger than one of float64, with room for the names.
_MASK_BYTES_PER_SAMPLE, _MASK_SPARE_BYTES = 8, 2**20


#: The kinds that concern all channels at once, and are rejected, not repaired.
STRETCH_KINDS = ("lost", "loud")
#: The kinds whose repair keeps what the marked channels still measure together.
JOINT_KINDS = ("bridged", "reference")


class Fault(NamedTuple):
    """What is wrong with one channel, one electrode or the whole cap, and when.

    Detection finds these, and a table of marks holds them.
    """

    name: str  # of the channel or the electrode; empty for a stretch
    rows: list[int]  # the channels that it is on; none for a stretch
    kind: str
    reason: str
    whole: bool  # it lasts throughout, and its times are the recording's pieces
    times: np.ndarray  # [n, 2]: start and stop, in the channels' own samples
    hertz: tuple[float, float] | None = None  # the band that it spoils, or None for all

    @property
    def spans(self) -> np.ndarray:
        return spans.on_rows(self.rows, self.times)


@dataclass(frozen=True)
class ChannelRows:
    """The working channels by name, and why each other channel is not one."""

    number: dict[str, int]
    passed: dict[str, str]
    index: Index
    wiring: Wiring | None = None

    def find_all(self, name: str, option: str) -> list[int]:
        """As `find`. Among pairs, an electrode stands for all its channels."""
        if self.wiring is None or name in self.number or name in self.passed:
            return [self.find(name, option)]
        if rows := self.wiring.rows_of(name):
            return rows
        passed = Index(self.passed).matches(name)
        if not (passed and fold(passed[0]) == fold(name)):
            hint = suggest(name, self.number) or f" It has {listing(self.number)}."
            raise InputError(f"{option}: there is no channel or electrode {name!r:.80}.{hint}")
        return [self.find(passed[0], option)]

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
    faults: list[Fault]  # of a table: those that say more than which samples to rebuild
    warnings: list[str]


def gather_marks(
    timeline: Timeline,
    as_read: Timeline,
    annotations: Sequence[SampleAnnotation],
    rows: ChannelRows,
    options: Options,
    mask: Path | np.ndarray | None,
    table: Sequence[Fault],
) -> Marks:
    """Merge the marks of the recording itself with those of the options.

    The result counts the samples of `timeline`, which has the working channels' rate. A mask counts
    those of `as_read`, whose rate is higher if the file has a faster signal.
    """
    n_times, bads = timeline.n_times, as_read.inst.info["bads"]
    bad_rows = {rows.number[name] for name in bads if name in rows.number}
    bad_rows.update(*(rows.find_all(name, "bad_channels") for name in options.bad_channels))
    marked, warnings = _place_spans(options.bad_spans, rows, timeline)

    faults = [x for x in table if x.hertz or x.kind in (*JOINT_KINDS, *STRETCH_KINDS)]
    plain = [x for x in table if not x.hertz and x.kind not in (*JOINT_KINDS, *STRETCH_KINDS)]
    bad_rows.update(*(one.rows for one in plain if one.whole))
    marked = np.concatenate([marked, *(one.spans for one in plain if not one.whole)])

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
    return Marks(sorted(bad_rows), marked, spans.merge(rejected)[:, 1:], faults, warnings)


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
            named += [(row, first, last) for row in rows.find_all(channel, "bad_spans")]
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
