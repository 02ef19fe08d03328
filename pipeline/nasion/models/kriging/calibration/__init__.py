"""What a calibration learns of one cap on one head, how far that still holds, and its file."""

from nasion.models.kriging.calibration.blend import Blend, inform
from nasion.models.kriging.calibration.cap import Cap, learn_cap
from nasion.models.kriging.calibration.file import is_calibration, read_cap, write_cap
