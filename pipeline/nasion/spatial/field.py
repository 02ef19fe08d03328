"""A band's covariance on the scalp, as a weighted sum of kernels plus each channel's own noise."""

import numpy as np

from nasion.spatial.model import centre, invert

EYES = np.array([[-0.033, 0.075, -0.005], [0.033, 0.075, -0.005]])
SAMPLES = 30  # a covariance counts as this many: the model is rough, and the priors must matter
STEPS = 12
KERNEL_SPREAD, NOISE_SPREAD, LEVEL_SPREAD = 3.0, 1.0, 3.0  # of the log-normal priors


def kernels(positions: np.ndarray) -> np.ndarray:
    """Return the kernels [kernels, channels, channels], each of unit size."""
    distance = np.linalg.norm(positions[:, None] - positions, axis=2)
    mirrored = np.linalg.norm(positions[:, None] * [-1, 1, 1] - positions, axis=2)

    def matern(distance: np.ndarray, scale: float) -> np.ndarray:
        reduced = np.sqrt(3) * distance / scale
        return (1 + reduced) * np.exp(-reduced)

    rays = positions[:, None] - EYES
    eyes = (rays / np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), 0.02) ** 3).sum(axis=1)
    shapes = [matern(distance, scale) for scale in (0.03, 0.07, 0.16)]
    shapes += [matern(distance, scale) + matern(mirrored, scale) for scale in (0.07, 0.16)]
    shapes += [np.exp(-distance / 0.03), *(np.outer(axis, axis) for axis in eyes.T)]
    stack = centre(np.array(shapes))
    return stack / (np.einsum("kii->k", stack)[:, None, None] / len(positions) + 1e-12)


def fit(covariances: np.ndarray, positions: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Extend covariances [bands, seen, seen] to all channels, by Fisher scoring of log weights."""
    everywhere = kernels(positions)
    shapes = everywhere[:, seen][:, :, seen]
    bands, n, k = len(covariances), len(shapes[0]), len(shapes)
    scale = np.einsum("bii->b", covariances)[:, None, None] / n
    covariances = covariances / scale
    prior = np.zeros((k + n, k + n))
    prior[:k, :k] = np.eye(k) / KERNEL_SPREAD**2
    prior[k:, k:] = np.linalg.inv(NOISE_SPREAD**2 * np.eye(n) + LEVEL_SPREAD**2)
    usual = np.r_[np.full(k, -2.5), np.full(n, -3.5)]
    logs = np.tile(usual, (bands, 1))
    for _ in range(STEPS):
        weights = np.exp(logs)
        model = np.tensordot(weights[:, :k], shapes, 1) + weights[:, k:, None] * np.eye(n)
        precision = invert(model)
        excess = precision @ covariances @ precision - precision
        slope = np.c_[np.tensordot(excess, shapes, ([1, 2], [1, 2])), np.einsum("bii->bi", excess)]
        products = precision[:, None] @ shapes
        fisher = np.empty((bands, k + n, k + n))
        flat = products.reshape(bands, k, -1)
        fisher[:, :k, :k] = flat @ products.mT.reshape(bands, k, -1).mT
        fisher[:, :k, k:] = np.einsum("bkij,bij->bki", products, precision)
        fisher[:, k:, :k] = fisher[:, :k, k:].mT
        fisher[:, k:, k:] = precision**2
        slope *= SAMPLES / 2 * weights
        fisher *= SAMPLES / 2 * weights[:, None] * weights[:, :, None]
        curvature = fisher + prior + abs(slope)[:, :, None] * np.eye(k + n) / 2
        logs += np.linalg.solve(curvature, (slope - (logs - usual) @ prior)[..., None])[..., 0]
    weights = np.exp(logs)
    noise = np.tile(np.exp(logs[:, k:].mean(axis=1, keepdims=True)), len(seen))
    noise[:, seen] = weights[:, k:]
    fields = np.tensordot(weights[:, :k], everywhere, 1)
    return scale * (fields + noise[:, :, None] * np.eye(len(seen)))
