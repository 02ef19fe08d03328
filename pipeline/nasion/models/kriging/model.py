"""Kriging as a model that a job can name."""

from nasion.models.base import Filler, Model, Scalp
from nasion.options import Options


class KrigingModel(Model):
    description = "Fitted to each recording. Needs no weights."
    method = (
        "kriging, that is Gaussian-process regression over the scalp (Rasmussen and Williams, "
        "2006), with covariances fitted band by band to the recording's unmarked data"
    )
    predicts_own_error = True

    def fit(self, scalp: Scalp, options: Options) -> Filler:
        return scalp.kriging
