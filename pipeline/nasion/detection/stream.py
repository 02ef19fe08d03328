"""Notice the channels of a stream that step, go flat, saturate or turn to noise, and that recover.

A stream has no sample to learn from, so its channels are held against covariances that the caller
keeps up to date, starting from a calibration. Every rule looks only at the past.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from scipy.spatial.distance import cdist

from nasion.detection.channels import unpredictable_bands
from nasion.detection.coarse import N_NEAREST, geometric_mean
from nasion.detection.config import DEFAULT_CONFIG, DetectionConfig
from nasion.detection.sound import MIN_SOUND_CHANNELS
from nasion.dsp import LEVEL, TINY, Bands, Derivation, Pairs
from nasion.dsp.gaussian import condition, diagonal, submatrices

_CACHED_CHANNEL_SETS = 16
_RANGE_PER_RMS = 2 * np.sqrt(2)  # of a sine
_RMS_PER_MEDIAN = 1.5  # of Gaussian noise, over its median size


class StreamCap(NamedTuple):
    """A stream's channels. The masks are bool [channels]."""

    derivation: Derivation
    positions: np.ndarray  # [channels, 3], metres
    known: np.ndarray  # those whose covariances were measured. Only they predict others.
    reference: np.ndarray  # the one that is rightly zero, if there is one

    @property
    def parts(self) -> np.ndarray:
        """What can fail, as its sign [parts, channels] in each: a channel, or an electrode."""
        channels = np.eye(len(self.known))
        if isinstance(self.derivation, Pairs):
            return np.r_[channels, self.derivation.matrix.T.round()]
        return channels

    @property
    def is_reference(self) -> np.ndarray:
        """Which of the parts are a reference that several channels share."""
        references = np.zeros(0) if self.derivation.common else self.derivation.references
        return np.r_[np.zeros(len(self.known)), references] > 0

    def nearest(self, count: int) -> np.ndarray:
        """Return each channel's nearest others, as rows [channels, count]."""
        distance = cdist(self.positions, self.positions)
        np.fill_diagonal(distance, -1)  # a repeated pair lies in the same place
        return distance.argsort(axis=1)[:, 1 : 1 + count]


def is_lost(
    hop: np.ndarray, marked: np.ndarray, cap: StreamCap, config: DetectionConfig = DEFAULT_CONFIG
) -> bool:
    """Tell whether too few channels move in volts [samples, channels], NaN if taken over."""
    ranges = np.fmax.reduce(hop) - np.fmin.reduce(hop)
    sound = (ranges > config.min_range_v) | (cap.reference & ~np.isnan(ranges))
    share = config.lost_sound_share * (cap.known & ~marked).sum()
    return bool(sound.sum() < max(MIN_SOUND_CHANNELS, share))


