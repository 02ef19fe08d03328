"""Give a recording back with its rebuilt samples, and with marks that say what was done."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion import spans
from nasion.recording import mne_private, provenance, selection
from nasion.recording.formats import fif
from nasion.recording.formats.patching import Patch
from nasion.recording.names import listing
from nasion.recording.opening import Recording
from nasion.recording.output import sidecars
from nasion.recording.output.losses import list_outputs
from nasion.recording.output.repaired import Writable
from nasion.recording.provenance import Mended
from nasion.recording.quiet import quiet
from nasion.recording.samples import RebuiltSamples, lazily_repaired
from nasion.recording.timeline import Inst, SampleAnnotation, Timeline, is_mark
from nasion.summary import Output

UNREPAIRED = "BAD_unrepaired"
_FETCHED_SAMPLES = 4_000_000  # of all channels together, put into a loaded recording at a time


@dataclass(frozen=True, eq=False)
class Changes:
    """All that a repair did, on the recording's working rows."""

    rebuilt: np.ndarray  # spans
    left: np.ndarray  # spans that were marked, and come back as they were
    still_bad: list[int]  # rows that were rebuilt, and stay in bads
    provenance: str
    cells: RebuiltSamples  # gives the rebuilt samples
    annotate: bool = True
    exact: bool = False  # whether a FIF must hold the rebuilt samples unrounded
    mended: Mended = field(default_factory=dict)  # a part of `rebuilt`
    renewed: bool = False  # whether an average reference was, which changes every row
    rejected: Sequence[Sequence[int]] = ()  # the start and stop of stretches to do without


class Repaired(NamedTuple):
    writable: Writable
    warnings: list[str]
    notes: list[str]
    outputs: list[Output]


