"""The shapes that an electrode makes and the brain does not.

`slopes` [events, cells] are the steps from cell to cell of what a channel's neighbours lack.
"""

from typing import NamedTuple

import numpy as np

AROUND = 0.15  # seconds on either side of a jump in which nothing else may be half as steep
HOLD = 0.07  # seconds, the longest that a spike lasts
HISS_BANDS = (2, 14, 26, 40)  # Hz: below muscle, above most rhythms, and below mains
PEAKED = 6  # the most kurtosis of noise that fills half its window; a spike has more
SLOWEST = 0.5  # Hz, where delta begins


class Jumps(NamedTuple):
    at: np.ndarray  # [events], the first of two cells
    size: np.ndarray  # [events], volts, with its sign
    abrupt: np.ndarray  # bool [events], all of it in two cells, with calm around
    holds: np.ndarray  # bool [events], it has not come back within a spike's time


def jumps(slopes: np.ndarray, inside: np.ndarray, rate: float) -> Jumps:
    """Describe the largest jump that starts where `inside` [events, cells] is true."""
    pairs, event = slopes[:, :-1] + slopes[:, 1:], np.arange(len(slopes))
    at = (abs(pairs) * inside[:, :-1]).argmax(axis=1)
    size, since = pairs[event, at], np.arange(pairs.shape[1]) - at[:, None]
    onward = pairs * np.sign(size)[:, None]
    # A glitch falls back at once, but a saccade or a blink goes on rising.
    beside = np.where(abs(since) > 2, abs(pairs), onward) * (abs(since) > 1)
    calm = (beside * (abs(since) <= AROUND * rate)).max(axis=1) < abs(size) / 2
    abrupt = calm & ((abs(pairs) * (abs(since) <= 2)).max(axis=1) <= abs(size))
    level = (slopes[:, :-1] * (since >= 0)).cumsum(axis=1) * np.sign(size)[:, None]
    lowest = np.where((since > 0) & (since <= HOLD * rate), level, np.inf).min(axis=1)
    return Jumps(at, size, abrupt, lowest > 0.3 * abs(size))


def is_hiss(slopes: np.ndarray, rate: float) -> np.ndarray:
    """Noise lasts and fills all bands. Muscle lacks the lowest, and a rhythm fills one."""
    hertz = np.fft.rfftfreq(slopes.shape[1], 1 / rate)[1:]
    power = abs(np.fft.rfft(slopes)[:, 1:]) ** 2
    band = np.digitize(hertz, HISS_BANDS)
    if not np.isin([1, 2, 3], band).all():
        return np.zeros(len(slopes), bool)
    density = power / np.sin(np.pi * hertz / rate) ** 2  # of the signal, not of its slopes
    low, middle, high = (density[:, band == index].mean(axis=1) for index in (1, 2, 3))
    broad = (low > 0.2 * np.maximum(middle, high)) & (high > 0.15 * middle) & (middle > 0.15 * high)
    peak = (power[:, :-2] + power[:, 1:-1] + power[:, 2:]).max(axis=1)
    squares = slopes**2
    lasting = (squares**2).mean(axis=1) < PEAKED * squares.mean(axis=1) ** 2
    return broad & lasting & (peak < 0.55 * power.sum(axis=1))


def is_swing(levels: np.ndarray, rate: float) -> np.ndarray:
    """Tell whether levels [events, cells], less their mean, change more slowly than a rhythm."""
    terms = 2 + round(2 * SLOWEST * levels.shape[1] / rate)  # a polynomial needs two for a cycle
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, levels.shape[1]), terms))[0]
    return np.square(levels @ basis).sum(axis=1) > 0.7 * np.square(levels).sum(axis=1)
