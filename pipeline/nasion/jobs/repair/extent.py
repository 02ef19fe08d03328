"""What a summary says where much was marked: what was left, and how much was rebuilt."""

import numpy as np
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.jobs.limits import channels_worth
from nasion.jobs.summarising import cells_by_row
from nasion.jobs.survey import Survey
from nasion.recording import listing
from nasion.summary import Left, Summary
from nasion.wording import count

MUCH = 0.25  # share of a cap
AROUND, MOST_BAD_AROUND = 6, 3  # electrodes that ring one, and how many of them may be bad
NO_NEIGHBOURS = "Every channel is marked there, so there are no neighbours to repair from."
TOO_LITTLE = "Too little of the epoch is left to repair from."


def list_left(survey: Survey, left: np.ndarray) -> list[Left]:
    blackouts = spans.subtract(left, spans.on_rows(np.unique(left[:, 0]), survey.unfilled))
    by_reason = {NO_NEIGHBOURS: blackouts, TOO_LITTLE: spans.subtract(left, blackouts)}
    return [
        Left(**dict(cells), reason=reason)
        for reason, part in by_reason.items()
        for cells in cells_by_row(survey, part).values()
    ]


def extent_warnings(
    survey: Survey, summary: Summary, marked: np.ndarray, bad: list[int]
) -> list[str]:
    """`marked` are the marked cells that were rebuilt, and `bad` the rows marked throughout."""
    warnings, size = [], survey.scalp.n_recorded
    worth = channels_worth(marked[marked[:, 0] < size], survey.pieces)
    if (rebuilt := max(worth, sum(row < size for row in bad))) > MUCH * size:
        warnings.append(
            f"{rebuilt} of {size} channels were rebuilt, over a quarter of the cap: they add no "
            "information of their own. Check the marks, or set max_rebuilt to refuse such a job."
        )
    if clustered := _clustered(survey.sensors.positions[:size], [x for x in bad if x < size]):
        warnings.append(
            f"{listing((survey.sensors.names[row] for row in clustered), most=8)} lie side by "
            "side, and have no good electrode nearby: their repair holds little of what lies "
            "beneath."
        )
    if blackouts := [cells.seconds for cells in summary.left if cells.reason == NO_NEIGHBOURS]:
        warnings.append(
            f"{max(blackouts):.3g} s in which every channel is marked came back as recorded: "
            "there were no neighbours to repair from."
        )
    if epochs := summary.left_epochs:
        warnings.append(
            f"{count(len(epochs), 'epoch')} had too little left to repair from, and came back as "
            f"recorded: {listing(map(str, epochs), most=8)}. Drop those in left_epochs."
        )
    return warnings


def _clustered(positions: np.ndarray, bad: list[int]) -> list[int]:
    """The bad rows that are mostly ringed by bad ones, with those."""
    rings = cdist(positions[bad], positions).argsort(axis=1)[:, : 1 + AROUND]  # itself first
    is_bad = np.isin(rings, bad)
    cut_off = (is_bad.sum(axis=1) > 1 + MOST_BAD_AROUND) | is_bad[:, : 1 + AROUND // 2].all(axis=1)
    return np.unique(rings[cut_off][is_bad[cut_off]]).tolist()
