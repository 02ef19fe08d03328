"""EDF and BDF, which are read and patched here, and GDF, which MNE reads."""

from nasion.recording.formats.edf.exporting import export
from nasion.recording.formats.edf.reading import BDF, EDF, GDF
