"""Half-overlapping frames on a fixed grid, in which weights are applied band by band."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft


def window(frame: int) -> np.ndarray:
    """The taper, applied going in and coming out. Its overlapping squares sum to one."""
    return np.sin(np.pi * (np.arange(frame) + 0.5) / frame)


def pad(data: np.ndarray, first: int, frame: int) -> tuple[np.ndarray, slice]:
    """Mirror the ends out to the grid. Also return where the data lie in the result."""
    hop, length = frame // 2, data.shape[1]
    before = hop + first % hop
    after = hop + -(first + length) % hop
    return np.pad(data, [(0, 0), (before, after)], "symmetric"), slice(before, before + length)


def cut(data: np.ndarray, frame: int) -> np.ndarray:
    """View data as [channels, frames, frame]."""
    return sliding_window_view(data, frame, axis=1)[:, :: frame // 2]


def analyse(frames: np.ndarray) -> np.ndarray:
    """Return spectra. Bin 0 holds the level, which is taken out so that an offset cannot leak."""
    taper = window(frames.shape[-1])
    level = np.einsum("...t,t", frames, taper / taper.sum())
    frames = frames - level[..., None]
    frames *= taper
    spectra = fft.rfft(frames, norm="forward")
    spectra[..., 0] = level
    return spectra


def synthesise(spectra: np.ndarray, frame: int) -> np.ndarray:
    """Invert `analyse`, and taper the frames for adding up."""
    taper, waves = window(frame), spectra.copy()
    waves[..., 0] = 0
    return (fft.irfft(waves, frame, norm="forward") + spectra[..., :1].real * taper) * taper


def weigh(weights: np.ndarray, spectra: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Apply weights [bands, rows, channels] to spectra [channels, frames, bins]."""
    result = np.empty((weights.shape[1], *spectra.shape[1:]), complex)
    for band, (low, high) in zip(weights, pairwise(edges), strict=True):
        part = band @ spectra[:, :, low:high].reshape(len(spectra), -1)
        result[:, :, low:high] = part.reshape(len(band), spectra.shape[1], high - low)
    return result


def hide(gaps: np.ndarray, frame: int) -> np.ndarray:
    """Choose the channels that each frame does without, as bool [channels, frames].

    Those are all with a gap in it, unless scattered gaps would leave too few: then the ones with
    the least missing stay, patched. Moments with no channel at all count against none.
    """
    present = len(gaps) - gaps.sum(axis=0)
    halves = (gaps & (present > 0)).reshape(len(gaps), -1, frame // 2).sum(axis=2)
    missing = halves[:, 1:] + halves[:, :-1]
    fewest = cut(np.where(present > 0, present, len(gaps))[None], frame)[0].min(axis=1)
    return missing > np.sort(missing, axis=0)[(fewest - 1) // 2, np.arange(len(fewest))]


def groups(hidden: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each set of hidden channels with the frames that share it."""
    frames: dict[bytes, list[int]] = {}
    for index in np.flatnonzero(hidden.any(axis=0)):
        frames.setdefault(hidden[:, index].tobytes(), []).append(int(index))
    for indices in frames.values():
        yield np.flatnonzero(hidden[:, indices[0]]), np.array(indices)