@dataclass(frozen=True)
class _ByChannel:
    """Gives rebuilt samples by the file's channels, and not by the working rows."""

    cells: RebuiltSamples
    columns: list[int]

    def __call__(self, start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        for row, first, samples in self.cells(start, stop):
            yield self.columns[row], first, samples


def apply_changes(recording: Recording, changes: Changes) -> Repaired:
    """The output. It is loaded if the input was, and otherwise reads its samples when asked."""
    names, source, patcher = recording.names, recording.inst, recording.patcher
    rebuilt, left = spans.merge(spans.as_spans(changes.rebuilt)), spans.as_spans(changes.left)
    touched, mended = set(rebuilt[:, 0].tolist()), changes.mended
    rebuilt = spans.subtract(rebuilt, spans.merge(*mended.values()))
    throughout = spans.throughout(np.concatenate([rebuilt, left]), recording.pieces)
    whole = sorted({*recording.bad_rows, *throughout})
    with quiet():
        info = recording.info.copy()
        good_now = [names[row] for row in whole if row in touched and row not in changes.still_bad]
        bads = [*info["bads"], *(names[row] for row in [*whole, *changes.still_bad])]
        info["bads"] = [name for name in dict.fromkeys(bads) if name not in good_now]
        warnings, notes = _extend_projectors(info, good_now)

        timeline = Timeline(recording.samples.inst)
        added: list[SampleAnnotation] = []
        removed: list[SampleAnnotation] = []
        if changes.annotate and not timeline.overlaps:
            bad_rows = {names.index(name) for name in info["bads"] if name in names}
            added, removed = _annotation_edits(timeline, names, rebuilt, left, mended, bad_rows)
            added += [SampleAnnotation(a, b, provenance.REJECTED, ()) for a, b in changes.rejected]
        elif changes.annotate and touched:  # one epoch's annotation would lie in its neighbours too
            notes.append("The epochs overlap, so no annotation says what was rebuilt in one.")
        columns = [info.ch_names.index(name) for name in names]
        by_channel = _ByChannel(changes.cells, columns)
        out = _with_rebuilt(recording, info, by_channel)
        mne_private.put_annotations(out, _edited_annotations(timeline, added, removed))
        if recording.selected:
            out.pick(recording.selected).set_channel_types(selection.types_of_others(out.info))
        out.orig_format = "single" if not changes.exact and fif.is_single(source) else "double"

        # A conversion leaves behind the file that told of earlier repairs, so a note repeats them.
        earlier = spans.subtract(recording.rebuilt_before, rebuilt)
        note = "\n".join([*_note_of_earlier(recording, earlier), changes.provenance])
        lines = [info["description"], note if patcher else changes.provenance, *fif.drop_date(out)]
        out.info["description"] = "\n".join(line for line in lines if line) or None

        # A converted EDF has no room for the note, and tells of this repair only by annotations.
        patch, untold = None, len(earlier) or (touched and not any(x.channels for x in added))
        needing_table = {".edf", ".bdf"} if untold else set()
        if patcher and recording.keeps_channels:
            patch = Patch(
                names=source.ch_names,
                n_times=recording.n_times,
                rebuilt=by_channel,
                whole={columns[row] for row in touched.intersection(whole)},
                in_part={columns[row] for row in touched.difference(whole)},
                shifted={columns[row] for row in range(len(names)) if changes.renewed},
                left={columns[row] for row in left[:, 0]},
                measured=[column for row, column in enumerate(columns) if row not in whole],
                added=added,
                removed=removed,
                note=changes.provenance if touched else "",
            )
            needing_table -= set(patcher.endings)
            no_room = changes.rejected and not patcher.holds_annotations
            if no_room or not patcher.records(patch) or (len(earlier) and not patcher.holds_note):
                needing_table |= set(patcher.endings)
        table = partial(
            sidecars.repairs_table,
            timeline,
            names,
            rebuilt,
            left,
            changes.still_bad,
            mended,
            changes.rejected,
            earlier,
        )
        writable = Writable(out, patcher, patch, note, table, needing_table)
        return Repaired(writable, warnings, notes, list_outputs(recording, writable, left))


def _note_of_earlier(recording: Recording, earlier: np.ndarray) -> list[str]:
    whole, size = spans.throughout(earlier, recording.pieces), (recording.sfreq, recording.n_times)
    facts = {"rebuilt": provenance.describe_rebuilt(recording.names, whole, earlier, *size)}
    return [provenance.note(facts)] if len(earlier) else []


def _with_rebuilt(recording: Recording, info: mne.Info, rebuilt: RebuiltSamples) -> Inst:
    """The recording under another header, whose channels are the rows of `rebuilt`."""
    source, n_times, n_added = recording.inst, recording.n_times, recording.n_added
    if not source.preload:
        patcher = recording.patcher
        resampled = patcher.repaired(source, n_times, rebuilt, n_added) if patcher else None
        if resampled is not None:
            return lazily_repaired(resampled, info)
        return lazily_repaired(source, info, rebuilt)
    recorded = mne_private.loaded_samples(source)
    data = np.concatenate(
        [recorded, np.zeros((*recorded.shape[:-2], n_added, recorded.shape[-1]))], -2
    )
    step = _FETCHED_SAMPLES // len(recording.names) + 1
    for start in range(0, n_times, step):
        for column, first, samples in rebuilt(start, min(start + step, n_times)):
            channel = data[..., column, :]
            # An epoch's samples follow the last one's, as the flat order has them.
            (channel if channel.ndim == 1 else channel.flat)[first : first + len(samples)] = samples
    return mne_private.with_samples(source, info, data)


def _extend_projectors(info: mne.Info, good_now: list[str]) -> tuple[list[str], list[str]]:
    """Let an inactive average reference take in the rebuilt channels. Returns warnings, notes."""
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


def _annotation_edits(
    timeline: Timeline,
    names: list[str],
    rebuilt: np.ndarray,
    left: np.ndarray,
    mended: Mended,
    bad_rows: Collection[int],
) -> tuple[list[SampleAnnotation], list[SampleAnnotation]]:
    """The annotations to add, and those to remove.

    A BAD annotation goes if any of it was rebuilt, and what remains of it is added again.
    `rebuilt` and `left` are spans on the rows of `names`, and `bad_rows` stay in `bads`.
    """
    row_of = {name: row for row, name in enumerate(names)}
    bad = [one for one in timeline.annotated(is_mark) if one.channels and one.is_bad]
    # One span for each working channel of each, and the index of its annotation.
    pairs = [
        (k, row_of[name]) for k, one in enumerate(bad) for name in one.channels if name in row_of
    ]
    pairs.sort()
    marked = spans.as_spans((row, bad[k].start, bad[k].stop) for k, row in pairs)
    # With the rows laid end to end, bisection finds the rebuilt spans that overlap each.
    lines = [one[:, :1] * timeline.n_times + one[:, 1:] for one in (marked, rebuilt)]
    firsts = np.searchsorted(lines[1][:, 1], lines[0][:, 0], "right").tolist()
    lasts = np.searchsorted(lines[1][:, 0], lines[0][:, 1]).tolist()
    overlapping = [
        rebuilt[first:last, 1:].tolist() for first, last in zip(firsts, lasts, strict=True)
    ]
    replaced = {
        bad[k].number
        for (k, _), parts in zip(pairs, overlapping, strict=True)
        if parts and bad[k].start < bad[k].stop
    }
    removed = [one for one in bad if one.number in replaced]

    channels: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for (k, row), parts in zip(pairs, overlapping, strict=True):
        if (one := bad[k]).number in replaced:
            edges = [one.start, *(edge for part in parts for edge in part), one.stop]
            for start, stop in zip(edges[::2], edges[1::2], strict=True):
                if start < stop:
                    channels[start, stop, one.description].append(names[row])
    for one in removed:
        if others := [name for name in one.channels if name not in row_of]:
            channels[one.start, one.stop, one.description] += others
    left = spans.subtract(left, marked)
    untouched = set(bad_rows) - set(rebuilt[:, 0].tolist())  # `bads` says it all for these
    left = left[~np.isin(left[:, 0], list(untouched))]
    groups = {UNREPAIRED: left, provenance.RECONSTRUCTED: rebuilt}
    groups |= {
        provenance.with_band(provenance.RECONSTRUCTED, band): mended[band] for band in mended
    }
    for description, group in groups.items():
        for row, start, stop in group.tolist():
            channels[start, stop, description].append(names[row])
    added = [SampleAnnotation(*key, tuple(dict.fromkeys(own))) for key, own in channels.items()]
    return added, removed


def _edited_annotations(
    timeline: Timeline, added: list[SampleAnnotation], removed: list[SampleAnnotation]
) -> mne.Annotations | None:
    annotations = mne_private.copy_annotations(timeline.inst.annotations)
    if removed:
        annotations.delete(sorted({one.number for one in removed}))
    entries = [
        (onset, duration, one.description, one.channels)
        for one in added
        for onset, duration in timeline.in_seconds(one.start, one.stop)
    ]
    if not entries:
        return annotations
    annotations = mne.Annotations([], [], []) if annotations is None else annotations
    return annotations.append(*map(list, zip(*entries, strict=True)))
