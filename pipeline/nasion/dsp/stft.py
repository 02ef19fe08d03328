"""The short-time Fourier transform (STFT), and the frequency bands of files and streams.

A *frame* is an even number of samples. Frames begin every *hop*, which is half a frame, and are
tapered by a sine window on the way in and again on the way out, so that overlap-add returns the
signal exactly. Bin `k` lies at `k * sfreq / frame` Hz. Bin 0 holds the frame's *level*, its tapered
mean, which is taken out before the other bins are computed: an offset cannot leak into them.

Spectra are [bins, frames, channels], so that a band is one block of memory and one matrix product.
"""

from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.ndimage import convolve1d, maximum_filter1d

FRAME_SECONDS = 0.5
BAND_EDGES_HZ = (3, 7, 13, 19, 31, 45, 55, 65)  # mains at 50 and at 60 Hz each have a band
MAX_SCORED_HZ = 45  # no error is scored above this
LEVEL = 0  # the bin, and the band, that holds a frame's level
DRIFT_HZ = 0.5  # what is slower is drift, which no neighbour can predict

_POINTS_PER_BAND = 16  # at which a band's frequencies are sampled
_RANK_TOLERANCE = 1e-11  # of the largest singular value
_MAX_FACTORED_SIZE = 0.75  # of a basis, up to which its two thin factors are the faster
_ROWS_AT_ONCE = 8  # that `predict` weighs in every band, which bounds its memory


class Bands:
    """The frames at some rate, and the bands into which their bins fall.

    Band 0 is the level alone. Bands that no bin falls in, at a low rate, are left out.

    Attributes
    ----------
    hop, frame : int
        Samples. By default a frame lasts about `FRAME_SECONDS`.
    edges : array of int, shape (n_bands + 1,)
        Each band's first bin, and the end of the last.
    hertz : array, shape (n_bands,)
        Each band's lowest frequency.
    scored : array of bool, shape (n_bands,)
        The bands below `MAX_SCORED_HZ`.
    drift_frames : int
        Drift is the mean of the levels over so many frames on either side.
    """

    def __init__(self, sfreq: float, hop: int | None = None) -> None:
        self.sfreq, self.hop = sfreq, hop or max(1, round(FRAME_SECONDS * sfreq / 2))
        self.frame = 2 * self.hop
        self.spacing = sfreq / self.frame  # Hz between bins
        firsts = np.ceil(np.array(BAND_EDGES_HZ) * self.frame / sfreq).astype(int)
        self.edges = np.unique(np.r_[LEVEL, LEVEL + 1, firsts[firsts < self.hop], self.hop + 1])
        self.hertz = self.edges[:-1] * sfreq / self.frame
        self.scored = self.hertz < MAX_SCORED_HZ
        self.drift_frames = max(1, round(sfreq / self.hop / (2 * DRIFT_HZ)) - 1)
        self._taper = window(self.frame)

    def split(self, data: np.ndarray) -> list[np.ndarray]:
        """Turn three or more hops [samples, channels] into each band's real [channels, values].

        A band's covariance in V² is `values @ values.T`. The values are the real and imaginary
        parts of the STFT, on the scale of a file's `Spectra.waves`. A stream needs every bin of
        a few frames, for which an FFT is faster than `analyse`.
        """
        cut = sliding_window_view(data.T, self.frame, axis=1)[:, :: self.hop]
        levels = cut @ self._taper / self._taper.sum()
        spectra = 2 * fft.rfft((cut - levels[..., None])[:, 1:] * self._taper, norm="forward")
        spectra[..., LEVEL] = np.diff(levels)
        spectra /= np.sqrt(spectra.shape[1])
        return [
            np.ascontiguousarray(spectra[..., low:high]).view(float).reshape(len(cut), -1)
            for low, high in pairwise(self.edges)
        ]

    def frequencies(self) -> np.ndarray:
        """Return [bands, points] in Hz. The points share a band's power, if it falls as 1/f."""
        bounds = (self.edges - 1 / 2) * self.spacing
        bounds[0], bounds[-1] = DRIFT_HZ, self.sfreq / 2
        return np.geomspace(bounds[:-1], bounds[1:], _POINTS_PER_BAND, axis=1)


