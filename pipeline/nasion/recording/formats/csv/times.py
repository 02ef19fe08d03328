"""A table's column of times: the rate that it tells, and where rows were lost."""

import math
import re
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from nasion.errors import InputError

_USUAL_RATES = np.array([100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 1000, 1024, 2048])
_WINDOW = 64  # rows over which jitter evens out: several of a headset's packets
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_DAY = 86_400


class Gaps(NamedTuple):
    after: np.ndarray  # the row before each
    lost: np.ndarray  # in rows, and negative where the clock was set back


def seconds_of(cell: str) -> float | None:
    """Of a date with a time, or of a time of day."""
    cell = cell.replace(",", ".")
    if match := _TIME_OF_DAY.fullmatch(cell):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def completed(times: np.ndarray, *, as_text: bool) -> np.ndarray | None:
    """With a time for each row that lacks one, and none starting anew at midnight."""
    (known,) = np.nonzero(np.isfinite(times))
    if len(known) < max(2, len(times) / 2):
        return None
    values = times[known]
    if as_text and values.max() <= _DAY:
        values = np.unwrap(values, period=_DAY)
    if len(known) == len(times):
        return values
    step, rows = np.median(np.diff(values) / np.diff(known)), np.arange(len(times))
    # Each continues from the last time before it, so that a gap stays one step.
    nearest = (np.searchsorted(known, rows, "right") - 1).clip(0)
    return values[nearest] + (rows - known[nearest]) * step


def find_gaps(times: np.ndarray) -> Gaps:
    """Steps after which the times stay late. A row that is only stamped late is caught up with."""
    found: dict[int, float] = {}
    size = min(_WINDOW, len(times) // 4)
    windows = times[: len(times) // size * size].reshape(-1, size) if size > 1 else None
    # A low quantile, since windows with a gap are longer.
    period = (
        0 if windows is None else np.quantile(windows[:, -1] - windows[:, 0], 0.25) / (size - 1)
    )
    if windows is not None and period > 0:
        lags, excess = times - np.arange(len(times)) * period, np.diff(times) - period
        set_back = excess < -4 * _WINDOW * period
        jitter = np.quantile(np.ptp(windows - np.arange(size) * period, axis=1), 0.25)
        least = max(0.6 * period, 2 * jitter, -2 * excess[~set_back].min(initial=0))
        for row in np.flatnonzero((excess > least) | set_back).tolist():
            ahead = size + math.ceil(2 * max(excess[row], 0) / period)
            shift = lags[row + 1 :][:ahead].min() - lags[max(0, row + 1 - size) : row + 1].min()
            if set_back[row] or shift > max(least, excess[row] / 2):
                found[row] = excess[row] / period
    return Gaps(np.array(list(found), int), np.array(list(found.values())))


def rate_of(times: np.ndarray | None, gaps: Gaps | None, name: str) -> float:
    """From times in seconds or milliseconds. Steps of 1 could as well count samples."""
    steps = np.delete(np.diff(times), gaps.after) if times is not None and gaps else np.zeros(0)
    if steps.sum() > 0 and steps.sum() != len(steps):
        per_unit = len(steps) / steps.sum()
        even = np.ptp(steps) * per_unit < 0.01
        for rate in (per_unit, per_unit * 1000):
            usual = _USUAL_RATES[np.abs(_USUAL_RATES / rate - 1) < 0.002]
            if len(usual):
                return float(usual[0])
            if even and 50 <= rate <= 20_000:
                return round(float(rate), 2)
    raise InputError(f"{name} does not tell its sampling rate. Set sfreq, in Hz.")
