"""The part of a summary that every job on a recording has."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nasion import __version__, spans
from nasion.jobs.survey import Survey
from nasion.models import Model
from nasion.summary import MOST_SPANS, Cells, Summary


def new_summary(model: Model, message: str, **fields: Any) -> Summary:
    ran = {"model": model.name, "precision": model.precision, "weights_sha256": model.sha256}
    return Summary.model_validate({"message": message, "version": __version__} | ran | fields)


def survey_summary(
    survey: Survey, model: Model, message: str, whole: list[int], **fields: Any
) -> Summary:
    """`whole` are rows that do not count as measured, like those that an earlier repair made."""
    n_recorded = survey.scalp.n_recorded
    whole = list({*whole, *spans.throughout(survey.signal.unmeasured, survey.pieces)})
    return new_summary(
        model,
        message,
        passed=survey.passed,
        measured_channels=n_recorded - sum(row < n_recorded for row in whole),
        warnings=list(survey.warnings),
        notes=list(survey.notes),
        **fields,
    )


class Outline(NamedTuple):
    """What it takes to tell spans by their channel's name, in seconds and by epoch."""

    names: Sequence[str]
    sfreq: float
    epoch_length: int | None

    @classmethod
    def of(cls, survey: Survey) -> Self:
        return cls(survey.sensors.names, survey.sensors.sfreq, survey.epoch_length)

    def cells(self, cells: np.ndarray) -> dict[int, Cells]:
        merged = spans.merge(cells)
        rows, firsts = np.unique(merged[:, 0], return_index=True)
        return {
            row: Cells(
                channel=self.names[row],
                seconds=np.diff(own[:, 1:]).sum() / self.sfreq,
                n_spans=len(own),
                spans=own[:MOST_SPANS, 1:].tolist(),
                epochs=self._epochs(own),
            )
            for row, own in zip(rows.tolist(), np.split(merged, firsts)[1:], strict=True)
        }

    def _epochs(self, cells: np.ndarray) -> list[int] | None:
        if (length := self.epoch_length) is None:
            return None
        return np.unique(spans.split(cells, length)[:, 1] // length).tolist()


def cells_by_row(survey: Survey, cells: np.ndarray) -> dict[int, Cells]:
    return Outline.of(survey).cells(cells)
