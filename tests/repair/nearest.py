"""A toy interpolator: a marked sample is the mean of the three nearest usable channels."""

import numpy as np
from scipy.spatial.distance import cdist

from nasion.repair.base import Interpolator


class Nearest(Interpolator):
    description = method = "the mean of the nearest channels"
    margin = 0

    def fit(self, spatial):
        self.distances_ = cdist(spatial.sensors.positions, spatial.sensors.positions)
        return self

    def transform(self, data, marked, unusable, first):
        for row in np.flatnonzero(marked.any(axis=1)):
            order = self.distances_[row].argsort()
            usable = ~unusable[order]
            used = usable & (usable.cumsum(axis=0) <= 3)
            mean = np.where(used, data[order], 0).sum(axis=0) / used.sum(axis=0).clip(1)
            data[row, marked[row]] = mean[marked[row]]
