"""A new EEGLAB dataset from a recording in another format."""

from collections.abc import Mapping
from pathlib import Path

import mne
import numpy as np

from nasion.recording import mne_private
from nasion.recording.formats.eeglab.mat5 import Fields
from nasion.recording.formats.eeglab.patching import MICROVOLT, noted
from nasion.recording.timeline import Inst


def export(inst: Inst, path: Path, units: Mapping[str, str], note: str) -> None:
    """Changes `inst`. The channels in `units` are stored as they are, and the others in µV.

    MNE's own export drops some trigger channels, and makes conditions of annotations.
    """
    import eeglabio.epochs
    import eeglabio.raw

    data, names = mne_private.loaded_samples(inst), inst.ch_names
    data[..., [names.index(name) for name in units], :] *= MICROVOLT  # which eeglabio undoes
    right, nose, up = np.array([channel["loc"][:3] for channel in inst.info["chs"]]).T
    places = np.column_stack([nose, -right, up])
    common = {
        "sfreq": inst.info["sfreq"],
        "ch_names": names,
        "ch_locs": places if places.any() else None,
    }
    if isinstance(inst, mne.BaseEpochs):
        trials = {key: getattr(inst, key) for key in ("events", "event_id", "tmin", "tmax")}
        eeglabio.epochs.export_set(path, data, **common, **trials)
    else:
        notes = inst.annotations
        events = [notes.description.tolist(), notes.onset, notes.duration] if len(notes) else None
        kinds = [
            "MISC" if name in units and kind == "eeg" else kind.upper()
            for name, kind in zip(names, inst.get_channel_types(), strict=True)
        ]
        eeglabio.raw.export_set(path, data, **common, annotations=events, ch_types=kinds)
    if note:
        fields = Fields.read(path)
        fields.write(noted(fields, note), path)
