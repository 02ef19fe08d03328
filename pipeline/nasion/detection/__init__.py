"""What looks broken, and why."""

from nasion.detection.faults import examine, survey
from nasion.detection.suspects import BURSTS, Findings, Suspect

__all__ = ["BURSTS", "Findings", "Suspect", "examine", "survey"]
