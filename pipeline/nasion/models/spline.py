"""The spherical spline of Perrin et al. (1989), with the constants of MNE's `interpolate_bads`."""

import numpy as np
from numpy.polynomial.legendre import legval

from nasion.dsp import Sensors
from nasion.dsp.gaussian import condition, invert
from nasion.models.base import Filler, Model, Scalp
from nasion.options import Options
from nasion.repair.base import LinearFiller
from nasion.repair.fills import Draw
from nasion.repair.gaps import FORGETFUL, NEAR
from nasion.repair.matrix import Matrix

STIFFNESS = 4
TERMS = 50
SMOOTHING = 1e-5


class Spline(LinearFiller):
    """One smoothness for every head, rhythm and electrode. Nothing is fitted."""

    def __init__(self, sensors: Sensors) -> None:
        directions = sensors.positions - sensors.origin
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
        n = np.arange(1.0, TERMS + 1)
        factors = (2 * n + 1) / (4 * np.pi * (n * (n + 1)) ** STIFFNESS)
        kernel = legval(directions @ directions.T, np.r_[0, factors])
        size = len(kernel)

        self.sensors = sensors
        self.frame = 2 * max(1, round(sensors.sfreq / 8))
        self.edges = np.array([0, self.frame // 2 + 1])
        self.trusted = np.ones(size, bool)
        self.offsets = np.zeros(size)
        self.precision = invert(kernel + SMOOTHING * np.eye(size))[None]
        self.spread = np.empty((1, 0, size))
        self.memory, self.reach = np.tile(FORGETFUL, (size, 1)), NEAR
        self.moment_precision = self.precision[0]

    def weights_from(self, seen: np.ndarray) -> np.ndarray:
        """Return the weights [1, others, seen] that predict the channels which are not `seen`."""
        return condition(self.precision, np.flatnonzero(~seen))[0][:, :, seen]


class SplineModel(Model):
    description = "MNE's spherical spline."
    method = "spherical spline interpolation (Perrin et al., 1989)"
    fills = ("mean", "draw", "matrix")

    def fit(self, scalp: Scalp, options: Options) -> Filler:
        spline, trusted = Spline(scalp.kriging.sensors), scalp.kriging.trusted
        if getattr(options, "fill", None) == "matrix":
            return Matrix(spline, trusted, spline.weights_from(trusted)[0])
        return spline

    def draw(self, scalp: Scalp, seed: int) -> Draw:
        spline, trusted = Spline(scalp.kriging.sensors), scalp.kriging.trusted
        among = invert(invert(spline.precision)[:, trusted][:, :, trusted])
        return Draw(scalp.kriging, among, spline.weights_from(trusted), (seed, scalp.fingerprint))
