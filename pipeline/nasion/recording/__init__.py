"""Recordings as labs have them: reading, names and positions, marks, and writing."""

from nasion.recording.formats.links import require_inside
from nasion.recording.lazy import Cells
from nasion.recording.opening import Recording, open_recording
from nasion.recording.output.changes import Changes, Repaired, apply_changes
from nasion.recording.output.writing import FORMATS, check_target, save
from nasion.recording.simulation import simulate
from nasion.recording.sources.files import main_file, reading, recording_files
from nasion.recording.study.items import Item, find_items
