"""Half-overlapping frames on a fixed grid, in which weights are applied band by band."""

from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import pairwise

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d


def window(frame: int) -> np.ndarray:
    """The taper, applied going in and coming out. Its overlapping squares sum to one."""
    return np.sin(np.pi * (np.arange(frame) + 0.5) / frame)


def pad(data: np.ndarray, first: int, frame: int, rows: np.ndarray) -> tuple[np.ndarray, slice]:
    """Copy some rows, mirrored out to the grid. Also return where the data lie in the copy."""
    hop, length = frame // 2, data.shape[1]
    inside = slice(hop + first % hop, hop + first % hop + length)
    padded = np.empty((len(rows), inside.stop + hop + -inside.stop % hop), data.dtype)
    for copy, row in zip(padded, rows, strict=True):
        copy[inside] = data[row]
    mirror(padded, inside)
    return padded, inside


def mirror(padded: np.ndarray, inside: slice) -> None:
    """Reflect what lies inside into both ends."""
    ends, length = np.r_[: inside.start, inside.stop : padded.shape[1]], inside.stop - inside.start
    folded = (ends - inside.start) % (2 * length)
    padded[:, ends] = padded[:, inside.start + np.minimum(folded, 2 * length - 1 - folded)]


def halves(data: np.ndarray, frame: int) -> np.ndarray:
    """View data as [channels, frames + 1, frame / 2]."""
    return data.reshape(len(data), data.shape[1] // (frame // 2), frame // 2)


def analyse(data: np.ndarray, frame: int, bins: tuple[int, ...]) -> np.ndarray:
    """Return spectra [channels, frames, bins]. The first bin is 0, and holds a frame's level."""
    # Few bins are wanted, so one product beats an FFT and needs no tapered copy of the frames.
    parts = reduce(np.matmul, _factors(frame, bins), halves(data, frame)).view(complex)
    return parts[:, :-1, : len(bins)] + parts[:, 1:, len(bins) :]


@lru_cache(maxsize=8)
def _factors(frame: int, bins: tuple[int, ...]) -> list[np.ndarray]:
    """Slow waves have few shapes in half a frame, so at a high rate two thin products cost less."""
    basis = _basis(frame, bins)
    left, sizes, right = np.linalg.svd(basis, full_matrices=False)
    rank = np.count_nonzero(sizes > 1e-11 * sizes[0])
    if rank * sum(basis.shape) > 0.75 * basis.size:
        return [basis]
    return [left[:, :rank] * sizes[:rank], right[:rank]]


def _basis(frame: int, bins: tuple[int, ...]) -> np.ndarray:
    taper = window(frame)[:, None]
    waves = taper * np.exp(-2j * np.pi * np.outer(np.arange(frame), bins) / frame) / frame
    level = taper / taper.sum()
    waves -= level * waves.sum(axis=0)  # so that an offset cannot leak into the other bins
    waves[:, :1] = level
    return np.hstack(np.split(waves, 2)).view(float)


def synthesise(spectra: np.ndarray, frame: int) -> np.ndarray:
    """Invert `analyse` of the lowest bins. The result fades in and out over half a frame."""
    taper, waves = window(frame), spectra.copy()
    waves[..., 0] = 0
    pieces = (fft.irfft(waves, frame, norm="forward") + spectra[..., :1].real * taper) * taper
    result = np.zeros((len(pieces), pieces.shape[1] + 1, frame // 2))
    result[:, :-1] = pieces[..., : frame // 2]
    result[:, 1:] += pieces[..., frame // 2 :]
    return result.reshape(len(result), -1)


def weigh(weights: np.ndarray, spectra: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Apply weights [bands, rows, channels] to spectra [channels, frames, bins]."""
    result = np.empty((weights.shape[1], *spectra.shape[1:]), complex)
    for band, (low, high) in zip(weights, pairwise(edges), strict=True):
        part = band @ spectra[:, :, low:high].reshape(len(spectra), -1)
        result[:, :, low:high] = part.reshape(len(band), spectra.shape[1], high - low)
    return result


def predict(weights: np.ndarray, data: np.ndarray, frame: int, edges: np.ndarray) -> np.ndarray:
    """Apply each band's weights to whole frames. The result fades in and out over half a frame."""
    top, hop = weights[-1].real, frame // 2
    result = top @ data
    result[:, :hop] *= window(frame)[:hop] ** 2
    result[:, -hop:] *= window(frame)[hop:] ** 2
    if len(weights) > 1:  # the top band is all that the others leave, so it needs no transform
        spectra = analyse(data, frame, tuple(range(edges[-2])))
        result += synthesise(weigh(weights[:-1] - top, spectra, edges[:-1]), frame)
    return result


def hide(gaps: np.ndarray, frame: int, beside: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Choose the channels that each frame does without, as bool [channels, frames].

    Those are all with a gap in it or within `beside` frames, unless scattered gaps would leave too
    few: then the ones with the least missing stay. Moments with no channel at all count against
    none. Also returns, for each frame, the largest share of a remaining channel that is missing.
    """
    rows = np.flatnonzero(gaps.any(axis=1))
    marked = halves(gaps[rows], frame)
    present = len(gaps) - marked.sum(axis=0)
    blackout = (present == 0).sum(axis=1)
    counts = np.zeros((len(gaps), len(present)))
    counts[rows] = np.count_nonzero(marked, axis=2) - blackout
    missing = counts[:, 1:] + counts[:, :-1]
    rank = missing.copy()
    for apart in range(1, beside + 1):  # the nearer a gap, the sooner hidden
        near = maximum_filter1d(missing[rows] > 0, 2 * apart + 1)
        rank[rows] = np.maximum(rank[rows], near * 0.5**apart)
    fewest = np.where(present > 0, present, len(gaps)).min(axis=1)
    kept = (np.minimum(fewest[1:], fewest[:-1]) + 1) // 2
    hidden = rank > np.sort(rank, axis=0)[kept - 1, np.arange(len(kept))]
    return hidden, ((missing * ~hidden).max(axis=0) + blackout[1:] + blackout[:-1]) / frame


def groups(hidden: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each set of hidden channels with the frames that share it.

    Where `hidden` holds numbers, frames share a set only if those are the same.
    """
    frames: dict[bytes, list[int]] = {}
    for index in np.flatnonzero(hidden.any(axis=0)):
        frames.setdefault(hidden[:, index].tobytes(), []).append(int(index))
    for indices in frames.values():
        yield np.flatnonzero(hidden[:, indices[0]]), np.array(indices)
