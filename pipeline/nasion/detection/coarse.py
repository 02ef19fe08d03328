"""What the rules for files measure on: the decimated signal, its residuals, and their baseline.

The signal is averaged down to a *coarse grid* of about 125 Hz. A *tick* is an eighth of a second
on it, and a *frame* half a second. *Slopes* are its first differences, without mains hum: EEG's
power falls with frequency, so slopes are nearly white, and a fault stands out in them.

For bursts, a channel's *residual* is the channel less the median of its three nearest readable
neighbours, sample by sample. A fault on one neighbour does not move that median.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.detection.config import DetectionConfig
from nasion.dsp import TINY, Sensors, typical_length
from nasion.dsp.gaussian import add_diagonal, diagonal
from nasion.dsp.mains import MAINS_HERTZ

COARSE_HZ = 125  # or up to twice that, since whole samples are averaged
TICK_SECONDS = 0.125
FRAME_TICKS = 4
SECOND_TICKS = 8
N_NEAREST = 3  # the neighbours that `median_of_three` takes

_LEVEL_STEPS = 4  # around a frame; fewer make the power of one frame too erratic
_BASELINE_SECONDS = 40  # of the sample; more change a median little
_MAX_WORKING_POWER_RATIO = 10  # of the quiet ticks, so that EEG is no dropout beside a loud spell
_MIN_CLIPPED_SAMPLES = 3  # repeats of an extreme value; fewer happen by chance
_DISTANCE_DECIMALS = 6  # of a metre, so that rounding does not decide a tie
_RIDGE = 1e-3  # of a neighbour's power, so that two that are bridged can both serve
_VALUES_IN_CACHE = 30_000
_EVENTS_AT_ONCE = 1024  # bounds the memory
_EPSILON = 1e-6  # beside the unit vectors of the hum's basis, as good as zero


class Grid(NamedTuple):
    """The coarse grid of a recording."""

    factor: int  # recorded samples in a coarse one
    tick: int  # coarse samples
    rate: float  # Hz

    @classmethod
    def at(cls, sfreq: float) -> "Grid":
        factor = max(1, int(sfreq / COARSE_HZ))
        return cls(factor, max(2, round(TICK_SECONDS * sfreq / factor)), sfreq / factor)

    @property
    def frame(self) -> int:
        return FRAME_TICKS * self.tick

    @property
    def second(self) -> int:
        return SECOND_TICKS * self.tick

    @property
    def shortest(self) -> int:
        """The fewest coarse samples in which a burst can be told from its background."""
        return 2 * self.tick

    def decimate(self, data: np.ndarray) -> np.ndarray:
        """Average [channels, samples] down to the grid, and drop what is left over."""
        if self.factor == 1:
            return data
        count = data.shape[1] // self.factor
        return mean(data[:, : count * self.factor].reshape(len(data), count, self.factor))

    def slopes(self, volts: np.ndarray) -> np.ndarray:
        """Return x[t] - x[t - 1] along the last axis, less each frame's best fit of mains hum.

        A NaN makes its whole frame NaN.
        """
        steps = np.empty(volts.shape)
        np.subtract(volts[..., 1:], volts[..., :-1], out=steps[..., 1:])
        steps[..., 0] = 0
        count = volts.shape[-1]
        frame = min(self.frame, count)
        whole, hum = count - count % frame, _hum_basis(frame, self.rate)
        # No step leads into the first sample, so it gets the one that the hum alone would make.
        steps[..., 0] = steps[..., :frame] @ (hum @ hum[0]) / max(1 - hum[0] @ hum[0], _EPSILON)
        last = steps[..., -frame:] @ hum @ hum.T
        frames = steps[..., :whole].reshape(*steps.shape[:-1], -1, frame)
        frames -= frames @ hum @ hum.T
        steps[..., whole:] -= last[..., frame - count % frame :]
        return steps

    def by_tick(self, values: np.ndarray) -> np.ndarray:
        """Split the last axis into [ticks, samples]. A short last tick overlaps the one before."""
        if extra := values.shape[-1] % self.tick:
            values = np.concatenate([values[..., :-extra], values[..., -self.tick :]], axis=-1)
        return values.reshape(*values.shape[:-1], -1, self.tick)


@lru_cache(maxsize=16)
def _hum_basis(length: int, rate: float) -> np.ndarray:
    """Return an orthonormal basis [length, terms] of mains hum. A slow recording can hold none."""
    phases = (
        2 * np.pi * np.outer(np.arange(length) / rate, [f for f in MAINS_HERTZ if 2 * f <= rate])
    )
    basis, sizes, _ = np.linalg.svd(np.c_[np.sin(phases), np.cos(phases), np.zeros(length)], False)
    return basis[:, sizes > _EPSILON]


def cut_frames(blocks: list[np.ndarray], size: int) -> np.ndarray:
    """Cut blocks into [channels, frames, size]. Where the blocks are short, so are the frames."""
    size = max(1, min(size, typical_length(blocks)))
    cut = [block[:, : block.shape[1] - block.shape[1] % size] for block in blocks]
    return np.hstack(cut).reshape(len(blocks[0]), -1, size)


@dataclass(frozen=True, eq=False)
class Sample:
    """The blocks on which whole channels are judged, with what every rule needs to know of them."""

    blocks: list[np.ndarray]  # each [channels, samples] in volts, with NaN where it is marked
    coarse: list[np.ndarray]  # the same on the coarse grid
    sensors: Sensors
    config: DetectionConfig

    @classmethod
    def of(cls, blocks: list[np.ndarray], sensors: Sensors, config: DetectionConfig) -> "Sample":
        return cls(blocks, list(map(Grid.at(sensors.sfreq).decimate, blocks)), sensors, config)

    @property
    def grid(self) -> Grid:
        return Grid.at(self.sensors.sfreq)

    @property
    def is_empty(self) -> bool:
        return not any(block.size for block in self.coarse)

    @cached_property
    def frames(self) -> np.ndarray:
        """[channels, frames, samples], in volts."""
        return cut_frames(self.coarse, self.grid.frame)

    @cached_property
    def amplifier_limits(self) -> np.ndarray:
        """Each channel's lowest and highest value [channels, 2] if it stays there, or NaN."""
        ends = np.array([[f.reduce(x, axis=1) for f in (np.fmin, np.fmax)] for x in self.blocks])
        lowest, highest = np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])
        limits = np.c_[lowest, highest]
        repeats = np.zeros(limits.shape)
        for block, reached in zip(self.blocks, ends.mT == limits, strict=True):
            there = block[reached.nonzero()[0]] == limits[reached, None]
            repeats[reached] += np.count_nonzero(there[:, 1:] & there[:, :-1], axis=1)
        often = repeats > self.config.clipped_time_share * sum(x.shape[1] for x in self.blocks)
        clips = often & (repeats >= _MIN_CLIPPED_SAMPLES) & (lowest < highest)[:, None]
        return np.where(clips, limits, np.nan)


