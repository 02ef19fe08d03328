"""Open a recording: its working channels, their positions and the marks on them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mne
import numpy as np

from nasion import limits, spans
from nasion.errors import InputError
from nasion.options import FILE_OPTIONS, GivenMarks, GivenMask, Options
from nasion.recording import marks, marks_table, provenance, selection
from nasion.recording.formats import fif
from nasion.recording.formats.format import SourceFile
from nasion.recording.formats.patching import FilePatcher
from nasion.recording.formats.table import format_of
from nasion.recording.names import Index, listing
from nasion.recording.pairs import Wiring, wire
from nasion.recording.positions import MIN_GOOD, add_electrodes, find_layout, require_one_head
from nasion.recording.quiet import refusing
from nasion.recording.samples import Samples
from nasion.recording.sources import OpenedSource, read_source, recording_files
from nasion.recording.timeline import Inst, Timeline, is_mark
from nasion.wording import Clock

N_PROBES, PROBE_SAMPLES = 8, 512  # the stretches in which runs of NaN are first looked for
SCAN_SAMPLES = 2_000_000  # of all channels together, read at once while they are counted
#: The unit and the reference are checked on so many samples, from the start of the longest piece.
CHECKED_SAMPLES = 256
#: A standard deviation outside these, in volts, is a wrong unit. The first is below any amplifier's
#: noise. The second is thousands of times any EEG's, and below that of microvolts taken for volts.
MIN_SWING_V, MAX_SWING_V = 1e-9, 0.5
#: Channels sum to zero within this share of their standard deviation: loose enough for 16 bits.
ZERO_SUM_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Recording:
    """An opened recording, whose samples are read when they are asked for.

    A row is one working channel: first the scalp EEG that has positions, then the added electrodes.
    Times count samples from the first, with epochs laid end to end.
    """

    inst: Inst  # as read
    file: SourceFile | None  # what it was read from, if nasion read it
    info: mne.Info  # its header, with the positions in use and the added electrodes
    names: list[str]
    positions: np.ndarray  # [rows, 3], metres, head frame
    wiring: Wiring | None  # unless all channels share one reference
    averaged: list[int]  # the rows that sum to zero, if the reference is their average
    selected: list[str] | None  # the output's channels, if the option `channels` chose them
    origin: np.ndarray  # the head's centre
    sfreq: float  # at which the working channels are stored: `inst` may have a faster signal
    n_times: int
    epoch_length: int | None  # samples, if it is in epochs, which are laid end to end
    n_added: int
    pieces: list[tuple[int, int]]  # the start and stop of each stretch between two boundaries
    bad_rows: list[int]  # marked throughout, as all added rows are
    spans: np.ndarray  # [n, 3]: the marked ones
    rejected: np.ndarray  # [n, 2]: start and stop of BAD annotations that name no channel
    table: list[marks_table.Mark]  # its rows of the option `marks`, also those that say no
    faults: list[marks.Fault]  # the marks that say more than which samples to rebuild
    rebuilt_before: np.ndarray  # [n, 3]: the spans that an earlier repair made
    annotations: list[tuple[float, float, str]]  # start and stop in seconds, and the text
    passed: dict[str, str]  # a reason reads on from the name: "X1" "has no position"
    warnings: list[str]
    notes: list[str]
    samples: Samples
    _rows: marks.ChannelRows
    _upload: Path | None

    @property
    def patcher(self) -> FilePatcher | None:
        return self.file.patcher if self.file else None

    @property
    def clock(self) -> Clock:
        tmin = float(self.inst.times[0]) if self.epoch_length else None
        return Clock(self.sfreq, self.epoch_length, tmin)

    @property
    def output_rows(self) -> list[int]:
        """The rows that the output holds, in its order. The others only feed the repair."""
        rows = {name: row for row, name in enumerate(self.names)}
        return [rows[name] for name in self.selected or self.names if name in rows]

    @property
    def keeps_channels(self) -> bool:
        """Whether the output has the input's channels, as a patched file must."""
        return not self.n_added and self.selected is None

    def place(self, table: list[marks_table.Mark]) -> list[marks.Fault]:
        """Return the rows of a table of marks that say yes, or refuse any that does not fit."""
        return marks_table.place_marks(table, self._rows, Timeline(self.samples.inst), self.pieces)

    def rows(self, name: str, option: str) -> list[int]:
        """Return the rows that a mark of this name is on: an electrode may have several."""
        return self._rows.find_all(name, option)

    def row(self, name: str, option: str = "Channel") -> int:
        return self._rows.find(name, option)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Volts as recorded, in a new float64 [rows, stop - start] array. Added rows are NaN."""
        return self.samples.read(start, stop)

    def describe_options(self, options: Options) -> dict[str, Any]:
        """The options as an output or a report may show them: a digest stands for each file."""
        described = options.model_dump(mode="json")
        for name in FILE_OPTIONS:
            may_be_recording = name == "calibration"
            if path := _option_file(described.get(name), self._upload, or_folder=may_be_recording):
                files = recording_files(path) if may_be_recording and format_of(path) else [path]
                described[name] = provenance.digest(files)
        return described

    def require_few_spans(self, *, thorough: bool = False) -> None:
        """Count the runs of NaN toward the limit on spans, which no header can show.

        Unless `thorough`, all samples are read only if a few probes meet such a run.
        """
        starts = np.linspace(0, self.n_times, N_PROBES, endpoint=False, dtype=int).tolist()
        if not thorough and not any(self._count_spans(x, x + PROBE_SAMPLES) for x in starts):
            return
        count, step = 0, SCAN_SAMPLES // len(self.names) + 1
        for start in range(0, self.n_times, step):
            count += self._count_spans(start, start + step, self.spans)
            limits.require_spans(count)

    def _count_spans(self, start: int, stop: int, marked: np.ndarray | None = None) -> int:
        """How many runs of samples that are not finite, or are `marked`, begin in start:stop."""
        first, stop = max(start - 1, 0), min(stop, self.n_times)
        missing = ~np.isfinite(self.read(first, stop))
        if marked is not None:
            within = spans.shift(spans.clip(marked, first, stop), -first)
            missing |= spans.to_mask(within, missing.shape)
        missing[self.bad_rows] = False
        at_the_very_start = missing[:, 0].sum() if start == 0 and marked is not None else 0
        return int(np.count_nonzero(missing[:, 1:] & ~missing[:, :-1]) + at_the_very_start)


def open_recording(
    source: str | os.PathLike[str] | Inst | OpenedSource,
    options: Options,
    upload: Path | None = None,
    *,
    require_good: bool = True,
) -> Recording:
    """Read a header and check the options against it.

    `upload` is the stored folder that holds `source` and the files that the options name.
    """
    inst, file = read_source(source, options, upload)
    _require_within_limits(inst)
    with refusing("The recording's header makes no sense", "Export the recording again."):
        recording, renamed = _describe(inst, file, options, upload)
        if require_good:
            _require_good_channels(recording)
        if file and file.settle_unit:
            note = file.settle_unit(recording.samples, recording.bad_rows, recording.spans)
            recording.notes.append(note)
        _check_samples(recording)
        return _renamed(recording, renamed) if renamed else recording


def _renamed(recording: Recording, names: dict[str, str]) -> Recording:
    """Last of all, since the options and the file's own marks know the names as recorded."""
    inst, stored = selection.with_names(recording.inst, names), recording.samples.inst
    stored = inst if stored is recording.inst else selection.with_names(stored, names)
    return replace(
        recording,
        inst=inst,
        info=selection.header_with_names(recording.info, names),
        names=[names.get(name, name) for name in recording.names],
        passed={names.get(name, name): why for name, why in recording.passed.items()},
        samples=replace(recording.samples, inst=stored),
    )


