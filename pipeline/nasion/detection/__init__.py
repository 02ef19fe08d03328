"""What looks broken, and why."""

from nasion.detection.faults import Suspect, survey
