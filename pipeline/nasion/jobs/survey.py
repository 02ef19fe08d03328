"""What every job works out once about a recording, whatever its model: marks, suspects, the fit."""

import hashlib
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from nasion import detection, spans
from nasion.dsp import (
    Block,
    Piece,
    Reader,
    Segment,
    Sensors,
    Signal,
    choose_blocks,
    cut_segments,
    read_blocks,
    segment_seconds,
)
from nasion.errors import InputError
from nasion.executors import Executor, Work
from nasion.jobs.request import Request
from nasion.jobs.search import findings_behind_table, marked_signal, search, sensors_of
from nasion.options import Options
from nasion.recording import JOINT_KINDS, STRETCH_KINDS, Fault, Recording, listing
from nasion.repair import JointMarks, Repairer, SpatialFit, tie_bridges, tie_reference
from nasion.zuna.electrodes import WindowChannels
from nasion.zuna.refiner import Refiner

#: A repair needs this many channels with good samples.
MIN_GOOD_CHANNELS = 3
#: An epoch is left as recorded if a larger share of its good channels' samples is marked.
MAX_MARKED_SHARE_OF_EPOCH = 0.5


@dataclass(frozen=True, eq=False)
class Survey:
    """All that a job needs to know of a recording. It holds no samples, and can be sent."""

    signal: Signal  # with all marks, those of `detect` too
    spatial: SpatialFit
    n_recorded: int  # the rows from here on are added electrodes
    output_rows: list[int]  # the others only feed the repair
    pieces: list[Piece]
    epoch_length: int | None
    epoch_tmin: float | None
    faults: list[Fault]  # those that it acts on, from a table of marks and from `findings`
    joint: JointMarks
    rejected_before: np.ndarray  # (n, 2), the times under the recording's own BAD annotations
    rejected: np.ndarray  # (n, 2), the times that no fit may learn from
    unfilled: np.ndarray  # (n, 2), the times of the epochs that come back as recorded
    blocks: list[Block]  # the sample that was fitted to
    findings: detection.Detections | None  # if the whole recording was searched first
    doubt: str | None  # about the cap as a whole
    passed: dict[str, str]
    warnings: list[str]
    notes: list[str]

    @property
    def sensors(self) -> Sensors:
        return self.spatial.sensors

    @property
    def digest(self) -> str:
        """Of its decisions. On another processor, rounding could tip a borderline channel."""
        signal = self.signal
        decided = signal.bad_rows, signal.spans, self.spatial.trusted_, *signal.bands.values()
        parts = (np.asarray(part, np.int64).tobytes() for part in decided)
        return hashlib.sha256(b"|".join(parts)).hexdigest()[:16]

    @property
    def unmeasured_rows(self) -> list[int]:
        """The channels that are marked throughout, and of which no frequency is kept."""
        return list(self.signal.without_band_marks.bad_rows)

    @property
    def to_reject(self) -> np.ndarray:
        """The times (n, 2) that the job rejects."""
        return _times_of(self.faults, STRETCH_KINDS)

    def read_sample(self) -> list[np.ndarray]:
        return read_blocks(self.signal, self.blocks, self.rejected)

    def repairer(self, interpolator: str, fill: str = "mean", seed: int = 0) -> Repairer:
        """Fit an interpolator. It lists the bursts that it meets, unless `detect` has done so."""
        return Repairer.fit(
            self.signal,
            self.spatial,
            interpolator,
            fill=fill,
            seed=seed,
            n_pieces=len(self.pieces),
            list_bursts=self.findings is None,
        )


def take_survey(request: Request, executor: Executor) -> Survey:
    """Search the whole recording, then merge the marks and fit to a sample.

    A repair that acts on nothing which is found needs no search first: its segments list that.
    """
    searches = request.options.acting_kinds or request.kind != "reconstruct"
    findings = (search if searches else findings_behind_table)(request, executor)
    return executor.call("plan", _survey_request, request, findings)


def _survey_request(request: Request, findings: detection.Detections | None) -> Survey:
    return survey_recording(request.recording, request.reader(), request.options, findings)


