"""Close brief gaps sample by sample, so that the frames around them can be transformed.

A frame does without a channel that has a gap in it. Scattered gaps would leave it no channel, so
they are filled first: by `fill_brief` from the other channels, and what remains by `rough_fill`.
"""

import numpy as np

from nasion.spans import from_mask

BRIEF_GAP_SECONDS = 0.06  # a longer gap is better filled band by band
CROWDED_GAP_SECONDS = 0.3  # the same limit, where frames would lack most of their channels

_SLICE_SECONDS = 0.008  # the samples of a slice share one set of weights
_RIDGE = 1e-4  # of a channel's precision, so that a slice with every channel missing is solvable
_ZERO_SUM_SHARE = 1e-7  # of a precision's trace, below which its entries count as summing to zero
_MAX_ENTRIES = 2**19  # of the linear systems that are solved at once


def fill_brief(
    data: np.ndarray,
    gaps: np.ndarray,
    precision: np.ndarray,
    sfreq: float,
    longest: np.ndarray | float,
    first: int = 0,
) -> np.ndarray:
    """Fill gaps of up to `longest` seconds in place, and return the gaps that remain.

    The first differences d of the missing channels m are predicted from those of the others o by
    Gaussian conditioning, d_m = -inv(P_mm) @ P_mo @ d_o. They are summed across the gap, and what
    the sum misses the gap's far end by is spread evenly. Differences have no offset, so the set of
    missing channels can change at any sample.

    Parameters
    ----------
    data : array, shape (n_channels, n_samples)
        Volts. A gap must hold finite values, which do not matter.
    gaps : array of bool, shape (n_channels, n_samples)
    precision : array, shape (n_channels, n_channels)
        P, the channels' inverse covariance, at any scale.
    longest : float or array, shape (n_samples,)
        Seconds. As an array, it is looked up at each gap's first sample.
    first : int
        The index of the first sample in its piece, from whose start the slices count.
    """
    length, touched = data.shape[1], np.flatnonzero(gaps.any(axis=1))
    found, width = from_mask(gaps[touched]), max(1, round(_SLICE_SECONDS * sfreq))
    most = np.broadcast_to(longest, length)[found[:, 1]] * sfreq
    found = found[found[:, 2] - found[:, 1] <= np.minimum(most.clip(1), length - 1)]
    if not len(found):
        return gaps
    row, start, stop = touched[found[:, 0]], found[:, 1], found[:, 2]
    counts = stop - start + 1  # steps: into each of the gap's samples, and out of the last
    ends = counts.cumsum()
    within = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    rows, times = np.repeat(row, counts), np.repeat(start, counts) + within
    steps = _predict_steps(data, gaps, precision, rows, times + first % width, width, first)

    summed = steps.cumsum()
    summed -= np.repeat(np.r_[0, summed[ends[:-1] - 1]], counts)
    after = data[row, np.minimum(stop, length - 1)] - summed[ends - 1]
    before = np.where(start > 0, data[row, start - 1], after)
    slope = np.where(stop < length, after - before, 0) / counts
    values = summed + np.repeat(before, counts) + np.repeat(slope, counts) * (within + 1)
    inside = np.ones(len(values), bool)
    inside[ends - 1] = False
    filled, remaining = (rows[inside], times[inside]), gaps.copy()
    data[filled], remaining[filled] = values[inside], False
    return remaining


def _predict_steps(
    data: np.ndarray,
    gaps: np.ndarray,
    precision: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    width: int,
    first: int,
) -> np.ndarray:
    """Return the steps into some samples. `times` count from the start of the first slice."""
    numbers, phases = np.divmod(times, width)
    needed = np.bincount(numbers) > 0
    columns = (np.flatnonzero(needed)[:, None] * width + np.arange(-1, width)) - first % width
    unknown = gaps.take(columns, axis=1, mode="clip")  # [channels, slices, samples + 1]
    unknown = unknown[..., 1:] | unknown[..., :-1]
    steps = np.diff(data.take(columns, axis=1, mode="clip"))
    known = ~unknown
    steps *= known
    common = steps.sum(axis=0) / known.sum(axis=0).clip(1)
    common *= precision.sum() < _ZERO_SUM_SHARE * precision.trace()  # pairs have no common part
    steps -= common
    steps *= known
    pull = (precision @ steps.reshape(len(steps), -1)).reshape(steps.shape)
    ridged = precision + _RIDGE * np.diag(np.diag(precision))
    hidden = unknown.any(axis=2).T
    sizes = hidden.sum(axis=1)
    for size in np.unique(sizes[sizes > 0]).tolist():
        alike = np.flatnonzero(sizes == size)
        for batch in np.array_split(alike, 1 + len(alike) * size**2 // _MAX_ENTRIES):
            which = np.nonzero(hidden[batch])[1].reshape(-1, size)
            among = ridged.take(which[:, :, None] * len(ridged) + which[:, None])
            steps[which, batch[:, None]] -= np.linalg.solve(among, pull[which, batch[:, None]])
    places = (needed.cumsum() - 1)[numbers] * width + phases
    return steps.take(rows * common.size + places) + common.take(places)


def rough_fill(data: np.ndarray, gaps: np.ndarray, reach: int) -> None:
    """Fill gaps that hold zeros with the mean of the other channels, in place.

    The fill is shifted to meet the channel at both ends of a gap, as `gap_ends` weighs them.
    """
    if not gaps.any():
        return
    level = data.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    # Summed from steps, so that it does not jump when a channel with an offset drops out.
    paired = ~(gaps[:, 1:] | gaps[:, :-1])
    steps = (np.diff(data) * paired).sum(axis=0) / np.maximum(paired.sum(axis=0), 1)
    common = np.r_[0, steps.cumsum()]
    for row in np.flatnonzero(gaps.any(axis=1)):
        gap, own = gaps[row], data[row] - common
        shift = common[gap] - level[gap]
        data[row, gap] = level[gap] + sum(w * (own[end] + shift) for end, w in gap_ends(gap, reach))


def gap_ends(gap: np.ndarray, reach: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each sample in one channel's gaps, return the good sample on each side and its weight.

    The weights draw a straight line across a short gap, and fade within `reach` samples in a long
    one. The result is [(indices before, weights), (indices after, weights)].
    """
    _, starts, stops = from_mask(gap[None]).T
    missing = np.flatnonzero(gap)
    before, after = np.repeat([starts - 1, stops], stops - starts, axis=1)
    has_before, has_after = before >= 0, after < len(gap)
    fade = np.where(has_before & has_after, np.minimum(after - before, reach), reach)
    return [
        (np.where(exists, end, missing), exists * np.maximum(0, 1 - abs(missing - end) / fade))
        for end, exists in ((before, has_before), (after, has_after))
    ]
