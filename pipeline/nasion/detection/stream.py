"""Notice the channels of a stream that go flat, saturate or turn to noise, and that recover.

A stream has no sample to learn from, so its channels are held against covariances that the caller
keeps up to date, starting from a calibration. Every rule looks only at the past.
"""

import numpy as np
from cachetools import LRUCache
from scipy.spatial.distance import cdist

from nasion.detection.config import DEFAULT_CONFIG, DetectionConfig
from nasion.dsp import TINY, Bands
from nasion.dsp.gaussian import condition, diagonal, invert

_CACHED_CHANNEL_SETS = 16


class StreamDetector:
    """Judges each channel once a hop, and takes it over or gives it back when the verdict lasts.

    Parameters
    ----------
    covariances : array, shape (n_bands, n_channels, n_channels)
        Of sound channels, real, in V².
    positions : array, shape (n_channels, 3)
        Metres.
    known : array of bool, shape (n_channels,)
        The channels whose covariances were measured. Only they predict others.
    reference : array of bool, shape (n_channels,)
        The channel that is rightly zero, if there is one.

    Attributes
    ----------
    faults : dict
        The row of each channel that is taken over, and why: flat, saturated or noisy.
    window_hops, latency_hops : int
        How many hops `judge` takes, and how many pass before a fault is found.
    """

    def __init__(
        self,
        covariances: np.ndarray,
        bands: Bands,
        positions: np.ndarray,
        known: np.ndarray,
        reference: np.ndarray,
        config: DetectionConfig = DEFAULT_CONFIG,
    ) -> None:
        self.bands, self.known, self.reference, self.config = bands, known, reference, config
        self.window_hops = config.stream_window_hops
        self.latency_hops = self.window_hops + config.stream_failing_windows
        self.faults: dict[int, str] = {}
        by_distance = cdist(positions, positions).argsort(axis=1)
        self._neighbours = by_distance[:, 1 : 1 + config.stream_n_neighbours]
        self._streak = np.zeros(len(known), int)  # windows that speak for a change
        self._baseline_range = np.full(len(known), np.nan)  # volts peak to peak, while it works
        self.use(covariances)

    def use(self, covariances: np.ndarray) -> None:
        """Expect these covariances of sound channels from now on."""
        self._covariances = covariances[self.bands.scored]
        self._cache: LRUCache[bytes, tuple[np.ndarray, np.ndarray]] = LRUCache(_CACHED_CHANNEL_SETS)

    def forget(self, marked: np.ndarray) -> None:
        """Stop judging the channels that the user has marked, bool [channels]."""
        self.faults = {row: kind for row, kind in self.faults.items() if not marked[row]}
        self._streak[marked] = 0

    def judge(self, data: np.ndarray) -> None:
        """Update `faults` from the last `window_hops`: volts [samples, channels], NaN if marked."""
        config, rows = self.config, np.arange(data.shape[1])
        readable, taken = ~np.isnan(data).any(axis=0), np.isin(rows, list(self.faults))
        if (readable & ~taken).sum() < config.stream_min_channels:
            return
        data = np.where(readable, data, 0)
        found = self._flat_or_saturated(data, readable & ~taken, readable & ~self.reference)
        moving = readable & ~np.isin(rows, list(found))
        found |= dict.fromkeys(self._noisy(data, moving, taken), "noisy")
        failing = np.isin(rows, list(found))
        # A blink may hide a fault for a moment, but a recovery must be unbroken.
        setback = np.where(taken, 0, np.maximum(0, self._streak - 1))
        self._streak[readable] = np.where(failing != taken, self._streak + 1, setback)[readable]
        needed = np.where(taken, config.stream_recovering_windows, config.stream_failing_windows)
        for row in np.flatnonzero(self._streak >= needed).tolist():
            self._streak[row] = 0
            if taken[row]:
                del self.faults[row]
            elif readable.sum() - len(self.faults) > config.stream_min_channels:
                self.faults[row] = found[row]

    def _flat_or_saturated(
        self, data: np.ndarray, good: np.ndarray, judged: np.ndarray
    ) -> dict[int, str]:
        """Compare the `judged` channels with their own past, and with the `good` ones now.

        A channel is flat if its range is under `flat_range_ratio` times both its baseline and the
        cap's upper quartile. It is saturated if it keeps repeating its highest or lowest value.
        """
        config, low, high = self.config, data.min(axis=0), data.max(axis=0)
        ranges = high - low
        others = np.quantile(ranges[good], config.moving_channels_quantile)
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
            size  = R / the median channel's power         > stream_min_residual_power_ratio

        Only noise lifts all bands: the eyes reach the lowest, muscle the highest and a rhythm one.
        """
        config, good = self.config, judged & ~taken & self.known
        if good.sum() < config.stream_min_channels:
            return np.flatnonzero(judged & taken).tolist()
        parts = self.bands.split(data - np.median(data[:, good], axis=1, keepdims=True))
        parts = parts[: len(self._covariances)]
        power = np.array([np.square(part).sum(axis=1) for part in parts])
        cap_power = np.median(power[:, good], axis=1, keepdims=True) + TINY
        while True:  # a noisy channel spoils the others' predictions, so leave out the worst first
            weights, expected = self._residual_weights(good)
            residual = np.square(
                [np.linalg.norm(w @ part, axis=1) for w, part in zip(weights, parts, strict=True)]
            )
            ratio, size = (
                _geometric_mean(residual / expected),
                _geometric_mean(residual / cap_power),
            )
            noisy = good & (ratio > config.stream_noisy_power_ratio)
            noisy &= size > config.stream_min_residual_power_ratio
            if not noisy.any() or good.sum() == config.stream_min_channels:
                break
            good[(ratio * noisy).argmax()] = False
        # What rises in every channel is a change of the recording, and no channel's fault.
        ratio /= max(1, np.median(ratio[good]))
        excess = np.minimum(
            ratio / config.stream_noisy_power_ratio, size / config.stream_min_residual_power_ratio
        )
        failing = judged & (excess > np.where(taken, 1 / config.stream_recovery_ratio, 1))
        waves, rows = np.hstack(parts), np.flatnonzero(failing).tolist()
        return [row for row in rows if not self._has_field(waves, row, judged)]

    def _residual_weights(self, good: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return weights [bands, channels, channels] that give residuals, and their expected power.

        Each channel is predicted from the other `good` ones. For a good channel i, with P their
        precision, the leave-one-out residual is (P x)_i / P_ii, and its variance is 1 / P_ii
        (Rasmussen and Williams 2006, section 5.4.2).
        """
        if (key := good.tobytes()) not in self._cache:
            rows, others = np.flatnonzero(good), np.flatnonzero(~good)
            weights = np.zeros(self._covariances.shape)
            expected = diagonal(self._covariances).copy()
            precision = invert(self._covariances[:, rows[:, None], rows])
            expected[:, rows] = 1 / diagonal(precision)
            weights[:, rows[:, None], rows] = precision * expected[:, rows, None]
            if len(others):
                predicting, errors = condition(invert(self._covariances), others)
                weights[:, others] = np.eye(len(good))[others] - predicting
                expected[:, others] = diagonal(errors)
            self._cache[key] = weights, expected
        return self._cache[key]

    def _has_field(self, waves: np.ndarray, row: int, judged: np.ndarray) -> bool:
        """Tell whether a neighbour holds the same signal, with either sign."""
        neighbours = self._neighbours[row]
        own, beside = waves[row], waves[neighbours[judged[neighbours]]]
        shares = abs(beside @ own) / (own @ own + TINY)
        correlations = shares * np.linalg.norm(own) / (np.linalg.norm(beside, axis=1) + TINY)
        large = shares > self.config.stream_field_share
        return bool((large & (correlations > self.config.stream_field_correlation)).any())


def _geometric_mean(ratios: np.ndarray) -> np.ndarray:
    return np.exp(np.log(ratios + TINY).mean(axis=0))
