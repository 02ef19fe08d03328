"""Channels that are bad throughout: flat, saturated, noisy, unrelated, bridged, or humming.

They are judged on the sample, in frames of half a second on the coarse grid (see `coarse.py`),
with their bursts left out. `judge_channels` runs the rules in order.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.detection.coarse import (
    N_NEAREST,
    Frames,
    Sample,
    centred,
    coarsened,
    cut_frames,
    distances,
    frame_power,
    geometric_mean,
    mean,
    mean_square,
    median,
    quantile,
    typical,
    unpredicted,
)
from nasion.detection.config import DetectionConfig
from nasion.detection.findings import BURSTS, STRETCHES, Bursts, SuspectChannel, first_claims
from nasion.detection.spectrum import DRIFT_MAX_HZ, spoiled_hertz
from nasion.dsp import TINY, Hertz
from nasion.dsp.gaussian import invert
from nasion.dsp.kernels import WIDE_M, matern
from nasion.dsp.mains import MAINS_HERTZ

REGRESSION_BAND_EDGES_HZ = (1, 5, 9, 15, 21, 31, 45)

_MAX_RHYTHM_BANDS = 2  # of those, that one rhythm can fill
_MIDLINE_M = 0.01  # on either side of the plane through the nose and the vertex
_HUM_WIDTH_HZ = 2.0  # on either side of the line, within which a frame cannot tell them apart
_REGRESSION_FRAMES = 80  # at most; more add time and no knowledge
_MAX_FITTED_SHARE = 0.9  # of the degrees of freedom, in the correction for overfitting
_BRIDGE_NEIGHBOURS = 4  # the nearest, which show how fast a difference grows with distance
_MIN_DISTANCE_M = 1e-3  # so that two channels in one place can be compared
# `reference_score` predicts a channel with a Matérn kernel of this scale and noise. The large
# constant that is added to the kernel makes the weights sum to one.
_REFERENCE_SCALE_M, _REFERENCE_NOISE, _REFERENCE_CONSTANT = 0.06, 0.01, 100
_AVERAGED_NOISE_SHARE = 0.1  # of the field, in the kernel of `find_averaged_flat`
_REFERENCE_FRAMES = 40  # about
_REFERENCE_CONTROLS = 6  # the nearest channels, which show how large a sound one's error is
_REFERENCE_ERROR_WEIGHT = 0.2  # of the errors in the score, beside the correlation


def judge_channels(
    sample: Sample, bursts: list[Bursts], sound: np.ndarray, ignored: np.ndarray
) -> list[SuspectChannel]:
    """Return at most one suspect for each channel that is not `ignored`.

    `bursts` are those of each block. `sound` and `ignored` are bool [channels].
    """
    config, (sample, shares) = sample.config, _without_bursts(sample, bursts)
    bursting = [one for one in find_mostly_bursts(shares, config) if not ignored[one.row]]
    judged = ~ignored & ~useless_mask(bursting, len(ignored))
    if not judged.any():
        return bursting
    sound = sound & judged if (sound & judged).any() else judged
    frames = Frames.of(sample, _REGRESSION_FRAMES)
    band_of = cache(partial(spoiled_hertz, sample, sound))
    spectra = measure_spectra(frames, judged, sound, config)
    regression = regress_on_neighbours(sample, spectra, judged)
    noisy = list(find_noisy(spectra, regression, band_of, config))
    # A noisy neighbour predicts nothing, so all are judged again without those.
    # Two that no source could lift so far may share their fault, and must not vouch for each other.
    alone = _stands_alone(regression, sound, config).sum(axis=1) > _MAX_RHYTHM_BANDS
    alone &= among(len(judged), noisy)
    serving = judged & (sound | ~(useless_mask(noisy, len(judged)) | alone))
    if (serving != judged).any():
        regression = regress_on_neighbours(sample, spectra, serving)
        noisy = list(find_noisy(spectra, regression, band_of, config))
    bridged = find_bridges(spectra, regression, sample.sensors.names, config)
    named = among(len(judged), (one for one in noisy if one.kind != "doubtful"))
    noisy += find_averaged_flat(sample, frames, judged & ~named)
    # Of two findings on one channel the later counts, and any other comes after a doubtful one.
    suspects = sorted([*noisy, *bridged, *bursting], key=lambda one: one.kind != "doubtful")
    return list({one.row: one for one in suspects}.values())


def among(n_channels: int, suspects: Iterable[SuspectChannel]) -> np.ndarray:
    """Return the rows of some suspects, as bool [channels]."""
    return np.isin(np.arange(n_channels), [one.row for one in suspects])


def useless_mask(suspects: list[SuspectChannel], n_channels: int) -> np.ndarray:
    return among(n_channels, (one for one in suspects if one.useless))


def find_flat(sample: Sample, sound: np.ndarray) -> tuple[list[SuspectChannel], np.ndarray]:
    """Return the flat channels, and as bool [channels] all that stand still, the reference too.

    A frame is flat if its peak-to-peak range is under `min_range_v`, or under `flat_range_ratio`
    times the median `sound` channel's in that frame. A channel stands still if under
    `min_working_share` of its frames are not flat. One all-zero channel may be the reference.
    """
    config, low, high = sample.config, sample.frames.min(axis=2), sample.frames.max(axis=2)
    typical_range = median(np.where(sound[:, None], high - low, np.nan), axis=0)
    limits = np.fmax(config.flat_range_ratio * typical_range, config.min_range_v)
    n_frames = np.isfinite(low).sum(axis=1)
    share = (high - low < limits).sum(axis=1) / n_frames.clip(1)
    still = share > 1 - config.min_working_share
    flat = {
        row: SuspectChannel(row, "flat", f"It barely moves {share[row]:.0%} of the time.", True)
        for row in np.flatnonzero(still).tolist()
    }
    for row in np.flatnonzero(_holds_only_hum(sample, sound) & ~still).tolist():
        flat[row] = SuspectChannel(row, "flat", "It holds mains hum, and no EEG.", True)
        still[row] = True
    lowest = np.fmin.reduce(low, axis=1, initial=np.nan)
    highest = np.fmax.reduce(high, axis=1, initial=np.nan)
    # A file's rounding can leave a zero channel a little beside zero.
    if zero := [
        row
        for row in np.flatnonzero(still & (lowest == highest)).tolist()
        if abs(lowest[row]) < np.median(limits)
    ]:
        others = np.flatnonzero(sound & ~still & (n_frames > n_frames.max() / 2))
        scores = [reference_score(sample, row, others) for row in zero]
        best = zero[np.argmax(scores)]
        is_midline = abs(sample.sensors.positions[best] - sample.sensors.origin)[0] < _MIDLINE_M
        least = config.midline_reference_min_score if is_midline else config.reference_min_score
        if max(scores) > least:
            del flat[best]
    return list(flat.values()), still


def _holds_only_hum(sample: Sample, sound: np.ndarray) -> np.ndarray:
    """Tell which channels are flat well below the mains, and larger in their hum, as bool."""
    config, frames = sample.config, Frames.of(sample, _REFERENCE_FRAMES)
    length = frames.volts.shape[2]
    is_slow = np.fft.rfftfreq(length, 1 / frames.rate) < config.flat_under_hum_hz
    # The hum's last, broken cycle has gone into each frame's level.
    slow = np.fft.rfft(centred(frames.volts) * np.hanning(length))[..., is_slow]
    size = np.linalg.norm(slow, axis=2) / length  # [channels, frames], about its RMS volts
    limits = config.flat_range_ratio * median(np.where(sound[:, None], size, np.nan), axis=0)
    only_hum = (size < limits) & (np.linalg.norm(frames.hum, axis=2) > limits)
    return only_hum.sum(axis=1) > (1 - config.min_working_share) * np.isfinite(size).sum(axis=1)


def reference_score(sample: Sample, row: int, others: np.ndarray) -> float:
    """Score how much an all-zero channel looks like the reference of the `others`, and not dead.

    Channels grow with their distance from a reference, and they predict that it is zero:

        score = corr(log size, log distance) - 0.2 (log(e / s) + log(e / c))

    Here e is the size of that prediction's error, s the size of the three nearest channels, and c
    the error that the predictions of its neighbours would lead one to expect in its place.
    """
    if len(others) < N_NEAREST:
        return 0
    grid, config, positions = sample.grid, sample.config, sample.sensors.positions
    volts = sample.frames[:, :: sample.frames.shape[1] // _REFERENCE_FRAMES + 1]
    distance = cdist(positions, positions)
    others = others[distance[row, others].argsort()]

    def log_size(waves: np.ndarray) -> np.ndarray:
        """Slow and fast activity count alike."""
        sizes = np.sqrt(mean_square(centred(waves)) * mean_square(grid.slopes(waves)))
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


def find_averaged_flat(
    sample: Sample, frames: Frames, judged: np.ndarray
) -> Iterator[SuspectChannel]:
    """Yield the channels that were flat before an average reference was taken.

    Such a channel holds minus the old average, which looks like EEG but belongs to no place. So in
    no band do its neighbours predict it much better than the mean of the cap does.
    """
    sensors, config, rows = sample.sensors, sample.config, np.flatnonzero(judged)
    if not len(sensors.averaged) or len(rows) < config.head_min_channels:
        return
    readable = np.isfinite(frames.volts[rows, :, 0]).all(axis=0)
    bands = [x[rows][..., readable] for x in frames.bands(judged, REGRESSION_BAND_EDGES_HZ)[0][1:]]
    if readable.sum() < config.regression_min_frames or len(bands) <= 1:
        return

    def missed_by(precision: np.ndarray) -> np.ndarray:
        """Return the power [bands, rows] of each channel less its prediction from the others."""
        weights = precision / precision.diagonal()[:, None]
        return median(np.array([frame_power(np.tensordot(weights, x, 1)) for x in bands]), axis=2)

    distance, identity = distances(sensors.positions[rows]), np.eye(len(rows))
    by_neighbours = missed_by(invert(matern(distance, WIDE_M) + _AVERAGED_NOISE_SHARE * identity))
    by_mean = missed_by(identity - 1 / len(rows))
    nearest = distance.argsort(axis=1, kind="stable")[:, 1 : 1 + _REFERENCE_CONTROLS]
    excess = geometric_mean(by_neighbours / np.median(by_neighbours[:, nearest], axis=2), axis=0)
    gain = by_mean / by_neighbours
    flat = geometric_mean(gain, axis=0) < config.averaged_flat_gain_ratio
    flat &= gain.max(axis=0) < config.averaged_flat_band_gain_ratio
    flat &= excess > np.maximum(config.averaged_flat_power_ratio, excess[nearest[:, 0]])
    reason = "It follows only the average, as one does that was flat before the average was taken."
    for row in np.intersect1d(rows[flat], sensors.averaged).tolist():
        yield SuspectChannel(row, "flat", reason, useless=True)


def _without_bursts(sample: Sample, bursts: list[Bursts]) -> tuple[Sample, dict[str, np.ndarray]]:
    """Return a sample whose coarse blocks have NaN in its sure bursts, and in what is lost.

    Also returns each cause's share of each channel's time, as [channels].
    """
    grid, present = sample.grid, {cause for found in bursts for cause in found}
    sure = [x for x in BURSTS if x in present and BURSTS[x].kind != "doubtful"]
    lost = [x for x in STRETCHES if x in present and STRETCHES[x].kind == "lost"]

    def inside(bursts: list[Bursts], *causes: str) -> list[np.ndarray]:
        masks = []
        for found, block in zip(bursts, sample.coarse, strict=True):
            own = spans.merge(*(found[cause] for cause in causes if cause in found))
            masks.append(spans.to_mask(coarsened(own, grid.factor), block.shape))
        return masks

    def without(sample: Sample, masks: list[np.ndarray]) -> Sample:
        pairs = zip(sample.coarse, masks, strict=True)
        return replace(sample, coarse=[np.where(mask, np.nan, block) for block, mask in pairs])

    if lost:
        sample = without(sample, [mask[0] for mask in inside(bursts, *lost)])
    if not sure:
        return sample, {}
    shares, readable = {}, np.isfinite(mean(sample.frames))
    bursts = [first_claims(found) for found in bursts]
    for cause in sure:
        framed = cut_frames(inside(bursts, cause), grid.frame)
        # What is left between a channel's clipped peaks is of no use, so the whole frame counts.
        spoiled = framed.any(axis=2) if cause == "clipped" else framed.mean(axis=2)
        shares[cause] = (spoiled * readable).sum(axis=1) / readable.sum(axis=1).clip(1)
    return without(sample, inside(bursts, *sure)), shares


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


class ChannelSpectra(NamedTuple):
    """The channels that are judged, against the median of the sound ones."""

    bands: list[np.ndarray]  # as `Frames.bands` gives them, with zeros where not readable
    edges_hz: np.ndarray  # [bands + 1]
    readable: np.ndarray  # bool [channels, frames]
    sound: np.ndarray  # bool [channels]
    hum_power: np.ndarray  # [channels, 2], V² at 50 and at 60 Hz


def measure_spectra(
    frames: Frames, judged: np.ndarray, sound: np.ndarray, config: DetectionConfig
) -> ChannelSpectra:
    bands, edges = frames.bands(sound, REGRESSION_BAND_EDGES_HZ)
    readable = np.isfinite(bands[0][:, 0]) & judged[:, None]
    hum = np.where(readable[..., None], frames.hum, np.nan)
    hum -= median(hum[sound], axis=0)
    hum_power = quantile(hum[..., :2] ** 2 + hum[..., 2:] ** 2, config.min_working_share, axis=1)
    bands = [np.where(readable[:, None], band, 0) for band in bands]
    return ChannelSpectra(bands, edges, readable, sound, hum_power)


class NeighbourRegression(NamedTuple):
    """Each channel beside its neighbours. Powers are in V², and NaN where nothing was judged."""

    serving: np.ndarray  # bool [channels], those that may be neighbours
    neighbours: np.ndarray  # int [channels, neighbours], nearest first; itself where there is none
    distance: np.ndarray  # [channels, neighbours], metres; NaN where there is none
    shared: np.ndarray  # bool [channels, frames], in which it and all its neighbours are readable
    power: np.ndarray  # [channels, bands]
    residual: np.ndarray  # [channels, bands], what no weighted sum of its neighbours predicts
    usual_share: np.ndarray  # [channels, bands], the median over frames of residual over power


def regress_on_neighbours(
    sample: Sample, spectra: ChannelSpectra, serving: np.ndarray
) -> NeighbourRegression:
    """Predict each channel from the nearest `serving` ones, band by band, by ridge regression.

    With x a channel's Fourier coefficients in a band, X its neighbours', and w the weights that
    minimise |x - w X|²:

        power    = lower quartile over frames of |x|²
        residual = lower quartile over frames of |x - w X|², corrected for the weights fitted

    So only what lasts shows here: an event would have to fill three quarters of the sample.
    """
    config, readable, own = sample.config, spectra.readable, np.arange(len(serving))[:, None]
    apart, overlap = distances(sample.sensors.positions), readable.astype(float) @ readable.T
    np.fill_diagonal(apart, np.nan)
    apart[:, ~serving] = np.nan
    apart[overlap < config.neighbour_overlap_share * overlap.diagonal()[:, None]] = np.nan
    nearest = apart.argsort(axis=1, kind="stable")[:, :-1][:, : config.n_near_neighbours]
    is_used = np.isfinite(apart[own, nearest])
    shared = readable & readable[np.where(is_used, nearest, own)].all(axis=1)
    enough = (is_used.sum(axis=1) > 1) & (shared.sum(axis=1) >= config.regression_min_frames)
    is_used, shared = is_used & enough[:, None], shared & enough[:, None]
    neighbours = np.where(is_used, nearest, own)

    power = np.where(shared, [frame_power(band) for band in spectra.bands], np.nan)
    # Loud frames are scaled down to the median one, or the events in them would set the weights.
    scales = np.sqrt(np.minimum(1, median(power, axis=2, keepdims=True) / power))
    residual = np.empty(power.shape)  # like those two, [bands, channels, frames]
    for band, scale, missed in zip(spectra.bands, scales, residual, strict=True):
        waves = band[np.c_[own, neighbours]]
        waves *= np.nan_to_num(scale)[:, None, None]
        waves[:, 1:][~is_used] = 0
        error = unpredicted(waves.reshape(*waves.shape[:2], -1)).reshape(band.shape)
        fitted = is_used.sum(axis=1) / (band.shape[1] * shared.sum(axis=1)).clip(1)
        missed[:] = (
            frame_power(error) / scale**2 / (1 - fitted.clip(max=_MAX_FITTED_SHARE))[:, None]
        )
    share = median(residual / power, axis=2).T
    power, residual = quantile(np.array([power, residual]), config.min_working_share, axis=3).mT
    distance = apart[own, neighbours]
    return NeighbourRegression(serving, neighbours, distance, shared, power, residual, share)


def unpredictable_bands(
    share: np.ndarray, ratio: np.ndarray, size: np.ndarray, config: DetectionConfig
) -> np.ndarray:
    """Tell where a residual is noise, by the three measures that `find_noisy` defines."""
    high = (share > config.high_residual_share) & (ratio > config.high_residual_power_ratio)
    low = (share > config.low_residual_share) & (ratio > config.low_residual_power_ratio)
    return (high | low) & (size > config.min_residual_power_ratio)


def _stands_alone(
    regression: NeighbourRegression, sound: np.ndarray, config: DetectionConfig
) -> np.ndarray:
    """Tell where [channels, bands from 1 Hz] a channel is far louder than the nearest ones."""
    power = regression.power[:, 1:]
    nearest = median(power[regression.neighbours[:, :N_NEAREST]], axis=1)
    return power > config.isolated_power_ratio * np.fmax(nearest, typical(power, sound, config))


def find_noisy(
    spectra: ChannelSpectra,
    regression: NeighbourRegression,
    band_of: Callable[..., Hertz | None],
    config: DetectionConfig,
) -> Iterator[SuspectChannel]:
    """Yield the channels that are, or may be, noisy, unrelated, drifting, amplified or humming.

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

    Three faults spoil only some frequencies, which `band_of` tells. A channel *hisses* if its top
    bands are unpredictable and hold much power, and is *isolated* if one band has
    `isolated_power_ratio` times its nearest neighbours' power: both are `noisy`. It has `drift` if
    the same tests as for a band, with the `drift_*` limits, hold for what is slower than 1 Hz.
    """
    neighbours, sound, edges = regression.neighbours, spectra.sound, spectra.edges_hz
    n_channels, n_bands = len(neighbours), len(edges) - 2
    if n_bands <= 1:  # noise cannot be told from a rhythm
        return

    def over_neighbours(values: np.ndarray, sound: np.ndarray = sound) -> np.ndarray:
        nearby = typical(values[neighbours], sound[neighbours], config, axis=1)
        return values / (np.fmax(nearby, typical(values, sound, config)) + TINY)

    power, residual = regression.power, regression.residual
    cap_power = typical(power, sound, config)
    shares, sizes, ratios = residual / power, residual / cap_power, over_neighbours(residual)

    # Slow swings are few in a short sample, so other drifting channels can seem to predict them.
    drifting = shares[:, 0] > config.drift_residual_share
    drifting |= ratios[:, 0] > config.drift_alone_power_ratio
    drifting &= (sizes[:, 0] > config.drift_size_ratio) & (ratios[:, 0] > config.drift_power_ratio)
    drifting &= residual[:, 0] > residual[:, 1:].sum(axis=1)

    eeg = np.s_[:, 1:]
    unpredictable, residual_share = (
        unpredictable_bands(shares, ratios, sizes, config)[eeg],
        shares[eeg],
    )
    power_ratio, loudness = over_neighbours(power)[eeg], (power / cap_power)[eeg]
    broken = unpredictable.sum(axis=1) >= min(config.broken_min_bands, n_bands)
    broken &= unpredictable[:, : config.n_muscle_free_bands].any(axis=1)
    broken &= unpredictable[np.arange(n_channels), np.nan_to_num(loudness).argmax(axis=1)]
    own_noise = (residual[eeg] * unpredictable).sum(axis=1) / cap_power[1:].sum()
    hissing = unpredictable[:, -config.hissing_min_bands :].all(axis=1)
    hissing &= own_noise > config.hissing_power_ratio
    top_share = regression.usual_share[:, -config.hissing_min_bands :].mean(axis=1)
    muscle = ~unpredictable[:, 0] & (sizes[:, -1] > sizes[eeg].max(axis=1) / 2)
    muscle &= (top_share < config.muscle_residual_share) & (
        own_noise < config.muscle_max_power_ratio
    )
    alone = _stands_alone(regression, sound, config)
    isolated = alone[:, edges[2:] <= config.isolated_max_hz + 1].any(axis=1)
    isolated &= regression.distance[:, :N_NEAREST].max(axis=1) < config.isolated_max_distance_m
    # Far from its neighbours even a sound channel has a large residual, so only gross noise tells.
    second_nearest = regression.distance[:, 1]
    too_sparse = second_nearest > config.max_neighbour_distance_m
    too_sparse &= np.median(loudness, axis=1) < config.sparse_noisy_power_ratio

    # A gain multiplies every band alike, the amplifier's own noise included.
    gain = power_ratio.min(axis=1)
    amplified = gain > config.doubtful_gain_power_ratio
    even = power_ratio.max(axis=1) < config.gain_max_spread_ratio * gain
    all_noise = broken & (residual_share.min(axis=1) > config.gain_max_residual_share)
    nearby_loudness = median(median(loudness[neighbours[:, :N_NEAREST]], axis=1), axis=1)
    near_a_source = nearby_loudness > config.gain_max_neighbour_power_ratio

    # Hum and slight doubts are judged among all channels: a rim full of muscle is no suspect.
    mains, every = spectra.hum_power.sum(axis=1), np.ones_like(sound)
    hum = over_neighbours(mains, every) > config.hum_power_ratio
    hum &= mains > config.hum_peak_power_ratio * power[:, -1]
    hum &= mains > config.hum_eeg_power_ratio * cap_power[1:].sum()

    loud_bands = unpredictable & (sizes[eeg] > config.doubtful_band_power_ratio)
    mean_ratio = geometric_mean(over_neighbours(residual, every)[eeg], axis=1)
    stands_out = mean_ratio > config.doubtful_residual_power_ratio

    suspect = (
        broken
        | isolated
        | amplified
        | drifting
        | hissing
        | hum
        | loud_bands.any(axis=1)
        | stands_out
    )
    for row in np.flatnonzero(suspect).tolist():
        kind, useless, hertz = "doubtful", False, None
        if isolated[row] and not (even[row] or broken[row]):
            kind, times = "noisy", np.sqrt(power_ratio[row].max())
            reason = f"It is up to {times:.0f} times its neighbours' size, which no head can make."
            hertz = band_of(row)
            useless = hertz is None
        elif amplified[row] and even[row] and not all_noise[row]:
            reason = f"It is {np.sqrt(np.median(power_ratio[row])):.0f} times its neighbours' size"
            if gain[row] > config.gain_power_ratio and not near_a_source[row]:
                kind, useless = "noisy", True
                reason += " in every band, as with a wrong gain."
            else:
                reason += ": a wrong gain, or a gap in the skull."
        elif (broken[row] or hissing[row]) and muscle[row]:
            reason = "It is loud in the highest frequencies: that may be muscle."
            hertz = band_of(row)
        elif (broken[row] or hissing[row]) and too_sparse[row]:
            reason = "It does not follow the others, but no electrode is near enough to tell."
        elif broken[row] and power_ratio[row].max() <= config.noisy_power_ratio:
            kind, reason = "unrelated", "It does not follow the channels around it."
            useless = bool(np.median(residual_share[row]) > config.useless_residual_share)
        elif broken[row] or hissing[row]:
            kind, times = "noisy", np.sqrt(power_ratio[row].max())
            reason = f"Noise that its neighbours do not share, up to {times:.0f} times the EEG."
            useless = bool(np.median(residual_share[row]) > config.useless_residual_share)
            hertz = band_of(row)
        elif drifting[row]:
            kind, reason = "drift", "Slow swings that its neighbours do not share, as from sweat."
            hertz = band_of(row, DRIFT_MAX_HZ) or (0.0, DRIFT_MAX_HZ)
        elif hum[row] and not (amplified[row] or loud_bands[row, :-1].any()):
            kind, line = "hum", MAINS_HERTZ[spectra.hum_power[row].argmax()]
            hertz = (line - _HUM_WIDTH_HZ, line + _HUM_WIDTH_HZ)
            reason = (
                f"Its mains hum is louder than the EEG. Filter it at {line} Hz; the rest is sound."
            )
        elif len(bands := np.flatnonzero(loud_bands[row])):
            low_hz, high_hz = edges[[bands[0] + 1, bands[-1] + 2]]
            fast = bands[0] >= config.n_muscle_free_bands
            cause = "muscle" if fast else "a shallow source, or a poor contact"
            reason = f"It alone is loud from {low_hz} to {high_hz} Hz: that may be {cause}."
        else:
            reason = "It has far more of its own than its neighbours: a poor contact, or muscle."
        yield SuspectChannel(row, kind, reason, useless, hertz)


def find_bridges(
    spectra: ChannelSpectra,
    regression: NeighbourRegression,
    names: Sequence[str],
    config: DetectionConfig,
) -> Iterator[SuspectChannel]:
    """Yield both channels of each pair that gel has joined, or may have.

    A bridge evens out every band, the electrodes' own noise included, so the power D of the pair's
    difference is tiny. D is the "electrical distance" of Tenke and Kayser (2001). It normally grows
    about in proportion to the distance d, and it is 2 P for two unrelated channels of power P:

        likeness = min(the median D / d nearby / (D / d), 2 P / D)

    Its median over the bands is held against `bridge_power_ratio`.
    """
    neighbours, bands = regression.neighbours, spectra.bands[1:]
    if not (bands and neighbours.size):
        return
    by_frame = np.stack([frame_power(band[neighbours] - band[:, None]) for band in bands], axis=2)
    counted = np.isfinite(regression.distance)[..., None, None] & regression.shared[:, None, None]
    difference = median(
        np.where(counted, by_frame, np.nan), axis=3
    )  # [channels, neighbours, bands]
    per_metre = difference / regression.distance[..., None].clip(_MIN_DISTANCE_M)
    each_channel = median(per_metre[:, :_BRIDGE_NEIGHBOURS], axis=1)
    nearby = median(each_channel[neighbours], axis=1, keepdims=True)
    by_band = np.minimum(nearby / per_metre, 2 * regression.power[:, None, 1:] / difference)
    worst = config.bridge_worst_band_ratio * by_band.min(axis=2)
    likeness = np.minimum(median(by_band, axis=2), worst)  # [channels, neighbours]
    # Two electrodes that one large source reaches alike still differ by their own noise.
    own_noise = median(regression.residual[regression.serving, 1:], axis=0)
    over_residual = median(difference / own_noise, axis=2)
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
