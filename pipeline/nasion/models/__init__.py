"""The `Model` protocol and its registry: the spline, kriging and ZUNA's adapter."""

from nasion.dsp.gaussian import apart, centre, condition, diagonal, invert, left_out
from nasion.models.base import Correction, FilledSegment, Filler, Model, Scalp, Tokenised
from nasion.models.registry import BASELINES, BEST, BUILT_IN, Candidates, Catalog
from nasion.models.zuna.model import ZunaModel
from nasion.models.zuna.tokens import View
from nasion.models.zuna.windows import Window, length_at_256, place_windows
from nasion.repair import covariance as relations
from nasion.repair.blend import Blend
from nasion.repair.calibration import Cap, learn_cap
from nasion.repair.calibration_file import is_calibration, read_cap, write_cap
from nasion.repair.expected_error import RANGES, Sums, expect
from nasion.repair.field import Field, kernels
from nasion.repair.fills import Draw
from nasion.repair.noise import fingerprint
from nasion.repair.segment import fill, margin
from nasion.repair.spatial_fit import Kriging
