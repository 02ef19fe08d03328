"""Channels that are bad throughout: flat, saturated, noisy, unrelated, bridged, or humming.

They are judged on the sample, in frames of half a second on the coarse grid (see `coarse.py`),
with their bursts left out. `judge_channels` runs the rules in order.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.detection.coarse import (
    MAINS_HZ,
    N_NEAREST,
    Grid,
    at_most,
    centred,
    cut_frames,
    distances,
    mean_square,
    median,
    quantile,
)
from nasion.detection.config import DetectionConfig
from nasion.detection.findings import BURSTS, Bursts, SuspectChannel
from nasion.dsp import TINY, Sensors
from nasion.dsp.kernels import matern

REGRESSION_BAND_EDGES_HZ = (1, 5, 9, 15, 21, 31, 45)

_MAINS_WIDTH_BINS = 1.3  # on either side of 50 and 60 Hz
_REGRESSION_FRAMES = 80  # at most; more add time and no knowledge
_RIDGE = 1e-3  # of a neighbour's power, so that two that are bridged can both serve
_MAX_FITTED_SHARE = 0.9  # of the degrees of freedom, in the correction for overfitting
_BRIDGE_NEIGHBOURS = 4  # the nearest, which show how fast a difference grows with distance
_MIN_DISTANCE_M = 1e-3  # so that two channels in one place can be compared
# `reference_score` predicts a channel with a Matérn kernel of this scale and noise. The large
# constant that is added to the kernel makes the weights sum to one.
_REFERENCE_SCALE_M, _REFERENCE_NOISE, _REFERENCE_CONSTANT = 0.06, 0.01, 100
_REFERENCE_FRAMES = 40  # about
_REFERENCE_CONTROLS = 6  # the nearest channels, which show how large a sound one's error is
_REFERENCE_ERROR_WEIGHT = 0.2  # of the errors in the score, beside the correlation


def judge_channels(
    blocks: list[np.ndarray], sensors: Sensors, bursts: list[Bursts], config: DetectionConfig
) -> list[SuspectChannel]:
    """Return at most one suspect for each channel, given the sample and each block's bursts."""
    if not blocks:
        return []
    grid = Grid.at(sensors.sfreq)
    coarse = [grid.decimate(block) for block in blocks]
    volts = cut_frames(coarse, grid.frame)  # [channels, frames, samples], a copy
    if not volts.size:
        return []
    flat, still = find_flat(volts, sensors, config)
    shares = _remove_bursts(volts, coarse, bursts, grid)
    bursting = [one for one in find_mostly_bursts(shares, config) if not still[one.row]]
    judged = ~still & ~useless_mask(bursting, len(still))
    regression = regress_on_neighbours(volts, sensors, judged, config)
    noisy = find_noisy(regression, config)
    bridged = find_bridges(regression, sensors.names, config)
    # Of two findings on one channel the later counts, and any other comes after a doubtful one.
    suspects = sorted([*noisy, *bridged, *bursting, *flat], key=lambda one: one.kind != "doubtful")
    return sorted({one.row: one for one in suspects}.values())


def useless_mask(suspects: list[SuspectChannel], n_channels: int) -> np.ndarray:
    return np.isin(np.arange(n_channels), [one.row for one in suspects if one.useless])


def find_flat(
    volts: np.ndarray, sensors: Sensors, config: DetectionConfig
) -> tuple[list[SuspectChannel], np.ndarray]:
    """Return the flat channels, and as bool [channels] all that stand still, the reference too.

    A frame of `volts` [channels, frames, samples] is flat if its peak-to-peak range is under
    `flat_range_ratio` times the median channel's in that frame. A channel stands still if under
    `min_working_share` of its frames are not flat. One all-zero channel may be the reference.
    """
    low, high = volts.min(axis=2), volts.max(axis=2)
    typical_range, n_frames = median(high - low, axis=0), np.isfinite(low).sum(axis=1)
    share = (high - low < config.flat_range_ratio * typical_range).sum(axis=1) / n_frames.clip(1)
    still = share > 1 - config.min_working_share
    flat = {
        row: SuspectChannel(row, "flat", f"It barely moves {share[row]:.0%} of the time.", True)
        for row in np.flatnonzero(still).tolist()
    }
    lowest = np.fmin.reduce(low, axis=1, initial=np.nan)
    highest = np.fmax.reduce(high, axis=1, initial=np.nan)
    # A file's rounding can leave a zero channel a little beside zero.
    if zero := [
        row
        for row in np.flatnonzero(still & (lowest == highest)).tolist()
        if abs(lowest[row]) < config.flat_range_ratio * np.nanmedian(typical_range)
    ]:
        others = np.flatnonzero(~still & (n_frames > n_frames.max() / 2))
        scores = [reference_score(volts, sensors, row, others, config) for row in zero]
        best = zero[np.argmax(scores)]
        if max(scores) > config.reference_min_score:
            del flat[best]
        elif max(scores) > config.doubtful_reference_min_score:
            reason = "It is zero throughout: it may be the reference, or dead."
            flat[best] = SuspectChannel(best, "doubtful", reason, useless=True)
    return list(flat.values()), still