def survey_recording(
    recording: Recording, reader: Reader, options: Options, findings: detection.Detections | None
) -> Survey:
    """Merge the marks, look for suspects in a sample, and fit the spatial covariances to it.

    Findings become marks like any other, so a table of them gives the same repair as `detect`.
    """
    faults = [*recording.faults, *(findings.to_act_on(options.acting_kinds) if findings else ())]
    signal, sensors = marked_signal(recording, reader, options, faults), sensors_of(recording)
    to_reject = _times_of(faults, STRETCH_KINDS)
    unfilled = _unfilled_epochs(recording, signal, to_reject)
    rejected = spans.merge_times(recording.rejected, unfilled, to_reject)
    blocks = choose_blocks(recording.pieces, rejected, sensors.sfreq, len(sensors.names))
    screening = detection.screen(read_blocks(signal, blocks, rejected), sensors)
    spatial = SpatialFit(screening)

    suspects = [*spatial.suspects, *(findings.channels if findings else ())]
    broken = [one.row for one in suspects if one.kind not in ("doubtful", "hum", "reference")]
    require_few_marks(recording, signal.marking(broken), options.max_rebuilt)
    _require_good_channels(signal, blocks, len(sensors.names))
    return Survey(
        signal=signal,
        spatial=spatial,
        n_recorded=len(sensors.names) - recording.n_added,
        output_rows=recording.output_rows,
        pieces=recording.pieces,
        epoch_length=recording.epoch_length,
        epoch_tmin=recording.clock.epoch_tmin,
        faults=faults,
        joint=_joint_marks(recording, reader, options, faults, blocks, rejected, spatial),
        rejected_before=recording.rejected,
        rejected=rejected,
        unfilled=unfilled,
        blocks=blocks,
        findings=findings,
        doubt=screening.doubt,
        passed=recording.passed,
        warnings=recording.warnings,
        notes=recording.notes,
    )


def _times_of(faults: list[Fault], kinds: Container[str]) -> np.ndarray:
    return spans.merge_times(*(one.times for one in faults if one.kind in kinds))


def _joint_marks(
    recording: Recording,
    reader: Reader,
    options: Options,
    faults: list[Fault],
    blocks: list[Block],
    rejected: np.ndarray,
    spatial: SpatialFit,
) -> JointMarks:
    """A table does not say which channels are bridged with which, so the samples tell."""
    others = [one for one in faults if one.kind not in JOINT_KINDS]
    untied = marked_signal(recording, reader, options, others)
    bridged = sorted({row for one in faults if one.kind == "bridged" for row in one.rows})
    ties = tie_bridges(bridged, read_blocks(untied, blocks, rejected) if bridged else [])
    shared = {tuple(one.rows) for one in faults if one.kind == "reference" and one.rows[1:]}
    ties += [tie_reference(list(rows), spatial.sensors.pairs) for rows in sorted(shared)]
    renewed = _times_of(faults, ["reference"])
    if len(renewed) and not (recording.averaged or recording.wiring):
        raise InputError(
            "A mark is of the kind reference, and the channels do not sum to zero, as they do "
            "against their average. Give it another kind, or say no to it."
        )
    renewed = renewed if recording.averaged else renewed[:0]
    pairs, sound = spatial.sensors.pairs, spatial.trusted_
    return JointMarks(ties, untied, recording.averaged, renewed, pairs, sound)


def fit_refiner(refiner: Refiner, survey: Survey, request: Request, executor: Executor) -> Refiner:
    """Tell a refiner about the recording. One that is scaled by all of it costs one more pass."""
    chooses = request.kind != "reconstruct" and request.options.channels  # a repair sees them all
    chosen = survey.output_rows if chooses else None
    refiner = replace(
        refiner, electrodes=WindowChannels.of(survey.sensors, survey.n_recorded, chosen)
    )
    if not refiner.needs_deviation:
        return refiner
    sfreq = survey.sensors.sfreq
    seconds = segment_seconds(len(survey.sensors.names), sfreq)
    function = partial(_sum_of_squares, survey.repairer("kriging"), refiner, survey.rejected)
    work = Work("deviation", function, cut_segments(survey.signal, survey.pieces, sfreq, seconds))
    [stored] = executor.map(request.workspace, work)
    return replace(refiner, deviation=executor.call("measure", _deviation, stored))


