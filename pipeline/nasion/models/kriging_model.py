"""Kriging as a model that a job can name."""

from nasion.models.base import Filler, Model, Scalp
from nasion.options import Options
from nasion.repair.fills import Draw
from nasion.repair.matrix import Matrix


class KrigingModel(Model):
    description = "Fitted to each recording. Needs no weights."
    method = (
        "kriging, that is Gaussian-process regression over the scalp (Rasmussen and Williams, "
        "2006), with covariances fitted band by band to the recording's unmarked data"
    )
    fills = ("mean", "draw", "matrix")
    predicts_own_error = True

    def fit(self, scalp: Scalp, options: Options) -> Filler:
        kriging = scalp.kriging
        if getattr(options, "fill", None) == "matrix":
            return Matrix(kriging, kriging.trusted, kriging.matrix)
        return kriging

    def draw(self, scalp: Scalp, seed: int) -> Draw:
        kriging = scalp.kriging
        return Draw(kriging, kriging.precision, kriging.spread, (seed, scalp.fingerprint))
