"""Recordings as labs have them: reading, names and positions, marks, and writing."""

from nasion.recording.changes import Changes, Repaired, apply_changes
from nasion.recording.files import main_file, recording_files
from nasion.recording.items import Item, find_items
from nasion.recording.opening import Recording, open_recording
from nasion.recording.writing import FORMATS, check_target, save

__all__ = [
    "FORMATS",
    "Changes",
    "Item",
    "Recording",
    "Repaired",
    "apply_changes",
    "check_target",
    "find_items",
    "main_file",
    "open_recording",
    "recording_files",
    "save",
]
