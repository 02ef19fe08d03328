"""What every job on a recording works out once, whatever its model: marks, suspects, kriging."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from nasion import detection
from nasion.datasets import fif_info
from nasion.errors import InputError
from nasion.jobs.kind import Header, Request
from nasion.models import Scalp, length_at_256
from nasion.options import Options
from nasion.recording import Recording
from nasion.sampling import Block, Piece, Reader, Sensors, Signal, choose_blocks, read_blocks
from nasion.zuna.recipes import WINDOW

FEWEST_GOOD = 3
LONGEST_DELAY = 10  # seconds


@dataclass(frozen=True, eq=False)
class Survey:
    signal: Signal
    scalp: Scalp
    pieces: list[Piece]
    rejected: np.ndarray  # [n, 2], times that no fit may learn from
    blocks: list[Block]  # the sample that was fitted to
    suspects: list[detection.Suspect]
    passed: dict[str, str]
    warnings: list[str]
    notes: list[str]

    @property
    def sensors(self) -> Sensors:
        return self.scalp.kriging.sensors

    @property
    def digest(self) -> str:
        """On another processor, rounding could tip a borderline channel the other way."""
        decided = self.signal.bad_rows, self.signal.spans, self.scalp.kriging.trusted
        parts = (np.asarray(part, np.int64).tobytes() for part in decided)
        return hashlib.sha256(b"|".join(parts)).hexdigest()[:16]


def header_of(recording: Recording, options: Options) -> Header:
    read_delays(recording, options)
    n_channels, n_spans = len(recording.names), len(recording.spans)
    return Header(describe(recording), list(recording.warnings), n_channels, n_spans)


def describe(recording: Recording) -> dict[str, Any]:
    """Return zuna-rs's FifInfo."""
    sfreq = recording.sfreq
    whole_windows = sum(length_at_256(piece, sfreq) // WINDOW for piece in recording.pieces)
    return fif_info(recording.names, recording.positions, sfreq, recording.n_times, whole_windows)


def read_delays(recording: Recording, options: Options) -> np.ndarray:
    delays: dict[int, int] = {}
    for name, delay in options.channel_delays.items():
        if abs(delay) > LONGEST_DELAY * recording.sfreq:
            raise InputError(
                f"channel_delays: {delay} samples for {name!r} is past the limit of "
                f"{LONGEST_DELAY} s. Align the channels before the job."
            )
        if delays.setdefault(recording.row(name, "channel_delays"), delay) != delay:
            raise InputError(f"channel_delays: {name!r} has two delays. Give it one.")
    return np.array([delays.get(row, 0) for row in range(len(recording.names))], np.int64)


def survey_request(request: Request) -> Survey:
    recording, options = request.recording, request.options
    reader = request.source.reader(recording, options, request.workspace)
    return survey_recording(recording, reader, options)


def survey_recording(recording: Recording, reader: Reader, options: Options) -> Survey:
    """Merge the marks, look for suspects and fit kriging."""
    names, sfreq = recording.names, recording.sfreq
    delays = read_delays(recording, options)
    signal = Signal(reader, tuple(recording.bad_rows), recording.spans, delays)
    sensors = Sensors(names, recording.positions, recording.origin, sfreq)
    blocks = choose_blocks(recording.pieces, recording.rejected, sfreq, len(names))
    sample = read_blocks(signal, blocks, recording.rejected)
    kriging, suspects = detection.survey(sample, sensors)
    if detected := [suspect.row for suspect in suspects if options.detect]:
        signal = signal.marking(detected)
    _require_good_channels(signal, blocks, names)
    if detected:  # or a bridged pair would be rebuilt from what it taught the model
        kriging = kriging.refit(read_blocks(signal, blocks, recording.rejected))
    return Survey(
        signal=signal,
        scalp=Scalp(kriging, len(names) - recording.n_added),
        pieces=recording.pieces,
        rejected=recording.rejected,
        blocks=blocks,
        suspects=suspects,
        passed=recording.passed,
        warnings=recording.warnings,
        notes=recording.notes,
    )


def _require_good_channels(signal: Signal, blocks: list[Block], names: list[str]) -> None:
    """The header cannot show channels that hold only NaN, nor those that detection marks."""
    good = np.zeros(len(names), bool)
    for block in blocks:
        good |= np.isfinite(signal.read(*block)).any(axis=1)
        if good.sum() >= FEWEST_GOOD:
            return
    raise InputError(
        f"Only {good.sum()} of {len(names)} channels hold good samples, and a repair needs "
        f"{FEWEST_GOOD}: the others are marked, broken or not finite. Mark fewer."
    )
