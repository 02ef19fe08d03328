"""What detection found, as a summary lists it."""

import numpy as np

from nasion import spans
from nasion.jobs.summarising import cells_by_row
from nasion.jobs.survey import Survey
from nasion.options import Options
from nasion.summary import Suspect


def list_suspects(survey: Survey, bursts: np.ndarray, options: Options) -> list[Suspect]:
    rows, repaired = [suspect.row for suspect in survey.suspects], options.detect
    throughout = cells_by_row(survey.sensors, spans.on_rows(rows, survey.pieces))
    suspects = [
        Suspect(**dict(throughout[one.row]), kind=one.kind, reason=one.reason, repaired=repaired)
        for one in survey.suspects
    ]
    reason = "Short bursts that its neighbours do not share."
    return suspects + [
        Suspect(**dict(cells), kind="bursts", reason=reason, repaired=repaired)
        for cells in cells_by_row(survey.sensors, bursts).values()
    ]
