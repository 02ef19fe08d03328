"""What looks broken, and why."""

from nasion.detection.criteria import CRITERIA
from nasion.detection.faults import examine, survey
from nasion.detection.suspects import BURSTS, Findings, Suspect

__all__ = ["BURSTS", "CRITERIA", "Findings", "Suspect", "examine", "survey"]
