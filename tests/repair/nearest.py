"""A toy model: a marked cell is the mean of the three nearest channels that can be used."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from nasion.models.base import Model


@dataclass
class Nearest:
    distances: np.ndarray
    margin = 0
    avoids_bursts = False

    def rebuild(self, data, marked, unusable, first):
        for row in np.flatnonzero(marked.any(axis=1)):
            order = self.distances[row].argsort()
            usable = ~unusable[order]
            used = usable & (usable.cumsum(axis=0) <= 3)
            mean = np.where(used, data[order], 0).sum(axis=0) / used.sum(axis=0).clip(1)
            data[row, marked[row]] = mean[marked[row]]


class NearestModel(Model):
    description = method = "the mean of the nearest channels"

    def fit(self, scalp, options):
        positions = scalp.kriging.sensors.positions
        return Nearest(cdist(positions, positions))
