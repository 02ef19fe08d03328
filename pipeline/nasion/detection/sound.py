"""The sound channels: the largest set that behaves as one head.

Every other rule compares a channel with these, and not with the whole cap, so it still works when
most of the cap is bad. Being left out of the set is no finding: a focal discharge can do that.
"""

from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from nasion.detection.coarse import Frames, Sample, frame_power, median
from nasion.detection.config import DetectionConfig
from nasion.detection.findings import SuspectChannel
from nasion.dsp import TINY
from nasion.dsp.gaussian import centre, diagonal, fit_mixture
from nasion.dsp.kernels import field_kernels
from nasion.recording.opening import MAX_SWING_V, MIN_SWING_V

MIN_SOUND_CHANNELS = 3  # that a repair needs
NO_EEG = ("flat", "saturated", "noisy", "unrelated")  # the kinds that do not count among them

_NOISY_REFERENCE = (
    "All channels hold nearly the same signal, as with a loose reference. Take another reference."
)
_NO_FIELD = "No channel follows the others. With so few electrodes, it may still be EEG."
_WHITE_NOISE = "The channels have a flat spectrum, as noise has, and are too few to tell more."

_BAND_EDGES_HZ = (1, 13, 45)  # after the levels, which hold what is slower
_MAX_FRAMES = 120  # of which the quieter half is fitted...
_MIN_FITTED_FRAMES = 12  # ...but at least so many
_KERNELS = ("narrow", "wide", "glances", "blinks")
_FIT_STEPS = 15
_PRIOR_STRENGTH = 0.01  # in channels; only so that no weight falls to zero
_NOISE_FLOOR_SHARE = 1e-6  # of each power, so that two channels that are the same can be fitted


class SoundChannels(NamedTuple):
    """What `find_sound` made of a sample. The arrays are bool [channels]."""

    sound: np.ndarray
    huge: np.ndarray  # larger than any EEG for most of the time
    no_head: bool = False  # under three channels share a field, so `sound` is the best there is
    doubt: str | None = None  # why a person should look at the cap as a whole


def find_sound(sample: Sample) -> SoundChannels:
    """Choose the sound channels, first by their size, and then by a fit of field and noise.

    In each band, the covariance of the quieter half of the frames is fitted as

        C = Σ w_k K_k + diag(noise)

    where the K_k are smooth fields and the eyes. A channel is sound unless, in some band, its
    noise is over `sound_noise_power_ratio` times the field's variance plus the noise of a quiet
    channel. Dead channels are all alike, and would pass for a field, so size must come first.

    A sparse cap can miss the field of a local source, so only white noise proves it to hold no EEG.
    """
    config, frames = sample.config, Frames.of(sample, _MAX_FRAMES)
    ranges = np.ptp(frames.volts, axis=2)
    size, n_frames = median(ranges, axis=1), np.isfinite(ranges).sum(axis=1)
    huge = (ranges > config.max_range_v).sum(axis=1) > (1 - config.min_working_share) * n_frames
    possible = (size > config.min_range_v) & ~huge
    usual = possible & (size > config.quiet_range_v)
    sound = usual if usual.sum() >= MIN_SOUND_CHANNELS else possible
    if sound.sum() < MIN_SOUND_CHANNELS:
        return SoundChannels(sound, huge)
    doubt = _NOISY_REFERENCE if _is_mostly_shared(frames.volts[sound], config) else None
    covariances = _quiet_covariances(frames, sound)
    covariances = covariances[np.quantile(diagonal(covariances), 1 / 4, axis=1) > 0]
    if len(covariances) < 2:  # too short, or too much of it is marked
        return SoundChannels(sound, huge, doubt=doubt)
    lower, upper = np.median(diagonal(covariances[-2:]), axis=1) / np.diff(_BAND_EDGES_HZ)
    is_white = lower < config.head_white_density_ratio * upper
    if sound.sum() < config.head_min_channels:
        return SoundChannels(sound, huge, doubt=_WHITE_NOISE if is_white else doubt)

    kernels = field_kernels(sample.sensors.positions[sound])
    parts = centre(np.array([kernels[name] for name in _KERNELS]))
    fits = [_field_and_noise(covariance, parts) for covariance in covariances]
    field, noise = (np.array(each) for each in zip(*fits, strict=True))  # [bands, channels]

    quiet = np.sort(noise, axis=1)[:, [MIN_SOUND_CHANNELS - 1]]
    usual_power = np.maximum(field, np.median(field, axis=1, keepdims=True)) + quiet
    excess = (noise / (usual_power + TINY)).max(axis=0)
    limit = max(config.sound_noise_power_ratio, np.sort(excess)[MIN_SOUND_CHANNELS - 1])
    in_field = (field > config.head_field_power_ratio * noise)[1:].any(axis=0)
    is_sparse = sound.sum() < config.head_sure_channels
    sound[sound] = excess <= limit
    if in_field.sum() >= MIN_SOUND_CHANNELS:
        return SoundChannels(sound, huge, doubt=doubt)
    if is_sparse and not is_white:
        return SoundChannels(sound, huge, doubt=_NO_FIELD)
    return SoundChannels(sound, huge, no_head=True)