def _require_within_limits(inst: Inst) -> None:
    """By the header alone, before anything is allocated for what it promises."""
    n_times = len(inst) * len(inst.times) if isinstance(inst, mne.BaseEpochs) else inst.n_times
    limits.require_duration(n_times / inst.info["sfreq"])
    limits.require_rate(inst.info["sfreq"])


def _describe(
    inst: Inst, file: SourceFile | None, options: Options, upload: Path | None
) -> tuple[Recording, dict[str, str]]:
    """Also returns the new names that the option `channels` gives."""
    layout = find_layout(inst.info, options.montage, _option_file(options.montage, upload))
    added, selected = add_electrodes(layout, options.add_channels), None
    renamed: dict[str, str] = {}
    if options.channels and options.add_channels:
        raise InputError("channels adds what is missing: name there those of add_channels too.")
    if options.channels:
        named = _option_file(options.channels, upload)
        selected, added, renamed = selection.select_channels(layout, options.channels, named)
    index = Index(layout.info.ch_names)
    excluded = [index.find(name, "exclude") for name in options.exclude]
    reasons = layout.passed_through | dict.fromkeys(excluded, "is excluded")
    if both := set(added) & set(excluded):
        raise InputError(f"{listing(sorted(both))} is in add_channels and in exclude. Choose one.")
    passed = {name: reasons[name] for name in inst.ch_names if name in reasons}
    names = [name for name in layout.placed if name not in passed]
    limits.require_channels(len(names))
    positions, wiring = np.array([layout.placed[name] for name in names], float), None
    if layout.pairs and names:
        wiring = wire([layout.pairs[name] for name in names], layout.sites)
        positions = wiring.places()
    else:
        n_recorded = len(names) - len(added)
        require_one_head(names[:n_recorded], positions[:n_recorded])
    rows = marks.ChannelRows({name: row for row, name in enumerate(names)}, passed, index, wiring)

    column = {name: k for k, name in enumerate(inst.ch_names)}
    picks = np.array([column[name] for name in names if name in column], int)
    patcher = file.patcher if file else None
    stored = patcher.at_rate_of(inst, picks) if patcher else inst
    timeline = Timeline(stored)
    sfreq, n_times = timeline.sfreq, timeline.n_times
    limits.require_rate(sfreq)  # the EEG may be slower than the file's fastest signal
    annotated = list(
        timeline.annotated(lambda x: is_mark(x) or x.endswith(provenance.RECONSTRUCTED))
    )
    pieces = timeline.pieces(annotated)
    if not pieces:
        raise InputError("The recording holds no samples. Export it again.")

    table = _table(options, file, upload)
    placed = marks_table.place_marks(table, rows, timeline, pieces)
    found = marks.gather_marks(
        timeline, Timeline(inst), annotated, rows, options, _mask(options, upload), placed
    )
    skips = spans.subtract(spans.as_spans([(0, 0, n_times)]), spans.on_rows([0], pieces))[:, 1:]
    marked = spans.subtract(found.spans, spans.on_rows(np.unique(found.spans[:, 0]), skips))
    limits.require_spans(len(marked) + sum(len(fault.times) for fault in found.faults))
    if patcher:
        recorded = marked[marked[:, 0] < len(picks)]
        stored = patcher.without(stored, np.column_stack([picks[recorded[:, 0]], recorded[:, 1:]]))

    noted = [inst.info["description"] or "", patcher.provenance if patcher else ""]
    if file and patcher and not patcher.holds_note:
        noted.append(provenance.note_of_table(file.path, n_times / sfreq))
    before = provenance.rebuilt_before("\n".join(noted), annotated, rows.number, sfreq, n_times)
    recording = Recording(
        inst=inst,
        file=file,
        info=layout.info,
        names=names,
        positions=positions,
        wiring=wiring,
        averaged=[],
        selected=selected,
        origin=layout.origin,
        sfreq=sfreq,
        n_times=n_times,
        epoch_length=timeline.epoch_length,
        n_added=len(added),
        pieces=pieces,
        bad_rows=sorted({*found.bad_rows, *(rows.number[name] for name in added)}),
        spans=marked,
        rebuilt_before=before,
        rejected=found.rejected,
        table=table,
        faults=found.faults,
        annotations=timeline.events(),
        passed=passed,
        warnings=layout.warnings + found.warnings + fif.header_warnings(inst),
        notes=(file.notes if file else []) + layout.notes,
        samples=Samples(stored, picks, len(added), n_times),
        _rows=rows,
        _upload=upload,
    )
    return recording, renamed


