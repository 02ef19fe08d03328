"""A new BrainVision recording from one in another format."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import mne
import numpy as np

from nasion.recording import mne_private
from nasion.recording.formats.brainvision.markers import Marker, with_markers

# Types of marker that Recorder and Analyzer write. MNE reads a marker as "type/description".
_TYPES = ("Stimulus", "Response", "Comment", "New Segment", "SyncStatus", "Bad Interval", "Time 0")
_MICROVOLTS = 0.1  # that a stored 1 stands for, as in MNE's export


def export(raw: mne.io.RawArray, path: Path, units: Mapping[str, str], note: str) -> None:
    """The channels in `units` are stored as they are, and the others in µV."""
    import pybv

    texts = [units.get(name, "µV").replace(",", r"\1") or "n/a" for name in raw.ch_names]
    pybv.write_brainvision(
        data=mne_private.loaded_samples(raw),
        sfreq=raw.info["sfreq"],
        ch_names=raw.ch_names,
        fname_base=path.stem,
        folder_out=path.parent,
        resolution=np.array([1.0 if name in units else _MICROVOLTS for name in raw.ch_names]),
        unit=texts,
        meas_date=raw.info["meas_date"],
    )
    markers = path.with_suffix(".vmrk")
    markers.write_text(with_markers(markers.read_text("utf-8"), _markers(raw), note), "utf-8")


def _markers(raw: mne.io.RawArray) -> Iterator[Marker]:
    notes, sfreq = raw.annotations, raw.info["sfreq"]
    # Only what came from BrainVision has types: elsewhere, "left/target" is one description.
    typed = any(text.startswith(f"{kind}/") for text in set(notes.description) for kind in _TYPES)
    numbers = {name: number for number, name in enumerate(raw.ch_names, 1)}
    columns = notes.onset, notes.duration, notes.description, notes.ch_names
    for k, (onset, duration, text, channels) in enumerate(zip(*columns, strict=True)):
        kind, description = text.split("/", 1) if typed and "/" in text else ("Comment", text)
        if kind == "New Segment" and not k and raw.info["meas_date"] is None:
            yield Marker(kind, "", 0, 1, 0)  # readers take the first for the recording's start
        for channel in [numbers[name] for name in channels] or [0]:
            yield Marker(kind, description, round(onset * sfreq), round(duration * sfreq), channel)