def reference_score(
    volts: np.ndarray, sensors: Sensors, row: int, others: np.ndarray, config: DetectionConfig
) -> float:
    """Score how much an all-zero channel looks like the reference of the `others`, and not dead.

    Channels grow with their distance from a reference, and they predict that it is zero:

        score = corr(log size, log distance) - 0.2 (log(e / s) + log(e / c))

    Here e is the size of that prediction's error, s the size of the three nearest channels, and c
    the error that the predictions of its neighbours would lead one to expect in its place.
    """
    if len(others) < N_NEAREST:
        return 0
    grid, distance = Grid.at(sensors.sfreq), cdist(sensors.positions, sensors.positions)
    volts = volts[:, :: volts.shape[1] // _REFERENCE_FRAMES + 1]
    others = others[distance[row, others].argsort()]

    def log_size(waves: np.ndarray) -> np.ndarray:
        """Slow and fast activity count alike."""
        sizes = np.sqrt(waves.var(axis=-1) * mean_square(grid.slopes(waves)))
        return np.log(median(sizes, axis=-1) + TINY)

    def log_errors(target: int) -> tuple[float, float]:
        """Return how far its neighbours' prediction is off, and how far the kernel expects."""
        among = others[others != target]
        near = np.r_[target, among[distance[target, among].argsort()[: config.n_near_neighbours]]]
        kernel = matern(distance[np.ix_(near, near)], _REFERENCE_SCALE_M) + _REFERENCE_CONSTANT
        precision = np.linalg.inv(kernel + _REFERENCE_NOISE * np.eye(len(near)))[0]
        error = np.tensordot(precision / precision[0], volts[near], 1)
        return float(log_size(error)), -np.log(precision[0])

    sizes, (error, expected) = log_size(volts[others]), log_errors(row)
    expected += np.median([np.subtract(*log_errors(x)) for x in others[:_REFERENCE_CONTROLS]])
    with np.errstate(invalid="ignore", divide="ignore"):
        growth = np.corrcoef(sizes, np.log(distance[row, others] + _MIN_DISTANCE_M))[0, 1]
    excess = (error - sizes[:N_NEAREST].mean()) + (error - expected)
    return float(np.nan_to_num(growth - _REFERENCE_ERROR_WEIGHT * excess))


def _remove_bursts(
    volts: np.ndarray, coarse: list[np.ndarray], bursts: list[Bursts], grid: Grid
) -> dict[str, np.ndarray]:
    """Set sure bursts to NaN in `volts`, and return each cause's share of the time [channels]."""
    shares, readable = {}, np.isfinite(volts).all(axis=2)
    for cause in BURSTS:
        if BURSTS[cause].kind == "doubtful" or not any(cause in found for found in bursts):
            continue
        masks = []
        for found, block in zip(bursts, coarse, strict=True):
            row, start, stop = found.get(cause, spans.as_spans()).T
            covering = np.c_[row, start // grid.factor, -(-stop // grid.factor)]
            masks.append(spans.to_mask(covering, block.shape))
        inside = cut_frames(masks, grid.frame)
        # What is left between a channel's clipped peaks is of no use, so the whole frame counts.
        spoiled = inside.any(axis=2) if cause == "clipped" else inside.mean(axis=2)
        shares[cause] = (spoiled * readable).sum(axis=1) / readable.sum(axis=1).clip(1)
        volts[inside] = np.nan
    return shares


def find_mostly_bursts(
    shares: dict[str, np.ndarray], config: DetectionConfig
) -> Iterator[SuspectChannel]:
    """Yield the channels that bursts leave under `min_working_share` of, named by the commonest."""
    total = sum(shares.values(), np.zeros(1))
    for row in np.flatnonzero(total > 1 - config.min_working_share).tolist():
        kind, what = {
            "clipped": ("saturated", "It keeps reaching its limit"),
            "dropout": ("flat", "It drops out"),
        }.get(max(shares, key=lambda cause: shares[cause][row]), ("noisy", "It pops or hisses"))
        reason = f"{what}, {min(1, total[row]):.0%} of the time."
        yield SuspectChannel(row, kind, reason, useless=True)


class NeighbourRegression(NamedTuple):
    """Each channel beside its neighbours. Powers are in V², and NaN where nothing was judged."""

    band_edges_hz: np.ndarray  # [bands + 1]
    neighbours: np.ndarray  # int [channels, neighbours], nearest first
    distance: np.ndarray  # [channels, neighbours], metres
    power: np.ndarray  # [channels, bands]
    residual: np.ndarray  # [channels, bands], what no weighted sum of its neighbours predicts
    difference: np.ndarray  # [channels, neighbours, bands], of the channel less each neighbour
    mains_power: np.ndarray  # [channels], at 50 and 60 Hz
    mains_residual: np.ndarray  # [channels]


def regress_on_neighbours(
    volts: np.ndarray, sensors: Sensors, judged: np.ndarray, config: DetectionConfig
) -> NeighbourRegression:
    """Predict each channel from its nearest neighbours, band by band, by ridge regression.

    Channels are first referenced to their median. With x a channel's Fourier coefficients in a
    band, X its neighbours', and w the weights that minimise |x - w X|² over all frames:

        power    = lower quartile over frames of |x|²
        residual = lower quartile over frames of |x - w X|², corrected for the weights fitted

    So only what lasts shows here: an event would have to fill three quarters of the sample.

    Parameters
    ----------
    volts : array, shape (n_channels, n_frames, n_samples)
        On the coarse grid, with NaN where marked or in a burst.
    judged : array of bool, shape (n_channels,)
        The channels to judge. Only they serve as neighbours, or count toward any median.
    """
    n_channels, volts = len(volts), at_most(volts, _REGRESSION_FRAMES)
    readable = np.isfinite(volts).all(axis=2) & judged[:, None]
    rate = Grid.at(sensors.sfreq).rate
    spectra, counts, edges = _band_spectra(np.where(readable[..., None], volts, np.nan), rate)
    n_near = min(config.n_near_neighbours, n_channels - 1)
    neighbours = np.tile(np.arange(n_channels)[:, None], n_near)
    distance = np.full((n_channels, n_near), np.nan)
    power, residual = np.full((2, n_channels, len(spectra)), np.nan)
    difference = np.full((n_channels, n_near, len(spectra)), np.nan)

    apart = distances(sensors.positions)
    np.fill_diagonal(apart, np.inf)
    overlap = readable.astype(float) @ readable.T
    apart[overlap < config.neighbour_overlap_share * overlap.diagonal()[:, None]] = np.inf
    for row in np.flatnonzero(readable.sum(axis=1) >= config.regression_min_frames):
        others = apart[row].argsort(kind="stable")[:n_near]
        others = others[np.isfinite(apart[row, others])]
        frames = readable[np.r_[row, others]].all(axis=0)
        if len(others) <= 1 or frames.sum() < config.regression_min_frames:
            continue
        some = slice(len(others))
        neighbours[row, some], distance[row, some] = others, apart[row, others]
        waves = spectra.take([row, *others], axis=1)
        waves = waves if frames.all() else waves[:, :, frames]
        power[row], residual[row], difference[row, some] = _regress(waves, counts, config)
    eeg, mains = np.s_[..., :-1], np.s_[..., -1]
    return NeighbourRegression(
        edges,
        neighbours,
        distance,
        power[eeg],
        residual[eeg],
        difference[eeg],
        power[mains],
        residual[mains],
    )


def _band_spectra(volts: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Hann-tapered Fourier coefficients, as real [bands + 1, channels, frames, values].

    The last band is the mains'. A band's values are padded with zeros, and their squares sum to its
    power. Also returns how many values each band has, and the edges of the others in Hz.
    """
    length, edges = volts.shape[2], REGRESSION_BAND_EDGES_HZ
    volts = centred(volts)
    volts -= median(volts, axis=0)
    taper = np.hanning(length + 2)[1:-1]
    spectra = np.fft.rfft(volts * taper) * np.sqrt(2 / length / (taper @ taper))
    hertz = np.fft.rfftfreq(length, 1 / rate)
    band = np.digitize(hertz, edges)
    present = np.intersect1d(band, range(1, len(edges)))
    chosen = [band == number for number in present]
    chosen.append((abs(hertz[:, None] - MAINS_HZ) < _MAINS_WIDTH_BINS * rate / length).any(axis=1))
    counts = 2 * np.sum(chosen, axis=1)  # a real and an imaginary part
    values = np.zeros((len(chosen), *volts.shape[:2], counts.max(initial=1)))
    for part, bins, count in zip(values, chosen, counts, strict=True):
        part[..., :count] = np.ascontiguousarray(spectra[..., bins]).view(float)
    return values, counts, np.r_[np.take(edges, present - 1), edges[-1]]


def _regress(
    waves: np.ndarray, counts: np.ndarray, config: DetectionConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the power, residual and differences of the first of [bands, channels, frames, _]."""
    own, others = waves[:, 0], waves[:, 1:]
    n_bands, n_others, n_frames, _ = others.shape
    power = np.vecdot(own, own) + TINY
    # Loud frames are scaled down to the median one, or the events in them would set the weights.
    scale = np.sqrt(np.minimum(1, median(power, axis=1, keepdims=True) / power))
    scaled = (waves * scale[:, None, :, None]).reshape(n_bands, 1 + n_others, -1)
    products = scaled @ scaled.mT
    gram = products[:, 1:, 1:]
    gram = gram + (_RIDGE * gram + TINY) * np.eye(n_others)
    weights = np.linalg.solve(gram, products[:, 1:, :1])
    error = own - (weights.mT @ waves.reshape(scaled.shape)[:, 1:]).reshape(own.shape)
    fitted = (n_others / (counts * n_frames).clip(1)).clip(max=_MAX_FITTED_SHARE)
    residual = np.vecdot(error, error) / (1 - fitted[:, None]) + TINY
    power, residual = quantile(np.array([power, residual]), config.min_working_share, axis=2)
    difference = others - own[:, None]
    return power, residual, median(np.vecdot(difference, difference) + TINY, axis=2).T


def find_noisy(
    regression: NeighbourRegression, config: DetectionConfig
) -> Iterator[SuspectChannel]:
    """Yield the channels that are noisy, unrelated, at a wrong gain or humming, or may be.

    In each band, with P a channel's power and R its residual (see `regress_on_neighbours`):

        residual_share = R / P
        residual_ratio = R / its neighbours' median R
        residual_size  = R / the cap's median P
        power_ratio    = P / its neighbours' median P

    A band is *unpredictable* if its share and its ratio pass either the `high_residual_*` or the
    `low_residual_*` pair, and its size passes `min_residual_power_ratio`. A source's band is not,
    however loud, because the neighbours predict it.

    A channel is *broken* if `broken_min_bands` are unpredictable, among them its loudest and one of
    the lowest. It is then `noisy` if its power ratio passes `noisy_power_ratio` in any band, and
    `unrelated` if not. A channel is also `noisy` if it has a wrong gain: a power ratio over
    `gain_power_ratio`, and about the same, in every band.
    """
    power, residual, neighbours = regression.power, regression.residual, regression.neighbours
    n_channels, n_bands = power.shape
    if n_bands <= 1:  # noise cannot be told from a rhythm
        return
    with np.errstate(invalid="ignore"):
        cap_power = median(power, axis=0)
        residual_share, residual_size = residual / power, residual / cap_power
        residual_ratio = _over_neighbours(residual, neighbours)
        power_ratio, loudness = _over_neighbours(power, neighbours), power / cap_power
        mains_share = regression.mains_residual / regression.mains_power

    high = residual_share > config.high_residual_share
    high &= residual_ratio > config.high_residual_power_ratio
    low = residual_share > config.low_residual_share
    low &= residual_ratio > config.low_residual_power_ratio
    unpredictable = (high | low) & (residual_size > config.min_residual_power_ratio)
    broken = unpredictable.sum(axis=1) >= min(config.broken_min_bands, n_bands)
    broken &= unpredictable[:, : config.n_muscle_free_bands].any(axis=1)
    broken &= unpredictable[np.arange(n_channels), np.nan_to_num(loudness).argmax(axis=1)]
    # Far from its neighbours even a sound channel has a large residual, so only gross noise tells.
    second_nearest = regression.distance[:, 1]
    too_sparse = second_nearest > config.max_neighbour_distance_m
    too_sparse &= np.median(loudness, axis=1) < config.sparse_noisy_power_ratio

    # A gain multiplies every band alike, the amplifier's own noise included.
    gain = power_ratio.min(axis=1)
    amplified = gain > config.doubtful_gain_power_ratio
    even = power_ratio.max(axis=1) < config.gain_max_spread_ratio * gain
    least_share = np.minimum(residual_share.min(axis=1), mains_share)
    all_noise = broken & (least_share > config.gain_max_residual_share)
    nearby_loudness = median(median(loudness[neighbours[:, :N_NEAREST]], axis=1), axis=1)
    near_a_source = nearby_loudness > config.gain_max_neighbour_power_ratio

    mains = regression.mains_power
    hum = _over_neighbours(mains, neighbours) > config.hum_power_ratio
    hum &= mains > config.hum_peak_power_ratio * power[:, -1]
    hum &= mains > config.hum_eeg_power_ratio * cap_power.sum()

    loud_bands = unpredictable & (residual_size > config.doubtful_band_power_ratio)
    stands_out = np.log(residual_ratio).mean(axis=1) > np.log(config.doubtful_residual_power_ratio)

    for row in np.flatnonzero(broken | amplified | hum | loud_bands.any(1) | stands_out).tolist():
        kind, useless = "doubtful", False
        if amplified[row] and even[row] and not all_noise[row]:
            reason = f"It is {np.sqrt(np.median(power_ratio[row])):.0f} times its neighbours' size"
            if gain[row] > config.gain_power_ratio and not near_a_source[row]:
                kind, useless = "noisy", True
                reason += " in every band, as with a wrong gain."
            else:
                reason += ": a wrong gain, or a gap in the skull."
        elif broken[row] and too_sparse[row]:
            reason = "It does not follow the others, but no electrode is near enough to tell."
        elif broken[row]:
            useless = bool(np.median(residual_share[row]) > config.useless_residual_share)
            if power_ratio[row].max() > config.noisy_power_ratio:
                kind, times = "noisy", np.sqrt(power_ratio[row].max())
                reason = f"Noise that its neighbours do not share, up to {times:.0f} times the EEG."
            else:
                kind, reason = "unrelated", "It does not follow the channels around it."
        elif hum[row]:
            kind = "hum"
            reason = (
                "Its mains hum is louder than the EEG. Filter it at 50 or 60 Hz; the rest is sound."
            )
        elif len(bands := np.flatnonzero(loud_bands[row])):
            low_hz, high_hz = regression.band_edges_hz[[bands[0], bands[-1] + 1]]
            fast = bands[0] >= config.n_muscle_free_bands
            cause = "muscle" if fast else "a shallow source, or a poor contact"
            reason = f"It alone is loud from {low_hz} to {high_hz} Hz: that may be {cause}."
        else:
            reason = "It has far more of its own than its neighbours: a poor contact, or muscle."
        yield SuspectChannel(row, kind, reason, useless)


def _over_neighbours(values: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Divide [channels, ...] by the neighbours' median, or by the cap's where that is higher."""
    return values / (np.fmax(median(values[neighbours], axis=1), median(values, axis=0)) + TINY)


def find_bridges(
    regression: NeighbourRegression, names: Sequence[str], config: DetectionConfig
) -> Iterator[SuspectChannel]:
    """Yield both channels of each pair that gel has joined, or may have.

    A bridge evens out every band, the electrodes' own noise included, so the power D of the pair's
    difference is tiny. D is the "electrical distance" of Tenke and Kayser (2001). It normally grows
    about in proportion to the distance d, and it is 2 P for two unrelated channels of power P:

        likeness = min(the median D / d nearby / (D / d), 2 P / D)

    Its median over the bands is held against `bridge_power_ratio`.
    """
    difference, neighbours = regression.difference, regression.neighbours
    if not difference.size:
        return
    per_metre = difference / regression.distance[..., None].clip(_MIN_DISTANCE_M)
    each_channel = median(per_metre[:, :_BRIDGE_NEIGHBOURS], axis=1)
    nearby = median(each_channel[neighbours], axis=1, keepdims=True)
    by_band = np.minimum(nearby / per_metre, 2 * regression.power[:, None] / difference)
    worst = config.bridge_worst_band_ratio * by_band.min(axis=2)
    likeness = np.minimum(median(by_band, axis=2), worst)  # [channels, neighbours]
    # Two electrodes that one large source reaches alike still differ by their own noise.
    over_residual = median(difference / median(regression.residual, axis=0), axis=2)
    alike = over_residual < config.bridge_residual_power_ratio
    alike &= likeness > config.doubtful_bridge_power_ratio
    suspects = {}
    # A channel in several pairs is told of the most alike, which comes last.
    for row, place in sorted(np.argwhere(alike).tolist(), key=lambda pair: likeness[*pair]):
        twin = int(neighbours[row, place])
        for one, other in ((row, twin), (twin, row)):
            if likeness[row, place] > config.bridge_power_ratio:
                kind, reason = "bridged", f"It is almost the same as {names[other]}."
            else:
                kind, reason = "doubtful", f"It is much like {names[other]}: maybe a bridge."
            suspects[one] = SuspectChannel(one, kind, reason)
    yield from suspects.values()
