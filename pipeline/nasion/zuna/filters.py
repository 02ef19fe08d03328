"""The resampler and high-pass of ZUNA's recipes, in forms that work on any part of a recording."""

import numpy as np
import scipy
from scipy import sparse

SFREQ = 256
LOBES = 32  # on each side of the sinc: flat up to 90% of the lower rate's Nyquist frequency
TAPS = 1691  # of MNE's 0.5 Hz filter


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
    columns = np.floor(positions).astype(int)[:, None] + np.arange(1 - half, half + 1)
    lobes = ((columns - positions[:, None]) / widening).astype(np.float32)
    taper = np.exp(9 * np.sqrt(np.maximum(0, 1 - (lobes / LOBES) ** 2)) - 9)
    weights = (np.sinc(lobes) * taper * (abs(lobes) < LOBES)).astype(float)
    weights /= weights.sum(axis=1, keepdims=True)  # an offset of millivolts leaves no ripple
    before, after = max(0, -columns[0, 0]), max(0, columns[-1, -1] + 1 - data.shape[1])
    padded = _extend(data, before, after)
    starts = np.arange(count + 1) * 2 * half
    matrix = sparse.csr_array(
        (weights.ravel(), columns.ravel() + before, starts), shape=(count, padded.shape[1])
    )
    return np.ascontiguousarray((matrix @ padded.T).T)


def highpass(data: np.ndarray) -> np.ndarray:
    """Remove what lies below 0.5 Hz from [channels, samples] at 256 Hz, with no delay."""
    half, removed = TAPS // 2, scipy.signal.firwin(TAPS, 0.25, window="hamming", fs=SFREQ)
    return data - scipy.signal.fftconvolve(
        _extend(data, half, half), removed[None], "valid", axes=1
    )


def _extend(data: np.ndarray, before: int, after: int) -> np.ndarray:
    return np.pad(data, ((0, 0), (before, after)), "reflect", reflect_type="odd")
