"""The interpolators that a job can name: kriging, and the spherical spline."""

from typing import Self

import numpy as np

from nasion.dsp import Bands
from nasion.dsp.gaussian import condition, submatrices
from nasion.dsp.kernels import spline_kernel
from nasion.repair.base import Interpolator, LinearInterpolator
from nasion.repair.gaps import LONG_REACH, SHORT_REACH, UNKNOWN_RESIDUAL
from nasion.repair.spatial_fit import SpatialFit

#: The spline has one band, so its frames only set how quickly its weights change at a gap.
SPLINE_HOP_SECONDS = 0.125


class Kriging(LinearInterpolator):
    """The Gaussian conditional mean, under the covariances that were fitted to the recording.

    A gap in a trusted channel is predicted from its measured covariance with the others, and an
    untrusted channel from the field. See `dsp.gaussian.condition` for the formula.
    """

    description = "Fitted to each recording. Needs no weights."
    method = (
        "kriging, that is Gaussian-process regression over the scalp (Rasmussen and Williams, "
        "2006), with covariances fitted band by band to the recording's unmarked data"
    )
    fills = ("scaled", "mean", "draw", "matrix")
    predicts_own_error = avoids_bursts = True
    reach = LONG_REACH

    def fit(self, spatial: SpatialFit) -> Self:
        self.bands_, self.trusted_, self.offsets_ = (
            spatial.bands_,
            spatial.trusted_,
            spatial.offsets_,
        )
        self.precision_, self.step_precision_ = spatial.precision_, spatial.step_precision_
        self.weights_, self.residuals_ = spatial.weights_, spatial.residuals_
        return self

    def among_trusted(self, spatial: SpatialFit) -> tuple[np.ndarray, np.ndarray]:
        return spatial.precision_, spatial.weights_

    def matrix(self, spatial: SpatialFit) -> np.ndarray:
        return spatial.matrix_


class Spline(LinearInterpolator):
    """The spherical spline of Perrin et al. (1989), as in MNE's `interpolate_bads`.

    It is kriging under one fixed kernel for every head and band, and it trusts every channel.
    For pairs, it is the smoothest surface through the electrodes that gives the good channels.
    """

    description = "MNE's spherical spline."
    method = "spherical spline interpolation (Perrin et al., 1989)"
    reach = SHORT_REACH

    def fit(self, spatial: SpatialFit) -> Self:
        sensors, size = spatial.sensors, len(spatial.sensors.positions)
        self.bands_ = Bands(sensors.sfreq, max(1, round(SPLINE_HOP_SECONDS * sensors.sfreq)))
        self.trusted_, self.offsets_ = np.ones(size, bool), np.zeros(size)
        derivation = sensors.derivation
        self.covariance_ = derivation.covariance(
            spline_kernel(derivation.positions, sensors.origin)
        )
        self.step_precision_ = derivation.step_precision(self.covariance_)
        self.precision_ = derivation.invert(self.covariance_[None])
        self.weights_, self.residuals_ = np.empty((1, 0, size)), [UNKNOWN_RESIDUAL] * size
        return self

    def among_trusted(self, spatial: SpatialFit) -> tuple[np.ndarray, np.ndarray]:
        precision = spatial.among_.invert(submatrices(self.covariance_[None], spatial.trusted_))
        return precision, self.matrix(spatial)[None]

    def matrix(self, spatial: SpatialFit) -> np.ndarray:
        (weights,), _ = condition(self.precision_, np.flatnonzero(~spatial.trusted_))
        return weights[:, spatial.trusted_]


INTERPOLATORS: dict[str, type[Interpolator]] = {"kriging": Kriging, "spline": Spline}
