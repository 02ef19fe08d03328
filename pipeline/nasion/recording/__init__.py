"""Recordings as labs have them: reading, names and positions, marks, and writing."""

from nasion.recording.changes import Changes, Repaired, apply_changes
from nasion.recording.opening import Recording, open_recording
from nasion.recording.writing import FORMATS, check_target, save

__all__ = [
    "FORMATS",
    "Changes",
    "Recording",
    "Repaired",
    "apply_changes",
    "check_target",
    "open_recording",
    "save",
]
