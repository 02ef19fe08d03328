"""Recordings as labs have them: reading, names and positions, marks, and writing."""

from nasion.recording import marks_table, provenance
from nasion.recording.formats.fif import with_true_names, write_to_send
from nasion.recording.formats.format import Format
from nasion.recording.formats.links import outside
from nasion.recording.formats.table import INPUT_FORMATS, format_of
from nasion.recording.marks import JOINT_KINDS, STRETCH_KINDS, Fault
from nasion.recording.names import Index, listing
from nasion.recording.opening import Recording, open_recording
from nasion.recording.output.changes import Changes, Repaired, apply_changes
from nasion.recording.output.repaired import (
    Downloaded,
    Writable,
    check_output,
    output_for,
    with_remarks,
)
from nasion.recording.output.sidecars import CHANNELS, REPAIRS, channels_table
from nasion.recording.output.writing import (
    FORMATS,
    OUTPUT_ENDINGS,
    SAME,
    check_target,
    extension,
    files_of,
    inputs_of,
    option_files,
)
from nasion.recording.pairs import Wiring
from nasion.recording.samples import RebuiltSamples, Samples
from nasion.recording.simulation import simulate
from nasion.recording.sources import (
    is_cheap_to_reread,
    main_file,
    read_source,
    reading,
    recording_files,
    vet_upload,
)
from nasion.recording.streams import describe_stream
from nasion.recording.timeline import Inst
from nasion.recording.units import MICROVOLT, volts_in
