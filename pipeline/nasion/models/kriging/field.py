"""A band's covariance on the scalp, as a weighted sum of kernels plus each channel's own noise."""

import numpy as np
from scipy.spatial.distance import cdist

from nasion.models.linear.gaussian import apart, centre, diagonal, invert
from nasion.sampling import EYES, TINY

MIRROR = np.array([-1, 1, 1])
TWINS = 0.012  # metres; electrodes this near each other's mirror image are made exact mirrors
# A covariance of 20 channels counts as this many samples, and one of more channels as fewer:
# the model is rough, and the priors must matter.
SAMPLES = 15
STEPS = 8
# Log-normal priors, as shares of a band's power: the kernels in order, then a channel's noise.
USUAL_KERNELS, USUAL_NOISE = np.array([-2.5, -1, -2.5, -1.5, -3, -3.5, -3.5, -3.5]), -3.5
KERNEL_SPREAD, NOISE_SPREAD, SHARED_NOISE_SPREAD = 1.2, 0.6, 1.5
WARY_SPREAD = 2.0
TIE = 0.7  # how far the priors move toward the mean over the bands
MIRRORED = 0.5  # share of the covariance that is taken from the other side of the head


def kernels(positions: np.ndarray) -> np.ndarray:
    """Return the kernels as [kernels, places, places]."""
    distance, across = cdist(positions, positions), cdist(positions * MIRROR, positions)

    def matern(distance: np.ndarray, scale: float) -> np.ndarray:
        reduced = np.sqrt(3) * distance / scale
        return (1 + reduced) * np.exp(-reduced)

    def local(strength: np.ndarray) -> np.ndarray:
        return np.exp(-distance / 0.03) * np.outer(strength, strength)

    rays = positions[:, None] - EYES
    eyes = (rays / np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), 0.02) ** 3).sum(axis=1)
    return np.array(
        [
            matern(distance, 0.06),
            matern(distance, 0.16),
            np.exp(-0.5 * (distance / 0.07) ** 2),
            matern(distance, 0.14) + matern(across, 0.14),
            local(np.linalg.norm(eyes, axis=1)),  # what two dipoles miss near the eyes
            local(np.exp(-positions[:, 2].clip(-0.1, 0.2) / 0.05)),  # muscle at the cap's rim
            np.outer(eyes[:, 0], eyes[:, 0]),  # glances to the side
            eyes[:, 1:] @ eyes[:, 1:].T,  # blinks
        ]
    )


class Field:
    """A field fitted to covariances [bands, seen, seen]. A wary one lets any channel be broken."""

    among: np.ndarray  # [bands, seen, seen], the fitted covariance
    extra_noise: np.ndarray  # [bands, seen], a channel's noise less the usual one's
    everywhere: np.ndarray  # [bands, channels, channels], for predicting the channels not seen

    def __init__(
        self, covariances: np.ndarray, positions: np.ndarray, seen: np.ndarray, wary: bool = False
    ) -> None:
        size, rows = len(positions), np.flatnonzero(seen)
        positions = _symmetric(positions)
        shapes = kernels(np.r_[positions, positions * MIRROR])
        sizes = diagonal(centre(shapes[:, :size, :size])).mean(axis=1)
        shapes /= np.maximum(sizes, 1e-9 * shapes.max(axis=(1, 2)) + TINY)[:, None, None]
        # One loud channel must not set the scale of the priors.
        typical = np.median(apart(covariances), axis=(1, 2))
        scale = np.minimum(diagonal(covariances).mean(axis=1), 2 * typical)[:, None]
        logs = _fit(covariances / scale[..., None], centre(shapes[:, rows[:, None], rows]), wary)
        weights, noise = np.split(logs + np.log(scale), [len(shapes)], axis=1)
        usual = np.exp(noise.mean(axis=1, keepdims=True))
        self.extra_noise = np.exp(noise) - usual
        own = usual[..., None] * np.eye(size)
        own[:, rows, rows] = np.exp(noise)
        both = np.tensordot(np.exp(weights), shapes, 1)
        plain = both[:, :size, :size] + own
        self.among = among = plain[:, rows[:, None], rows]

        # A head is nearly symmetric, so what the kernels miss on one side holds on the other.
        carry = (both[:, size:, rows] - among.mean(axis=1, keepdims=True)) @ invert(among)
        mirrored = both[:, size:, size:] + own + carry @ (covariances - among) @ carry.mT
        self.everywhere = plain + MIRRORED * (mirrored - plain)


def _symmetric(positions: np.ndarray) -> np.ndarray:
    images = positions * MIRROR
    distance = cdist(positions, images)
    paired = distance.min(axis=1, keepdims=True) < TWINS
    return np.where(paired, (positions + images[distance.argmin(axis=1)]) / 2, positions)


def _fit(covariances: np.ndarray, shapes: np.ndarray, wary: bool) -> np.ndarray:
    """Return the most probable log weights [bands, kernels + channels], by Fisher scoring.

    A fixed number of damped steps keeps the result a smooth function of the data.
    """
    bands, n, k = len(covariances), len(shapes[0]), len(shapes)
    samples = SAMPLES if wary else SAMPLES * (20 / n) ** 0.6
    prior = np.zeros((k + n, k + n))
    prior[:k, :k] = np.eye(k) / KERNEL_SPREAD**2
    prior[k:, k:] = np.linalg.inv(
        (WARY_SPREAD if wary else NOISE_SPREAD) ** 2 * np.eye(n) + SHARED_NOISE_SPREAD**2
    )
    usual = np.r_[USUAL_KERNELS, np.full(n, USUAL_NOISE)]
    logs = np.tile(usual, (bands, 1))
    nearest = np.sort(apart(covariances), axis=2)[..., 1]
    logs[:, k:] = np.where(
        nearest > 5, np.log(nearest), USUAL_NOISE
    )  # too far to get there by steps
    for _ in range(STEPS):
        weights = np.exp(logs)
        model = np.tensordot(weights[:, :k], shapes, 1) + weights[:, k:, None] * np.eye(n)
        precision = invert(model)
        excess = precision @ covariances @ precision - precision
        slope = np.c_[np.tensordot(excess, shapes, ([1, 2], [1, 2])), diagonal(excess)]
        products = precision[:, None] @ shapes
        fisher = np.empty((bands, k + n, k + n))
        fisher[:, :k, :k] = products.reshape(bands, k, -1) @ products.mT.reshape(bands, k, -1).mT
        fisher[:, :k, k:] = np.einsum("bkij,bij->bki", products, precision)
        fisher[:, k:, :k] = fisher[:, :k, k:].mT
        fisher[:, k:, k:] = precision**2
        slope *= samples / 2 * weights
        fisher *= samples / 2 * weights[:, None] * weights[:, :, None]
        curvature = fisher + prior + abs(slope)[:, :, None] * np.eye(k + n) / 2
        pull = (logs - usual - TIE * (logs.mean(axis=0) - usual)) @ prior
        logs += np.linalg.solve(curvature, (slope - pull)[..., None])[..., 0]
    return logs
