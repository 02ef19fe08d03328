"""Brief gaps, filled moment by moment: scattered ones would leave no channel whole in a frame."""

import numpy as np

from nasion.spans import from_mask

BRIEF_GAP_SECONDS = 0.06  # in a longer gap, weights for each band and a miss's rhythm pay off.
CROWDED_GAP_SECONDS = 0.3  # up to this, it is still better than frames that lack most channels
MOMENT = 0.008  # seconds that share one set of weights
RIDGE = 1e-4  # of a channel's precision, so that a moment with every channel in a gap can be solved
MOST_ENTRIES = 2**19  # of the systems that are solved at once


def fill_brief(
    data: np.ndarray,
    gaps: np.ndarray,
    precision: np.ndarray,
    sfreq: float,
    longest: np.ndarray | float,
    first: int = 0,
) -> np.ndarray:
    """Fill gaps of up to `longest` seconds in place, and return the gaps that remain.

    Each step from one sample to the next is predicted from the steps of the channels that are
    there. The steps are summed across the gap, and what they miss its end by is spread evenly.
    Steps know no offset, so the weights can change at any moment. `first` is the index of the
    first sample in its piece. `longest` may differ by the sample at which a gap starts. Gaps must
    hold finite values, which do not matter.
    """
    length, touched = data.shape[1], np.flatnonzero(gaps.any(axis=1))
    found, moment = from_mask(gaps[touched]), max(1, round(MOMENT * sfreq))
    most = np.broadcast_to(longest, length)[found[:, 1]] * sfreq
    found = found[found[:, 2] - found[:, 1] <= np.minimum(most.clip(1), length - 1)]
    if not len(found):
        return gaps
    row, start, stop = touched[found[:, 0]], found[:, 1], found[:, 2]
    counts = stop - start + 1  # steps: into each of the gap's samples, and out of the last
    ends = counts.cumsum()
    within = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    rows, times = np.repeat(row, counts), np.repeat(start, counts) + within
    steps = _predict_steps(data, gaps, precision, rows, times + first % moment, moment, first)

    summed = steps.cumsum()
    summed -= np.repeat(np.r_[0, summed[ends[:-1] - 1]], counts)
    after = data[row, np.minimum(stop, length - 1)] - summed[ends - 1]
    before = np.where(start > 0, data[row, start - 1], after)
    slope = np.where(stop < length, after - before, 0) / counts
    values = summed + np.repeat(before, counts) + np.repeat(slope, counts) * (within + 1)
    inside = np.ones(len(values), bool)
    inside[ends - 1] = False
    cells, remaining = (rows[inside], times[inside]), gaps.copy()
    data[cells], remaining[cells] = values[inside], False
    return remaining


def _predict_steps(
    data: np.ndarray,
    gaps: np.ndarray,
    precision: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    moment: int,
    first: int,
) -> np.ndarray:
    """Return the steps into some cells. `times` count from the start of the first moment."""
    numbers, phases = np.divmod(times, moment)
    needed = np.bincount(numbers) > 0
    columns = (np.flatnonzero(needed)[:, None] * moment + np.arange(-1, moment)) - first % moment
    unknown = gaps.take(columns, axis=1, mode="clip")  # [channels, moments, samples + 1]
    unknown = unknown[..., 1:] | unknown[..., :-1]
    steps = np.diff(data.take(columns, axis=1, mode="clip"))
    known = ~unknown
    steps *= known
    common = steps.sum(axis=0) / known.sum(axis=0).clip(1)
    steps -= common
    steps *= known
    pull = (precision @ steps.reshape(len(steps), -1)).reshape(steps.shape)
    ridged = precision + RIDGE * np.diag(np.diag(precision))
    hidden = unknown.any(axis=2).T
    sizes = hidden.sum(axis=1)
    for size in np.unique(sizes[sizes > 0]).tolist():
        alike = np.flatnonzero(sizes == size)
        for batch in np.array_split(alike, 1 + len(alike) * size**2 // MOST_ENTRIES):
            which = np.nonzero(hidden[batch])[1].reshape(-1, size)
            among = ridged.take(which[:, :, None] * len(ridged) + which[:, None])
            steps[which, batch[:, None]] -= np.linalg.solve(among, pull[which, batch[:, None]])
    places = (needed.cumsum() - 1)[numbers] * moment + phases
    return steps.take(rows * common.size + places) + common.take(places)
