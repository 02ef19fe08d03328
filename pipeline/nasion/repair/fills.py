"""What the option `fill` makes of a linear interpolator's mean: `scaled`, `matrix` and `draw`."""

import hashlib
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from nasion.dsp import LEVEL, TINY, stft
from nasion.dsp.gaussian import diagonal, square_root, weighted_power
from nasion.repair.base import Interpolator, LinearInterpolator
from nasion.repair.gaps import insert_estimate
from nasion.repair.interpolators import Kriging
from nasion.repair.joint import JointMarks
from nasion.repair.scaling import band_gains, scale_matrix, scale_weights
from nasion.repair.spatial_fit import SpatialFit

#: Of the power that a whole channel lacks, in decibels, a draw puts this share back by scaling its
#: mean. Noise alone would leave it less like its neighbours than a real electrode is.
SCALED_SHARE = 0.3
#: So many samples of white noise come from one seeded generator.
NOISE_RUN_SAMPLES = 4096


class Written(NamedTuple):
    """What kriging is expected to write with a fill. Arrays are (n_bands, n_untrusted), in V²."""

    fill: str
    error_power: np.ndarray
    power: np.ndarray
    renewed: np.ndarray  # (n, 2), the times in which an average reference loses its artefact
    rejected: np.ndarray  # (n, 2), the times that nobody will use

    @classmethod
    def expect(
        cls, spatial: SpatialFit, fill: str, joint: JointMarks, rejected: np.ndarray
    ) -> Self:
        """The mean's error is independent of the data, so other weights V add to it (V - W) x."""
        weights, noise = spatial.weights_, np.zeros_like(spatial.true_power_)
        if fill == "scaled":
            weights = scale_weights(spatial, weights, spatial.true_power_)
        elif fill == "matrix":
            weights = scale_matrix(spatial, spatial.matrix_)[None]
        elif fill == "draw":
            weights, noise = _split_draw(spatial, weights)
        error = spatial.error_power_ + spatial.power_of(weights - spatial.weights_)
        lost = joint.error_shares(spatial.trusted_, spatial.error_covariance_)
        power = lost * (spatial.power_of(weights) + noise) + (1 - lost) * spatial.true_power_
        return cls(fill, lost * (error + noise), power, joint.renewed, rejected)

    def in_gaps(
        self, error: np.ndarray, power: np.ndarray, scalable: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn the mean's error and power (n, n_bands) in trusted channels into this fill's."""
        if self.fill == "mean":
            return error, power
        if self.fill == "draw":
            return 2 * error, power + error
        gains = band_gains((power + error).T, power.T, scalable).T
        return error + (gains - 1) ** 2 * power, gains**2 * power


def fit_fill(
    mean: Interpolator, spatial: SpatialFit, fill: str, seed: int
) -> tuple[Interpolator, "Draw | None"]:
    """Return what gives a fill of a fitted interpolator, and the draw to add to that, if any."""
    if fill == "mean" or not isinstance(mean, LinearInterpolator):
        return mean, None
    precision, weights = mean.among_trusted(spatial)
    # The same interpolator in kriging's bands, in each of which it can get other weights. Those of
    # the level also reach the lowest delta, so offsets and drift must keep their own.
    scaled = copy(mean)
    scaled.bands_, scaled.trusted_ = spatial.bands_, spatial.trusted_
    scaled.precision_ = np.broadcast_to(precision, spatial.precision_.shape)
    scaled.step_precision_, scaled.drift_weights_ = spatial.step_precision_, weights[LEVEL].real
    if fill == "draw":
        scaled.weights_, noise = _split_draw(spatial, weights)
        return scaled, Draw(mean, spatial, noise, seed)
    is_kriging = isinstance(mean, Kriging)  # the spline lacks no power on average
    scaled.weights_ = scale_weights(spatial, weights, spatial.true_power_)
    scaled.scaling_fit_ = spatial if is_kriging else None
    if fill == "scaled":
        return scaled, None
    if is_kriging:
        return MatrixInterpolator(scaled, scale_matrix(spatial, spatial.matrix_)).fit(spatial), None
    return MatrixInterpolator(mean, mean.matrix(spatial)).fit(spatial), None


class MatrixInterpolator(Interpolator):
    """`fill=matrix`: each untrusted channel is one exact weighted sum of the trusted ones.

    Gaps in trusted channels are first estimated by `mean`. The sums then follow those channels as
    written, bursts and offsets too, so they add no rank.
    """

    def __init__(self, mean: LinearInterpolator, weights: np.ndarray) -> None:
        self.mean, self.weights, self.avoids_bursts = mean, weights, mean.avoids_bursts

    def fit(self, spatial: SpatialFit) -> Self:
        self.trusted_ = spatial.trusted_
        return self

    @property
    def margin(self) -> int:
        return self.mean.margin + self.mean.untrusted_margin

    def transform(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        if (in_trusted := marked & self.trusted_[:, None]).any():
            self.mean.transform(data, in_trusted, unusable, first)
        estimates = self.weights @ data[self.trusted_]
        for row, estimate in zip(np.flatnonzero(~self.trusted_), estimates, strict=True):
            if marked[row].any():
                residual = self.mean.residuals_[row]
                insert_estimate(data[row], estimate, marked[row], residual, self.mean.bands_.sfreq)


class Draw:
    """`fill=draw`: add to a mean what it lacks, so that power and coherence come out right.

    An untrusted channel's mean is scaled up a little in each band, and gets noise with the
    covariance of kriging's error until it has its `true_power_`. A gap in a trusted channel gets
    the error that kriging makes in the same gap of a simulated recording, which is less in a short
    gap and nothing at its ends. That is conditional simulation.
    """

    def __init__(
        self, mean: LinearInterpolator, spatial: SpatialFit, noise_power: np.ndarray, seed: int
    ) -> None:
        self.spatial, self.key = spatial, (seed, spatial.fingerprint_)
        self.kriging = Kriging().fit(spatial)
        self.margin = self.kriging.margin + self.kriging.untrusted_margin
        precision, _ = mean.among_trusted(spatial)

        errors = spatial.error_covariance_
        sizes = np.sqrt(noise_power / diagonal(errors).clip(TINY))
        self.untrusted_roots_ = square_root(sizes[..., None] * errors * sizes[:, None])

        scale, scored = spatial.variance_scale_, spatial.bands_.scored
        typical = np.exp(np.log(scale).mean(axis=1, keepdims=True))
        self.trusted_roots_ = square_root(
            typical[..., None] * spatial.among_.invert(spatial.precision_)
        )
        own_scale = np.exp(np.log(scale / typical)[scored].mean(axis=0))
        share = 1.0 if isinstance(mean, Kriging) else _share_lacking(spatial, precision)
        self.gap_gains_ = np.sqrt(share * own_scale)  # (n_trusted,)

    def add(self, data: np.ndarray, marked: np.ndarray, first: int, origin: int) -> None:
        """Change the `marked` samples of `data`, which hold the mean, in place.

        `first` is the index of its first sample in the recording, and `origin` that of its piece.
        """
        spatial, length = self.spatial, data.shape[1]
        trusted, untrusted = np.flatnonzero(spatial.trusted_), np.flatnonzero(~spatial.trusted_)
        if marked[trusted].any():
            simulated = np.zeros_like(data)
            simulated[trusted] = self._noise(trusted, self.trusted_roots_, first, length)
            simulated[trusted] += spatial.offsets_[trusted, None]
            gaps, kriged = marked & spatial.trusted_[:, None], simulated.copy()
            self.kriging.transform(kriged, gaps, gaps, first - origin)
            data[trusted] += self.gap_gains_[:, None] * (simulated - kriged)[trusted]
        if not marked[untrusted].any():
            return
        added = self._noise(untrusted, self.untrusted_roots_, first, length)
        for row, addition in zip(untrusted, added, strict=True):
            if marked[row].any():
                change, residual = np.zeros(length), spatial.residuals_[row]
                insert_estimate(change, addition, marked[row], residual, spatial.sensors.sfreq)
                data[row] += change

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
        frames = fft.irfft(stft.weigh(roots, spectra.T.copy(), bands.edges).T, bands.frame) * taper
        joined = (frames[:, 1:, :hop] + frames[:, :-1, hop:]).reshape(len(names), -1)
        return joined[:, first - start - hop :][:, :length]


def _split_draw(spatial: SpatialFit, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a draw's weights for the untrusted channels, and the power that it adds as noise."""
    power, wanted = spatial.power_of(weights), spatial.true_power_
    scaled_power = np.minimum(power * (wanted / power) ** SCALED_SHARE, wanted)
    weights = scale_weights(spatial, weights, scaled_power)
    return weights, (wanted - spatial.power_of(weights)).clip(0)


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
    weights = np.eye(measured.shape[1]) - spatial.among_.residual_weights(precision)
    lacking = diagonal(measured) - weighted_power(weights, measured)
    errors = spatial.among_.leave_one_out_error(spatial.precision_[scored], measured)
    return (lacking / errors).clip(0, 1).mean(axis=0)
