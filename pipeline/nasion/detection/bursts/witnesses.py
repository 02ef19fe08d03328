"""Whether other electrodes see a channel's event: a source has a field, and a fault has none."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

NEAR, FAR = 8, 8  # witnesses of a channel: the nearest, and some from all over the cap
# Metres. A radial dipole this deep gives 17% of its peak at 6 cm, about what one at the cortex's
# surface gives in a four-shell sphere.
SHALLOWEST = 0.04
FAINTEST, PLAIN = 0.06, 0.15  # shares of an event that count as a field, far off and close by
EARSHOT = 0.1  # metres, beyond which a neighbour cannot vouch that there is no field
SURE = 3  # standard errors


class Testimony(NamedTuple):
    """Neither holds where the cap is too sparse or the event too small to tell."""

    field: np.ndarray  # bool [events], a neighbour shows the same waveform, with either sign
    alone: np.ndarray  # bool [events], even the shallowest source would have shown on them


def choose(positions: np.ndarray, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the witnesses [rows, some], nearest first, of channels that are all in `among`."""
    distance = cdist(positions[rows], positions[among]).round(6)  # so that ties stay ties
    distance[rows[:, None] == among] = -1
    others = len(among) - 1
    ranks = np.arange(others)
    if others > NEAR + FAR:
        ranks = np.r_[:NEAR, np.linspace(NEAR, others - 1, FAR + 1)[1:].round().astype(int)]
    return among[distance.argsort(axis=1, kind="stable")[:, 1 + ranks]]


def least_share(distance: np.ndarray) -> np.ndarray:
    """Return the share of its peak that the shallowest source gives at a distance in metres."""
    return (1 + (distance / SHALLOWEST) ** 2) ** -1.5


def median(values: np.ndarray, axis: int) -> np.ndarray:
    """The median of what is not NaN, with the axis kept. NumPy's own is slow, and warns."""
    return quantile(values, 0.5, axis)


def quantile(values: np.ndarray, share: float, axis: int) -> np.ndarray:
    ordered = np.sort(values, axis=axis)
    if not np.isnan(ordered.take([-1], axis)).any():  # NaN is sorted last
        rank = share * (values.shape[axis] - 1)
        return (ordered.take([math.floor(rank)], axis) + ordered.take([math.ceil(rank)], axis)) / 2
    ranks = share * (np.count_nonzero(ordered == ordered, axis=axis, keepdims=True) - 1).clip(0)
    either_side = np.concatenate([np.floor(ranks), np.ceil(ranks)], axis=axis).astype(int)
    return np.take_along_axis(ordered, either_side, axis).mean(axis=axis, keepdims=True)


def first_three(usable: np.ndarray) -> np.ndarray:
    """Return the places of the first three usable witnesses, which run along the second axis."""
    return np.argsort(~usable, axis=1, kind="stable")[:, :3]


def middle(three: np.ndarray) -> np.ndarray:
    """The median along a first axis of three neighbours: a fault on one does not move it."""
    one, two, last = three
    return np.maximum(np.minimum(one, two), np.minimum(np.maximum(one, two), last))


def hear(
    waves: np.ndarray,
    shape: np.ndarray,
    distance: np.ndarray,
    worth: np.ndarray | float,
    least_noise: np.ndarray | float = 0,
) -> Testimony:
    """Measure how much of each event's `shape` [events, times] its witnesses hold.

    `waves` [events, 1 + witnesses, times] begin with the event's own channel, and are NaN where
    marked. `distance` is [events, witnesses]. A sample is `worth` this many independent ones, and
    the witnesses' background has a power of at least `least_noise`.
    """
    unit = shape / np.linalg.norm(shape, axis=1, keepdims=True)
    # Against the far half's median, so that the recording's reference plays no part.
    far = waves[:, 1 + distance.shape[1] // 2 :] if distance.shape[1] > 4 else waves[:, 1:]
    waves = waves - median(far, axis=1)
    held = np.einsum("ewt,et->ew", waves, unit)
    noise = (np.square(waves).sum(axis=2) - held**2) / waves.shape[2]
    near = slice(1, 1 + min(NEAR, distance.shape[1]))
    with np.errstate(divide="ignore", invalid="ignore"):
        share = abs(held[:, near] / held[:, :1])
        error = np.sqrt(np.maximum(noise[:, near], least_noise) / worth) / abs(held[:, :1])
    least = least_share(distance[:, :NEAR]) * np.isfinite(share)
    field = (share > np.clip(least / 2, FAINTEST, PLAIN)) & (share > SURE * error)
    # A mean that the nearest decide. Their errors partly cancel in it.
    at_most = np.nansum(least**2 * share, axis=1) + np.sqrt(np.nansum((least**2 * error) ** 2, 1))
    alone = at_most < 0.7 * (least**3).sum(axis=1)
    return Testimony(field.any(axis=1), alone & ~field.any(axis=1))
