"""The preprocessing that ZUNA was trained with, from volts to tokens and back.

A recording is resampled to 256 Hz, high-passed at 0.5 Hz and average-referenced. Each channel is
then scaled and cut into tokens of 32 samples. The filters work on any part of a recording.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

SFREQ = 256
LOBES = 32  # on each side of the sinc: flat up to 90% of the lower rate's Nyquist frequency
TAPER_STEEPNESS = 9  # of the window on the sinc, exp(b (sqrt(1 - x²) - 1)), which is near Kaiser's
TAPS, CUTOFF_HZ = 1691, 0.25  # of MNE's 0.5 Hz filter, which passes half at its cut-off
RESAMPLE_BLOCK = 64  # outputs of one matrix product
TOKEN = 32
WINDOW_SECONDS = 5
WINDOW = WINDOW_SECONDS * SFREQ
GAIN = 10  # tokens have a standard deviation of a tenth
MIN_SCALE_VOLTS = 1e-6  # so that a flat channel is not divided by 0
_BOX = np.float32(0.12)  # metres from the head frame's origin to the outermost bin


def reach(sfreq: float) -> float:
    """Seconds on either side of a sample that resampling and then high-passing it look at."""
    return (LOBES + 2) / min(sfreq, SFREQ) + TAPS / 2 / SFREQ


def resample(data: np.ndarray, first: float, step: float, count: int) -> np.ndarray:
    """Evaluate [channels, samples] at the positions first + step * (0 … count − 1).

    Each position gets its own windowed sinc, so time is exact at any ratio of rates.
    """
    if step == 1 and first == int(first) and 0 <= first <= data.shape[1] - count:
        return data[:, int(first) : int(first) + count]
    positions = first + step * np.arange(count)
    widening = max(1.0, step)
    half = int(np.ceil(LOBES * widening))
    starts = np.floor(positions).astype(int) + 1 - half
    # At the usual rates, a few dozen fractions of a sample recur.
    fractions, kernel = np.unique((positions % 1).round(9), return_inverse=True)
    lobes = ((np.arange(1 - half, half + 1) - fractions[:, None]) / widening).astype(np.float32)
    circle = np.sqrt(np.maximum(0, 1 - (lobes / LOBES) ** 2))
    taper = np.exp(TAPER_STEEPNESS * circle - TAPER_STEEPNESS)
    weights = (np.sinc(lobes) * taper * (abs(lobes) < LOBES)).astype(float)
    weights /= weights.sum(axis=1, keepdims=True)  # an offset of millivolts leaves no ripple
    before, after = max(0, -starts[0]), max(0, starts[-1] + 2 * half - data.shape[1])
    padded, result = _extend(data, before, after), np.empty((len(data), count))
    for at in range(0, count, RESAMPLE_BLOCK):
        block = slice(at, at + RESAMPLE_BLOCK)
        offsets = starts[block] - starts[at]
        matrix = np.zeros((len(offsets), offsets[-1] + 2 * half))
        diagonals = sliding_window_view(matrix, 2 * half, axis=1, writeable=True)
        diagonals[np.arange(len(offsets)), offsets] = weights[kernel[block]]
        result[:, block] = padded[:, before + starts[at] :][:, : matrix.shape[1]] @ matrix.T
    return result


def highpass(data: np.ndarray) -> np.ndarray:
    """Remove what lies below 0.5 Hz from [channels, samples] at 256 Hz, with no delay."""
    half, removed = TAPS // 2, scipy.signal.firwin(TAPS, CUTOFF_HZ, window="hamming", fs=SFREQ)
    return data - scipy.signal.fftconvolve(
        _extend(data, half, half), removed[None], "valid", axes=1
    )


def _extend(data: np.ndarray, before: int, after: int) -> np.ndarray:
    return np.pad(data, ((0, 0), (before, after)), "reflect", reflect_type="odd")


@dataclass(frozen=True)
class TrainingRecipe:
    """How a checkpoint saw its data in training. The wrong one fails silently."""

    bins: int
    # ZUNA1.1 scales each channel of each window and clips. ZUNA1 has one scale per recording.
    per_channel: bool
    any_length: bool
    longest_gap: float  # seconds that it can fill where every channel is marked

    def tok_idx(self, positions: np.ndarray, steps: int) -> np.ndarray:
        """Return the x, y and z bin and the time step of each token, channel by channel."""
        scaled = (positions.astype(np.float32) + _BOX) / (2 * _BOX) * np.float32(self.bins)
        bins = np.floor(scaled).clip(0, self.bins - 1).repeat(steps, axis=0)
        return np.column_stack([bins, np.tile(np.arange(steps), len(positions))]).astype(np.int32)

    def scale(self, variance: np.ndarray, deviation: float) -> np.ndarray:
        """Return each channel's scale, from its variance here or the recording's deviation."""
        if self.per_channel:
            return np.sqrt(variance) + MIN_SCALE_VOLTS
        return np.full(len(variance), deviation or MIN_SCALE_VOLTS)

    def tokens(self, centred: np.ndarray, scale: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        """Turn volts [channels, samples] into tokens [S, 32], with the `dropped` ones zero."""
        tokens = (centred / (GAIN * scale[:, None])).astype(np.float32).reshape(-1, TOKEN)
        tokens[dropped.ravel()] = 0
        return tokens.clip(-1, 1) if self.per_channel else tokens


def volts(tokens: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Turn tokens [S, 32] back into centred volts [channels, samples]."""
    return tokens.reshape(len(scale), -1) * (GAIN * scale[:, None].astype(float))


RECIPES = {
    "zuna1.1": TrainingRecipe(bins=100, per_channel=True, any_length=True, longest_gap=2.0),
    "zuna1": TrainingRecipe(bins=50, per_channel=False, any_length=False, longest_gap=0.0),
}
