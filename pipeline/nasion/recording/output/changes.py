"""Give a recording back with its rebuilt cells, and with marks that say what was done."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion import spans
from nasion.recording import mne_private
from nasion.recording.formats import fif
from nasion.recording.formats.patching.patch import Mark, Patch
from nasion.recording.lazy import Cells, RawRepaired
from nasion.recording.names import listing
from nasion.recording.opening import Recording
from nasion.recording.output import annotating, sidecars
from nasion.recording.output.losses import list_outputs
from nasion.recording.output.repaired import Writable
from nasion.recording.quiet import quiet
from nasion.recording.samples import BLOCK_CELLS
from nasion.recording.timeline import Inst, Timeline
from nasion.summary import Output


@dataclass(frozen=True, eq=False)
class Changes:
    rebuilt: np.ndarray  # spans
    left: np.ndarray  # spans that were marked, and come back as they were
    still_bad: list[int]  # rows that were filled, and stay in bads
    provenance: str
    cells: Cells  # (start, stop) -> the (row, first sample, samples) rebuilt in that range
    annotate: bool = True
    exact: bool = False  # whether a FIF must hold the rebuilt cells unrounded


class Repaired(NamedTuple):
    writable: Writable
    warnings: list[str]
    notes: list[str]
    outputs: list[Output]

    @property
    def inst(self) -> Inst:
        return self.writable.inst


@dataclass(frozen=True)
class _ByChannel:
    """Cells that count the file's channels, and not the working rows."""

    cells: Cells
    columns: list[int]

    def __call__(self, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        for row, first, samples in self.cells(start, stop):
            yield self.columns[row], first, samples


def apply_changes(recording: Recording, changes: Changes) -> Repaired:
    """The output. It is loaded if the input was, and otherwise reads its cells when asked."""
    names, source = recording.names, recording.inst
    original = recording.file.original if recording.file else None
    rebuilt, left = spans.merge(spans.as_spans(changes.rebuilt)), spans.as_spans(changes.left)
    with quiet():
        info = recording.info.copy()
        touched = set(rebuilt[:, 0].tolist())
        whole = _marked_throughout(recording, changes)
        good_now = [names[row] for row in whole if row in touched and row not in changes.still_bad]
        bads = [*info["bads"], *(names[row] for row in [*whole, *changes.still_bad])]
        info["bads"] = [name for name in dict.fromkeys(bads) if name not in good_now]
        warnings, notes = _extend_projectors(info, good_now)

        timeline, edits = Timeline(recording.samples.inst), annotating.Edits([], [])
        if changes.annotate:
            bad_rows = {names.index(name) for name in info["bads"] if name in names}
            edits = annotating.find_edits(timeline, names, rebuilt, left, bad_rows)
            if timeline.overlaps and touched:
                notes.append("The epochs overlap, so no annotation says what was rebuilt in one.")
        columns = [info.ch_names.index(name) for name in names]
        out = _with_cells(recording, info, changes.cells, columns)
        mne_private.put_annotations(out, annotating.edited(timeline, edits))
        out.orig_format = "single" if not changes.exact and fif.is_single(source) else "double"
        lines = [info["description"], changes.provenance, *fif.drop_date(out)]
        out.info["description"] = "\n".join(line for line in lines if line) or None

        patch = None
        if original and not recording.n_added:
            patch = Patch(
                names=source.ch_names,
                n_times=recording.n_times,
                cells=_ByChannel(changes.cells, columns),
                whole={columns[row] for row in touched.intersection(whole)},
                in_part={columns[row] for row in touched.difference(whole)},
                left={columns[row] for row in left[:, 0]},
                measured=[column for row, column in enumerate(columns) if row not in whole],
                added=edits.added,
                removed=[Mark(*one[1:]) for one in edits.removed],
                note=changes.provenance if touched else "",
            )
        repairs = partial(sidecars.repairs_table, timeline, names, rebuilt, left, changes.still_bad)
        writable = Writable(out, original, patch, changes.provenance, repairs)
        return Repaired(writable, warnings, notes, list_outputs(recording, writable))


def _with_cells(recording: Recording, info: mne.Info, cells: Cells, columns: list[int]) -> Inst:
    source, file = recording.inst, recording.file
    if source.preload:
        return _loaded(recording, info, cells, columns)
    if file and file.original:
        by_channel = _ByChannel(cells, columns)
        resampled = file.original.repaired(source, recording.n_times, by_channel, recording.n_added)
        if resampled is not None:
            return RawRepaired(resampled, info)
    return RawRepaired(source, info, cells, columns)


def _marked_throughout(recording: Recording, changes: Changes) -> list[int]:
    """The bad channels, with those that turned out to be."""
    marked = np.concatenate([spans.as_spans(changes.rebuilt), spans.as_spans(changes.left)])
    return sorted({*recording.bad_rows, *spans.throughout(marked, recording.pieces)})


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