def _table(
    options: Options, file: SourceFile | None, upload: Path | None
) -> list[marks_table.Mark]:
    if not options.marks:
        return []
    given = options.marks if isinstance(options.marks, GivenMarks) else None
    if (source := given or _option_file(options.marks, upload)) is None:
        raise InputError(
            f"There is no table of marks {options.marks!r:.200}. `nasion detect` writes one."
        )
    table = marks_table.read_marks(source)
    # An upload may have been renamed or unpacked on its way, so a table of one is taken as its own.
    is_own = (given or upload) and len({mark.recording for mark in table}) == 1
    return marks_table.rows_for(table, file.path.name if file and not is_own else None)


def _mask(options: Options, upload: Path | None) -> Path | np.ndarray | None:
    if isinstance(options.mask, GivenMask):
        return options.mask.flags
    path = _option_file(options.mask, upload)
    if options.mask and path is None:
        raise InputError(f"mask: there is no file {options.mask!r:.200} with the recording.")
    return path


def _option_file(value: object, upload: Path | None, *, or_folder: bool = False) -> Path | None:
    """The file that an option names. In an upload, only a bare name can name one."""
    if not isinstance(value, str) or not value or "\0" in value:
        return None
    if upload is None:
        path = Path(value).expanduser()
    elif value in {path.name for path in upload.iterdir() if not path.is_symlink()}:
        path = upload / value
    else:
        return None
    # Unlike Path's methods, these take a name that is too long for a file.
    return path if os.path.isfile(path) or (or_folder and os.path.isdir(path)) else None  # noqa: PTH112, PTH113


