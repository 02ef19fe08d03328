"""What each channel shares with the channels around it, band by band, in the sample."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nasion.detection import bursts
from nasion.detection.bursts import NEAR, median, quantile
from nasion.dsp import TINY, Sensors

EDGES = (1, 5, 9, 15, 21, 31, 45)  # Hz
FEWEST_FRAMES = 6
MOST_FRAMES = 80  # more add time and no knowledge
RIDGE = 1e-3  # of a neighbour's power, so that two that are bridged can both serve


class Neighbourhoods(NamedTuple):
    """Powers are V² in a channel's quieter frames, against the median of all channels.

    So only what lasts shows here: an event would have to fill three quarters of the sample.
    All is NaN for a channel that could not be judged.
    """

    hertz: np.ndarray  # [bands + 1], edges; the last band is the mains'
    rows: np.ndarray  # [channels, near], its neighbours, nearest first
    distance: np.ndarray  # [channels, near], metres
    power: np.ndarray  # [channels, bands]
    own: np.ndarray  # [channels, bands], what no weighted sum of its neighbours holds
    apart: np.ndarray  # [channels, near, bands], the power of its difference from each


def compare(levels: np.ndarray, sensors: Sensors, judged: np.ndarray) -> Neighbourhoods:
    """`levels` are [channels, frames, cells] on the coarse grid, NaN where marked or in a burst."""
    size, rate = len(levels), bursts.Grid.at(sensors.sfreq).rate
    levels = levels[:, :: -(-levels.shape[1] // MOST_FRAMES) or 1]
    seen = np.isfinite(levels).all(axis=2) & judged[:, None]
    spectra, bands, hertz = _spectra(np.where(seen[..., None], levels, np.nan), rate)
    near = min(NEAR, size - 1)
    found = Neighbourhoods(
        hertz,
        np.tile(np.arange(size)[:, None], near),
        np.full((size, near), np.nan),
        np.full((size, len(spectra)), np.nan),
        np.full((size, len(spectra)), np.nan),
        np.full((size, near, len(spectra)), np.nan),
    )
    distance = cdist(sensors.positions, sensors.positions).round(6)  # so that ties stay ties
    np.fill_diagonal(distance, np.inf)
    together = 1.0 * seen @ seen.T
    distance[together < 0.75 * together.diagonal()[:, None]] = np.inf
    for row in np.flatnonzero(seen.sum(axis=1) >= FEWEST_FRAMES):
        others = distance[row].argsort(kind="stable")[:near]
        others = others[np.isfinite(distance[row, others])]
        frames = seen[np.r_[row, others]].all(axis=0)
        if len(others) < 2 or frames.sum() < FEWEST_FRAMES:
            continue
        some = slice(len(others))
        found.rows[row, some], found.distance[row, some] = others, distance[row, others]
        waves = spectra.take([row, *others], axis=1)
        measures = _regress(waves if frames.all() else waves[:, :, frames], bands)
        found.power[row], found.own[row], found.apart[row, some] = measures
    return found


def _spectra(levels: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return [bands, channels, frames, values], padded with zeros, how many count, and edges."""
    cells = levels.shape[2]
    levels = levels - levels.mean(axis=2, keepdims=True)
    levels -= median(levels, axis=0)
    taper = np.hanning(cells + 2)[1:-1]
    spectra = np.fft.rfft(levels * taper) * np.sqrt(2 / cells / (taper @ taper))
    hertz = np.fft.rfftfreq(cells, 1 / rate)
    band = np.digitize(hertz, EDGES)
    present = np.intersect1d(band, range(1, len(EDGES)))
    chosen = [band == index for index in present]
    chosen.append((abs(hertz[:, None] - bursts.MAINS) < 1.3 * rate / cells).any(axis=1))
    counts = 2 * np.sum(chosen, axis=1)
    values = np.zeros((len(chosen), *levels.shape[:2], counts.max(initial=1)))
    for part, bins, count in zip(values, chosen, counts, strict=True):
        part[..., :count] = np.ascontiguousarray(spectra[..., bins]).view(float)
    return values, counts, np.r_[np.take(EDGES, present - 1), EDGES[-1], max(bursts.MAINS)]


def _regress(waves: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Predict the first channel of [bands, channels, frames, values] from the others."""
    power = _squares(waves[:, 0]) + TINY
    # Or the loudest frames, which hold the events, would decide.
    weight = np.sqrt(np.minimum(1, median(power, axis=1) / power))
    flat = (waves * weight[:, None, :, None]).reshape(*waves.shape[:2], -1)
    products = flat @ flat.mT
    among = products[:, 1:, 1:]
    among = among + (RIDGE * among + TINY) * np.eye(among.shape[1])
    weights = np.linalg.solve(among, products[:, 1:, :1])
    predicted = weights.mT @ waves.reshape(flat.shape)[:, 1:]
    missed = waves[:, 0] - predicted.reshape(waves[:, 0].shape)
    fitted = (among.shape[1] / (counts * waves.shape[2]).clip(1)).clip(max=0.9)
    own = _squares(missed) / (1 - fitted[:, None]) + TINY
    apart = _squares(waves[:, 1:] - waves[:, :1]) + TINY
    return (
        *quantile(np.array([power, own]), bursts.SOUND, axis=2)[..., 0],
        median(apart, axis=2)[..., 0].T,
    )


def _squares(values: np.ndarray) -> np.ndarray:
    return np.vecdot(values, values)
