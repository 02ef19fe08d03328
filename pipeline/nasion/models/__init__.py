"""The `Model` protocol and its registry: the spline, kriging and ZUNA's adapter."""

from nasion.dsp.gaussian import apart, centre, condition, diagonal, invert, left_out
from nasion.models.base import Correction, FilledSegment, Filler, Model, Scalp, Tokenised
from nasion.models.filling import fill, margin
from nasion.models.fills.draw import Draw
from nasion.models.fills.noise import fingerprint
from nasion.models.kriging import relations
from nasion.models.kriging.calibration import (
    Blend,
    Cap,
    is_calibration,
    learn_cap,
    read_cap,
    write_cap,
)
from nasion.models.kriging.field import Field, kernels
from nasion.models.kriging.fit import Kriging
from nasion.models.kriging.outlook import RANGES, Sums, expect
from nasion.models.registry import BASELINES, BEST, BUILT_IN, Candidates, Catalog
from nasion.models.zuna.model import ZunaModel
from nasion.models.zuna.tokens import View
from nasion.models.zuna.windows import Window, length_at_256, place_windows