def _require_good_channels(recording: Recording) -> None:
    good = [name for row, name in enumerate(recording.names) if row not in recording.bad_rows]
    if len(good) < MIN_GOOD:
        left = f"Only {listing(good)} would be left" if good else "There is nothing"
        raise InputError(
            f"{left} to repair from: at least {MIN_GOOD} good EEG channels with positions are "
            "needed. Mark or exclude fewer."
        )


def _check_samples(recording: Recording) -> None:
    """Warn of a wrong unit, and set `averaged` if the reference is an average."""
    inst, working, warnings = recording.samples.inst, recording.names, recording.warnings
    marked = {working[row] for row in {*recording.bad_rows, *recording.spans[:, 0]}}
    picks = mne.pick_types(inst.info, eeg=True, exclude=())
    start, stop = max(recording.pieces, key=lambda piece: piece[1] - piece[0])
    data = Samples(inst, picks, 0, stop).read(start, min(start + CHECKED_SAMPLES, stop))
    eeg = dict(zip((inst.ch_names[pick] for pick in picks), data, strict=True))
    good = [eeg[name].std() for name in working if name not in marked]
    if good and np.median(good) > MAX_SWING_V:
        warnings.append(
            f"The EEG swings by {np.median(good):.2g} V, so it is probably not in volts. It comes "
            "back in the unit that it was read in. For ZUNA or detect, scale it to volts first."
        )
    elif good and 0 < np.median(good) < MIN_SWING_V:
        warnings.append(
            f"The EEG swings by {np.median(good):.2g} V, so its stated unit is probably wrong. It "
            "comes back as it was read. For ZUNA or detect, scale it to volts first."
        )
    unmarked, in_use = set(eeg) - set(inst.info["bads"]), set(eeg) & set(working)
    for group in () if recording.wiring else (in_use, in_use & unmarked, set(eeg), unmarked):
        if len(group) < MIN_GOOD or not _sums_to_zero(np.array([eeg[name] for name in group])):
            continue
        if group <= in_use:
            recording.averaged.extend(row for row, name in enumerate(working) if name in group)
        else:
            warnings.append(
                f"The average reference includes {listing(sorted(group - in_use))}, which the "
                "repair does not use, so it cannot be renewed. Any artefact that went into it "
                "stays in all channels: re-reference the result."
            )
        break


def _sums_to_zero(data: np.ndarray) -> bool:
    return bool(np.abs(data.sum(axis=0)).mean() < ZERO_SUM_TOLERANCE * np.median(data.std(axis=1)))