def in_unit_of(blocks: list[np.ndarray], config: DetectionConfig) -> DetectionConfig:
    """Return limits for samples that are plainly a million times too large, or too small."""
    steps = [np.fmax.reduce(abs(np.diff(block)), axis=1, initial=0) for block in blocks[:1]]
    if not len(moving := np.extract(np.ravel(steps) > 0, steps)):
        return config
    size = np.median(moving)
    factor = 1e6 if size > MAX_SWING_V else 1e-6 if size < MIN_SWING_V else 1
    limits = {x.name: getattr(config, x.name) for x in fields(config) if x.name.endswith("_v")}
    return replace(config, **{name: volts * factor for name, volts in limits.items()})


def list_huge(huge: np.ndarray) -> list[SuspectChannel]:
    reason = "It swings by millivolts, which no head can make."
    return [SuspectChannel(row, "noisy", reason, True) for row in np.flatnonzero(huge).tolist()]


def list_no_eeg(rows: np.ndarray) -> list[SuspectChannel]:
    reason = "No channel follows those around it, as they do on a head."
    return [SuspectChannel(row, "unrelated", reason) for row in np.flatnonzero(rows).tolist()]


def _is_mostly_shared(volts: np.ndarray, config: DetectionConfig) -> bool:
    """Compare the median channel with what each has beside it, in [channels, frames, samples]."""
    shared = median(volts, axis=0)
    own = median((volts - shared).std(axis=2).ravel(), axis=0)
    return bool(median(shared.std(axis=1), axis=0) > config.shared_size_ratio * own)


def _quiet_covariances(frames: Frames, rows: np.ndarray) -> np.ndarray:
    """Return [bands, channels, channels] in V², of the quieter half of the frames.

    So the fit describes the cap while it works, even if that is only half of the time.
    """
    bands = [band[rows] for band in frames.bands(rows, _BAND_EDGES_HZ)[0]]
    power = np.array([frame_power(band) for band in bands])  # [bands, channels, frames]
    readable = np.isfinite(power[-1])
    relative = np.log(power / median(power, axis=2, keepdims=True))
    loudness = np.nansum(relative.mean(axis=0), axis=0) / readable.sum(axis=0).clip(1)
    loudness[readable.sum(axis=0) <= readable.sum(axis=0).max() / 2] = np.nan
    count = max(_MIN_FITTED_FRAMES, np.isfinite(loudness).sum() // 2)
    quieter = np.argsort(loudness, kind="stable")[:count]
    scale = 1 / np.sqrt(readable[:, quieter].sum(axis=1).clip(1))[:, None]
    values = (scale * np.nan_to_num(band[..., quieter]).reshape(len(scale), -1) for band in bands)
    return np.array([each @ each.T for each in values])


def _field_and_noise(covariance: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's variance in V² that a field explains, and that is its own."""
    scale = max(np.median(diagonal(covariance)), _NOISE_FLOOR_SHARE * diagonal(covariance).max())
    power = diagonal(covariance).clip(_NOISE_FLOOR_SHARE * scale)
    parts = parts / (diagonal(parts).mean(axis=1)[:, None, None] + TINY)
    start = np.r_[np.full(len(parts), np.quantile(power, 1 / 4) / len(parts)), power / 2] / scale
    covariance = (covariance + _NOISE_FLOOR_SHARE * np.diag(power)) / scale
    shares = np.full(len(start), 1 / len(start))
    weights, _ = fit_mixture(covariance, parts, start, shares, _PRIOR_STRENGTH, _FIT_STEPS)
    return scale * weights[: len(parts)] @ diagonal(parts), scale * weights[len(parts) :]
