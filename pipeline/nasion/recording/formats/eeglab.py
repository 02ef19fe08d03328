"""EEGLAB: a MATLAB file (.set) that holds its samples, or names a file of them (.fdt).

MNE reads it. To patch it, `matlab` edits the file and leaves its other fields alone.
"""

import heapq
import math
import shutil
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import mne
import numpy as np

from nasion.recording import mne_private
from nasion.recording.formats import matlab
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import averaged, follow, truncated
from nasion.recording.formats.matlab import MatArray, MatElement, MatFile
from nasion.recording.formats.patching import (
    FilePatcher,
    Patch,
    Remarks,
    SampleMatrix,
    Scale,
    Unit,
    put_rebuilt,
)
from nasion.recording.names import listing
from nasion.recording.timeline import Inst, SampleAnnotation, mark_joins_at
from nasion.recording.units import MICROVOLT

_FDT = np.dtype("<f4")
# Types of channel that labs write and that MNE would take for EEG, with MNE's names for them.
_TYPES = {
    **dict.fromkeys(("trig", "trigger", "status", "sti"), "stim"),
    **dict.fromkeys(("heog", "veog"), "eog"),
    **dict.fromkeys(("other", "aux", "temp", "ppg", "eye", "fid"), "misc"),
    "ekg": "ecg",
}
_NUMERIC_BOUNDARY = ("-99", "-99.0")  # the type of a cut, where the types of events are numbers
_LONGEST_AVERAGE_SECONDS = 30
_ICA_PREDATES = (
    "The ICA in the .set predates the repair, so its weights describe the channels as they were. "
    "Run it again."
)


# Reading


def links(path: Path) -> list[str]:
    matlab.require_loadable(path)
    data = mne_private.eeglab_fields(path).data
    return [data] if isinstance(data, str) else []


def read(source: SourceFile) -> Inst:
    eeg, (path, *beside) = _inspect(source.path)
    if eeg.trials > 1:
        inst = mne.read_epochs_eeglab(path)
    # EEGLAB has no flag for an average. It is a single short trial that begins before its event.
    elif np.any(np.less(eeg.get("xmin", 0), 0)) and eeg.pnts < _LONGEST_AVERAGE_SECONDS * eeg.srate:
        raise averaged(path.name)
    else:
        inst = mne.io.read_raw_eeglab(path, preload=not beside)
        mark_joins_at(inst, _NUMERIC_BOUNDARY)
    source.notes += _set_stated_types(inst, eeg)
    # MNE takes every channel for microvolts, and so reads the code 5 as 0.000005.
    triggers = mne.pick_types(inst.info, stim=True, exclude=())
    mne_private.read_as_stored(inst, triggers, MICROVOLT)
    kinds = zip(inst.ch_names, inst.get_channel_types(), strict=True)
    source.patcher = EeglabPatcher(
        endings=[".set"],
        provenance=str(eeg.get("history", "")),
        units={name: Unit("", MICROVOLT) for name, kind in kinds if kind == "misc"},
        particulars=_particulars(eeg),
        path=path.absolute(),
        data=beside[0].absolute() if beside else None,
        is_epoched=eeg.trials > 1,
        has_ica=_holds(eeg, "icaweights"),
    )
    return inst


def _inspect(path: Path) -> tuple[Any, list[Path]]:
    """The EEG structure and the dataset's files, if they hold all the samples that it claims."""
    matlab.require_loadable(path)
    eeg = mne_private.eeglab_fields(path)
    claimed = eeg.nbchan * eeg.pnts * eeg.trials
    if not isinstance(eeg.data, str):
        if not 0 < claimed <= np.size(eeg.data):
            raise truncated(path)
        return eeg, [path]
    data = follow(path, eeg.data, or_suffix=".fdt")
    if not 0 < _FDT.itemsize * claimed <= data.stat().st_size:
        raise truncated(data)
    return eeg, [path, data]


