"""The spectra of the bounded sample."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.dsp import stft
from nasion.dsp.brief import CROWDED_GAP_SECONDS, fill_brief
from nasion.dsp.patching import rough_fill
from nasion.dsp.sensors import Sensors

FRAME_SECONDS = 0.5  # seconds
BAND_EDGES_HZ = (3, 7, 13, 19, 31, 45, 55, 65)  # Hz, between bands; 50 and 60 Hz have one each
MAX_SCORED_HZ = 45  # Hz; above it no error is scored
MOST_BINS = 12  # of a band; more add time and no knowledge
MOST_PATCHED = 0.1  # share of a frame's channel


@dataclass(frozen=True, eq=False)
class Spectra:
    """Successive frames. One with every channel hidden stands between blocks."""

    frame: int
    sfreq: float
    edges: np.ndarray  # [bands + 1], each band's first bin
    columns: np.ndarray  # [bands + 1], each band's first column; wide bands skip some bins
    spectra: np.ndarray  # [channels, frames, columns]
    hidden: np.ndarray  # bool [channels, frames], marks and bursts

    @property
    def hertz(self) -> np.ndarray:
        """Each band's lowest frequency."""
        return self.edges[:-1] * self.sfreq / self.frame

    def pick(self, rows: np.ndarray) -> "Spectra":
        """Keep the frames of some channels."""
        return replace(self, spectra=self.spectra[rows], hidden=self.hidden[rows])

    def waves(self) -> "Spectra":
        """Drop empty frames, and scale so that squares add up to power.

        A level becomes its change from the frame before, which leaves out offsets and drift.
        """
        hidden = self.hidden[:, 1:] | self.hidden[:, :-1]
        kept, counts = np.flatnonzero((~hidden).sum(axis=0) > 1), np.diff(self.columns)
        spectra = self.spectra.take(kept + 1, axis=1)
        spectra *= np.repeat(2 * np.sqrt(np.diff(self.edges) / counts), counts)
        spectra[..., 0] = np.diff(self.spectra[..., 0])[:, kept]
        return replace(self, spectra=spectra, hidden=hidden[:, kept])


def block_spectra(
    blocks: list[np.ndarray], sensors: Sensors, excluded: list[np.ndarray]
) -> Spectra:
    """Cut blocks into frames, and transform them. Short blocks get short frames."""
    size, sfreq = len(sensors.names), sensors.sfreq
    lengths = np.sort([block.shape[1] for block in blocks] or [0])
    usual = lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)]
    hop = max(1, min(round(FRAME_SECONDS * sfreq / 2), int(usual) // 3))
    firsts = np.ceil(np.array(BAND_EDGES_HZ) * 2 * hop / sfreq).astype(int)
    edges = np.unique(np.r_[0, 1, firsts[firsts < hop], hop + 1])
    columns = np.r_[0, np.minimum(np.diff(edges), MOST_BINS).cumsum()]
    bins = np.interp(np.arange(columns[-1]), columns, edges).round().astype(int)

    spectra, masks = [np.zeros((size, 1, len(bins)), complex)], [np.ones((size, 1), bool)]
    for block, lone in zip(blocks, excluded, strict=True):
        block = block[:, : block.shape[1] - block.shape[1] % hop]
        if block.shape[1] < 2 * hop:
            continue
        gaps = ~np.isfinite(block)
        if len(lone):
            gaps |= spans.to_mask(lone, gaps.shape)
        block = np.where(gaps, 0, block) if gaps.any() else block
        hidden, patched = stft.hide(gaps, 2 * hop)
        if patched.any():  # too many channels have gaps for frames to do without them
            gaps = fill_brief(block, gaps, _any_head(sensors), sfreq, CROWDED_GAP_SECONDS)
            hidden, patched = stft.hide(gaps, 2 * hop)
        hidden[:, patched > MOST_PATCHED] = True
        if patched.any():
            rough_fill(block, gaps, 2 * hop)
        spectra += [stft.analyse(block, 2 * hop, tuple(bins)), spectra[0]]
        masks += [hidden, masks[0]]
    return Spectra(2 * hop, sfreq, edges, columns, np.hstack(spectra), np.hstack(masks))


def _any_head(sensors: Sensors) -> np.ndarray:
    """A precision for gaps in the sample itself, when nothing has been fitted yet."""
    distance = cdist(sensors.positions, sensors.positions)
    precision = np.linalg.inv(np.exp(-distance / 0.15) + 0.02 * np.eye(len(distance)))
    sums = precision.sum(axis=0)
    return precision - np.outer(sums, sums) / sums.sum()  # blind to the reference
