"""Give a recording back with its rebuilt cells, and with marks that say what was done."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion import spans
from nasion.recording import mne_private
from nasion.recording.formats import fif
from nasion.recording.lazy import Cells, RawRepaired
from nasion.recording.names import listing
from nasion.recording.opening import Recording
from nasion.recording.quiet import quiet
from nasion.recording.samples import BLOCK_CELLS
from nasion.recording.timeline import Inst, Timeline

RECONSTRUCTED = "~reconstructed"
UNREPAIRED = "BAD_unrepaired"


@dataclass(frozen=True, eq=False)
class Changes:
    rebuilt: np.ndarray  # spans
    left: np.ndarray  # spans that were marked, and come back as they were
    still_bad: list[int]  # rows that were filled, and stay in bads
    provenance: str
    cells: Cells  # (start, stop) -> the (row, first sample, samples) rebuilt in that range


class Repaired(NamedTuple):
    inst: Inst
    warnings: list[str]
    notes: list[str]


def apply_changes(recording: Recording, changes: Changes) -> Repaired:
    """The output. It is loaded if the input was, and otherwise reads its cells when asked."""
    names, source = recording.names, recording.inst
    with quiet():
        info = recording.info.copy()
        touched = set(spans.as_spans(changes.rebuilt)[:, 0].tolist())
        whole = _marked_throughout(recording, changes)
        good_now = [names[row] for row in whole if row in touched and row not in changes.still_bad]
        bads = [*info["bads"], *(names[row] for row in [*whole, *changes.still_bad])]
        info["bads"] = [name for name in dict.fromkeys(bads) if name not in good_now]
        warnings, notes = _extend_projectors(info, good_now)
        annotations = _annotations(
            recording, changes, {names.index(n) for n in info["bads"] if n in names}
        )
        lines = [info["description"], changes.provenance]

        columns = [info.ch_names.index(name) for name in names]
        if source.preload:
            out = _loaded(recording, info, changes.cells, columns)
        else:
            out = RawRepaired(source, info, changes.cells, columns)
        mne_private.put_annotations(out, annotations)
        out.orig_format = "single" if fif.is_single(source) else "double"
        if not fif.holds_date(info):
            lines.append(f"Measurement date, which FIF cannot hold: {info['meas_date']}")
            out.set_meas_date(None)
        out.info["description"] = "\n".join(line for line in lines if line) or None
    return Repaired(out, warnings, notes)


def _marked_throughout(recording: Recording, changes: Changes) -> list[int]:
    """The bad channels, with those that turned out to be."""
    marked = np.concatenate([spans.as_spans(changes.rebuilt), spans.as_spans(changes.left)])
    rows = np.unique(marked[:, 0])
    partly = spans.subtract(spans.on_rows(rows, recording.pieces), marked)[:, 0]
    return sorted({*recording.bad_rows, *np.setdiff1d(rows, partly).tolist()})


def _loaded(recording: Recording, info: mne.Info, cells: Cells, columns: list[int]) -> Inst:
    recorded = mne_private.loaded_samples(recording.inst)
    added = np.zeros((*recorded.shape[:-2], recording.n_added, recorded.shape[-1]))
    data = np.concatenate([recorded, added], axis=-2)
    step = 8 * BLOCK_CELLS // len(columns) + 1
    for start in range(0, recording.n_times, step):
        for row, first, samples in cells(start, min(start + step, recording.n_times)):
            channel = data[..., columns[row], :]
            # An epoch's samples follow the last one's, as the flat order has them.
            (channel if channel.ndim == 1 else channel.flat)[first : first + len(samples)] = samples
    return mne_private.with_samples(recording.inst, info, data)


def _extend_projectors(info: mne.Info, good_now: list[str]) -> tuple[list[str], list[str]]:
    warnings, notes = [], []
    eeg = {info.ch_names[pick] for pick in mne.pick_types(info, eeg=True, exclude=())}
    for projector in info["projs"]:
        data = projector["data"]
        missing = [name for name in good_now if name not in data["col_names"]]
        if not missing or eeg.isdisjoint(data["col_names"]):
            continue
        average = projector["kind"] == FIFF.FIFFV_PROJ_ITEM_EEG_AVREF
        if average and not projector["active"]:
            covered = {*data["col_names"], *missing}
            data["col_names"] = [name for name in info.ch_names if name in covered]
            data["ncol"] = count = len(data["col_names"])
            data["data"] = np.full((1, count), count**-0.5)
            notes.append(f"The average-reference projector was extended to {listing(missing)}.")
        else:
            warnings.append(
                f"The projector {projector['desc']!r} leaves out {listing(missing)}, now rebuilt. "
                "Compute it again."
            )
    return warnings, notes


def _annotations(
    recording: Recording, changes: Changes, bad_rows: set[int]
) -> mne.Annotations | None:
    timeline, original = Timeline(recording.inst), recording.inst.annotations
    rebuilt = spans.merge(spans.as_spans(changes.rebuilt))
    row_of = {name: row for row, name in enumerate(recording.names)}
    bad = [one for one in timeline.annotated() if one.is_bad and one.channels]
    new: dict[tuple[int, int, str], list[str]] = defaultdict(list)

    def mark(cells: np.ndarray, description: str) -> None:
        for row, start, stop in cells.tolist():
            new[start, stop, description].append(recording.names[row])

    extents = [
        spans.as_spans([(row_of[n], one.start, one.stop) for n in one.channels if n in row_of])
        for one in bad
    ]
    unrepaired = [spans.subtract(extent, _near(rebuilt, extent)) for extent in extents]
    replaced = {
        one.number
        for one, extent, rest in zip(bad, extents, unrepaired, strict=True)
        if not np.array_equal(spans.merge(extent), rest)
    }
    for one, rest in zip(bad, unrepaired, strict=True):
        if one.number in replaced:
            mark(rest, one.description)
            if others := [name for name in one.channels if name not in row_of]:
                new[one.start, one.stop, one.description] += others
    left = spans.subtract(spans.as_spans(changes.left), spans.merge(*extents))
    untouched = bad_rows - set(rebuilt[:, 0].tolist())  # `bads` says it all for these
    mark(left[~np.isin(left[:, 0], list(untouched))], UNREPAIRED)
    mark(rebuilt, RECONSTRUCTED)
    if not new:
        return deepcopy(original)

    annotations = mne.Annotations([], [], []) if original is None else original.copy()
    annotations.delete(sorted(replaced))
    entries = [
        (onset, duration, description, tuple(dict.fromkeys(channels)))
        for (start, stop, description), channels in new.items()
        for onset, duration in timeline.in_seconds(start, stop)
    ]
    return annotations.append(*map(list, zip(*entries, strict=True)))


def _near(merged: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """The merged spans that may touch `extent`, found by bisection: there can be very many."""
    found = [merged[:0]]
    for row, start, stop in extent:
        own = merged[bisect_left(merged[:, 0], row) : bisect_right(merged[:, 0], row)]
        found.append(own[bisect_right(own[:, 2], start) : bisect_left(own[:, 1], stop)])
    return np.concatenate(found)
