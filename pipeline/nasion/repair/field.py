"""A band's covariance on the scalp, as a weighted sum of kernels plus each channel's own noise."""

import numpy as np
from scipy.spatial.distance import cdist

from nasion.dsp import EYES, TINY
from nasion.dsp.gaussian import add_diagonal, apart, centre, diagonal, in_cache, invert

MIRROR = np.array([-1, 1, 1])
TWINS = 0.012  # metres; electrodes this near each other's mirror image are made exact mirrors
# A covariance of 20 channels counts as this many samples, and one of more channels as fewer:
# the model is rough, and the priors must matter.
SAMPLES = 15
STEPS = 8
MANY, LAST_STEPS = 96, 3  # channels, beyond which only the last steps take them all
FEW = 32  # channels, of which each has a say in the kernels' weights
# Log-normal priors, as shares of a band's power: the kernels in order, then a channel's noise.
USUAL_KERNELS, USUAL_NOISE = np.array([-2.5, -1, -2.5, -1.5, -3, -3.5, -3.5, -3.5]), -3.5
KERNEL_SPREAD, NOISE_SPREAD, SHARED_NOISE_SPREAD = 1.2, 0.6, 1.5
TIE = 0.7  # how far the priors move toward the mean over the bands
MIRRORED = 0.5  # share of the covariance that is taken from the other side of the head