def window(frame: int) -> np.ndarray:
    """Return the taper w[n] = sin(π (n + ½) / frame). Its overlapping squares sum to one."""
    return np.sin(np.pi * (np.arange(frame) + 0.5) / frame)


def pad(
    data: np.ndarray, first: int, frame: int, rows: np.ndarray, offsets: np.ndarray | None = None
) -> tuple[np.ndarray, slice]:
    """Copy some rows, less `offsets`, mirrored out to whole frames. Also return where they lie.

    `first` is the index of the first sample in its piece. Frames count from the piece's start,
    so a result does not depend on where a segment begins.
    """
    hop, length = frame // 2, data.shape[1]
    inside = slice(hop + first % hop, hop + first % hop + length)
    padded = np.empty((len(rows), inside.stop + hop + -inside.stop % hop), data.dtype)
    for copy, row in zip(padded, rows, strict=True):
        if offsets is None:
            copy[inside] = data[row]
        else:
            np.subtract(data[row], offsets[row], out=copy[inside])
    mirror(padded, inside)
    return padded, inside


def mirror(padded: np.ndarray, inside: slice) -> None:
    """Reflect the samples `inside` into both ends of `padded`, in place."""
    ends, length = np.r_[: inside.start, inside.stop : padded.shape[1]], inside.stop - inside.start
    folded = (ends - inside.start) % (2 * length)
    padded[:, ends] = padded[:, inside.start + np.minimum(folded, 2 * length - 1 - folded)]


