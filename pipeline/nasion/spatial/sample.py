"""The spectra of the bounded sample, and the covariances that they give."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.fft import next_fast_len

from nasion.spatial import frames
from nasion.spatial.gaps import patch
from nasion.spatial.model import condition

FRAME = 1.0  # seconds
BANDS = (1.5, 4, 8, 13, 20, 32, 45, 55, 65, 100)  # Hz
MOST_BINS = 12  # of a band; more add time and no knowledge
TINY = 1e-60  # V², so that silence has a covariance too


@dataclass(frozen=True, eq=False)
class Sample:
    """Frames from across a recording."""

    frame: int
    edges: np.ndarray  # [bands + 1], bins of a frame
    spectra: np.ndarray  # [channels, frames, columns], scaled so that squares add up to power
    columns: np.ndarray  # [bands + 1], each band's first column
    hidden: np.ndarray  # bool [channels, frames]
    offsets: np.ndarray  # [channels]

    def pick(self, rows: np.ndarray) -> "Sample":
        """Keep some channels, and the frames that have any of them."""
        kept = ~self.hidden[rows].all(axis=0)
        return replace(
            self,
            spectra=self.spectra[rows][:, kept],
            hidden=self.hidden[rows][:, kept],
            offsets=self.offsets[rows],
        )


def measure(blocks: list[np.ndarray], size: int, sfreq: float) -> Sample:
    """Cut blocks of `size` channels into frames, and transform them."""
    lengths = np.sort([block.shape[1] for block in blocks] or [0])
    usual = lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)]
    frame = 2 * max(1, min(next_fast_len(round(FRAME * sfreq / 2)), usual // 2))
    firsts = np.ceil(np.array(BANDS) * frame / sfreq).astype(int)
    edges = np.unique(np.r_[0, 1, firsts[firsts < frame // 2], frame // 2 + 1])
    widths = np.diff(edges)
    counts = np.minimum(widths, MOST_BINS)
    bins = np.concatenate(
        [low + np.arange(n) * width // n for low, width, n in zip(edges, widths, counts)]
    )
    gain = np.repeat(2 * np.sqrt(widths / counts), counts)
    gain[0] = 1

    spectra, masks = [np.empty((size, 0, len(bins)), complex)], [np.empty((size, 0), bool)]
    for block in blocks:
        block = block[:, : block.shape[1] - block.shape[1] % (frame // 2)]
        if block.shape[1] < frame:
            continue
        gaps = ~np.isfinite(block)
        hidden = frames.hide(gaps, frame)
        patched = np.where(hidden, 0, frames.cut(gaps, frame).mean(axis=2)).max(axis=0)
        block = np.where(gaps, 0, block)
        if patched.any():
            patch(block, gaps, frame)
        usable = patched < 0.05
        spectra.append(frames.analyse(frames.cut(block, frame)[:, usable])[..., bins] * gain)
        masks.append(hidden[:, usable])
    joined, hidden = np.concatenate(spectra, axis=1), np.concatenate(masks, axis=1)
    offsets = _offsets(joined[..., 0].real, ~hidden)
    joined[..., 0] -= offsets[:, None]
    return Sample(frame, edges, joined, np.r_[0, counts.cumsum()], hidden, offsets)


def _offsets(levels: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Fit levels [channels, frames] as one offset for each channel plus one for each frame."""
    shares = seen / seen.sum(axis=0)
    counts = seen.sum(axis=1)
    totals = (seen * (levels - (shares * levels).sum(axis=0))).sum(axis=1)
    offsets = np.linalg.lstsq(np.diag(counts) - shares @ seen.T, totals, rcond=1e-10)[0]
    return offsets + (seen * (levels - offsets[:, None])).sum() / max(1, counts.sum())


def covariances(sample: Sample, precision: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each band's covariance, with hidden channels as `precision` expects them."""
    spectra = sample.spectra.copy()
    result = np.zeros((len(sample.edges) - 1, len(spectra), len(spectra)), complex)
    for rows, indices in frames.groups(sample.hidden):
        predict, errors = condition(precision, rows)
        predict = np.broadcast_to(predict, (len(result), *predict.shape[1:]))
        spectra[rows[:, None], indices] = frames.weigh(predict, spectra[:, indices], sample.columns)
        result[:, rows[:, None], rows] += errors * weights[indices].sum()
    spectra -= spectra.mean(axis=0)
    spectra *= np.sqrt(weights)[:, None]
    for band, (low, high) in zip(result, pairwise(sample.columns), strict=True):
        part = spectra[:, :, low:high].reshape(len(spectra), -1)
        band += part @ part.conj().T
    return result / max(weights.sum(), TINY) + TINY * np.eye(len(spectra))