def kernels(positions: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Return the kernels as [kernels, places, other places]. Each is the same in a mirror."""
    others = positions if others is None else others
    distance, across = cdist(positions, others), cdist(positions * MIRROR, others)
    eyes, other_eyes, near = _eyes(positions), _eyes(others), np.exp(-distance / 0.03)
    blink, rim = (lambda x: np.linalg.norm(x, axis=1)), (lambda x: x[:, 2].clip(-0.1, 0.2))
    return np.array(
        [
            matern(distance, 0.06),
            matern(distance, 0.16),
            np.exp(-0.5 * (distance / 0.07) ** 2),
            matern(distance, 0.14) + matern(across, 0.14),
            near * np.outer(blink(eyes), blink(other_eyes)),  # what two dipoles miss near the eyes
            near * np.exp(-np.add.outer(rim(positions), rim(others)) / 0.05),  # muscle at the rim
            np.outer(eyes[:, 0], other_eyes[:, 0]),  # glances to the side
            eyes[:, 1:] @ other_eyes[:, 1:].T,  # blinks
        ]
    )


def matern(distance: np.ndarray, scale: float) -> np.ndarray:
    reduced = np.sqrt(3) * distance / scale
    return (1 + reduced) * np.exp(-reduced)


def _eyes(positions: np.ndarray) -> np.ndarray:
    """The potentials [places, 3] of a dipole in both eyes, along each axis."""
    rays = positions[:, None] - EYES
    return (rays / np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), 0.02) ** 3).sum(axis=1)


class Field:
    """A field fitted to covariances [bands, seen, seen]."""

    among: np.ndarray  # [bands, seen, seen], the fitted covariance
    precision: np.ndarray  # its inverse
    extra_noise: np.ndarray  # [bands, seen], a channel's noise less the usual one's
    everywhere: np.ndarray  # [bands, channels, channels], for predicting the channels not seen
    logs: np.ndarray  # [bands, kernels + channels], of the weights and of each channel's noise

    def __init__(
        self,
        covariances: np.ndarray,
        positions: np.ndarray,
        seen: np.ndarray,
        earlier: np.ndarray | None = None,
    ) -> None:
        """`earlier` are the `logs` of a fit that saw more channels. With many, they still hold."""
        rows, positions = np.flatnonzero(seen), _symmetric(positions)
        shapes, across = kernels(positions), kernels(positions * MIRROR, positions[rows])
        sizes = diagonal(shapes).mean(axis=1) - shapes.mean(axis=(1, 2))
        sizes = np.maximum(sizes, 1e-9 * shapes.max(axis=(1, 2)) + TINY)
        shapes /= sizes[:, None, None]
        across /= sizes[:, None, None]
        count = len(shapes)
        if earlier is not None and len(rows) > FEW:
            logs = earlier[:, np.r_[:count, count + rows]]
        else:
            # One loud channel must not set the scale of the priors.
            typical = np.array([np.median(apart(band)) for band in covariances])
            scale = np.minimum(diagonal(covariances).mean(axis=1), 2 * typical)[:, None]
            inner = centre(shapes[:, rows[:, None], rows])
            logs = _fit(covariances / scale[..., None], inner) + np.log(scale)
        usual = logs[:, count:].mean(axis=1, keepdims=True)
        self.logs = np.c_[logs[:, :count], usual.repeat(len(positions), axis=1)]
        self.logs[:, count + rows] = logs[:, count:]
        weights, noise = np.split(np.exp(self.logs), [count], axis=1)
        self.extra_noise = noise[:, rows] - np.exp(usual)
        self.everywhere = add_diagonal(np.tensordot(weights, shapes, 1), noise)
        self.among = self.everywhere[:, rows[:, None], rows]

        # A head is nearly symmetric, so what the kernels miss on one side holds on the other.
        self.precision = invert(self.among)
        for some in in_cache(covariances):
            among, mirrored = self.among[some], np.tensordot(weights[some], across, 1)
            carry = (mirrored - among.mean(axis=1, keepdims=True)) @ self.precision[some]
            self.everywhere[some] += MIRRORED * carry @ (covariances[some] - among) @ carry.mT


def _symmetric(positions: np.ndarray) -> np.ndarray:
    images = positions * MIRROR
    distance = cdist(positions, images)
    paired = distance.min(axis=1, keepdims=True) < TWINS
    return np.where(paired, (positions + images[distance.argmin(axis=1)]) / 2, positions)


def _fit(covariances: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return the most probable log weights [bands, kernels + channels], by Fisher scoring.

    A fixed number of damped steps keeps the result a smooth function of the data.
    """
    bands, n, k = len(covariances), len(shapes[0]), len(shapes)
    samples = SAMPLES * (20 / n) ** 0.6
    prior = np.zeros((k + n, k + n))
    prior[:k, :k] = np.eye(k) / KERNEL_SPREAD**2
    prior[k:, k:] = np.eye(n) - 1 / (n + (NOISE_SPREAD / SHARED_NOISE_SPREAD) ** 2)
    prior[k:, k:] /= NOISE_SPREAD**2
    usual = np.r_[USUAL_KERNELS, np.full(n, USUAL_NOISE)]
    logs, steps = np.tile(usual, (bands, 1)), STEPS
    if n > MANY:  # a part of the cap gets most of the way, at a small part of the cost
        part = np.linspace(0, n - 1, MANY // 2).astype(int)
        rough = _fit(*(centre(x[:, part[:, None], part]) for x in (covariances, shapes)))
        logs[:, :k], logs[:, k:] = rough[:, :k], rough[:, k:].mean(axis=1, keepdims=True)
        steps = LAST_STEPS
    nearest = np.array([np.partition(apart(band), 1)[:, 1] for band in covariances])
    logs[:, k:] = np.where(nearest > 5, np.log(nearest), logs[:, k:])  # too far to reach by steps
    flat, narrow = shapes.reshape(k, -1), shapes.astype(np.float32)
    for _ in range(steps):
        pull = (logs - usual - TIE * (logs.mean(axis=0) - usual)) @ prior
        for some in in_cache(covariances):
            weights = np.exp(logs[some])
            model = (weights[:, :k] @ flat).reshape(-1, n, n)
            precision = invert(add_diagonal(model, weights[:, k:]))
            excess = precision @ covariances[some] @ precision - precision
            slope = np.hstack([excess.reshape(-1, n * n) @ flat.T, diagonal(excess)])
            slope *= samples / 2 * weights
            curvature = _information(precision, narrow)
            curvature *= samples / 2 * weights[:, None] * weights[:, :, None]
            add_diagonal(curvature, abs(slope) / 2)
            logs[some] += np.linalg.solve(curvature + prior, (slope - pull[some])[..., None])[
                ..., 0
            ]
    return logs


def _information(precision: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return tr(P A P B) for all kernels and channels A and B. It only steers, so float32 does."""
    (bands, n, _), k, narrow = precision.shape, len(shapes), precision.astype(np.float32)
    products = (shapes.reshape(-1, n) @ narrow).reshape(bands, k, n, n)
    result = np.empty((bands, k + n, k + n))
    result[:, :k, :k] = products.reshape(bands, k, -1) @ products.mT.reshape(bands, k, -1).mT
    result[:, :k, k:] = np.einsum("bkij,bij->bkj", products, narrow)
    result[:, k:, :k] = result[:, :k, k:].mT
    result[:, k:, k:] = precision**2
    return result
