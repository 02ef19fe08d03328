"""Mains hum: how much of a channel's power it is, and its removal."""

from collections.abc import Sequence

import numpy as np
import scipy

MAINS_HERTZ = (50, 60)
#: The hum's amplitude and phase are followed over this time. Half of what lies 1 Hz away is kept.
NOTCH_SECONDS = 1.0
#: A spectrum's frames, and the half width of a line in it.
FRAME_SECONDS, LINE_HERTZ = 2.0, 1.0


def harmonics(mains: float, below_hertz: float) -> list[float]:
    return [mains * n for n in range(1, int((below_hertz - LINE_HERTZ) // mains) + 1)]


def mains_shares(
    blocks: Sequence[np.ndarray], sfreq: float, band: tuple[float, float]
) -> dict[int, float]:
    """Return, for 50 and 60 Hz, the largest share of any channel's power in `band` that is hum.

    The power is that against the average reference. The hum is what the harmonics have beyond the
    level of their flanks. Each block is (n_channels, n_times), and frames with NaN are left out.
    """
    length = min(round(FRAME_SECONDS * sfreq), int(np.median([x.shape[1] for x in blocks])))
    taper, hertz = np.hanning(length), np.fft.rfftfreq(length, 1 / sfreq)
    power = np.zeros((len(blocks[0]), len(hertz)))
    for block in blocks:
        for start in range(0, block.shape[1] - length + 1, length):
            if (rows := np.isfinite(frame := block[:, start : start + length]).all(axis=1)).any():
                referenced = scipy.signal.detrend(frame[rows] - frame[rows].mean(axis=0))
                power[rows] += abs(np.fft.rfft(taper * referenced)) ** 2
    total = power[:, (band[0] <= hertz) & (hertz <= band[1])].sum(axis=1)
    width, shares = max(LINE_HERTZ, 2 * sfreq / length), {}
    for mains in MAINS_HERTZ:
        hum = np.zeros(len(power))
        for line in harmonics(mains, min(band[1], sfreq / 2)):
            near = (apart := abs(hertz - line)) <= width
            if (flanks := ~near & (apart <= 3 * width)).any():
                hum += power[:, near].sum(axis=1) - near.sum() * np.median(power[:, flanks], axis=1)
        shares[mains] = float(np.max(hum[total > 0] / total[total > 0], initial=0))
    return shares


def without_lines(
    data: np.ndarray, sfreq: float, lines: Sequence[float], filled: np.ndarray
) -> np.ndarray:
    """Subtract sinusoids at `lines` Hz, whose amplitudes and phases follow the data's own.

    This is complex demodulation under a Hann window h, normalised by how much of h has data:
    hum = 2 * conv(w * x, h * cos(ωt)) / conv(w, h), where w is 1 on the samples that count.
    Unlike a linear notch, it does not ring at a recording's ends, or where a fill with another
    hum begins. It works on the second difference, so that offsets and drifts do not leak into it.

    Parameters
    ----------
    data, filled : array, shape (n_channels, n_times)
        `filled` is true where a sample was interpolated. Those have their own estimate.
    """
    half = round(NOTCH_SECONDS * sfreq / 2)
    window = np.hanning(2 * half + 1)[None]
    omega = 2 * np.pi * np.array(lines)[:, None] / sfreq
    gain = -4 * np.sin(omega / 2) ** 2  # of the second difference
    kernel = window * (2 * np.cos(omega * np.arange(-half, half + 1)) / gain).sum(axis=0)
    curvature = np.zeros_like(data)
    curvature[:, 1:-1] = np.diff(data, 2)

    def smoothed(values: np.ndarray, taps: np.ndarray) -> np.ndarray:
        return scipy.signal.fftconvolve(values, taps, "same", axes=1)

    cleaned = data.copy()
    for part in filter(np.any, (~filled, filled)):
        counts = scipy.ndimage.binary_erosion(part, np.ones((1, 3), bool)).astype(float)
        covered = np.maximum(smoothed(counts, window), window.sum() / 8)  # too few say too little
        cleaned -= part * smoothed(counts * curvature, kernel) / covered
    return cleaned
