"""EEGLAB: a MATLAB file, with its samples inside or beside it."""

from nasion.recording.formats.eeglab.exporting import export
from nasion.recording.formats.eeglab.reading import EEGLAB, require_loadable
