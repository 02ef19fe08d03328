"""The plan and prepare stages for a zuna-rs batch, whose windows are already cut and normalised."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nasion import __version__
from nasion.datasets.windows import epoch_row, epoch_schema, fif_info, recipe_name, to_batch
from nasion.datasets.zuna_rs import Batch
from nasion.errors import InputError, ModelError
from nasion.jobs import segments
from nasion.jobs.plan import require_room
from nasion.jobs.segments import Segment, Window
from nasion.models.registry import Model
from nasion.options import Options
from nasion.summary import Summary
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import TOKEN, WINDOW

APPLICABLE = ("model", "pool", "latents")


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """What a `Plan` is to a recording. The windows count as laid end to end."""

    options: Options
    batch: Batch
    info: dict[str, Any]
    segments: list[Segment]
    warnings: list[str]
    model: Model = field(default_factory=lambda: Model("zuna1"))
    key: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)  # for workers' caches


def plan_batch(batch: Batch, options: Options) -> BatchPlan:
    """`with_recipe` completes the plan."""
    for name in options.model_dump(exclude_defaults=True):
        if name not in APPLICABLE:
            raise InputError(
                f"Option {name} cannot apply to a zuna-rs batch, whose windows are already cut "
                "and normalised: leave it out, or embed the recording itself."
            )
    count, size = len(batch.eeg), segments.windows_per_segment(batch.n_channels, SFREQ)
    windows = tuple(Window(number, number * WINDOW, WINDOW) for number in range(count))
    whole = (0, count * WINDOW)
    cut = [
        Segment(whole, whole, at * WINDOW, min(at + size, count) * WINDOW, windows[at : at + size])
        for at in range(0, count, size)
    ]
    eeg, positions = batch.read(0)
    info = fif_info(_names(positions), positions, SFREQ, count * WINDOW, count)
    warnings = []
    if (deviation := eeg.std(dtype=float)) and not 1e-3 < deviation < 2:
        warnings.append(
            f"eeg_0 has a standard deviation of {deviation:.2g}, and ZUNA expects about 0.1. "
            "Check that the batch was z-scored and divided by 10."
        )
    return BatchPlan(options, batch, info, cut, warnings)


def with_recipe(plan: BatchPlan, model: Model) -> BatchPlan:
    """A batch was normalised for one version of ZUNA, and the other fails on it silently."""
    assert model.recipe
    require_room(model, plan.batch.n_channels)
    made_for, version, warnings = plan.batch.recipe, recipe_name(model.recipe), [*plan.warnings]
    if made_for and made_for != version:
        raise ModelError(
            f"{plan.batch.path.name} was normalised for {made_for!r:.40}, and the model is a "
            f"{version}: name a model of that version."
        )
    if not made_for and version != "zuna1":
        warnings.append(
            f"zuna-rs normalises its batches for zuna1, and the model is a {version}, so "
            "the latents may be poor. Use model=zuna1, or embed the recording itself."
        )
    return replace(plan, model=model, warnings=warnings)


def prepare_batch(plan: BatchPlan, segment: Segment) -> pa.RecordBatch:
    assert plan.model.recipe
    rows = []
    for number, onset, _ in segment.windows:
        eeg, positions = plan.batch.read(number)
        tokens = eeg.reshape(-1, TOKEN)
        row = epoch_row(
            plan.model.recipe, tokens, np.count_nonzero(tokens, axis=1) == 0, positions, WINDOW
        )
        unknown: dict[str, Any] = {"mean": None, "scale": None, "annotations": []}
        known = {"window": number, "onset": onset / SFREQ, "channels": _names(positions)}
        rows.append(row | known | unknown)
    return to_batch(rows, epoch_schema(plan.info, plan.model.recipe))


def summarise_batch(plan: BatchPlan) -> Summary:
    count = len(plan.batch.eeg)
    return Summary(
        message=f"Embedded {count} window{'s' * (count > 1)} of a zuna-rs batch.",
        version=__version__,
        model=plan.model.name,
        precision=plan.model.precision,
        weights_sha256=plan.model.sha256,
        measured_channels=int(plan.batch.read(0)[0].any(axis=1).sum()),
        windows=count,
        warnings=plan.warnings,
        notes=["A batch holds no names or times: channels are numbered, and windows 5 s apart."],
    )


def _names(positions: np.ndarray) -> list[str]:
    return [str(row) for row in range(len(positions))]
