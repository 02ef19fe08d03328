"""Bursts: short faults of one electrode.

Clipping and dropouts show in the channel alone. A pop, hiss or a swing must pass three tests: its
residual is far above the channel's baseline, it has no field, and its waveform is one that an
electrode makes and the brain does not. `coarse.py` defines the residual, slopes and ticks.

The rules work on many events at once. An event is a `row` of a `CoarseStack` and a time, and spans
count coarse samples until `BurstDetector.find_all` converts them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from nasion import spans
from nasion.detection.coarse import (
    FRAME_TICKS,
    N_NEAREST,
    SECOND_TICKS,
    Baseline,
    CoarseStack,
    Grid,
    centred,
    in_batches,
    mean,
    mean_square,
    median,
    median_of_three,
    polynomials,
    true_bounds,
)
from nasion.detection.config import DetectionConfig
from nasion.detection.findings import BURSTS, STRETCHES, Bursts
from nasion.detection.gross import find_blackouts, find_huge, find_loose, find_stretches
from nasion.detection.sound import MIN_SOUND_CHANNELS
from nasion.dsp import MAX_SCORED_HZ, Sensors

# How many independent samples one coarse sample is worth, for the field's standard error. Those
# of a jump are alike in filtered EEG, and those of a smooth wave more so.
_INDEPENDENCE_OF_HISS, _INDEPENDENCE_OF_JUMP, _INDEPENDENCE_OF_WAVE = 1, 0.5, 0.25
_INDEPENDENT_SWING_SAMPLES_HZ = 3
_MIN_NEIGHBOURS_TO_HALVE = 5  # with fewer, all of them stand in for the reference
_JUMP_SAMPLES = 2  # decimation can spread one step over two coarse samples
_POP_PEAK_SAMPLES = 3  # from its jump, in which a pop is at its height
_POP_LEVEL_TICKS, _POP_SMOOTHING_TICKS = 0.25, 0.5  # averaged before a pop, and along its tail
_POP_TAIL_STRETCH = 4 / 3  # what is left of a decay at the threshold is gone a third later
_POP_PADDING, _HISS_PADDING = (-2, 4), (-4, 3)  # coarse samples, added to a span's start and stop
_PEAK_BINS = 5  # that one rhythm can fill
_CONTEXT_FRAMES = 3  # that the windows and the hum's fit can reach beyond the longest burst

SpansByCause = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class BurstDetector:
    """Finds bursts in any part of a recording, against the baseline of its sample."""

    sensors: Sensors
    baseline: Baseline
    config: DetectionConfig
    no_head: bool = False  # the sample had too few sound channels, so all is lost
    compares: bool = True  # if not, it looks only for the `CHANNEL_CAUSES`

    @property
    def margin(self) -> int:
        """How many samples away the data can decide whether a sample is in a burst."""
        grid = Grid.at(self.sensors.sfreq)
        ticks = 2 * self.config.burst_max_ticks + _CONTEXT_FRAMES * FRAME_TICKS
        return grid.factor * grid.tick * ticks

    def without(self, ignored: np.ndarray) -> "BurstDetector":
        """Neither search the channels in `ignored`, bool [channels], nor compare with them."""
        return replace(self, baseline=self.baseline.without(ignored))

    def find_all(self, stretches: Sequence[tuple[np.ndarray, int]]) -> list[Bursts]:
        """Return the bursts of each stretch, as spans that count from its first sample.

        A stretch is volts [channels, samples], and its first sample's index in its piece. Seconds
        count from the piece's start, so what is found does not depend on where a stretch begins.
        """
        if self.no_head:
            return [{"no_head": spans.as_spans([(0, 0, data.shape[1])])} for data, _ in stretches]
        grid, n_channels = Grid.at(self.sensors.sfreq), len(self.sensors.names)
        alike = defaultdict(list)  # stretches of one length, as epochs are, share the work
        for number, (data, first) in enumerate(stretches):
            alike[data.shape[1], -first % (grid.factor * grid.second)].append(number)
        # Until the end, row `number * n_channels + channel` is that channel in that stretch.
        found = {cause: [spans.as_spans()] for cause in BURSTS | STRETCHES}
        found["clipped"] += self._clipped([data for data, _ in stretches])
        for (length, skip), numbers in alike.items():
            if (length - skip) // grid.factor < grid.shortest:
                continue
            arrays = [stretches[number][0][:, skip:] for number in numbers]
            stack = CoarseStack(arrays, self.sensors, self.baseline, self.config)
            for cause, coarse in _apply_rules(stack, self.compares):
                if cause in ("hiss", "swing", "isolated"):
                    coarse = np.r_[coarse, self._whole_trials(coarse, stack)]
                row, start, stop = coarse.T
                row = np.take(numbers, row // n_channels) * n_channels + row % n_channels
                stop = np.where(stop < stack.length, skip + stop * grid.factor, length)
                start = skip + start * grid.factor
                found[cause].append(spans.clip(np.c_[row, start, stop], 0, length))
        return _by_stretch(found, n_channels, len(stretches))

    def find_in_blocks(self, blocks: list[np.ndarray]) -> list[Bursts]:
        return self.find_all([(block, 0) for block in blocks])

    def _clipped(self, arrays: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the samples that equal their channel's `floor` or `ceiling`."""
        limits = np.c_[self.baseline.floor, self.baseline.ceiling]
        rows = np.flatnonzero(np.isfinite(limits).any(axis=1))
        for number, data in enumerate(arrays if len(rows) else ()):
            at_limit = (data[rows, :, None] == limits[rows, None]).any(axis=2)
            index, start, stop = spans.from_mask(at_limit).T
            yield np.c_[number * len(data) + rows[index], start, stop]

    def _whole_trials(self, found: np.ndarray, stack: CoarseStack) -> np.ndarray:
        """A burst in much of a short epoch leaves no sound end to meet, so all of it is rebuilt."""
        if stack.length > self.config.trial_max_s * stack.grid.rate:
            return spans.as_spans()
        row, start, stop = spans.merge(found).T
        much = np.bincount(row, stop - start) > self.config.trial_spoiled_share * stack.length
        return spans.on_rows(np.flatnonzero(much), [(0, stack.length)])


