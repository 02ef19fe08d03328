"""Repairs from neighbouring electrodes. Arrays are [channels, samples] in volts; marks are NaN."""

from nasion.spatial.faults import Suspect, survey
from nasion.spatial.filling import Filled, fill, margin
from nasion.spatial.kriging import Expected, Kriging
from nasion.spatial.model import Sensors
from nasion.spatial.spline import Spline

__all__ = [
    "Expected",
    "Filled",
    "Kriging",
    "Sensors",
    "Spline",
    "Suspect",
    "fill",
    "margin",
    "survey",
]