def _sum_of_squares(
    repairer: Repairer, refiner: Refiner, rejected: np.ndarray, segment: Segment
) -> pa.RecordBatch:
    margins = refiner.filter_margins(repairer.spatial.sensors.sfreq)
    filled = repairer.mend(segment, *margins)
    own = spans.on_rows([0], [(segment.start, segment.stop)])
    kept = spans.subtract(own, spans.on_rows([0], rejected))
    sums = refiner.sum_of_squares(filled, repairer.spatial, kept)
    return pa.record_batch({"sums": np.array(sums, float)})


def _deviation(stored: Iterable[pa.RecordBatch]) -> float:
    squares, count = np.sum(sorted(batch["sums"].to_pylist() for batch in stored), axis=0)
    return float(np.sqrt(squares / max(count, 1)))


def require_few_marks(recording: Recording, signal: Signal, max_rebuilt: float | None) -> None:
    """Refuse marks on more than a share of the channels. Spans count by their length."""
    if max_rebuilt is None:
        return
    names, pieces = recording.names, recording.pieces
    size = len(names) - recording.n_added
    whole = [row for row in signal.bad_rows if row < size]
    marked = spans.merge(spans.on_rows(whole, pieces), signal.spans[signal.spans[:, 0] < size])
    blackouts = spans.on_all_of(marked, range(size))  # where nothing is rebuilt
    worth = channels_worth(spans.subtract(marked, spans.on_rows(range(size), blackouts)), pieces)
    if (rebuilt := max(worth, len(whole))) > max_rebuilt * size + 1e-9:
        which = f": {listing(names[row] for row in whole)}" if whole else ""
        counting = ", counting spans by their length" if rebuilt > len(whole) else ""
        raise InputError(
            f"{rebuilt} of {size} channels ({rebuilt / size:.0%}) are marked or broken{counting}"
            f"{which}. That is past max_rebuilt={max_rebuilt:g}: mark fewer, or raise it."
        )


def channels_worth(marked: np.ndarray, pieces: list[Piece]) -> int:
    """Return how many whole channels some spans add up to."""
    return int(np.diff(marked[:, 1:]).sum() // np.diff(pieces).sum())


def _unfilled_epochs(recording: Recording, signal: Signal, to_reject: np.ndarray) -> np.ndarray:
    """Return the bounds of each epoch that is rejected, or has too little left to rebuild it."""
    length = recording.epoch_length
    if length is None:
        return np.empty((0, 2), np.int64)
    n_epochs, n_good = recording.n_times // length, len(recording.names) - len(signal.bad_rows)
    on_good_rows = signal.spans[~np.isin(signal.spans[:, 0], signal.bad_rows)]
    _, start, stop = spans.split(on_good_rows, length).T
    marked = np.bincount(start // length, stop - start, n_epochs) / length
    lost = np.bincount(start // length, stop - start == length, n_epochs)
    too_few = (n_good - lost < MIN_GOOD_CHANNELS) & (lost > 0)
    epochs = np.flatnonzero((marked > MAX_MARKED_SHARE_OF_EPOCH * n_good) | too_few)
    epochs = np.union1d(epochs, spans.split(spans.on_rows([0], to_reject), length)[:, 1] // length)
    return length * (epochs[:, None] + [0, 1])


def _require_good_channels(signal: Signal, blocks: list[Block], n_channels: int) -> None:
    """The header cannot show channels that hold only NaN, nor those that detection marks."""
    good = np.zeros(n_channels, bool)
    for block in blocks:
        good |= np.isfinite(signal.read(*block)).any(axis=1)
        if good.sum() >= MIN_GOOD_CHANNELS:
            return
    raise InputError(
        f"Only {good.sum()} of {n_channels} channels hold good samples, and a repair needs "
        f"{MIN_GOOD_CHANNELS}: the others are marked, broken or not finite. Mark fewer."
    )