def _by_stretch(found: dict[str, list[np.ndarray]], n_channels: int, count: int) -> list[Bursts]:
    """Part the stretches again."""
    each: list[Bursts] = [{} for _ in range(count)]
    for cause, groups in found.items():
        if len(claimed := np.concatenate(groups)):
            merged = spans.merge(claimed)
            numbers, firsts = np.unique(merged[:, 0] // n_channels, return_index=True)
            merged[:, 0] %= n_channels
            for number, part in zip(numbers, np.split(merged, firsts)[1:], strict=True):
                each[number][cause] = part
    return each


def _apply_rules(stack: CoarseStack, compares: bool) -> SpansByCause:
    """Gross faults come first. Then cheap tests pick the few moments that are worth examining."""
    yield "blackout", find_blackouts(stack)
    if len(stack.judged) < stack.config.burst_min_channels:
        return
    yield "dropout", (dropouts := find_dropouts(stack))
    if not compares:
        return
    yield "huge", (huge := find_huge(stack))
    yield "loose", (loose := find_loose(stack))
    yield from find_stretches(stack, np.r_[dropouts, huge, loose])

    # A huge swing has its exact extent, which its leak into the slopes around it would only blur.
    reach = SECOND_TICKS * stack.grid.tick
    apart = ~stack.in_ticks(spans.clip(huge, 0, stack.length) + np.array([0, -reach, reach]))
    pops = [spans.as_spans()]
    for row, tick in in_batches(_loud_ticks(stack) & apart):
        by_cause = find_fast_bursts(stack, row, tick)
        pops.append(by_cause.pop("pop", pops[0]))
        yield from by_cause.items()
    if any(map(len, pops)):
        yield "pop", follow_pops(stack, np.concatenate(pops), dropouts)

    seconds = stack.windows(SECOND_TICKS, FRAME_TICKS)
    for row, second in in_batches(_loud_seconds(stack, seconds) & apart[:, seconds].all(axis=2)):
        yield from find_swings(stack, row, seconds[second, 0] * stack.grid.tick)


def _loud_ticks(stack: CoarseStack) -> np.ndarray:
    """Return the [rows, ticks] in which the slopes of both a channel and its residual are loud."""
    limits = stack.config.candidate_power_ratio * stack.baseline.slope_power[:, None]
    return (stack.slope_power > limits) & (stack.residual_slope_power > limits)


def _loud_seconds(stack: CoarseStack, seconds: np.ndarray) -> np.ndarray:
    """Return the [rows, seconds] in which a channel is loud, and its residual may be so too.

    The means of ticks show a slow residual, and its slopes a fast one.
    """
    config, baseline = stack.config, stack.baseline
    limits = config.swing_power_ratio * baseline.residual_variance[:, None]
    loud = mean_square(centred(stack.means[:, seconds])) + mean(stack.variance[:, seconds]) > limits
    row, second = np.nonzero(loud)
    slow = stack.residual_steps[row[:, None], seconds[second, 1:]].cumsum(axis=1)
    fast = mean(stack.residual_slope_power[row[:, None], seconds[second]])
    may_be = mean_square(centred(slow)) > limits[row, 0] / 4
    loud[loud] = may_be | (fast > config.candidate_power_ratio * baseline.slope_power[row])
    return loud


class FieldTest(NamedTuple):
    """Each is bool [events]. None holds where the cap is too sparse or the event too small."""

    present: np.ndarray  # a neighbour shows the same waveform, with either sign
    ruled_out: np.ndarray  # even the shallowest source would have shown more on the neighbours
    impossible: np.ndarray  # it would have shown far more, so the waveform does not matter


def project_on_neighbours(
    waves: np.ndarray,
    waveform: np.ndarray,
    distance: np.ndarray,
    independence: np.ndarray | float,
    config: DetectionConfig,
    min_noise: np.ndarray | float = 0,
) -> FieldTest:
    """Test whether events have a field, by how much of their waveform each near neighbour holds.

    With u the waveform at unit norm, x_0 the event's channel and x_j a neighbour at distance d_j:

        share_j    = |x_j · u| / |x_0 · u|
        error_j    = RMS of x_j without u / sqrt(independence) / |x_0 · u|
        expected_j = (1 + (d_j / source_depth_m)²) ** -1.5

    The last is how a radial dipole's potential falls off along a flat surface. A field is present
    if any share passes the `field_*` thresholds. It is ruled out if it is not present and

        Σ w_j share_j + sqrt(Σ (w_j error_j)²) < no_field_expected_ratio Σ w_j expected_j

    where w = expected², so that the nearest neighbours decide.

    Parameters
    ----------
    waves : array, shape (n_events, 1 + n_neighbours, n_times)
        Volts or slopes: the event's channel, then its neighbours, nearest first. NaN if marked.
    waveform : array, shape (n_events, n_times)
    distance : array, shape (n_events, n_neighbours)
        Metres.
    independence : float or array, shape (n_events, 1)
        How many independent samples one sample is worth.
    min_noise : float or array, shape (n_events, n_near_neighbours)
        The least power, in V², that a neighbour's background is taken to have.
    """
    n_neighbours = distance.shape[1]
    unit = waveform / np.linalg.norm(waveform, axis=1, keepdims=True)
    # Against the far half's median, so that the recording's reference plays no part.
    first_far = 1 + (n_neighbours // 2 if n_neighbours >= _MIN_NEIGHBOURS_TO_HALVE else 0)
    waves = waves - median(waves[:, first_far:], axis=1, keepdims=True)
    projection = np.einsum("ewt,et->ew", waves, unit)
    noise = mean_square(waves) - projection**2 / waves.shape[2]
    near, size = slice(1, 1 + config.n_near_neighbours), abs(projection[:, :1])
    size[size == 0] = np.nan  # the far channels hold the very same event
    share = abs(projection[:, near]) / size
    error = np.sqrt(np.maximum(noise[:, near], min_noise) / independence) / size
    depths_away = distance[:, : config.n_near_neighbours] / config.source_depth_m
    expected = (1 + depths_away**2) ** (-3 / 2) * np.isfinite(share)
    needed = np.clip(
        config.field_expected_ratio * expected,
        config.field_min_share,
        config.field_sufficient_share,
    )
    present = ((share > needed) & (share > config.field_standard_errors * error)).any(axis=1)
    weight = expected**2
    upper = np.nansum(weight * share, axis=1) + np.sqrt(np.nansum((weight * error) ** 2, axis=1))
    least = (weight * expected).sum(axis=1) * ~present
    return FieldTest(
        present,
        ruled_out=upper < config.no_field_expected_ratio * least,
        impossible=upper < config.isolated_expected_ratio * least,
    )


def find_dropouts(stack: CoarseStack) -> np.ndarray:
    """Return the spans in which a channel stands still while others move.

    Its variance in a tick is under `dropout_power_ratio` times both its own baseline and that of
    the cap's third liveliest channel, for `dropout_min_ticks` in a row.
    """
    config, tick, variance = stack.config, stack.grid.tick, stack.variance
    still = variance < config.dropout_power_ratio * stack.baseline.variance[:, None]
    if not still.any():
        return spans.as_spans()
    by_stretch = variance.reshape(len(stack.stretches), stack.n_channels, -1)
    others = np.sort(np.nan_to_num(stack.by_stretch(variance)), axis=1)[:, [-MIN_SOUND_CHANNELS]]
    still &= (by_stretch < config.dropout_power_ratio * others).reshape(variance.shape)
    row, start, stop = spans.from_mask(still).T
    # It begins and ends within the ticks on either side.
    return np.c_[row, (start - 1) * tick, (stop + 1) * tick][
        stop - start >= config.dropout_min_ticks
    ]


def find_fast_bursts(stack: CoarseStack, row: np.ndarray, tick: np.ndarray) -> Bursts:
    """Judge loud ticks by the slopes of the residual, in the frame around each.

    An event with a field is never a finding. Without one, it is:

    pop     an abrupt jump (`largest_jumps`) above `pop_slope_ratio` and `pop_level_ratio`, which
            holds or whose field is ruled out, and which is no edge of a rhythm (`in_a_train`);
    hiss    above `hiss_power_ratio`, with the waveform of noise (`is_hiss`);
    sparse  either of those, with no neighbour within `max_neighbour_distance_m`;
    lone    neither, but above `lone_power_ratio`.

    A pop is no span yet, but its row, time and sign, for `follow_pops`.
    """
    grid, baseline, config = stack.grid, stack.baseline, stack.config
    start, size = stack.widen(tick * grid.tick, grid.tick, grid.frame)
    rows, nearest, distance = stack.neighbours(row, start, size)
    windows = sliding_window_view(stack.slopes, size, axis=1)
    residual = windows[row, start] - median_of_three(windows[nearest, start])
    ticks_away = (start[:, None] + np.arange(size)) // grid.tick - tick[:, None]
    tick_power = mean_square(residual * (ticks_away == 0)) * size / grid.tick
    loud = tick_power > config.candidate_power_ratio * baseline.slope_power[row]
    if not loud.any():
        return {}
    row, tick, start, rows, distance, residual, ticks_away, tick_power = (
        x[loud] for x in (row, tick, start, rows, distance, residual, ticks_away, tick_power)
    )
    nearest = nearest[:, loud]
    slope_baseline, frame_power = baseline.slope_power[row], mean_square(residual)

    # Size and waveform.
    jump = largest_jumps(residual, ticks_away == 0, grid.rate, config)
    pop = jump.abrupt & (jump.volts**2 > config.pop_slope_ratio**2 * slope_baseline)
    pop &= jump.volts**2 > config.pop_level_ratio**2 * baseline.residual_variance[row]
    hiss = ~pop & (tick_power > config.hiss_tick_power_ratio * frame_power)
    around = stack.residual_slope_power[nearest, tick]
    hiss &= ~(tick_power < config.hiss_neighbour_power_ratio * np.fmin.reduce(around))
    hiss[hiss] = is_hiss(residual[hiss], grid.rate, config)
    faint = hiss & (frame_power <= config.hiss_power_ratio * slope_baseline)
    full_rate = stack.full_rate_slope_power(row[faint], nearest[:, faint], start[faint], size)
    least = config.hiss_full_rate_power_ratio * baseline.full_rate_slope_power[row[faint]]
    hiss[faint] = full_rate > least
    large = tick_power > config.lone_power_ratio * slope_baseline
    if not (tested := pop | hiss | large).any():
        return {}

    # Field.
    since_jump = np.arange(size) - jump.at[:, None]
    in_jump = (since_jump >= 0) & (since_jump < _JUMP_SAMPLES)
    waveform = np.where(pop[:, None], in_jump, residual)[tested]
    independence = np.select(
        [pop, hiss], [_INDEPENDENCE_OF_JUMP, _INDEPENDENCE_OF_HISS], _INDEPENDENCE_OF_WAVE
    )
    waves = windows[rows[tested], start[tested, None]]
    field, ruled_out = np.ones(len(row), bool), np.zeros(len(row), bool)
    field[tested], ruled_out[tested], _ = project_on_neighbours(
        waves, waveform, distance[tested], independence[tested, None], config
    )
    if pop.any():  # a jump may be the edge of something longer that has a field
        field[tested] |= project_on_neighbours(
            waves, residual[tested], distance[tested], _INDEPENDENCE_OF_WAVE, config
        ).present
    pop &= jump.holds | ruled_out
    if pop.any():
        pop[pop] = ~in_a_train(stack, row[pop], (start + jump.at)[pop], jump.volts[pop])

    # Extent.
    edge_power = np.maximum(config.hiss_edge_share * tick_power, slope_baseline)
    first, last = true_bounds((abs(ticks_away) <= 1) & (residual**2 > edge_power[:, None]), start)
    hiss_spans = np.c_[row, np.c_[first, last] + _HISS_PADDING]
    tick_spans = np.c_[row, tick * grid.tick, (tick + 1) * grid.tick]
    near = distance.min(axis=1) < config.max_neighbour_distance_m
    return {
        "pop": np.c_[row, start + jump.at, np.where(jump.volts > 0, 1, -1)][pop & ~field & near],
        "hiss": hiss_spans[hiss & ~field & near],
        "sparse": tick_spans[(pop | hiss) & ~field & ~near],
        "lone": tick_spans[large & ~(pop | hiss | field)],
    }


class Jumps(NamedTuple):
    """The largest jump of each event. Each array is [events]."""

    at: np.ndarray  # the first of its two samples
    volts: np.ndarray  # its size, with its sign
    abrupt: np.ndarray  # all of it lies in those two samples, with calm around
    holds: np.ndarray  # it has not come back within a spike's time


def largest_jumps(
    slopes: np.ndarray, inside: np.ndarray, rate: float, config: DetectionConfig
) -> Jumps:
    """Describe the largest x[t + 1] - x[t - 1] of each event, among the times that are `inside`.

    `slopes` and `inside` are [events, samples].
    """
    jumps = slopes[:, :-1] + slopes[:, 1:]
    at = (abs(jumps) * inside[:, :-1]).argmax(axis=1)
    volts, since = jumps[np.arange(len(slopes)), at], np.arange(jumps.shape[1]) - at[:, None]
    size, sign, apart = abs(volts), np.sign(volts)[:, None], abs(since)
    # Right beside the jump only the same sign counts: a glitch may fall back at once, whereas a
    # saccade or a blink goes on rising.
    others = np.where(apart > _JUMP_SAMPLES, abs(jumps), jumps * sign) * (apart >= _JUMP_SAMPLES)
    calm = (others * (apart <= config.pop_calm_s * rate)).max(axis=1) < config.pop_calm_share * size
    steepest = (abs(jumps) * (apart <= _JUMP_SAMPLES)).max(axis=1) <= size
    height = (slopes[:, :-1] * (since >= 0)).cumsum(axis=1) * sign
    lowest = np.where((since > 0) & (since <= config.pop_hold_s * rate), height, np.inf).min(axis=1)
    return Jumps(at, volts, calm & steepest, lowest > config.pop_hold_share * size)


def in_a_train(
    stack: CoarseStack, row: np.ndarray, at: np.ndarray, volts: np.ndarray
) -> np.ndarray:
    """Tell whether jumps have their like around them, as the edges of a rhythm do."""
    config = stack.config
    start, size = stack.widen(at, _JUMP_SAMPLES, round(2 * config.train_s * stack.grid.rate))
    slopes = sliding_window_view(stack.slopes, size, axis=1)[row, start]
    alike = (slopes[:, :-1] + slopes[:, 1:]) / volts[:, None] > config.train_size_share
    return (alike[:, 1:] & ~alike[:, :-1]).sum(axis=1) >= config.train_min_jumps


def follow_pops(stack: CoarseStack, pops: np.ndarray, dropouts: np.ndarray) -> np.ndarray:
    """Return each pop's span, which lasts until its residual is nearly back where it began."""
    config, tick = stack.config, stack.grid.tick
    (row, at, sign), longest = pops.T, config.burst_max_ticks * tick
    before, width = (max(1, int(x * tick)) for x in (_POP_LEVEL_TICKS, _POP_SMOOTHING_TICKS))
    times = (at[:, None] + np.arange(-before, longest + width)).clip(0, stack.length - 1)
    nearest = stack.neighbours(row, at, 1).nearest
    volts = stack.volts[np.r_[row[None], nearest][..., None], times]
    volts = volts[..., before:] - volts[..., :before].mean(axis=2, keepdims=True)
    height = sign[:, None] * (volts[0] - median_of_three(volts[1:]))
    threshold = np.maximum(
        config.pop_tail_share * height[:, :_POP_PEAK_SAMPLES].max(axis=1),
        config.pop_tail_level_ratio * np.sqrt(stack.baseline.residual_variance[row]),
    )
    raised = sliding_window_view(height[:, 1:], width, axis=1).mean(axis=2) > threshold[:, None]
    length = 1 + raised.cumprod(axis=1).sum(axis=1)

    # The jump that ends a plateau or a dropout has no tail of its own.
    plateaus = np.c_[row, at + 1, at + length + tick]
    is_end = np.zeros(len(row), bool)
    for way in (1, -1):
        earlier = np.r_[plateaus[sign != way], dropouts]
        is_end |= (sign == way) & spans.to_mask(earlier, stack.volts.shape)[row, at]
    length = np.where(is_end, 0, np.minimum((length * _POP_TAIL_STRETCH).astype(int), longest))
    return np.c_[row, np.c_[at, at + length] + _POP_PADDING]


def is_hiss(slopes: np.ndarray, rate: float, config: DetectionConfig) -> np.ndarray:
    """Tell whether slopes [events, samples] are those of broadband noise.

    Noise fills all three `hiss_band_edges_hz`, whereas muscle lacks the lowest. It has no spectral
    peak, as a rhythm has, and it lasts, so its kurtosis is lower than a spike's.
    """
    hertz = np.fft.rfftfreq(slopes.shape[1], 1 / rate)[1:]
    band = np.digitize(hertz, config.hiss_band_edges_hz)
    bands = [band == number for number in range(1, len(config.hiss_band_edges_hz))]
    if not all(bins.any() for bins in bands):
        return np.zeros(len(slopes), bool)
    power = abs(np.fft.rfft(slopes)[:, 1:]) ** 2
    density = power / np.sin(np.pi * hertz / rate) ** 2  # of the signal, not of its slopes
    low, middle, high = (density[:, bins].mean(axis=1) for bins in bands)
    broad = low > config.hiss_low_band_power_ratio * np.maximum(middle, high)
    broad &= np.minimum(middle, high) > config.hiss_balance_power_ratio * np.maximum(middle, high)
    peak = (power[:, :-2] + power[:, 1:-1] + power[:, 2:]).max(axis=1)
    squares = slopes**2
    lasting = (squares**2).mean(axis=1) < config.hiss_max_kurtosis * squares.mean(axis=1) ** 2
    return broad & lasting & (peak < config.hiss_max_peak_share * power.sum(axis=1))


def find_swings(stack: CoarseStack, row: np.ndarray, start: np.ndarray) -> SpansByCause:
    """Yield the spans of slow swings and isolated waves, among the seconds that begin at `start`.

    The residual's variance in that second is above `swing_power_ratio` times its baseline. The two
    seconds around it then hold:

    swing     if a field is ruled out, and the waveform is slower than any rhythm;
    isolated  if a field is impossible, whatever the waveform, unless it may be muscle.
    """
    grid, config, baseline = stack.grid, stack.config, stack.baseline.residual_variance
    start, size = stack.widen(start, grid.second, grid.second)
    loud = mean_square(stack.residual(row, start, size)) > config.swing_power_ratio * baseline[row]
    if not loud.any():
        return

    row, (start, size) = row[loud], stack.widen(start[loud], size, 2 * grid.second)
    residual = stack.residual(row, start, size)
    rows, _, distance = stack.neighbours(row, start, size)
    waves = centred(sliding_window_view(stack.volts, size, axis=1)[rows, start[:, None]])
    background = baseline[rows[:, 1 : 1 + config.n_near_neighbours]]
    independence = _INDEPENDENT_SWING_SAMPLES_HZ / grid.rate
    field = project_on_neighbours(waves, residual, distance, independence, config, background)
    swing = field.ruled_out & is_slow(residual, grid.rate, config)
    isolated = field.impossible & ~swing
    isolated &= np.sort(distance, axis=1)[:, N_NEAREST - 1] < config.isolated_max_distance_m
    isolated[isolated] = is_large_wave(residual[isolated], grid.rate, config)

    for cause, chosen in (("swing", swing), ("isolated", isolated)):
        if not chosen.any():
            continue
        # Its extent is measured from the residual's median over a longer time.
        own, first = row[chosen], start[chosen]
        wide_start, wide_size = stack.widen(first, size, 2 * config.burst_max_ticks * grid.tick)
        residual = stack.residual(own, wide_start, wide_size)
        height = abs(residual - np.median(residual, axis=1, keepdims=True))
        height = np.take_along_axis(height, (first - wide_start)[:, None] + np.arange(size), axis=1)
        settled = height < config.swing_edge_share * height.max(axis=1, keepdims=True)
        first, last = true_bounds(~settled, first)
        yield cause, np.c_[own, first - grid.tick, last + grid.tick]


def is_large_wave(volts: np.ndarray, rate: float, config: DetectionConfig) -> np.ndarray:
    """Tell whether centred [events, samples] are large, and are neither muscle nor hum.

    Most of their power lies below `isolated_max_hz`, or in one peak below the mains.
    """
    power, hertz = abs(np.fft.rfft(volts)) ** 2, np.fft.rfftfreq(volts.shape[1], 1 / rate)
    peaks = uniform_filter1d(power, _PEAK_BINS)[:, hertz < MAX_SCORED_HZ] * _PEAK_BINS
    most = np.maximum(power[:, hertz < config.isolated_max_hz].sum(axis=1), peaks.max(axis=1))
    large = np.ptp(volts, axis=1) > config.isolated_min_range_v
    return large & (most > config.isolated_wave_share * power.sum(axis=1))


def is_slow(volts: np.ndarray, rate: float, config: DetectionConfig) -> np.ndarray:
    """Tell whether a polynomial no faster than `swing_max_hz` fits centred [events, samples]."""
    cycles = config.swing_max_hz * volts.shape[1] / rate
    terms = 2 + round(2 * cycles)  # a straight line, and two more terms for each cycle
    fitted = np.square(volts @ polynomials(volts.shape[1], terms)).sum(axis=1)
    return fitted > config.swing_slow_share * np.square(volts).sum(axis=1)
