"""What the option `fill` offers besides a linear interpolator's mean: `matrix` and `draw`."""

import hashlib
from typing import Self

import numpy as np
from scipy import fft

from nasion.dsp import LEVEL, TINY, stft
from nasion.dsp.gaussian import diagonal, invert, leave_one_out_error, square_root
from nasion.repair.base import Interpolator, LinearInterpolator
from nasion.repair.gaps import insert_estimate
from nasion.repair.interpolators import Kriging
from nasion.repair.spatial_fit import SpatialFit

#: Of the power that a whole channel lacks, in decibels, a draw puts this share back by scaling its
#: mean. Noise alone would leave it less like its neighbours than a real electrode is.
SCALED_SHARE = 0.3
#: So many samples of white noise come from one seeded generator.
NOISE_RUN_SAMPLES = 4096


class MatrixInterpolator(Interpolator):
    """`fill=matrix`: each untrusted channel is one exact weighted sum of the trusted ones.

    Gaps in trusted channels are first estimated by `mean`. The sums then follow those channels as
    written, bursts and offsets too, so they add no rank.
    """

    def __init__(self, mean: LinearInterpolator) -> None:
        self.mean, self.avoids_bursts = mean, mean.avoids_bursts

    def fit(self, spatial: SpatialFit) -> Self:
        self.trusted_, self.weights_ = spatial.trusted_, self.mean.fit(spatial).matrix(spatial)
        return self

    @property
    def margin(self) -> int:
        return self.mean.margin + self.mean.untrusted_margin

    def transform(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        if (in_trusted := marked & self.trusted_[:, None]).any():
            self.mean.transform(data, in_trusted, unusable, first)
        estimates = self.weights_ @ data[self.trusted_]
        for row, estimate in zip(np.flatnonzero(~self.trusted_), estimates, strict=True):
            if marked[row].any():
                residual = self.mean.residuals_[row]
                insert_estimate(data[row], estimate, marked[row], residual, self.mean.sfreq_)


class Draw:
    """`fill=draw`: add to a mean what it lacks, so that power and coherence come out right.

    An untrusted channel's mean is scaled up a little in each band, and gets noise with the
    covariance of kriging's error until it has its `true_power_`. A gap in a trusted channel gets
    the error that kriging makes in the same gap of a simulated recording, which is less in a short
    gap and nothing at its ends. That is conditional simulation.
    """

    def __init__(self, mean: LinearInterpolator, spatial: SpatialFit, seed: int) -> None:
        self.spatial, self.key = spatial, (seed, spatial.fingerprint_)
        self.kriging = Kriging().fit(spatial)
        self.margin = self.kriging.margin + self.kriging.untrusted_margin
        precision, weights = mean.among_trusted(spatial)

        power, wanted = spatial.power_of(weights), spatial.true_power_
        power_gains = np.minimum((wanted / power) ** SCALED_SHARE, wanted / power)
        power_gains[LEVEL] = 1  # a level holds offsets and drift
        self.gains_ = np.sqrt(power_gains)  # (n_bands, n_untrusted)
        lacking, errors = (wanted - power_gains * power).clip(0), spatial.error_covariance_
        sizes = np.sqrt(lacking / diagonal(errors).clip(TINY))
        self.untrusted_roots_ = square_root(sizes[..., None] * errors * sizes[:, None])

        scale, scored = spatial.variance_scale_, spatial.bands_.scored
        typical = np.exp(np.log(scale).mean(axis=1, keepdims=True))
        self.trusted_roots_ = square_root(typical[..., None] * invert(spatial.precision_))
        own_scale = np.exp(np.log(scale / typical)[scored].mean(axis=0))
        share = 1.0 if isinstance(mean, Kriging) else _share_lacking(spatial, precision)
        self.gap_gains_ = np.sqrt(share * own_scale)  # (n_trusted,)

    def add(self, data: np.ndarray, marked: np.ndarray, first: int, origin: int) -> None:
        """Change the `marked` samples of `data`, which hold the mean, in place.

        `first` is the index of its first sample in the recording, and `origin` that of its piece.
        """
        spatial, length = self.spatial, data.shape[1]
        trusted, untrusted = np.flatnonzero(spatial.trusted_), np.flatnonzero(~spatial.trusted_)
        added = self._added_by_gains(data, first - origin)
        if marked[untrusted].any():
            added += self._noise(untrusted, self.untrusted_roots_, first, length)
        if marked[trusted].any():
            simulated = np.zeros_like(data)
            simulated[trusted] = self._noise(trusted, self.trusted_roots_, first, length)
            simulated[trusted] += spatial.offsets_[trusted, None]
            gaps, kriged = marked & spatial.trusted_[:, None], simulated.copy()
            self.kriging.transform(kriged, gaps, gaps, first - origin)
            data[trusted] += self.gap_gains_[:, None] * (simulated - kriged)[trusted]
        for row, addition in zip(untrusted, added, strict=True):
            if marked[row].any():
                change, residual = np.zeros(length), spatial.residuals_[row]
                insert_estimate(change, addition, marked[row], residual, spatial.sensors.sfreq)
                data[row] += change

    def _added_by_gains(self, data: np.ndarray, first: int) -> np.ndarray:
        """Return what `gains_` add to the untrusted channels, about the trusted ones' mean."""
        bands, trusted = self.spatial.bands_, self.spatial.trusted_
        if trusted.all():
            return np.empty((0, data.shape[1]))
        referenced = data[~trusted] - (trusted / trusted.sum()) @ data
        padded, inside = stft.pad(referenced, first, bands.frame, np.arange(len(referenced)))
        weights = (self.gains_ - 1)[..., None] * np.eye(len(referenced))
        return stft.predict(weights, padded, bands.frame, bands.edges)[:, inside]

    def _noise(self, rows: np.ndarray, roots: np.ndarray, first: int, length: int) -> np.ndarray:
        """Return Gaussian noise (n_rows, length) whose covariance in a band is its root squared.

        One white noise serves all bands: they overlap, and separate ones would lose power there.
        """
        bands, names = self.spatial.bands_, [self.spatial.sensors.names[row] for row in rows]
        hop, taper = bands.hop, stft.window(bands.frame)
        start, stop = (first // hop - 1) * hop, (-(-(first + length) // hop) + 1) * hop
        halves = stft.halves(_white_noise(self.key, names, start, stop), bands.frame)
        spectra = fft.rfft(np.concatenate([halves[:, :-1], halves[:, 1:]], axis=2) * taper)
        # The bin at 0 Hz has no mirror image at negative frequencies.
        spectra *= np.sqrt(hop * self.spatial.bin_shares_ * np.r_[2, np.ones(hop)])
        frames = fft.irfft(stft.weigh(roots, spectra, bands.edges), bands.frame) * taper
        joined = (frames[:, 1:, :hop] + frames[:, :-1, hop:]).reshape(len(names), -1)
        return joined[:, first - start - hop :][:, :length]


def _white_noise(key: tuple[int, int], names: list[str], start: int, stop: int) -> np.ndarray:
    """Return (n_names, stop - start). A value depends on the key, the name and the sample alone."""
    runs = range(start // NOISE_RUN_SAMPLES, -(-stop // NOISE_RUN_SAMPLES))
    noise = np.empty((len(names), len(runs), NOISE_RUN_SAMPLES))
    for name, channel in zip(names, noise, strict=True):
        for number, run in zip(runs, channel, strict=True):
            seed = hashlib.sha256(repr((*key, name, number)).encode()).digest()
            np.random.default_rng(int.from_bytes(seed)).standard_normal(out=run)
    return noise.reshape(len(names), -1)[:, start % NOISE_RUN_SAMPLES :][:, : stop - start]


def _share_lacking(spatial: SpatialFit, precision: np.ndarray) -> np.ndarray:
    """Return the power that another precision's estimates lack, as a share of kriging's error."""
    scored = spatial.bands_.scored
    measured = spatial.covariance_[scored]
    weights = np.eye(measured.shape[1]) - precision / diagonal(precision)[..., None]
    lacking = diagonal(measured) - (weights @ measured * weights).sum(axis=2)
    errors = leave_one_out_error(spatial.precision_[scored], measured)
    return (lacking / errors).clip(0, 1).mean(axis=0)
