"""The spline, kriging and its calibration, gaps, fills, expected errors and the self-check.

A job makes one `SpatialFit` of a recording's sample, fits a `Repairer` from it, and gives that
each segment. The self-check repairs further segments, in which good samples are hidden.
"""

from nasion.repair.band_marks import BandMarks
from nasion.repair.base import Interpolator
from nasion.repair.blend import Blend
from nasion.repair.calibration import (
    MIN_KNOWN_CHANNELS,
    CalibrationFit,
    describe_calibration,
    learn_calibration,
)
from nasion.repair.calibration_file import is_calibration, read_calibration, write_calibration
from nasion.repair.covariance import MAX_POWER_RATIO
from nasion.repair.expected_error import ErrorSums, add_expected_errors
from nasion.repair.field import fit_field
from nasion.repair.fills import Written
from nasion.repair.interpolators import INTERPOLATORS
from nasion.repair.joint import JointMarks, Tie, tie_bridges, tie_reference
from nasion.repair.scaling import band_scaling, scaling_matrices
from nasion.repair.segment import RepairedSegment, Repairer
from nasion.repair.self_check import CHECK_BAND_HZ, CHECK_WINDOWS, Trial, plan_trials, score_trials
from nasion.repair.spatial_fit import SpatialFit
