"""The spectra of the bounded sample."""

from dataclasses import dataclass, replace

import numpy as np

from nasion.spatial import frames
from nasion.spatial.gaps import patch

FRAME = 0.5  # seconds
BANDS = (3, 7, 13, 19, 31, 45, 55, 65)  # Hz
TOP = 45  # Hz; above it lies mains, and no error is scored
MOST_BINS = 12  # of a band; more add time and no knowledge


@dataclass(frozen=True, eq=False)
class Sample:
    """Successive frames. One with every channel hidden stands between blocks."""

    frame: int
    sfreq: float
    edges: np.ndarray  # [bands + 1], each band's first bin
    columns: np.ndarray  # [bands + 1], each band's first column; wide bands skip some bins
    spectra: np.ndarray  # [channels, frames, columns]
    hidden: np.ndarray  # bool [channels, frames]

    @property
    def hertz(self) -> np.ndarray:
        """Each band's lowest frequency."""
        return self.edges[:-1] * self.sfreq / self.frame

    def pick(self, rows: np.ndarray) -> "Sample":
        return replace(self, spectra=self.spectra[rows], hidden=self.hidden[rows])

    def waves(self) -> "Sample":
        """Drop empty frames, and scale so that squares add up to power.

        A level becomes its change from the frame before, which leaves out offsets and drift.
        """
        counts = np.diff(self.columns)
        spectra = self.spectra[:, 1:] * np.repeat(2 * np.sqrt(np.diff(self.edges) / counts), counts)
        spectra[..., 0] = np.diff(self.spectra[..., 0])
        hidden = self.hidden[:, 1:] | self.hidden[:, :-1]
        kept = (~hidden).sum(axis=0) > 1
        return replace(self, spectra=spectra[:, kept], hidden=hidden[:, kept])


def measure(blocks: list[np.ndarray], size: int, sfreq: float) -> Sample:
    """Cut blocks of `size` channels into frames, and transform them."""
    lengths = np.sort([block.shape[1] for block in blocks] or [0])
    usual = lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)]
    hop = max(1, min(round(FRAME * sfreq / 2), usual // 3))
    firsts = np.ceil(np.array(BANDS) * 2 * hop / sfreq).astype(int)
    edges = np.unique(np.r_[0, 1, firsts[firsts < hop], hop + 1])
    counts = np.minimum(np.diff(edges), MOST_BINS)
    columns = np.r_[0, counts.cumsum()]
    bins = np.interp(np.arange(columns[-1]), columns, edges).round().astype(int)

    spectra, masks = [np.zeros((size, 1, len(bins)), complex)], [np.ones((size, 1), bool)]
    for block in blocks:
        block = block[:, : block.shape[1] - block.shape[1] % hop]
        if block.shape[1] < 2 * hop:
            continue
        gaps = ~np.isfinite(block)
        hidden, patched = frames.hide(gaps, 2 * hop)
        hidden[:, patched > 0.1] = True
        block = np.where(gaps, 0, block)
        if patched.any():
            patch(block, gaps, 2 * hop)
        spectra += [frames.analyse(block, 2 * hop, tuple(bins)), spectra[0]]
        masks += [hidden, masks[0]]
    return Sample(2 * hop, sfreq, edges, columns, np.hstack(spectra), np.hstack(masks))
