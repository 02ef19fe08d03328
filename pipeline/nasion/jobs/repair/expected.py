"""The error to expect of each rebuilt channel."""

import numpy as np

from nasion import spans
from nasion.jobs.survey import Survey
from nasion.models import Model
from nasion.options import RepairOptions
from nasion.summary import Check, Rebuilt


def add_expected_errors(
    rebuilt: dict[int, Rebuilt],
    survey: Survey,
    options: RepairOptions,
    model: Model,
    marked: np.ndarray,
    whole: list[int],
    check: Check | None,
) -> None:
    """Kriging predicts each channel's error. The check says how another model compares with it."""
    factor = 1.0
    if not model.predicts_own_error:
        if check is None:
            return
        factor = check.scores[model.name].nmse / check.scores["kriging"].nmse
    expected = {}
    for row, channel in rebuilt.items():
        own = marked[marked[:, 0] == row]
        if not len(own):
            continue
        missing = np.isin(np.arange(len(survey.sensors.names)), whole)
        if row not in whole:
            middle = own[np.argmax(own[:, 2] - own[:, 1]), 1:].sum() // 2
            missing[spans.clip(marked, middle, middle + 1)[:, 0]] = True
        if missing.all():
            continue
        if (key := missing.tobytes()) not in expected:
            expected[key] = survey.scalp.kriging.expected(missing)
        channel.expected_nmse = float(factor * expected[key].nmse[row])
        channel.expected_uv = float(1e6 * np.sqrt(factor * expected[key].variance[row]))
        channel.still_bad = row in whole and channel.expected_nmse > options.max_error
