"""The part of a summary that every job on a recording has."""

from typing import Any

import numpy as np

from nasion import __version__
from nasion.jobs.survey import Survey
from nasion.models import Model
from nasion.sampling import Sensors
from nasion.summary import MOST_SPANS, Cells, Summary


def new_summary(model: Model, message: str, **fields: Any) -> Summary:
    ran = {"model": model.name, "precision": model.precision, "weights_sha256": model.sha256}
    return Summary.model_validate({"message": message, "version": __version__} | ran | fields)


def survey_summary(
    survey: Survey, model: Model, message: str, whole: list[int], **fields: Any
) -> Summary:
    """`whole` are the rows that do not count as measured."""
    n_recorded = survey.scalp.n_recorded
    return new_summary(
        model,
        message,
        passed=survey.passed,
        measured_channels=n_recorded - sum(row < n_recorded for row in whole),
        warnings=list(survey.warnings),
        notes=list(survey.notes),
        **fields,
    )


def cells_by_row(sensors: Sensors, cells: np.ndarray) -> dict[int, Cells]:
    by_row = {row: cells[cells[:, 0] == row, 1:] for row in np.unique(cells[:, 0]).tolist()}
    return {
        row: Cells(
            channel=sensors.names[row],
            seconds=np.diff(bounds).sum() / sensors.sfreq,
            n_spans=len(bounds),
            spans=bounds[:MOST_SPANS].tolist(),
        )
        for row, bounds in by_row.items()
    }
