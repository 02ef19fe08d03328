"""How far a calibration still holds, judged on the channels that work."""

import numpy as np

from nasion.dsp import MAX_SCORED_HZ, TINY
from nasion.dsp.gaussian import centre, diagonal, invert
from nasion.repair.calibration import Cap
from nasion.repair.field import Field

# The shares of a covariance that are expected before any is seen: a calibration's two parts, all
# that positions alone give, and all channels' own noise.
USUAL_LEARNT, USUAL_FIELDS, USUAL_NOISE = (0.5, 0.25), 0.2, 0.05
STEPS = 12
CONVICTION = 0.5  # how many channels' worth of evidence those shares count for


class Blend:
    """Each band's covariance as a weighted sum: the calibration's, some fields, and noise.

    The weights are those under which the working channels are most probable. What they show
    that the calibration did not, such as muscle or another head, goes to the fields and the noise,
    so the calibration loses weight just where it has stopped being true.
    """

    def __init__(self, cap: Cap, hertz: np.ndarray, fields: np.ndarray) -> None:
        """`fields` are [bands, fields, channels, channels]. The first kriges unknown channels."""
        learnt, count = cap.covariances(hertz, fields[:, 0]), fields.shape[1]
        self.hertz, self.lags = hertz, learnt[:, 0].imag
        self.parts = np.concatenate([learnt.real, fields], axis=1)
        self.usual = np.r_[USUAL_LEARNT, np.full(count, USUAL_FIELDS / count)]
        self.shares = np.tile(self.usual, (len(hertz), 1))  # [bands, parts]
        self.weights = np.zeros(self.shares.shape)  # [bands, parts]
        self.noise = np.zeros((len(hertz), len(cap.known)))  # [bands, channels], V²

    @property
    def weight(self) -> float:
        """The calibration's share below 45 Hz, from 0 to 1."""
        return float(
            self.shares[self.hertz < MAX_SCORED_HZ, : len(USUAL_LEARNT)].sum(axis=1).mean()
        )

    def start(self, measured: np.ndarray, rows: np.ndarray) -> None:
        """Give each part its usual share of covariances [bands, rows, rows]."""
        size = diagonal(measured).mean(axis=1)[:, None, None]
        whitening = invert(measured + 0.05 * size * np.eye(len(rows)))
        sizes = np.einsum("bij,bkij->bk", whitening, self.parts[:, :, rows[:, None], rows])
        wanted = np.einsum("bij,bij->b", whitening, measured)[:, None]
        self.weights = self.usual * wanted / sizes.clip(TINY)
        self._set_noise(slice(None), rows, 0.02 / diagonal(whitening))

    def fit(self, band: int, measured: np.ndarray, rows: np.ndarray, steps: int) -> None:
        """Move one band's weights toward the most probable, for a real covariance of `rows`.

        Each step scales a weight by the variance that its part explains over what it claims.
        """
        parts = centre(self.parts[band][:, rows[:, None], rows]).reshape(len(self.usual), -1)
        count, weights = len(self.usual), np.r_[self.weights[band], self.noise[band, rows]]
        prior = CONVICTION * np.r_[self.usual, np.full(len(rows), USUAL_NOISE / len(rows))]
        for _ in range(steps):
            model = (weights[:count] @ parts).reshape(measured.shape) + np.diag(weights[count:])
            precision = invert(model)
            claimed, explained = (
                weights * np.r_[parts @ matrix.ravel(), matrix.diagonal()].clip(TINY)
                for matrix in (precision, precision @ measured @ precision)
            )
            weights *= (explained + prior) / (claimed * (1 + CONVICTION / claimed.sum()))
        self.weights[band], self.shares[band] = weights[:count], claimed[:count] / claimed.sum()
        self._set_noise(band, rows, weights[count:])

    @property
    def extra_noise(self) -> np.ndarray:
        """[bands, channels], each channel's noise less the usual one's."""
        return self.noise - np.median(self.noise, axis=1, keepdims=True)

    def covariances(self) -> np.ndarray:
        """Return the complex [bands, channels, channels] of the weights as they are."""
        real = np.einsum("bk,bkij->bij", self.weights, self.parts)
        real += self.noise[:, :, None] * np.eye(self.noise.shape[1])
        return real + 1j * self.weights[:, :1, None] * self.lags

    def _set_noise(self, bands: int | slice, rows: np.ndarray, noise: np.ndarray) -> None:
        self.noise[bands] = np.median(noise, axis=-1, keepdims=True)  # for the channels not seen
        self.noise[bands, rows] = noise


def inform(
    field: Field, cap: Cap, hertz: np.ndarray, measured: np.ndarray, seen: np.ndarray
) -> float:
    """Blend a calibration into a field, in place, and return the weight that it got.

    `measured` are the covariances [bands, seen, seen] to which the field was fitted.
    """
    blend, rows = Blend(cap, hertz, field.everywhere[:, None]), np.flatnonzero(seen)
    blend.start(measured, rows)
    for band, covariance in enumerate(measured):
        blend.fit(band, covariance, rows, STEPS)
    field.everywhere = blend.covariances()
    field.everywhere[-1].imag = 0  # the top band is weighted without a transform, so it has no lags
    field.among = field.everywhere.real[:, rows[:, None], rows]
    field.precision = invert(field.among)
    field.extra_noise = blend.weights[:, -1:] * field.extra_noise + blend.extra_noise[:, rows]
    return blend.weight
