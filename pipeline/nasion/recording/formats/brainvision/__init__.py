"""BrainVision: a header, its samples and its markers."""

from nasion.recording.formats.brainvision.exporting import export
from nasion.recording.formats.brainvision.reading import BRAINVISION
