"""Add up the expected errors that a repair's segments stored."""

import numpy as np

from nasion import spans
from nasion.datasets import Found, figures_in
from nasion.jobs.workspace import RESULT, Workspace
from nasion.repair import N_SUMS


def sum_by_span(workspace: Workspace, count: int, found: Found) -> np.ndarray:
    """Return a row of sums for each span of `found.rebuilt`."""
    sums = np.zeros((len(found.rebuilt), N_SUMS))
    for number in range(count):
        cells, figures = figures_in(workspace.load(RESULT, number))
        if figures.size:
            np.add.at(sums, spans.holding(found.rebuilt, *cells.T), figures)
    return sums
