"""A recording's windows: where they lie, and each one's row."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from nasion.datasets import to_batch, window_row, window_schema
from nasion.dsp import Piece, Segment, segment_seconds
from nasion.errors import InputError
from nasion.jobs.filling import fit_repairer, interpolate_for, with_deviation
from nasion.jobs.kind import Crew, Header, Prepared, Request
from nasion.jobs.summarising import survey_summary
from nasion.jobs.survey import Survey, describe, header_of, survey_job
from nasion.jobs.suspects import list_suspects
from nasion.jobs.windows.write import TableWork, WindowsPlan
from nasion.models import (
    Candidates,
    Model,
    Scalp,
    View,
    Window,
    ZunaModel,
    length_at_256,
    place_windows,
)
from nasion.options import WindowOptions
from nasion.repair import Repairer
from nasion.wording import count
from nasion.zuna.filters import SFREQ
from nasion.zuna.recipes import WINDOW, WINDOW_SECONDS

Annotation = tuple[float, float, str]  # start and stop in seconds, and description
ROUNDING = 1e-9  # seconds


class WindowsJob:
    """The catalog gives such a job no model but ZUNA's."""

    def header(self, request: Request, model: Model | None) -> Header:
        recording, options = request.recording, WindowOptions.model_validate(request.options)
        header = header_of(recording, options)
        if model:
            zuna = cast(ZunaModel, model)
            _require_fit(zuna, header.n_channels, recording.pieces, recording.sfreq, options)
        return header

    def plan(self, request: Request, candidates: Candidates, crew: Crew) -> WindowsPlan:
        model = cast(ZunaModel, candidates.models[0])
        options = WindowOptions.model_validate(request.options)
        survey = survey_job(request, crew)
        info, annotations = crew.call("plan", _described, request)
        n_channels, sfreq = len(survey.sensors.names), survey.sensors.sfreq
        _require_fit(model, n_channels, survey.pieces, sfreq, options)
        survey = with_deviation(survey, [model], options, crew)
        segments, windows = _lay_out(survey, model, options)
        total = sum(map(len, windows))
        work = WindowsWork(
            model=model,
            segments=segments,
            schema=window_schema(info | {"n_epochs": total}, model.version),
            options=options,
            repairer=fit_repairer(survey, model, options),
            scalp=survey.scalp,
            windows=windows,
            annotations=annotations,
        )
        summary = survey_summary(
            survey,
            model,
            f"Made {count(total, 'window')} of {n_channels} channels.",
            list(survey.signal.bad_rows),
            suspects=list_suspects(survey, {}, options),
            windows=total,
        )
        descriptions = sorted({description for _, _, description in annotations})
        return WindowsPlan(work, summary, descriptions, survey.digest)


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowsWork(TableWork):
    model: ZunaModel
    repairer: Repairer
    scalp: Scalp
    windows: list[list[Window]]  # of each segment
    annotations: list[Annotation]

    def prepare(self, number: int) -> Prepared:
        segment, scalp = self.segments[number], self.scalp
        sensors = scalp.spatial.sensors
        view = View(self.model.recipe, scalp, interpolate_for(self.model, self.repairer, segment))
        end = segment.piece[1] / sensors.sfreq  # a last 256 Hz sample can reach past it
        rows = []
        for window in self.windows[number]:
            tokenised, _ = view.tokenise(window, "constant")  # a dataset's padding is empty
            stop = min(tokenised.onset + tokenised.real / SFREQ, end)
            overlapping = self._overlapping(tokenised.onset, stop)
            rows.append(window_row(tokenised, sensors) | {"annotations": overlapping})
        return Prepared(to_batch(rows, self.schema))

    @cached_property
    def _annotation_bounds(self) -> np.ndarray:
        return np.array([annotation[:2] for annotation in self.annotations]).reshape(-1, 2)

    def _overlapping(self, start: float, stop: float) -> list[dict[str, Any]]:
        onsets, ends = self._annotation_bounds.T
        after_start = (ends > start + ROUNDING) | (onsets >= start - ROUNDING)
        inside = np.flatnonzero((onsets < stop - ROUNDING) & after_start)
        return [
            {"onset": onset, "duration": end - onset, "description": description}
            for onset, end, description in (self.annotations[index] for index in inside)
        ]


def _described(request: Request) -> tuple[dict[str, Any], list[Annotation]]:
    return describe(request.recording), request.recording.annotations


def _require_fit(
    model: ZunaModel, n_channels: int, pieces: list[Piece], sfreq: float, options: WindowOptions
) -> None:
    model.require_room(n_channels)
    longest = max(length_at_256(piece, sfreq) for piece in pieces)
    if longest < WINDOW and not place_windows(longest, model.recipe, options):
        raise InputError(
            f"The recording's longest stretch, {longest / SFREQ:.4g} s, gives no window of "
            f"{WINDOW_SECONDS} s: use tail=pad."
        )


def _lay_out(
    survey: Survey, model: ZunaModel, options: WindowOptions
) -> tuple[list[Segment], list[list[Window]]]:
    """Return the segments, and the windows of each."""
    sfreq = survey.sensors.sfreq
    size = segment_seconds(len(survey.sensors.names), sfreq) // WINDOW_SECONDS
    size = max(1, round(size * min(1, WINDOW_SECONDS / options.stride)))
    segments, groups, total = [], [], 0
    for piece in survey.pieces:
        placed = place_windows(length_at_256(piece, sfreq), model.recipe, options)
        windows = [Window(number, *window) for number, window in enumerate(placed, total)]
        total += len(windows)
        for first in range(0, len(windows), size):
            groups.append(group := windows[first : first + size])
            start = piece[0] + math.floor(group[0].onset * sfreq / SFREQ)
            stop = piece[0] + math.ceil((group[-1].onset + WINDOW) * sfreq / SFREQ)
            segments.append(Segment(piece, piece, start, min(stop, piece[1])))
    return segments, groups