def _set_stated_types(inst: Inst, eeg: Any) -> list[str]:
    """Set the types that MNE does not know. Returns a note on those that stay unknown."""
    places = eeg.get("chanlocs")  # a list of channels, or a list for each of their fields
    if isinstance(places, dict):
        stated = places.get("type", ())
    else:
        stated = [place.get("type") for place in places if isinstance(place, dict)]
    channels = zip(inst.ch_names, inst.get_channel_types(), stated, strict=False)
    types = {
        name: text.strip().casefold()
        for name, kind, text in channels
        if kind == "eeg" and isinstance(text, str) and text.strip().casefold() not in ("", "eeg")
    }
    known = {name: _TYPES[text] for name, text in types.items() if text in _TYPES}
    inst.set_channel_types(known, on_unit_change="ignore")
    unknown = listing(f"{name} ({text})" for name, text in types.items() if name not in known)
    return [f"Channels of types that nasion does not know count as EEG: {unknown}."] * bool(unknown)


def _holds(eeg: Any, name: str) -> bool:
    value = eeg.get(name)
    return value is not None and (len(value) if isinstance(value, Sized) else 1) > 0


def _particulars(eeg: Any) -> list[str]:
    events = eeg.event if isinstance(eeg.get("event"), dict) else {}
    further = [name for name in events if name not in ("type", "latency", "duration", "epoch")]
    held = {
        "the ICA": _holds(eeg, "icaweights"),
        f"the events' fields {listing(further)}": further,
        "the dipoles": _holds(eeg, "dipfit"),
        "the history": _holds(eeg, "history"),
    }
    return [what for what, there in held.items() if there]


# Patching


@dataclass(eq=False, kw_only=True)
class EeglabPatcher(FilePatcher):
    """Copies a dataset, and changes only its samples, its events and its history."""

    holds_note: ClassVar[bool] = True

    path: Path
    data: Path | None  # the .fdt
    is_epoched: bool
    has_ica: bool

    def write(self, patch: Patch, path: Path) -> None:
        data_name = path.with_suffix(".fdt").name if self.data else None
        if self.data:
            scales = [Scale.of(_FDT, MICROVOLT)] * len(patch.names)
            SampleMatrix(self.data, _FDT).copy(path.with_suffix(".fdt"), patch, scales, scales)
        if matlab.is_hdf5(self.path):
            self._write_hdf5(patch, path, data_name)
        else:
            self._write_mat5(patch, path, data_name)

    @property
    def holds_annotations(self) -> bool:
        one = Patch([], 0, added=[SampleAnnotation(0, 1, "", ())])
        in_room = not (self.is_epoched or matlab.is_hdf5(self.path))
        return in_room and bool(_with_events(MatFile.read(self.path), one))

    def remarks(self, patch: Patch) -> Remarks:
        return Remarks([_ICA_PREDATES] if self.has_ica and patch.note else [], [])

    def _write_mat5(self, patch: Patch, path: Path, data_name: str | None) -> None:
        file, changed = MatFile.read(self.path), {}
        if data_name:
            named = (name for name in ("data", "datfile") if file.get(name))
            changed = dict.fromkeys(named, MatArray.of(data_name, file.order))
        elif data := file.get("data"):
            changed["data"] = data.with_numbers(_patched(data.numbers(), patch))
        # An event in an epoch would change its condition.
        if patch.added and not self.is_epoched:
            changed |= _with_events(file, patch)
        file.write(changed | _with_note(file, patch.note), path)

    def _write_hdf5(self, patch: Patch, path: Path, data_name: str | None) -> None:
        import h5py

        with h5py.File(shutil.copyfile(self.path, path), "r+") as file:
            eeg = file
            while "EEG" in eeg:
                eeg = eeg["EEG"]
            if data_name:
                for name in {"data", "datfile"} & set(eeg):
                    matlab.put_hdf5_text(eeg, name, data_name)
            elif (samples := _patched(eeg["data"][()], patch)).dtype == eeg["data"].dtype:
                eeg["data"][...] = samples
            else:
                del eeg["data"]
                eeg.create_dataset("data", data=samples).attrs["MATLAB_class"] = np.bytes_("double")
            if patch.note:
                history = matlab.get_hdf5_text(eeg, "history") + _as_comment(patch.note)
                matlab.put_hdf5_text(eeg, "history", history)