class Frames(NamedTuple):
    """Some frames of a sample, taken apart. A frame that holds a marked sample is all NaN."""

    volts: np.ndarray  # [channels, frames, samples], less each frame's level and hum
    #: [channels, frames, steps]: the changes of level around each frame, or zero where unknown.
    #: They hold what is slower than a frame, about 0.2 to 1 Hz. Their squares sum to its power.
    level_steps: np.ndarray
    hum: (
        np.ndarray
    )  # [channels, frames, 4]: RMS volts of the sines at MAINS_HERTZ, then the cosines
    rate: float

    @classmethod
    def of(cls, sample: Sample, most: int) -> "Frames":
        """Take up to `most` evenly spaced frames."""
        rate, length = sample.grid.rate, sample.frames.shape[2]
        levels = mean(sample.frames)
        steps = np.nan_to_num(np.diff(levels, prepend=np.nan)) / np.sqrt(2 * _LEVEL_STEPS)
        firsts = np.cumsum([block.shape[1] // length for block in sample.coarse])
        steps[:, firsts[firsts < steps.shape[1]]] = 0
        steps = np.pad(steps, [(0, 0), (_LEVEL_STEPS // 2 - 1, _LEVEL_STEPS // 2)])
        around = sliding_window_view(steps, _LEVEL_STEPS, axis=1)
        volts = at_most(sample.frames, most) - at_most(levels, most)[..., None]
        phases = 2 * np.pi * np.outer(np.arange(length) / rate, MAINS_HERTZ)
        basis = np.sqrt(2) * np.c_[np.sin(phases), np.cos(phases)]
        basis *= np.tile(2 * np.array(MAINS_HERTZ) <= rate, 2)  # a slow recording holds none
        # Fitted to the steps between samples, since a slow swing would leak into a plain fit.
        to_steps = np.diff(np.eye(length))
        hum = volts @ (to_steps @ np.linalg.pinv(basis.T @ to_steps, _EPSILON))
        volts -= hum @ basis.T
        return cls(volts, at_most(around, most), hum, rate)

    def bands(
        self, sound: np.ndarray, edges: Sequence[float]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each band's Hann-tapered Fourier coefficients, and the bands' edges in Hz.

        A band is real [channels, values, frames], and the squares of its values sum to its power.
        Band 0 holds the steps of level. All are referenced to the median of the `sound` channels.
        """
        length = self.volts.shape[2]
        levels = np.where(np.isnan(self.volts[..., :1]), np.nan, self.level_steps)
        volts, levels = ((x - median(x[sound], axis=0)).mT for x in (self.volts, levels))
        taper = np.hanning(length + 2)[1:-1]
        fourier = np.fft.rfft(np.diag(taper)) * np.sqrt(2 / length / (taper @ taper))
        band = np.digitize(np.fft.rfftfreq(length, 1 / self.rate), edges)
        present = np.intersect1d(band, range(1, len(edges)))
        bands = [band_values(fourier, band == number).T @ volts for number in present]
        return [levels, *bands], np.r_[0, np.take(edges, present - 1), edges[-1]]


def band_values(spectra: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return the real and imaginary parts of some bins, side by side along the last axis."""
    return np.ascontiguousarray(spectra[..., bins]).view(float)


def frame_power(band: np.ndarray) -> np.ndarray:
    """Return the power [..., frames] of a band [..., values, frames]."""
    return np.einsum("...vf,...vf->...f", band, band) + TINY


def unpredicted(waves: np.ndarray) -> np.ndarray:
    """Return what ridge regression on the other waves leaves of the first, of [..., waves, values].

    A wave that is all zeros gets no weight.
    """
    products = waves @ waves.mT
    gram = products[..., 1:, 1:]
    add_diagonal(gram, _RIDGE * diagonal(gram) + TINY)
    weights = np.linalg.solve(gram, products[..., 1:, :1])
    return waves[..., 0, :] - (weights.mT @ waves[..., 1:, :])[..., 0, :]


@lru_cache(maxsize=16)
def polynomials(length: int, terms: int) -> np.ndarray:
    """Return an orthonormal basis [length, terms] of the lowest polynomials."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, length), terms))[0]


def at_most(frames: np.ndarray, count: int) -> np.ndarray:
    """Keep up to `count` evenly spaced frames of [channels, frames, ...]."""
    return frames[:, :: math.ceil(frames.shape[1] / count) or 1]


def mean(values: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis. Where that is short, NumPy's own is much slower."""
    return values @ np.full(values.shape[-1], 1 / values.shape[-1], values.dtype)


def mean_square(values: np.ndarray) -> np.ndarray:
    """Return the power along the last axis."""
    return np.einsum("...t,...t->...", values, values) / values.shape[-1]


def geometric_mean(ratios: np.ndarray, axis: int) -> np.ndarray:
    return np.exp(np.log(ratios + TINY).mean(axis=axis))


def centred(values: np.ndarray) -> np.ndarray:
    return values - mean(values)[..., None]


def quantile(values: np.ndarray, share: float, axis: int, keepdims: bool = False) -> np.ndarray:
    """Return `np.nanquantile` by the midpoint method. NumPy's own is slow, and warns of all NaN."""
    ordered = np.sort(values, axis=axis)
    if not np.isnan(ordered.take([-1], axis)).any():  # NaN is sorted last
        rank = share * (values.shape[axis] - 1)
        result = (
            ordered.take([math.floor(rank)], axis) + ordered.take([math.ceil(rank)], axis)
        ) / 2
        return result if keepdims else result.squeeze(axis)
    ranks = share * (np.count_nonzero(ordered == ordered, axis=axis, keepdims=True) - 1).clip(0)
    either_side = np.concatenate([np.floor(ranks), np.ceil(ranks)], axis=axis).astype(int)
    return np.take_along_axis(ordered, either_side, axis).mean(axis=axis, keepdims=keepdims)


def median(values: np.ndarray, axis: int, keepdims: bool = False) -> np.ndarray:
    """Return the median of what is not NaN."""
    return quantile(values, 1 / 2, axis, keepdims)


def typical(
    values: np.ndarray, sound: np.ndarray, config: DetectionConfig, axis: int = 0
) -> np.ndarray:
    """Return the median over channels, but at most `typical_power_ratio` times the sound ones'.

    So it stays near the sound channels however many are bad, and yet is not as strict as the best
    few would be on a cap with much muscle. `sound` has the leading axes of `values`.
    """
    sound = sound.reshape(sound.shape + (1,) * (values.ndim - sound.ndim))
    among_sound = median(np.where(sound, values, np.nan), axis)
    return np.fmin(median(values, axis), config.typical_power_ratio * among_sound)


def median_of_three(three: np.ndarray) -> np.ndarray:
    """Return the median along a first axis of three, without sorting."""
    one, two, last = three
    return np.maximum(np.minimum(one, two), np.minimum(np.maximum(one, two), last))


def in_batches(chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows and columns of what is true in a mask, some at a time."""
    rows, columns = np.nonzero(chosen)
    for at in range(0, len(rows), _EVENTS_AT_ONCE):
        yield rows[at : at + _EVENTS_AT_ONCE], columns[at : at + _EVENTS_AT_ONCE]


def coarsened(found: np.ndarray, factor: int) -> np.ndarray:
    """Return the spans that cover these on a grid of `factor` times longer samples."""
    return np.column_stack([found[:, 0], found[:, 1] // factor, -(-found[:, 2] // factor)])


def true_bounds(inside: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop of all that is true in windows [events, size] from `start`."""
    return start + inside.argmax(axis=1), start + inside.shape[1] - inside[:, ::-1].argmax(axis=1)


def distances(positions: np.ndarray) -> np.ndarray:
    """Return [channels, channels] in metres, for ranking neighbours."""
    return cdist(positions, positions).round(_DISTANCE_DECIMALS)


def choose_neighbours(sensors: Sensors, rows: np.ndarray, config: DetectionConfig) -> np.ndarray:
    """Return [rows, neighbours], all among `rows`: the nearest, then some from across the cap.

    How one bipolar chain lies against the next is only an estimate, which every fault moves. So an
    electrode of a long chain is compared with that chain alone.
    """
    distance = distances(sensors.positions[rows])
    np.fill_diagonal(distance, -1)
    others, near, far = len(rows) - 1, config.n_near_neighbours, config.n_far_neighbours
    ranks = np.arange(others)
    if others > near + far:
        ranks = np.r_[:near, np.linspace(near, others - 1, far + 1)[1:].round().astype(int)]
    by_distance = rows[distance.argsort(axis=1, kind="stable")[:, 1:]]
    chosen = by_distance[:, ranks]
    if sensors.chains is None:
        return chosen
    for index, row in enumerate(rows):
        own = by_distance[index][sensors.chains[by_distance[index]] == sensors.chains[row]]
        if len(own) >= config.chain_min_neighbours:  # its far half makes up the number
            chosen[index] = np.r_[own, np.resize(own[len(own) // 2 :], len(ranks))][: len(ranks)]
    return chosen


def _first_readable(readable: np.ndarray) -> np.ndarray:
    """Return the places of the nearest readable neighbours, which run along the second axis."""
    return np.argsort(~readable, axis=1, kind="stable")[:, :N_NEAREST]


@dataclass(frozen=True, eq=False)
class Baseline:
    """What each channel is like while it works. Each array is [channels], with NaN for unknown."""

    variance: np.ndarray  # V², of the channel itself in a tick
    residual_variance: np.ndarray  # V², of its residual in a second
    slope_power: np.ndarray  # V², of its residual's slopes in a tick
    full_rate_slope_power: np.ndarray  # V², of its own first differences, before decimation
    #: V², in a quiet second: of its residual's slopes, and of the steps between its ticks' means.
    quiet_slope_power: np.ndarray
    quiet_step_power: np.ndarray
    #: V², of the channel itself in a second: its slopes, those steps, and those means.
    own_slope_power: np.ndarray
    own_step_power: np.ndarray
    own_slow_variance: np.ndarray
    floor: np.ndarray  # V, at which the amplifier clips it
    ceiling: np.ndarray

    @property
    def judged(self) -> np.ndarray:
        """The rows that have a baseline. Only they are searched, or serve as neighbours."""
        return np.flatnonzero(np.isfinite(self.variance))

    def without(self, ignored: np.ndarray) -> "Baseline":
        """Forget the channels in `ignored`, bool [channels]."""
        return Baseline(*(np.where(ignored, np.nan, getattr(self, x.name)) for x in fields(self)))

    def tiled(self, count: int) -> "Baseline":
        """Repeat all channels, for the rows of `CoarseStack`."""
        return Baseline(*(np.tile(getattr(self, x.name), count) for x in fields(self)))


def learn_baseline(sample: Sample, sound: np.ndarray, ignored: np.ndarray) -> Baseline:
    """Measure each channel's baseline on a sample.

    Each power is a median over the time in which the channel moves, raised to a `typical` channel's
    if it is lower, so that a very quiet channel is not judged more strictly than the rest.
    `variance` is an upper quantile, lowered to a typical channel's, so that frequent dropouts do
    not set it. `sound` and `ignored` are bool [channels]. An ignored channel gets no baseline.
    """
    grid, config = sample.grid, sample.config
    baseline = Baseline(*np.full((len(fields(Baseline)), len(ignored)), np.nan))
    if not sample.blocks:
        return baseline
    baseline.floor[:], baseline.ceiling[:] = sample.amplifier_limits.T
    baseline = baseline.without(ignored)
    volts = centred(at_most(cut_frames(sample.coarse, grid.second), _BASELINE_SECONDS))
    readable = np.isfinite(volts[..., 0])  # [channels, seconds]
    rows = np.flatnonzero(readable.any(axis=1) & ~ignored)
    if len(rows) < config.burst_min_channels or volts.shape[2] < grid.shortest:
        return baseline
    neighbours = choose_neighbours(sample.sensors, rows, config)
    nearest = np.take_along_axis(neighbours[..., None], _first_readable(readable[neighbours]), 1)

    def residual(series: np.ndarray) -> np.ndarray:
        seconds = np.arange(series.shape[1])
        return series[rows] - median_of_three(series[nearest.swapaxes(0, 1), seconds])

    def floored(each: np.ndarray) -> np.ndarray:
        return np.maximum(each, typical(each, sound[rows], config)) + TINY

    def quiet(powers: np.ndarray) -> np.ndarray:
        return quantile(powers.reshape(len(rows), -1), config.min_working_share, axis=1)

    def usual(powers: np.ndarray) -> np.ndarray:
        middle = median(powers.reshape(len(rows), -1), axis=1)
        return floored(np.minimum(middle, config.baseline_max_power_ratio * quiet(powers)))

    variance = mean_square(centred(grid.by_tick(volts)))[rows]  # [rows, seconds, ticks]
    working = quantile(variance.reshape(len(rows), -1), 1 - config.min_working_share / 2, axis=1)
    calm = np.minimum(working, _MAX_WORKING_POWER_RATIO * quiet(variance))
    baseline.variance[rows] = np.minimum(working, typical(calm, sound[rows], config))
    moving = variance > config.dropout_power_ratio * baseline.variance[rows, None, None]

    def while_moving(powers: np.ndarray) -> np.ndarray:
        return np.where(moving.all(axis=2), powers, np.nan)

    slopes, means = grid.slopes(volts), mean(grid.by_tick(volts))
    slope_power, steps = mean_square(grid.by_tick(residual(slopes))), np.diff(means)
    baseline.slope_power[rows] = usual(np.where(moving, slope_power, np.nan))
    baseline.residual_variance[rows] = usual(while_moving(mean_square(centred(residual(volts)))))
    baseline.quiet_slope_power[rows] = floored(quiet(while_moving(median(slope_power, axis=2))))
    baseline.quiet_step_power[rows] = floored(quiet(while_moving(mean_square(residual(steps)))))
    baseline.own_slope_power[rows] = usual(while_moving(mean_square(slopes)[rows]))
    baseline.own_step_power[rows] = usual(while_moving(mean_square(steps[rows])))
    baseline.own_slow_variance[rows] = usual(while_moving(means[rows].var(axis=2)))
    first_frames = [block[rows, : grid.factor * grid.frame] for block in sample.blocks]
    steps = np.diff(cut_frames(first_frames, grid.tick))
    baseline.full_rate_slope_power[rows] = usual(mean_square(steps))
    return baseline


class Neighbours(NamedTuple):
    """The channels that some events are compared with, as rows of a `CoarseStack`."""

    rows: np.ndarray  # [events, 1 + neighbours]: the event's own row, then the nearest first
    nearest: np.ndarray  # [3, events], the nearest that are readable during the event
    distance: np.ndarray  # [events, neighbours], metres; infinite for one that is not readable


class CoarseStack:
    """Stretches of one length on the coarse grid, stacked so that they are searched together.

    Row `number * n_channels + channel` is that channel in that stretch. Times count coarse samples.
    The methods take arrays with one `row` and `start` for each event, and one `size` for all.
    """

    def __init__(
        self,
        stretches: list[np.ndarray],
        sensors: Sensors,
        baseline: Baseline,
        config: DetectionConfig,
    ) -> None:
        self.stretches, self.sensors, self.config = stretches, sensors, config
        self.grid, self.n_channels = Grid.at(sensors.sfreq), len(sensors.names)
        self.judged, self.baseline = baseline.judged, baseline.tiled(len(stretches))
        coarse = [self.grid.decimate(data) for data in stretches]
        self.volts = np.concatenate(coarse) if coarse[1:] else coarse[0]
        self.slopes, self.length = self.grid.slopes(self.volts), self.volts.shape[1]
        ticks = self.grid.by_tick(self.volts)
        # Each is [rows, ticks]. A step leads into its tick, from the mean of the one before.
        self.means = mean(ticks)
        self.variance = mean_square(ticks - self.means[..., None])
        self.steps = np.diff(self.means, prepend=self.means[:, :1])
        self.slope_power = mean_square(self.grid.by_tick(self.slopes))
        self._has_gaps = np.isnan(self.means).any(axis=1)

    @cached_property
    def residual_steps(self) -> np.ndarray:
        """[rows, ticks], as `less_nearest` gives them."""
        return self.less_nearest(self.steps, np.arange(len(self.steps)))

    @cached_property
    def residual_slope_power(self) -> np.ndarray:
        """[rows, ticks], likewise."""
        power = np.full(self.means.shape, np.nan)
        rows = np.flatnonzero(np.isfinite(self.baseline.variance))
        step = 1 + _VALUES_IN_CACHE // self.length
        for some in (rows[at : at + step] for at in range(0, len(rows), step)):
            power[some] = mean_square(self.grid.by_tick(self.less_nearest(self.slopes, some)))
        return power

    def less_nearest(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return some rows of [rows, times] less the median of their three nearest channels.

        The cap's median stands in for a neighbour that is marked.
        """
        channel = rows % self.n_channels
        others = self._neighbours[channel, :N_NEAREST].T + rows - channel
        nearest = values[others]
        if self._has_gaps[others].any():
            times = np.flatnonzero(np.isnan(nearest.sum(axis=(0, 1))))
            cap = median(self.by_stretch(values[:, times]), axis=1)[rows // self.n_channels]
            nearest[..., times] = np.where(np.isnan(nearest[..., times]), cap, nearest[..., times])
        return values[rows] - median_of_three(nearest)

    def by_stretch(self, values: np.ndarray) -> np.ndarray:
        """Split the first axis into [stretches, channels], and keep the judged channels."""
        return values.reshape(len(self.stretches), self.n_channels, values.shape[1])[:, self.judged]

    def in_ticks(self, found: np.ndarray) -> np.ndarray:
        """Return the ticks that some spans touch, as bool [rows, ticks]."""
        return spans.to_mask(coarsened(found, self.grid.tick), self.means.shape)

    def windows(self, ticks: int, hop: int) -> np.ndarray:
        """Return the ticks [windows, ticks] of windows that cover a stretch, or of all of it."""
        count = self.means.shape[1]
        ticks = min(ticks, count)
        starts = np.arange(0, count - ticks + hop, hop).clip(max=count - ticks)
        return starts[:, None] + np.arange(ticks)

    @cached_property
    def _neighbours(self) -> np.ndarray:
        chosen = choose_neighbours(self.sensors, self.judged, self.config)
        neighbours = np.zeros((self.n_channels, chosen.shape[1]), int)
        neighbours[self.judged] = chosen
        return neighbours

    @cached_property
    def _distances(self) -> np.ndarray:
        positions = self.sensors.positions
        return np.linalg.norm(positions[self._neighbours] - positions[:, None], axis=2)

    def neighbours(self, row: np.ndarray, start: np.ndarray, size: int) -> Neighbours:
        channel = row % self.n_channels
        others = self._neighbours[channel] + (row - channel)[:, None]
        readable = ~self._has_gaps[others]
        if not readable.all():  # a NaN fills its frame of slopes, so one look into each finds it
            probes = start[:, None, None] + np.r_[: size : self.grid.frame, size - 1]
            readable = np.isfinite(self.slopes[others[..., None], probes]).all(axis=2)
        nearest = np.take_along_axis(others, _first_readable(readable), axis=1).T
        distance = np.where(readable, self._distances[channel], np.inf)
        return Neighbours(np.c_[row, others], nearest, distance)

    def widen(self, start: np.ndarray, size: int, wanted: int) -> tuple[np.ndarray, int]:
        """Return the start and size of windows grown on both sides, kept within the stretch."""
        wanted = min(wanted, self.length)
        return (start - (wanted - size) // 2).clip(0, self.length - wanted), wanted

    def residual(self, row: np.ndarray, start: np.ndarray, size: int) -> np.ndarray:
        """Return the residual [events, size] in volts, less its mean."""
        windows = sliding_window_view(self.volts, size, axis=1)
        nearest = centred(windows[self.neighbours(row, start, size).nearest, start])
        return centred(windows[row, start] - median_of_three(nearest))

    def full_rate_slope_power(
        self, row: np.ndarray, nearest: np.ndarray, start: np.ndarray, size: int
    ) -> np.ndarray:
        """Return the power of undecimated differences: the row's, or if less its residual's."""
        number, channels = row // self.n_channels, np.r_[row[None], nearest] % self.n_channels
        factor, powers = self.grid.factor, np.empty(len(row))
        for index in np.unique(number):
            here = number == index
            windows = sliding_window_view(self.stretches[index], size * factor, axis=1)
            steps = np.diff(windows[channels[:, here], start[here] * factor])
            own, others = steps[0], median_of_three(steps[1:])
            powers[here] = np.fmin(mean_square(own), mean_square(own - others))
        return powers
