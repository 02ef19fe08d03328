"""How far a calibration still holds, judged on the channels that work."""

import numpy as np

from nasion.dsp import TINY, Bands
from nasion.dsp.gaussian import diagonal, fit_mixture, invert, submatrices
from nasion.repair.calibration import CalibrationFit
from nasion.repair.field import Field

#: The shares of the variance that are expected before any is seen: of the calibration's two
#: covariances, of all fields together, and of all channels' own noise.
PRIOR_CALIBRATION_SHARES, PRIOR_FIELD_SHARE, PRIOR_NOISE_SHARE = (0.5, 0.25), 0.2, 0.05
#: How many channels' worth of evidence those shares count for.
PRIOR_STRENGTH = 0.5
#: At the start: the share of the mean variance that is added before whitening, and the noise as a
#: share of each channel's leave-one-out variance.
WHITENING_RIDGE, INITIAL_NOISE_SHARE = 0.05, 0.02
#: Steps of the fit of each band, for a file.
N_STEPS = 12


class Blend:
    """Each band's covariance as a weighted sum of the calibration's, some fields, and noise.

    The weights are those under which the working channels are most probable: see
    `dsp.gaussian.fit_mixture`. What they show and the calibration did not, such as muscle or
    another head, goes to the fields and the noise. So the calibration loses weight just where it
    has stopped being true.

    Parameters
    ----------
    fields : list of arrays, shape (n_bands, n_channels, n_channels)
        The first also stands in for the channels that the calibration does not know.
    measured : array, shape (n_bands, n_rows, n_rows)
        Real covariances of the channels in `rows`, of which each part first gets its prior share.
    """

    def __init__(
        self,
        calibration: CalibrationFit,
        bands: Bands,
        fields: list[np.ndarray],
        measured: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        own, steadier = calibration.covariances(bands.hertz, fields[0])
        self._scored, self._lags = bands.scored, own.imag
        self._common = calibration.derivation.common
        self._parts = np.stack([own.real, steadier.real, *fields], axis=1)
        field_shares = np.full(len(fields), PRIOR_FIELD_SHARE / len(fields))
        self._prior = np.r_[PRIOR_CALIBRATION_SHARES, field_shares]

        ridge = WHITENING_RIDGE * diagonal(measured).mean(axis=1)[:, None, None]
        whitening = invert(measured + ridge * np.eye(len(rows)), self._common)
        sizes = np.einsum("bij,bkij->bk", whitening, submatrices(self._parts, rows))
        wanted = np.einsum("bij,bij->b", whitening, measured)[:, None]
        self.shares_ = np.tile(self._prior, (len(measured), 1))  # (n_bands, n_parts)
        self.weights_ = self._prior * wanted / sizes.clip(TINY)  # (n_bands, n_parts)
        self.noise_ = np.zeros((len(measured), len(calibration.known)))  # in V²
        self._set_noise(slice(None), rows, INITIAL_NOISE_SHARE / diagonal(whitening))

    def partial_fit(self, band: int, measured: np.ndarray, rows: np.ndarray, n_steps: int) -> None:
        """Move one band's weights toward the most probable, for a real covariance of `rows`."""
        n_parts = len(self._prior)
        weights, shares = fit_mixture(
            measured,
            submatrices(self._parts[band], rows),
            np.r_[self.weights_[band], self.noise_[band, rows]],
            np.r_[self._prior, np.full(len(rows), PRIOR_NOISE_SHARE / len(rows))],
            PRIOR_STRENGTH,
            n_steps,
            self._common,
        )
        self.weights_[band], self.shares_[band] = weights[:n_parts], shares[:n_parts]
        self._set_noise(band, rows, weights[n_parts:])

    def calibration_weight(self) -> float:
        """Return the calibration's share of the variance below 45 Hz, from 0 to 1."""
        return float(self.shares_[self._scored, : len(PRIOR_CALIBRATION_SHARES)].sum(axis=1).mean())

    def excess_noise(self) -> np.ndarray:
        """Return each channel's noise less the median one's, (n_bands, n_channels) in V²."""
        return self.noise_ - np.median(self.noise_, axis=1, keepdims=True)

    def covariances(self) -> np.ndarray:
        """Return the complex sum (n_bands, n_channels, n_channels), in V²."""
        real = np.einsum("bk,bkij->bij", self.weights_, self._parts)
        real += self.noise_[:, :, None] * np.eye(self.noise_.shape[1])
        own_weight, *_ = self.weights_.T
        return real + 1j * own_weight[:, None, None] * self._lags

    def _set_noise(self, bands: int | slice, rows: np.ndarray, noise: np.ndarray) -> None:
        self.noise_[bands] = np.median(noise, axis=-1, keepdims=True)  # for the channels not seen
        self.noise_[bands, rows] = noise


def blend_into_field(
    field: Field, calibration: CalibrationFit, bands: Bands, measured: np.ndarray, seen: np.ndarray
) -> tuple[Field, float]:
    """Return a field with a calibration blended in, and the weight that the calibration got.

    `measured` and `seen` are those to which the field was fitted.
    """
    rows = np.flatnonzero(seen)
    blend = Blend(calibration, bands, [field.covariance], measured, rows)
    for band, covariance in enumerate(measured):
        blend.partial_fit(band, covariance, rows, N_STEPS)
    covariance = blend.covariances()
    covariance[-1].imag = 0  # the top band is weighted without a transform, so it has no lags
    fitted = submatrices(covariance.real, rows)
    *_, field_weight = blend.weights_.T
    # The blend's noise is a channel's, which only with a common reference is an electrode's.
    noise = blend.excess_noise()[:, rows] if calibration.derivation.common else 0
    blended = field._replace(
        covariance=covariance,
        seen_covariance=fitted,
        seen_precision=calibration.derivation.invert(fitted),
        excess_noise=field_weight[:, None] * field.excess_noise + noise,
    )
    return blended, blend.calibration_weight()
