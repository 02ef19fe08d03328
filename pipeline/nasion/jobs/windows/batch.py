"""Embedding a zuna-rs batch, whose windows are already cut and normalised."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from nasion.datasets import fif_info, to_batch, token_columns, window_schema, zuna_rs
from nasion.dsp import Segment, segment_seconds
from nasion.errors import InputError, ModelError
from nasion.jobs.kind import Crew, Header, Prepared, Request
from nasion.jobs.sources import Source
from nasion.jobs.summarising import new_summary
from nasion.jobs.windows.write import TableWork, WindowsPlan
from nasion.models import Candidates, Model, ZunaModel
from nasion.recording import reading
from nasion.wording import count
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import TOKEN, WINDOW, WINDOW_SECONDS

APPLICABLE = ("model", "pool", "latents")
PLAUSIBLE_DEVIATION = (1e-3, 2)  # around the 0.1 of a normalised window


class BatchJob:
    """The windows count as laid end to end."""

    def header(self, request: Request, model: Model | None) -> Header:
        return _open(request, cast(ZunaModel | None, model))[1]

    def plan(self, request: Request, candidates: Candidates, crew: Crew) -> WindowsPlan:
        return crew.call("plan", _plan, request, candidates.models[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchWork(TableWork):
    model: ZunaModel
    source: Source
    batch: zuna_rs.Batch

    def prepare(self, number: int) -> Prepared:
        path, segment, rows = Path(self.source.locate().value), self.segments[number], []
        for window in range(segment.start // WINDOW, segment.stop // WINDOW):
            eeg, positions = self.batch.read(path, window)
            tokens = eeg.reshape(-1, TOKEN)
            tok_idx = self.model.recipe.tok_idx(positions, WINDOW // TOKEN)
            dropped = np.count_nonzero(tokens, axis=1) == 0
            known = {"window": window, "onset": window * WINDOW_SECONDS}
            made_up = {"channels": _names(positions), "mean": None, "scale": None}
            rows.append(
                token_columns(tokens, tok_idx, dropped, positions, WINDOW) | known | made_up
            )
        return Prepared(to_batch(rows, self.schema))


def _plan(request: Request, model: ZunaModel) -> WindowsPlan:
    batch, header = _open(request, model)
    total, size = len(batch.eeg), segment_seconds(batch.n_channels, SFREQ) // WINDOW_SECONDS
    whole = (0, total * WINDOW)
    work = BatchWork(
        model=model,
        segments=[
            Segment(whole, whole, first * WINDOW, min(first + size, total) * WINDOW)
            for first in range(0, total, size)
        ],
        schema=window_schema(header.info, model.version),
        options=request.options,
        source=request.source,
        batch=batch,
    )
    first_window, _ = batch.read(Path(request.source.locate().value), 0)
    summary = new_summary(
        model,
        f"Embedded {count(total, 'window')} of a zuna-rs batch.",
        measured_channels=int(first_window.any(axis=1).sum()),
        windows=total,
        warnings=header.warnings,
        notes=["A batch holds no names or times: channels are numbered, and windows 5 s apart."],
    )
    return WindowsPlan(work, summary, [])


def _open(request: Request, model: ZunaModel | None) -> tuple[zuna_rs.Batch, Header]:
    with reading(path := Path(request.source.locate().value)):
        batch = zuna_rs.open_batch(path)
        for name in request.options.model_dump(exclude_defaults=True):
            if name not in APPLICABLE:
                raise InputError(
                    f"Option {name} cannot apply to a zuna-rs batch, whose windows are already "
                    "cut and normalised: leave it out, or embed the recording itself."
                )
        eeg, positions = batch.read(path, 0)
    total, (least, most), warnings = len(batch.eeg), PLAUSIBLE_DEVIATION, []
    if (deviation := eeg.std(dtype=float)) and not least < deviation < most:
        warnings.append(
            f"eeg_0 has a standard deviation of {deviation:.2g}, and ZUNA expects about 0.1. "
            "Check that the batch was z-scored and divided by 10."
        )
    if model:
        model.require_room(batch.n_channels)
        warnings += _compare_recipes(path.name, batch.recipe, model.version)
    info = fif_info(_names(positions), positions, SFREQ, total * WINDOW, total)
    return batch, Header(info, warnings, batch.n_channels, 0)


def _compare_recipes(name: str, made_for: str | None, version: str) -> list[str]:
    """A batch was normalised for one version of ZUNA, and the other fails on it silently."""
    if made_for and made_for != version:
        raise ModelError(
            f"{name} was normalised for {made_for!r:.40}, and the model is a "
            f"{version}: name a model of that version."
        )
    if made_for or version == "zuna1":
        return []
    return [
        f"zuna-rs normalises its batches for zuna1, and the model is a {version}, so "
        "the latents may be poor. Use model=zuna1, or embed the recording itself."
    ]


def _names(positions: np.ndarray) -> list[str]:
    return [str(row) for row in range(len(positions))]
