"""The plan stage: all that a job works out once, before any segment is touched."""

import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from nasion.datasets.windows import fif_info
from nasion.detection import Suspect, survey
from nasion.errors import InputError, ModelError
from nasion.jobs import segments
from nasion.jobs.segments import Segment
from nasion.models.kriging.fit import Kriging
from nasion.models.registry import Model
from nasion.models.spline import Spline
from nasion.options import Options, WindowOptions
from nasion.recording import Recording
from nasion.sampling import Block, Piece, Reader, Sensors, Signal, choose_blocks, read_blocks
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import TOKEN, WINDOW, WINDOW_SECONDS

FEWEST_GOOD = 3
LONGEST_DELAY = 10  # seconds


@dataclass(frozen=True, eq=False)
class Plan:
    options: Options
    signal: Signal
    sensors: Sensors
    n_recorded: int  # rows from here on are added electrodes
    pieces: list[Piece]
    rejected: np.ndarray
    annotations: list[tuple[float, float, str]]
    info: dict[str, Any]
    blocks: list[Block]
    kriging: Kriging
    suspects: list[Suspect]
    passed: dict[str, str]
    warnings: list[str]
    notes: list[str]
    model: Model = field(default_factory=lambda: Model("kriging"))
    segments: list[Segment] = field(default_factory=list)
    deviation: float = 0.0  # of the whole recording, for ZUNA1
    key: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)  # for workers' caches

    @property
    def filler(self) -> Kriging | Spline:
        return Spline(self.sensors) if self.model.name == "spline" else self.kriging

    @cached_property
    def annotation_bounds(self) -> np.ndarray:
        return np.array([annotation[:2] for annotation in self.annotations]).reshape(-1, 2)


def describe(recording: Recording) -> dict[str, Any]:
    """Return zuna-rs's FifInfo."""
    sfreq = recording.sfreq
    whole_windows = sum(segments.at_256(piece, sfreq) // WINDOW for piece in recording.pieces)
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


def make_plan(recording: Recording, reader: Reader, options: Options) -> Plan:
    """Merge the marks, look for suspects and fit kriging. `with_model` completes the plan."""
    names, sfreq = recording.names, recording.sfreq
    delays = read_delays(recording, options)
    signal = Signal(reader, tuple(recording.bad_rows), recording.spans, delays)
    sensors = Sensors(names, recording.positions, recording.origin, sfreq)
    blocks = choose_blocks(recording.pieces, recording.rejected, sfreq, len(names))
    sample = read_blocks(signal, blocks, recording.rejected)
    kriging, suspects = survey(sample, sensors)
    if detected := [suspect.row for suspect in suspects if options.detect]:
        signal = signal.marking(detected)
    _require_good_channels(signal, blocks, names)
    if detected:  # or a bridged pair would be rebuilt from what it taught the model
        kriging = kriging.refit(read_blocks(signal, blocks, recording.rejected))
    return Plan(
        options=options,
        signal=signal,
        sensors=sensors,
        n_recorded=len(names) - recording.n_added,
        pieces=recording.pieces,
        rejected=recording.rejected,
        annotations=recording.annotations,
        info=describe(recording),
        blocks=blocks,
        kriging=kriging,
        suspects=suspects,
        passed=recording.passed,
        warnings=recording.warnings,
        notes=recording.notes,
    )


def with_model(plan: Plan, model: Model) -> Plan:
    """Cut the recording into segments for `model`, or raise a ModelError if it cannot run."""
    sfreq, n_channels, recipe = plan.sensors.sfreq, len(plan.sensors.names), model.recipe
    size = segments.windows_per_segment(n_channels, sfreq)
    require_fit(model, plan.options, n_channels, plan.pieces, sfreq)
    if recipe and isinstance(plan.options, WindowOptions):
        cut = segments.window_segments(plan.pieces, sfreq, size, recipe, plan.options)
        info = plan.info | {"n_epochs": sum(len(segment.windows) for segment in cut)}
        return replace(plan, model=model, segments=cut, info=info)
    size = min(size, segments.ZUNA_WINDOWS) if recipe else size
    cut = segments.repair_segments(plan.signal, plan.pieces, sfreq, size)
    return replace(plan, model=model, segments=cut)


def require_fit(
    model: Model, options: Options, n_channels: int, pieces: list[Piece], sfreq: float
) -> None:
    """Refuse a recording that is too wide or too short for `model`."""
    require_room(model, n_channels)
    longest = max(segments.at_256(piece, sfreq) for piece in pieces)
    if not model.recipe or longest >= WINDOW:
        return
    if isinstance(options, WindowOptions):
        if not segments.place_windows(longest, model.recipe, options):
            raise InputError(
                f"The recording's longest stretch, {longest / SFREQ:.4g} s, gives no window of "
                f"{WINDOW_SECONDS} s: use tail=pad."
            )
    elif not model.recipe.any_length:
        raise ModelError(
            f"{model.name} needs {WINDOW_SECONDS} s at a stretch, and the longest here is "
            f"{longest / SFREQ:.4g} s: use zuna1.1 or kriging."
        )


def require_room(model: Model, n_channels: int) -> None:
    if model.checkpoint and n_channels * WINDOW // TOKEN > model.checkpoint.config.max_tokens:
        raise ModelError(f"{n_channels} channels are too many for {model.name}: exclude some.")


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
