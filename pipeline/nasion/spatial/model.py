"""What the spline and kriging share: a Gaussian model of the channels, blind to their reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TINY = 1e-60  # V², so that silence has a covariance too


@dataclass(frozen=True, eq=False)
class Sensors:
    """The EEG electrodes of one recording, in the order of the data's rows."""

    names: Sequence[str]
    positions: np.ndarray  # [channels, 3], metres in the head frame
    origin: np.ndarray  # [3], centre of the sphere fitted to the head
    sfreq: float


class Model:
    """All that `fill` needs. Only trusted channels serve as neighbours."""

    sensors: Sensors
    frame: int  # samples in a frame, which is even; frames overlap by half
    edges: np.ndarray  # [bands + 1], each band's first frequency bin; band 0 is a frame's level
    trusted: np.ndarray  # bool [channels]
    offsets: np.ndarray  # [channels], each electrode's usual level
    precision: np.ndarray  # [bands, trusted, trusted]
    spread: np.ndarray  # [bands, others, trusted], weights that predict the other channels
    memory: np.ndarray  # [channels, lags + 2], of what an estimate misses: see `gaps.meet`
    hold: float  # seconds of a gap across which a channel's drift is followed


def invert(covariance: np.ndarray) -> np.ndarray:
    """Invert covariances [..., n, n] as if an infinite constant were added to them.

    Weights drawn from the result sum to one, so a repair comes out in the data's own reference.
    """
    covariance = centre(covariance)
    size = covariance.shape[-1]
    scale = diagonal(covariance).mean(axis=-1)[..., None, None] + TINY
    return np.linalg.inv(covariance + scale / size) - 1 / (scale * size)


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices).real


def centre(covariance: np.ndarray) -> np.ndarray:
    """Return covariances [..., n, n] of the same channels, referenced to their mean."""
    covariance = covariance - covariance.mean(axis=-1, keepdims=True)
    return covariance - covariance.mean(axis=-2, keepdims=True)


def apart(covariances: np.ndarray) -> np.ndarray:
    """Return the power of the difference between each two channels."""
    power = diagonal(covariances)
    return (power[..., None] + power[..., None, :] - 2 * covariances).clip(TINY)


def condition(precision: np.ndarray, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights [bands, hidden, n] that predict hidden channels, and their errors."""
    rows = precision[:, hidden]
    errors = np.linalg.inv(rows[:, :, hidden])
    weights = -errors @ rows
    weights[:, :, hidden] = 0
    return weights, errors


def left_out(precision: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the error [bands, channels] with which each channel is predicted from the others."""
    errors = np.einsum("bij,bji->bi", precision @ covariances, precision).real
    return (errors / diagonal(precision) ** 2).clip(TINY)