class StepDetector:
    """Notices, at its very sample, a step that an electrode makes alone, and when it has settled.

    It changes no channel: it only keeps the step out of the others' repairs.

    Parameters
    ----------
    amplitudes : array, shape (n_channels,)
        Each channel's usual RMS, in volts.

    Attributes
    ----------
    stepped : array of bool, shape (n_channels,)
        The channels to do without.
    """

    def __init__(
        self,
        amplitudes: np.ndarray,
        bands: Bands,
        cap: StreamCap,
        config: DetectionConfig = DEFAULT_CONFIG,
    ) -> None:
        self.amplitudes, self.cap, self.config = amplitudes, cap, config
        self.stepped = np.zeros(len(amplitudes), bool)
        self._limits = np.full(len(amplitudes), np.inf)  # until a hop has shown what is usual
        lag = max(1, round(config.stream_step_s * bands.sfreq))
        self._last = np.full((lag, len(amplitudes)), np.nan)
        n_hops = round(config.stream_settle_s * bands.sfreq / bands.hop)
        self._levels: deque[np.ndarray] = deque(maxlen=1 + n_hops)
        # The channels of one electrode step together, so they are no witnesses to each other.
        on_scalp = abs(cap.parts[~cap.is_reference])
        apart = on_scalp.T @ on_scalp == 0
        self._witnesses = [
            near[apart[row, near]][: config.stream_n_neighbours]
            for row, near in enumerate(cap.nearest(len(amplitudes) - 1))
        ]

    def watch(self, data: np.ndarray) -> np.ndarray:
        """Take volts [samples, channels], NaN if not in use, and return which to do without."""
        joined = np.concatenate([self._last, data])
        steps, self._last = data - joined[: len(data)], joined[len(data) :]
        without = np.tile(self.stepped, (len(data), 1))
        for at in np.flatnonzero(((abs(steps) > self._limits) & ~self.stepped).any(axis=1)):
            for row in self._alone(steps[at]):
                in_use = self.cap.known & ~self.stepped & ~np.isnan(data[at])
                if in_use.sum() > MIN_SOUND_CHANNELS:
                    self.stepped[row] = without[at:, row] = True
        return without

    def settle(self, hop: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """End a hop of volts [samples, channels], which lay off their estimates by `misses`.

        Return by how much the offset has changed, for each channel that serves again.
        """
        config, lag = self.config, len(self._last)
        # Hum or muscle may be steeper now than the calibration had it.
        usual = _RMS_PER_MEDIAN * np.median(np.nan_to_num(abs(hop[lag:] - hop[:-lag])), axis=0)
        limits = config.stream_step_ratio * np.maximum(self.amplitudes, usual)
        self._limits = np.maximum(limits, config.stream_step_min_v)

        self._levels.append(np.where(self.stepped, misses, np.nan))
        is_back = abs(misses) < self.amplitudes
        has_settled = np.ptp(self._levels, axis=0) < self.amplitudes
        has_settled &= len(self._levels) == self._levels.maxlen
        self.stepped &= ~(is_back | has_settled)
        self._levels[-1][~self.stepped] = np.nan  # so that its next step starts afresh
        return np.where(has_settled & ~is_back, misses, 0)

    def _alone(self, steps: np.ndarray) -> list[int]:
        """Return the rows with a large step, of which all neighbours but one show little."""
        sizes = np.nan_to_num(abs(steps - self.cap.derivation.common * np.nanmedian(steps)))
        return [
            row
            for row in np.flatnonzero((sizes > self._limits) & (abs(steps) > self._limits)).tolist()
            if (sizes[self._witnesses[row]] > self.config.stream_step_share * sizes[row]).sum() < 2
        ]


class _Predictions(NamedTuple):
    """How to predict from one set of good channels, in each band."""

    weights: np.ndarray  # [bands, channels + parts, channels], give residuals
    expected: np.ndarray  # [bands, channels + parts], their power in V²


class StreamDetector:
    """Judges each channel once a hop, and takes it over or gives it back when the verdict lasts.

    Parameters
    ----------
    covariances : array, shape (n_bands, n_channels, n_channels)
        Of sound channels, real, in V².

    Attributes
    ----------
    faults : dict
        The row of each channel that is taken over, and why: flat, saturated or noisy, or
        `reference` if what is noisy is the reference that it shares with others.
    window_hops, latency_hops : int
        How many hops `judge` takes, and how many pass before a gross fault is found.
    """

    def __init__(
        self,
        covariances: np.ndarray,
        bands: Bands,
        cap: StreamCap,
        config: DetectionConfig = DEFAULT_CONFIG,
    ) -> None:
        self.bands, self.cap, self.config, size = bands, cap, config, len(cap.known)
        self.window_hops = config.stream_window_hops
        self.latency_hops = self.window_hops + config.stream_failing_windows
        self.faults: dict[int, str] = {}
        self._neighbours, self._parts = cap.nearest(config.stream_n_neighbours), cap.parts
        self._blamed = np.arange(size)  # for each channel, the part by which it last failed
        self._streak = np.zeros(size, int)  # windows that speak for a change
        self._baseline_range = np.full(size, np.nan)  # volts peak to peak, while it works
        self._history: deque[np.ndarray] = deque(maxlen=config.stream_lasting_windows)
        self.use(covariances)
        self._calibrated_power = self._usual_power

    def use(self, covariances: np.ndarray) -> None:
        """Expect these covariances of sound channels from now on."""
        self._covariances = covariances[self.bands.scored]
        self._usual_power = diagonal(self.cap.derivation.centre(self._covariances)).clip(TINY)
        self._cache: LRUCache[bytes, _Predictions] = LRUCache(_CACHED_CHANNEL_SETS)

    def forget(self, marked: np.ndarray) -> None:
        """Stop judging the channels that the user has marked, bool [channels]."""
        self.faults = {row: kind for row, kind in self.faults.items() if not marked[row]}
        self._streak[marked] = 0

    @property
    def suspected(self) -> np.ndarray:
        """The channels that may be about to be taken over, from which nothing should be learnt."""
        return self._streak > 0

    def sharing_a_reference(self) -> list[list[int]]:
        """Return the rows of each loose reference."""
        rows = [row for row, kind in self.faults.items() if kind == "reference"]
        parts = self._blamed[rows]
        return [np.compress(parts == part, rows).tolist() for part in np.unique(parts)]

    def judge(self, data: np.ndarray) -> None:
        """Update `faults` from the last `window_hops`: volts [samples, channels], NaN if marked."""
        config, rows = self.config, np.arange(data.shape[1])
        readable, taken = ~np.isnan(data).any(axis=0), np.isin(rows, list(self.faults))
        moves = readable & (np.ptp(data, axis=0) > config.min_range_v)
        if min((readable & ~taken).sum(), moves.sum()) < MIN_SOUND_CHANNELS:
            return
        data = np.where(readable, data, 0)
        found = self._flat_or_saturated(data, readable & ~taken, readable & ~self.cap.reference)
        moving = readable & ~np.isin(rows, list(found))
        for row in self._noisy(data, moving, taken):
            found[row] = "reference" if self.cap.is_reference[self._blamed[row]] else "noisy"
        failing = np.isin(rows, list(found))
        # A blink may hide a fault for a moment, but a recovery must be unbroken.
        setback = np.where(taken, 0, np.maximum(0, self._streak - 1))
        self._streak[readable] = np.where(failing != taken, self._streak + 1, setback)[readable]
        needed = np.where(taken, config.stream_recovering_windows, config.stream_failing_windows)
        for row in np.flatnonzero(self._streak >= needed).tolist():
            self._streak[row] = 0
            if taken[row]:
                del self.faults[row]
            elif readable.sum() - len(self.faults) > MIN_SOUND_CHANNELS:
                self.faults[row] = found[row]

    def _flat_or_saturated(
        self, data: np.ndarray, good: np.ndarray, judged: np.ndarray
    ) -> dict[int, str]:
        """Compare the `judged` channels with their own past, and with the `good` ones now.

        A channel is flat if its range is under `flat_range_ratio` times both its baseline and the
        cap's upper quartile. Where most of the cap is under `quiet_range_v`, the three largest
        ranges stand for the cap. It is saturated if it keeps repeating its highest or lowest value.
        """
        config, low, high = self.config, data.min(axis=0), data.max(axis=0)
        ranges = high - low
        others = np.quantile(ranges[good], config.moving_channels_quantile)
        if others < config.quiet_range_v:
            others = np.sort(ranges[good])[-MIN_SOUND_CHANNELS]
        flat = ranges < config.flat_range_ratio * np.fmin(self._baseline_range, others)
        held = ((data[1:] == data[:-1]) & ((data[1:] == low) | (data[1:] == high))).mean(axis=0)
        limit = max(
            config.stream_clipped_share, config.stream_clipped_ratio * np.median(held[good])
        )
        saturated = (held > limit) & (ranges > 0)

        sound = good & ~flat & ~saturated & (ranges > 0)
        baseline = np.where(np.isnan(self._baseline_range), ranges, self._baseline_range)
        change = np.minimum(ranges, config.stream_range_max_ratio * baseline) - baseline
        self._baseline_range[sound] = (baseline + config.stream_range_update_share * change)[sound]
        rows = np.flatnonzero(judged & (flat | saturated)).tolist()
        return {row: "flat" if flat[row] else "saturated" for row in rows}

    def _noisy(self, data: np.ndarray, judged: np.ndarray, taken: np.ndarray) -> list[int]:
        """Return the rows that the others cannot predict, and that no neighbour shares.

        With R a channel's residual power in a band, as geometric means over the bands to 45 Hz:

            ratio = R / the R that the covariances expect  > stream_noisy_power_ratio
            size  = R / the typical channel's power        > stream_min_residual_power_ratio

        Only noise lifts all bands: the eyes reach the lowest, muscle the highest and a rhythm one.
        Slighter noise counts if it lasts. A wrong gain, or a range beyond `max_range_v`, counts
        whatever the neighbours share.
        """
        config, good, size = self.config, judged & ~taken & self.cap.known, len(judged)
        if good.sum() < MIN_SOUND_CHANNELS:
            return np.flatnonzero(judged & taken).tolist()
        reference = np.median(data[:, good], axis=1, keepdims=True)
        bands = self.bands.split(data - self.cap.derivation.common * reference)
        bands = bands[: len(self._covariances)]
        power = np.array([np.square(band).sum(axis=1) for band in bands])
        # Where most of the cap is noise, the median channel is no measure of EEG.
        most = config.loud_power_ratio * np.median(self._calibrated_power, axis=1)
        cap_power = np.minimum(np.median(power[:, good], axis=1), most)[:, None] + TINY
        while True:  # a noisy part spoils the others' predictions, so leave out the worst first
            weights, expected = self._predictions(good)
            residual = np.square(
                [np.linalg.norm(w @ band, axis=1) for w, band in zip(weights, bands, strict=True)]
            )
            ratio, sizes = (geometric_mean(residual / x, axis=0) for x in (expected, cap_power))
            noisy = ratio[size:] > config.stream_noisy_power_ratio
            noisy &= sizes[size:] > config.stream_min_residual_power_ratio
            worst = (ratio[size:] * noisy).argmax()
            rest = good & (self._parts[worst] == 0)
            if not noisy.any() or rest.sum() < MIN_SOUND_CHANNELS:
                break
            self._blamed[good & ~rest], good = worst, rest
        # What rises in every channel is a change of the recording, and no channel's fault.
        ratio = ratio[:size] / max(1, np.median(ratio[:size][good]))
        excess = np.minimum(
            ratio / config.stream_noisy_power_ratio,
            sizes[:size] / config.stream_min_residual_power_ratio,
        )
        leeway = np.where(taken, 1 / config.stream_recovery_ratio, 1)
        waves, rows = np.hstack(bands), np.flatnonzero(judged & (excess > leeway)).tolist()
        huge = _RANGE_PER_RMS * np.sqrt(power.sum(axis=0)) > config.max_range_v
        self._history.append(np.where(judged, [power, residual[:, :size], expected[:, :size]], 0))
        amplified, spoiled = self._lasting(good, leeway)
        found = [row for row in rows if not self._has_field(waves, row, judged)]
        for row in np.flatnonzero(judged & spoiled.any(axis=0)).tolist():
            own = [bands[x] / np.sqrt(cap_power[x]) for x in np.flatnonzero(spoiled[:, row])]
            if not self._has_field(np.hstack(own), row, judged):
                found.append(row)
        return [*found, *np.flatnonzero(judged & (huge | amplified)).tolist()]

    def _lasting(self, good: np.ndarray, leeway: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which channels have a wrong gain, and where [bands, channels] is slighter noise.

        These are the rules for a file, on the lower quartile of the last windows' powers. Where
        `channels.find_noisy` compares a channel with its neighbours, this compares it with what is
        expected of it, relative to the cap.
        """
        config, spoiled = self.config, np.zeros(self._usual_power.shape, bool)
        too_few_bands = len(self._covariances) <= config.broken_min_bands
        if too_few_bands or len(self._history) < config.stream_lasting_windows:
            return np.zeros(len(good), bool), spoiled
        rank = int(config.min_working_share * len(self._history))
        power, residual, expected = np.sort(self._history, axis=0)[rank, :, LEVEL + 1 :] + TINY

        def over_typical(values: np.ndarray) -> np.ndarray:
            return values / np.median(values[:, good], axis=1, keepdims=True)

        lifts = over_typical(power / self._usual_power[LEVEL + 1 :]) / leeway
        nearby = np.median(np.median(lifts, axis=0)[self._neighbours[:, :N_NEAREST]], axis=1)
        amplified = geometric_mean(lifts, axis=0) > config.gain_power_ratio
        amplified &= lifts.min(axis=0) > config.doubtful_gain_power_ratio
        amplified &= nearby < config.gain_max_neighbour_power_ratio

        shares, ratios = residual / power, over_typical(residual / expected) / leeway
        cap_power = np.median(power[:, good], axis=1, keepdims=True)
        unpredictable = unpredictable_bands(shares, ratios, residual / cap_power, config)
        broken = unpredictable.sum(axis=0) >= config.broken_min_bands
        broken &= lifts.max(axis=0) > config.noisy_power_ratio
        # Muscle spares the lowest bands, and a stream can only give up a channel whole.
        lowest = ratios[: config.n_muscle_free_bands].max(axis=0)
        spoiled[LEVEL + 1 :] = unpredictable & broken & (lowest > config.high_residual_power_ratio)
        return amplified, spoiled

    def _predictions(self, good: np.ndarray) -> _Predictions:
        """Each channel is predicted from the other `good` ones, and so is each part of them.

        With P their precision and d a part's sign in each, its leave-one-out residual is
        dᵀ P x / dᵀ P d, of variance 1 / dᵀ P d (Rasmussen and Williams 2006, section 5.4.2).
        """
        if (key := good.tobytes()) in self._cache:
            return self._cache[key]
        derivation, size = self.cap.derivation, len(good)
        rows, others = np.flatnonzero(good), np.flatnonzero(~good)
        weights = np.zeros((len(self._covariances), size + len(self._parts), size))
        expected = np.ones(weights.shape[:2])
        among = derivation.pick(good)
        precision = among.invert(submatrices(self._covariances, rows))
        weights[:, rows[:, None], rows] = among.residual_weights(precision)
        expected[:, rows] = among.leave_one_out_variance(precision)
        if len(others):
            predicting, errors = condition(derivation.invert(self._covariances), others)
            weights[:, others] = np.eye(size)[others] - predicting
            expected[:, others] = diagonal(errors)
        shown = np.flatnonzero(self._parts[:, good].any(axis=1))
        signs = self._parts[shown][:, good]
        expected[:, size + shown] = variances = 1 / ((along := signs @ precision) * signs).sum(
            axis=2
        )
        weights[:, size + shown[:, None], rows] = along * variances[..., None]
        self._cache[key] = _Predictions(weights, expected)
        return self._cache[key]

    def _has_field(self, waves: np.ndarray, row: int, judged: np.ndarray) -> bool:
        """Tell whether a neighbour without the same part holds its signal, with either sign."""
        neighbours = self._neighbours[row]
        neighbours = neighbours[self._parts[self._blamed[row], neighbours] == 0]
        own, beside = waves[row], waves[neighbours[judged[neighbours]]]
        shares = abs(beside @ own) / (own @ own + TINY)
        correlations = shares * np.linalg.norm(own) / (np.linalg.norm(beside, axis=1) + TINY)
        large = shares > self.config.stream_field_share
        return bool((large & (correlations > self.config.stream_field_correlation)).any())