def _patched(samples: np.ndarray, patch: Patch) -> np.ndarray:
    """In MATLAB's order the channels run fastest, then the samples, then the epochs."""
    if samples.dtype.kind != "f" and patch.note:  # whole microvolts would round or clip the repair
        samples = samples.astype(f"{samples.dtype.str[0]}f8")
    scales = [Scale.of(samples.dtype, MICROVOLT)] * len(patch.names)
    put_rebuilt(samples.reshape(-1, len(patch.names)).T, 0, patch, scales, scales)
    return samples


def _as_comment(note: str) -> str:
    """For the history, which is a script."""
    return "".join(f"\n% {line}" for line in note.splitlines()) + "\n"


def _with_note(file: MatFile, note: str) -> dict[str, MatArray]:
    history = file.get("history")
    if not note or (history and not history.is_text and 0 not in history.shape):
        return {}
    text = (history.text() if history else "") + _as_comment(note)
    return {"history": MatArray.of(text, file.order)}


def _with_events(file: MatFile, patch: Patch) -> dict[str, MatArray]:
    """The file's own events, with ours among them in time order. Our other fields are empty."""
    events, order = file.get("event"), file.order
    fields, values = ["type", "latency", "duration"], []
    if events and events.values:
        fields, values = events.fields, events.values
    own = [values[k : k + len(fields)] for k in range(0, len(values), len(fields))]
    # Beside one type that is text, EEGLAB would turn all numeric ones into text.
    if not all(MatArray.parse(event[fields.index("type")], order).is_text for event in own):
        return {}
    ours = []
    for start, stop, text in sorted(
        {(one.start, one.stop, one.description) for one in patch.added}
    ):
        given: dict[str, Any] = {"type": text, "latency": start + 1, "duration": stop - start}
        ours.append([MatArray.of(given.get(name), order).element() for name in fields])

    def latency(event: list[MatElement]) -> float:
        numbers = MatArray.parse(event[fields.index("latency")], order).numbers()
        return float(numbers[0]) if len(numbers) else -math.inf

    merged = [value for event in heapq.merge(own, ours, key=latency) for value in event]
    return {"event": MatArray.of_rows(fields, merged, (1, len(own) + len(ours)), order)}


# Exporting a recording that was read from another format


def export(inst: Inst, path: Path, other_units: Mapping[str, str], note: str) -> None:
    """Changes `inst`. The channels in `other_units` are stored as they are, and the rest in µV.

    MNE's own export drops some trigger channels, and makes conditions of annotations.
    """
    import eeglabio.epochs
    import eeglabio.raw

    data, names = mne_private.loaded_samples(inst), inst.ch_names
    data[..., [names.index(name) for name in other_units], :] *= MICROVOLT  # eeglabio undoes it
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
            "MISC" if name in other_units and kind == "eeg" else kind.upper()
            for name, kind in zip(names, inst.get_channel_types(), strict=True)
        ]
        eeglabio.raw.export_set(path, data, **common, annotations=events, ch_types=kinds)
    if note:
        file = MatFile.read(path)
        file.write(_with_note(file, note), path)


EEGLAB = Format(
    name="eeglab",
    label="EEGLAB",
    suffixes=(".set",),
    companions=(".fdt",),
    read=read,
    files=lambda path: _inspect(path)[1],
    links=links,
    unpacked_sizes=matlab.unpacked_sizes,
    is_patched=True,
)