def halves(data: np.ndarray, frame: int) -> np.ndarray:
    """View data [..., samples] as [..., frames + 1, frame / 2]."""
    return data.reshape(*data.shape[:-1], data.shape[-1] // (frame // 2), frame // 2)


def analyse(data: np.ndarray, frame: int, bins: tuple[int, ...]) -> np.ndarray:
    """Return some bins of the STFT of whole hops [channels, samples].

    For a frame x of N samples and the taper w, in the data's unit:

        X[0] = Σ w[n] x[n] / Σ w[n]
        X[k] = Σ w[n] (x[n] - X[0]) exp(-2πi k n / N) / N

    `bins` must begin with 0.
    """
    # Few bins are wanted, so one product beats an FFT and needs no tapered copy of the frames.
    parts = reduce(np.matmul, _analysis(frame, bins), halves(data, frame))
    return _join_halves(parts).T


@lru_cache(maxsize=8)
def _analysis(frame: int, bins: tuple[int, ...]) -> list[np.ndarray]:
    """Return real matrices whose product takes a hop to its part in two frames.

    Each bin has four columns: two for the frame that the hop begins, two for the one that it ends.
    Slow waves have few shapes in half a frame, so at a high rate two thin products cost less.
    """
    taper = window(frame)[:, None]
    waves = taper * np.exp(-2j * np.pi * np.outer(np.arange(frame), bins) / frame) / frame
    level = taper / taper.sum()
    waves -= level * waves.sum(axis=0)  # so that an offset cannot leak into the other bins
    waves[:, :1] = level
    basis = np.stack(np.split(waves, 2), axis=2).view(float).reshape(frame // 2, -1)
    left, sizes, right = np.linalg.svd(basis, full_matrices=False)
    rank = np.count_nonzero(sizes > _RANK_TOLERANCE * sizes[0])
    if rank * sum(basis.shape) > _MAX_FACTORED_SIZE * basis.size:
        return [basis]
    return [left[:, :rank] * sizes[:rank], right[:rank]]


def _join_halves(parts: np.ndarray) -> np.ndarray:
    """Add what each hop gives as a frame's first half to what the next gives as its last."""
    return parts.view(complex)[..., :-1, ::2] + parts.view(complex)[..., 1:, 1::2]


def synthesise(spectra: np.ndarray, frame: int) -> np.ndarray:
    """Invert `analyse` of the lowest bins, by overlap-add. The first and last hop fade."""
    n_bins, n_frames, *rows = spectra.shape
    result = np.zeros((*rows[::-1], n_frames + 1, frame // 2))
    first_halves, last_halves = _synthesis(frame, n_bins)
    for row, frames in zip(result, spectra.T, strict=True):  # one row stays in the cache
        parts = frames.copy().view(float)
        np.matmul(parts, first_halves, out=row[..., :-1, :])
        row[..., 1:, :] += parts @ last_halves
    return result.reshape(*rows[::-1], -1)


@lru_cache(maxsize=8)
def _synthesis(frame: int, n_bins: int) -> list[np.ndarray]:
    """Return the tapered wave of each bin's real and imaginary part, cut into its halves."""
    taper = window(frame)
    waves = fft.irfft(np.eye(2 * n_bins).view(complex), frame, norm="forward")
    waves[LEVEL] = taper
    return np.hsplit(waves * taper, 2)


def weigh(weights: np.ndarray, spectra: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Apply weights [bands, rows, channels] to spectra, which gives [bins, frames, rows]."""
    result = np.empty((*spectra.shape[:2], weights.shape[1]), complex)
    for band, (low, high) in zip(weights, pairwise(edges), strict=True):
        np.matmul(spectra[low:high], band.T, out=result[low:high])
    return result


def power(spectra: np.ndarray) -> np.ndarray:
    """Return |X|², without the root that `abs` takes."""
    return spectra.real**2 + spectra.imag**2


def predict(
    weights: np.ndarray, data: np.ndarray, bands: Bands, drift: np.ndarray | None = None
) -> np.ndarray:
    """Filter whole hops [channels, ..., samples] into [rows, ..., samples], band by band.

    This is `synthesise(weigh(weights, analyse(data)))`, and the first and last hop fade. But there
    are fewer rows than channels, so it weighs first and transforms only the sums.

    Parameters
    ----------
    weights : array, shape (n_bands, n_rows, n_channels)
        Complex if they hold time lags. One band stands for all frequencies.
    drift : array, shape (n_rows, n_channels), or None
        Other weights for what the levels hold below `DRIFT_HZ`.
    """
    top, frame, hop = weights[-1].real, bands.frame, bands.hop
    result = np.tensordot(top, data, 1)
    result[..., :hop] *= window(frame)[:hop] ** 2
    result[..., -hop:] *= window(frame)[hop:] ** 2
    if len(weights) == 1:
        return result

    # The top band is all that the others leave, so it needs no transform.
    changes, edges = weights[:-1] - top, bands.edges[:-1].tolist()
    limits = list(pairwise(edges))
    if drift is not None:  # as one more band, after the last
        changes = np.concatenate([changes, [drift - weights[LEVEL].real]])
        limits.append((LEVEL, LEVEL + 1))
    *thin, basis = _analysis(frame, tuple(range(edges[-1])))
    shapes = reduce(np.matmul, thin, halves(data, frame))
    bases = [basis[:, 4 * low : 4 * high] for low, high in limits]

    def spectra_of(real_weights: np.ndarray) -> np.ndarray:
        parts = map(np.matmul, np.tensordot(real_weights, shapes, 1), bases)
        return _join_halves(np.concatenate(list(parts), axis=-1)).T

    for first in range(0, len(top), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        spectra = spectra_of(changes[:, rows].real)
        if np.iscomplexobj(changes):
            spectra += 1j * spectra_of(changes[:, rows].imag)
        if drift is not None:
            taper = np.hanning(2 * bands.drift_frames + 3)
            spectra[LEVEL] += convolve1d(spectra[-1].real, taper / taper.sum(), axis=0)
        result[rows] += synthesise(spectra[: edges[-1]], frame)
    return result


def hide(gaps: np.ndarray, frame: int, beside: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Choose the channels that each frame does without, as bool [channels, frames].

    A channel is hidden if it has a gap in the frame, or within `beside` frames of it. Scattered
    gaps could hide every channel, so a frame keeps at least half as many as are present at its
    worst sample: those with the least missing. Samples with no channel at all count against none.

    `gaps` is bool [channels, samples]. Also returns, for each frame, the largest share of a kept
    channel that is missing.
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
        rank[rows] = np.maximum(rank[rows], near / 2**apart)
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
