"""Notice the channels of a stream that go flat, saturate or turn to noise, and recover."""

import numpy as np
from cachetools import LRUCache
from scipy.spatial.distance import cdist

from nasion.dsp import TINY, Bands
from nasion.dsp.gaussian import condition, diagonal, invert

WINDOW = 3  # hops that are judged together
FAILING, RECOVERING = 4, 8  # windows in a row, a hop apart
FLAT = 0.07  # of the usual range, as in a file
CLIPPED = 0.1  # share of a window spent at its highest or lowest value
# Noise is what the others cannot predict, in all bands below 45 Hz alike: eyes reach only the
# lowest, muscle the highest and a rhythm one. The limits are on the geometric mean over the bands.
SURPRISE = 20  # times the error that the calibration expects
LOUD = 0.5  # times a usual channel's power
RELIEF = 2  # a channel that was taken over must be this far within a limit
# A neighbour sees a channel's signal too if it has this share of it, at this correlation.
SHARED_GAIN, SHARED_CORRELATION, NEIGHBOURS = 0.05, 0.6, 6
FEWEST = 3  # channels that are never taken over, since a repair needs them


class StreamDetector:
    """Judges each channel once a hop. `faults` holds the row and kind of each one taken over."""

    window_hops = WINDOW  # that `judge` takes
    latency_hops = FAILING + WINDOW  # from the start of a fault to its finding

    def __init__(
        self,
        covariances: np.ndarray,
        bands: Bands,
        positions: np.ndarray,
        known: np.ndarray,
        reference: np.ndarray,
    ) -> None:
        self.bands, self.known, self.reference = bands, known, reference
        self.nearest = cdist(positions, positions).argsort(axis=1)[:, 1 : NEIGHBOURS + 1]
        self.faults: dict[int, str] = {}
        self._streak = np.zeros(len(known), int)  # windows that speak for a change
        self._ranges = np.full(len(known), np.nan)  # each channel's usual one, while it works
        self.use(covariances)

    def use(self, covariances: np.ndarray) -> None:
        """Expect these covariances [bands, channels, channels] of sound channels from now on."""
        self.covariances = covariances[self.bands.scored]
        self._tests: LRUCache[bytes, tuple[np.ndarray, np.ndarray]] = LRUCache(16)

    def forget(self, rows: np.ndarray) -> None:
        """Stop watching the channels in the mask `rows`, which the user has marked."""
        self.faults = {row: kind for row, kind in self.faults.items() if not rows[row]}
        self._streak[rows] = 0

    def judge(self, data: np.ndarray) -> None:
        """Take the last WINDOW hops, [samples, channels], with NaN where nothing may be read."""
        whole = ~np.isnan(data).any(axis=0)
        taken = np.isin(np.arange(len(whole)), list(self.faults))
        if (whole & ~taken).sum() < FEWEST:
            return
        data = np.where(whole, data, 0)
        found = self._stuck(data, whole & ~taken, whole & ~self.reference)
        stuck = np.isin(np.arange(len(whole)), list(found))
        found |= dict.fromkeys(self._noisy(data, whole & ~stuck, taken), "noisy")
        failing = np.isin(np.arange(len(whole)), list(found))
        # A blink may hide a fault for a moment, but a recovery must be unbroken.
        fallback = np.where(taken, 0, np.maximum(0, self._streak - 1))
        self._streak[whole] = np.where(failing != taken, self._streak + 1, fallback)[whole]
        for row in np.flatnonzero(self._streak >= np.where(taken, RECOVERING, FAILING)).tolist():
            self._streak[row] = 0
            if taken[row]:
                del self.faults[row]
            elif whole.sum() - len(self.faults) > FEWEST:
                self.faults[row] = found[row]

    def _stuck(self, data: np.ndarray, good: np.ndarray, judged: np.ndarray) -> dict[int, str]:
        low, high = data.min(axis=0), data.max(axis=0)
        ranges = high - low
        # Against the others now too, so that a pause of the whole amplifier breaks no channel.
        flat = ranges < FLAT * np.fmin(self._ranges, np.quantile(ranges[good], 0.75))
        held = ((data[1:] == data[:-1]) & ((data[1:] == low) | (data[1:] == high))).mean(axis=0)
        clipped = (held > CLIPPED) & (held > 3 * np.median(held[good])) & (ranges > 0)
        sound = good & ~flat & ~clipped & (ranges > 0)
        usual = np.where(np.isnan(self._ranges), ranges, self._ranges)
        self._ranges[sound] = (usual + 0.02 * (np.minimum(ranges, 2 * usual) - usual))[sound]
        rows = np.flatnonzero(judged & (flat | clipped)).tolist()
        return {row: "flat" if flat[row] else "saturated" for row in rows}

    def _noisy(self, data: np.ndarray, judged: np.ndarray, taken: np.ndarray) -> list[int]:
        """Dismiss, worst first, the channels that stand out, since each spoils the others' test."""
        good = judged & ~taken & self.known
        if good.sum() < FEWEST:
            return np.flatnonzero(judged & taken).tolist()
        parts = self.bands.split(data - np.median(data[:, good], axis=1, keepdims=True))
        parts = parts[: len(self.covariances)]
        power = np.array([np.square(part).sum(axis=1) for part in parts])
        usual = np.median(power[:, good], axis=1, keepdims=True) + TINY
        while True:
            residuals, expected = self._test(good)
            missed = np.square(
                [np.linalg.norm(r @ p, axis=1) for r, p in zip(residuals, parts, strict=True)]
            )
            surprise = _across_bands(missed / expected)
            loudness = _across_bands(missed / usual)
            strays = good & (surprise > SURPRISE) & (loudness > LOUD)
            if not strays.any() or good.sum() == FEWEST:
                break
            good[(surprise * strays).argmax()] = False
        # What surprises in every channel is the recording's change, and no channel's fault.
        surprise /= max(1, np.median(surprise[good]))
        excess = np.minimum(surprise / SURPRISE, loudness / LOUD)
        rows = np.flatnonzero(judged & (excess > np.where(taken, 1 / RELIEF, 1)))
        waves = np.hstack(parts)
        return [row for row in rows.tolist() if not self._shared(waves, row, judged)]

    def _test(self, good: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return [bands, channels, channels] that give what the good others miss, and its power."""
        if (key := good.tobytes()) not in self._tests:
            rows, others = np.flatnonzero(good), np.flatnonzero(~good)
            residuals, expected = (
                np.zeros(self.covariances.shape),
                diagonal(self.covariances).copy(),
            )
            precision = invert(self.covariances[:, rows[:, None], rows])
            expected[:, rows] = 1 / diagonal(precision)
            residuals[:, rows[:, None], rows] = precision * expected[:, rows, None]
            if len(others):
                weights, errors = condition(invert(self.covariances), others)
                residuals[:, others] = np.eye(len(good))[others] - weights
                expected[:, others] = diagonal(errors)
            self._tests[key] = residuals, expected
        return self._tests[key]

    def _shared(self, waves: np.ndarray, row: int, judged: np.ndarray) -> bool:
        """What the neighbours see too is signal."""
        own, beside = waves[row], waves[self.nearest[row][judged[self.nearest[row]]]]
        gains = beside @ own / (own @ own + TINY)
        correlations = gains * np.linalg.norm(own) / (np.linalg.norm(beside, axis=1) + TINY)
        return bool(((abs(gains) > SHARED_GAIN) & (abs(correlations) > SHARED_CORRELATION)).any())


def _across_bands(ratios: np.ndarray) -> np.ndarray:
    return np.exp(np.log(ratios + TINY).mean(axis=0))
