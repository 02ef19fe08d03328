"""Faults that need no test of their waveform: huge swings, loose electrodes, and a failing cap.

Like those of `bursts.py`, these rules take a `CoarseStack`, and return spans of its coarse samples.
A stretch, which concerns the whole cap, lies on the first row of its part of the stack.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d

from nasion import spans
from nasion.detection.coarse import (
    FRAME_TICKS,
    SECOND_TICKS,
    CoarseStack,
    band_values,
    centred,
    in_batches,
    mean,
    mean_square,
    median,
    true_bounds,
    unpredicted,
)
from nasion.detection.sound import MIN_SOUND_CHANNELS
from nasion.dsp import TINY

_LOOSE_TICKS, _LOOSE_HOP_TICKS = 16, 8  # the windows in which an electrode is judged
_LOOSE_BAND_EDGES_HZ = (1, 9, 21, 45)
_LOOSE_NEIGHBOURS = 6  # the nearest; more would fit noise in so short a window
_HUGE_PADDING = 1  # coarse samples


def find_huge(stack: CoarseStack) -> np.ndarray:
    """Return the spans in which a channel moves by `max_range_v` within two ticks, hum aside.

    Each extends until the channel has stayed near its level for a tick, and further if it only
    fades away. That level is its median over `burst_max_ticks` on either side.
    """
    config, tick = stack.config, stack.grid.tick
    # A wave's slopes have under half of its range as their RMS.
    moves = np.maximum(abs(stack.steps), 2 * np.sqrt(stack.slope_power))
    found, judged = [spans.as_spans()], np.isfinite(stack.baseline.variance)
    for row, at in in_batches((moves > config.max_range_v) & judged[:, None]):
        start, size = stack.widen(at * tick, tick, 2 * config.burst_max_ticks * tick)
        volts = sliding_window_view(stack.volts, size, axis=1)[row, start]
        height = abs(volts - median(volts, axis=1, keepdims=True))
        since = start[:, None] + np.arange(size) - at[:, None] * tick
        edge = config.huge_edge_share * np.fmax.reduce(height, axis=1, keepdims=True)
        core = _around(height > edge, since, tick)
        fading = ((height > edge / 2) & ~core & maximum_filter1d(core, 3)).any(
            axis=1, keepdims=True
        )
        faded = config.huge_tail_ratio * np.sqrt(stack.baseline.variance[row, None])
        inside = core | (fading & _around(height > faded, since, tick))
        first, last = true_bounds(inside, start)
        found.append(np.c_[row, first - _HUGE_PADDING, last + _HUGE_PADDING][inside.any(axis=1)])
    return np.concatenate(found)


def _around(off: np.ndarray, since: np.ndarray, tick: int) -> np.ndarray:
    """Keep of `off` [events, samples] what no calm tick parts from where `since` is 0."""
    calm = ~maximum_filter1d(off, tick) & (abs(since) > tick)
    before = np.where(calm & (since < 0), since, -np.inf).max(axis=1, keepdims=True)
    after = np.where(calm & (since > 0), since, np.inf).min(axis=1, keepdims=True)
    return off & (since > before) & (since < after)


def find_loose(stack: CoarseStack) -> np.ndarray:
    """Return the spans in which a channel holds broad noise that it does not usually have.

    In a window of two seconds its residual is far above its quiet baseline, both in the steps
    between ticks, which muscle spares, and in the slopes of most ticks, which a spike or a slow
    wave does not fill. Then its neighbours must fail to predict it in every band.
    """
    config, baseline, tick = stack.config, stack.baseline, stack.grid.tick
    windows = stack.windows(_LOOSE_TICKS, _LOOSE_HOP_TICKS)
    steps, slope_power = stack.residual_steps, stack.residual_slope_power
    least = np.maximum(
        config.loose_step_power_ratio * baseline.quiet_step_power,
        config.loose_size_ratio * median(baseline.own_step_power, axis=0),
    )
    found = [spans.as_spans()]
    for row, window in in_batches(mean_square(steps[:, windows]) > least[:, None]):
        powers, quiet = slope_power[row[:, None], windows[window]], baseline.quiet_slope_power[row]
        lasting = np.median(powers, axis=1)
        if not (loose := lasting > config.loose_slope_power_ratio * quiet).any():
            continue
        start, size = stack.widen(windows[window, 0] * tick, *[windows.shape[1] * tick] * 2)
        shares = residual_shares(stack, row[loose], start[loose], size)
        loose[loose] = shares.min(axis=1) > config.loose_residual_share
        first, last = true_bounds(powers > np.sqrt(lasting * quiet)[:, None], windows[window, 0])
        found.append(np.c_[row, first * tick, last * tick][loose])
    return np.concatenate(found)


def residual_shares(
    stack: CoarseStack, row: np.ndarray, start: np.ndarray, size: int
) -> np.ndarray:
    """Return the share [events, bands] of a channel's power that its neighbours do not predict.

    The weights are fitted in each window and band anew, so they follow any source that is active
    then, and pass over noisy neighbours. With x the channel's n Fourier coefficients, and X those
    of its k neighbours, all against a mean of the cap in which quiet channels count most:

        share = min over w of |x - w X|² / |x|² / (1 - k / n)

    It is about 1 for noise, and 0 where no neighbour is near enough to tell.
    """
    config, (rows, _, distance) = stack.config, stack.neighbours(row, start, size)
    waves = sliding_window_view(stack.slopes, size, axis=1)[rows, start[:, None]]
    readable = np.isfinite(distance)
    others = np.where(readable[..., None], waves[:, 1:], 0)
    weights = readable / (mean_square(others) + TINY)
    common = (weights / (weights.sum(axis=1, keepdims=True) + TINY))[:, None] @ others
    near = distance.argsort(axis=1, kind="stable")[:, :_LOOSE_NEIGHBOURS, None]
    waves = np.hstack([waves[:, :1], np.take_along_axis(others, near, axis=1)]) - common

    hertz = np.fft.rfftfreq(size, 1 / stack.grid.rate)
    band, n_near, shares = np.digitize(hertz, _LOOSE_BAND_EDGES_HZ), near.shape[1], []
    spectra = np.fft.rfft(waves) / np.sqrt(hertz.clip(1))  # so that 1/f noise is white
    for number in range(1, len(_LOOSE_BAND_EDGES_HZ)):
        values = band_values(spectra, band == number)
        if values.shape[2] <= 2 * n_near:  # too short a window, or too low a rate, to tell
            shares.append(np.zeros(len(row)))
            continue
        # The product with the wave itself counts the ridge's penalty as residual too.
        own = values[:, 0]
        share = (np.vecdot(own, unpredicted(values)) + TINY) / (np.vecdot(own, own) + TINY)
        shares.append(share / (1 - n_near / values.shape[2]))
    return np.transpose(shares) * (distance.min(axis=1) < config.max_neighbour_distance_m)[:, None]


def find_blackouts(stack: CoarseStack) -> np.ndarray:
    """Return the stretches in which under three channels move by more than `min_range_v`."""
    config, tick = stack.config, stack.grid.tick
    variance = stack.variance.reshape(len(stack.stretches), stack.n_channels, -1)
    limit = (config.min_range_v / 4) ** 2  # noise spans about four standard deviations in a tick
    n_moving, n_still = (variance > limit).sum(axis=1), (variance <= limit).sum(axis=1)
    number, start, stop = spans.from_mask((n_moving < MIN_SOUND_CHANNELS) & (n_still > n_moving)).T
    found = np.c_[number * stack.n_channels, (start - 1) * tick, (stop + 1) * tick]
    return found[stop - start >= config.blackout_min_ticks]


def find_stretches(stack: CoarseStack, faults: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the stretches that are `failing` and `loud`, given the spans of gross `faults`.

    A tick is failing if those faults leave under three channels, or under `lost_sound_share` of
    those that work otherwise. In a trial, it is failing once they leave under half.

    A second is loud if the median channel has `loud_power_ratio` times its usual power, either
    below 4 Hz or in its slopes. Blinks and focal discharges reach too few channels for that.
    """
    config, baseline, tick = stack.config, stack.baseline, stack.grid.tick

    def as_stretches(ticks: np.ndarray) -> np.ndarray:
        return ticks * [stack.n_channels, tick, tick]

    faulty = stack.by_stretch(stack.in_ticks(faults))
    n_sound = (np.isfinite(stack.by_stretch(stack.means)) & ~faulty).sum(axis=1)
    n_faulty = faulty.sum(axis=1)
    share = (
        1 / 2 if stack.length <= config.trial_max_s * stack.grid.rate else config.lost_sound_share
    )
    too_few = n_sound < np.maximum(MIN_SOUND_CHANNELS, share * (n_sound + n_faulty))
    yield "failing", as_stretches(spans.from_mask(too_few & (n_faulty > 0)))

    seconds = stack.windows(SECOND_TICKS, FRAME_TICKS)
    slow = mean_square(centred(stack.means[:, seconds])) / baseline.own_slow_variance[:, None]
    fast = stack.slope_power / baseline.own_slope_power[:, None]
    loudness = median(stack.by_stretch(np.maximum(slow, mean(fast[:, seconds]))), axis=1)
    number, second = np.nonzero(loudness > config.loud_power_ratio)
    if len(number):
        # The mean of a second is off in all of its ticks, so its edges show in the steps.
        by_tick = np.maximum(stack.steps**2 / baseline.own_step_power[:, None], fast)
        powers = median(stack.by_stretch(by_tick), axis=1)[number[:, None], seconds[second]]
        edge = np.minimum(config.loud_edge_share * config.loud_power_ratio, powers.max(axis=1))
        first, last = true_bounds(powers >= edge[:, None], seconds[second, 0])
        yield "loud", as_stretches(np.c_[number, first - 1, last])
