"""Gaussian noise with a given spectrum, the same wherever a recording is cut into segments."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy import fft

from nasion.dsp import stft

RUN = 4096  # samples that come from one generator
FINGERPRINT_BITS = 512


def fingerprint(blocks: list[np.ndarray]) -> int:
    """Return a digest of unmarked data that rounding does not change: where it rises and falls."""
    digest = hashlib.sha256()
    for block in blocks:
        places = np.linspace(0, block.size - 1, 1 + FINGERPRINT_BITS // len(blocks)).astype(int)
        rows, times = np.divmod(places, block.shape[1])
        far = (times + block.shape[1] // 2) % block.shape[1]
        digest.update((block[rows, times] > block[rows, far]).tobytes())
    return int.from_bytes(digest.digest()[:16])


def white(key: Sequence[int], names: Sequence[str], start: int, stop: int) -> np.ndarray:
    """Return [names, stop - start]. A value depends on the key, the name and the sample alone."""
    runs = range(start // RUN, -(-stop // RUN))
    noise = np.empty((len(names), len(runs), RUN))
    for name, channel in zip(names, noise, strict=True):
        for number, run in zip(runs, channel, strict=True):
            seed = hashlib.sha256(repr((*key, name, number)).encode()).digest()
            np.random.default_rng(int.from_bytes(seed)).standard_normal(out=run)
    return noise.reshape(len(names), -1)[:, start % RUN :][:, : stop - start]


def coloured(
    key: Sequence[int],
    names: Sequence[str],
    bounds: tuple[int, int],
    roots: np.ndarray,
    edges: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """Return noise for the samples in `bounds` whose covariance in a band is its root squared.

    `roots` are [bands, names, names], and `shares` say how much of its band's power each bin has.
    One white noise serves all bands: they overlap, and separate ones would lose power there.
    """
    hop = len(shares) - 1
    start, stop = (bounds[0] // hop - 1) * hop, (-(-bounds[1] // hop) + 1) * hop
    halves = stft.halves(white(key, names, start, stop), 2 * hop)
    taper = stft.window(2 * hop)
    spectra = fft.rfft(np.concatenate([halves[:, :-1], halves[:, 1:]], axis=2) * taper)
    gains = np.sqrt(hop * shares * np.r_[2, np.ones(hop)])  # the bin at 0 Hz has no mirror image
    pieces = fft.irfft(stft.weigh(roots, spectra * gains, edges), 2 * hop) * taper
    joined = (pieces[:, 1:, :hop] + pieces[:, :-1, hop:]).reshape(len(names), -1)
    return joined[:, bounds[0] - start - hop : bounds[1] - start - hop]


def root(covariances: np.ndarray) -> np.ndarray:
    """The symmetric square root, which unlike a triangular one knows no order of channels."""
    values, vectors = np.linalg.eigh(covariances)
    return (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.conj().mT
