"""Copy an EEGLAB dataset, and change only what a repair did."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nasion.recording.formats.eeglab.mat5 import Fields, Matrix
from nasion.recording.formats.patching.matrix import copy_samples, put_cells
from nasion.recording.formats.patching.patch import Original, Patch, Remarks
from nasion.recording.formats.patching.scales import scale_of

MICROVOLT = 1e-6
_FDT = np.dtype("<f4")
_ICA_PREDATES = (
    "The ICA in the .set predates the repair, so its weights describe the channels as they were. "
    "Run it again."
)


@dataclass(eq=False, kw_only=True)
class OriginalEeglab(Original):
    path: Path
    data: Path | None  # the .fdt
    is_hdf5: bool
    is_epoched: bool
    has_ica: bool

    def remarks(self, patch: Patch) -> Remarks:
        return Remarks([_ICA_PREDATES] if self.has_ica and patch.note else [], [])

    def write(self, patch: Patch, path: Path) -> None:
        data_name = path.with_suffix(".fdt").name if self.data else None
        if self.data:
            scales = [scale_of(_FDT, MICROVOLT)] * len(patch.names)
            copy_samples(self.data, path.with_suffix(".fdt"), patch, _FDT, scales, scales)
        if self.is_hdf5:
            self._write_hdf5(patch, path, data_name)
        else:
            self._write_mat5(patch, path, data_name)

    def _write_mat5(self, patch: Patch, path: Path, data_name: str | None) -> None:
        fields, changed = Fields.read(self.path), {}
        if data_name:
            named = (name for name in ("data", "datfile") if fields.get(name))
            changed = dict.fromkeys(named, Matrix.of(data_name, fields.order))
        elif data := fields.get("data"):
            changed["data"] = data.with_numbers(_patched(data.numbers(), patch))
        # An event in an epoch would change its condition.
        if patch.added and not self.is_epoched:
            changed |= _with_events(fields, patch)
        fields.write(changed | noted(fields, patch.note), path)

    def _write_hdf5(self, patch: Patch, path: Path, data_name: str | None) -> None:
        import h5py

        with h5py.File(shutil.copyfile(self.path, path), "r+") as file:
            eeg = file
            while "EEG" in eeg:
                eeg = eeg["EEG"]
            if data_name:
                for name in {"data", "datfile"} & set(eeg):
                    _put_text(eeg, name, data_name)
            else:
                eeg["data"][...] = _patched(eeg["data"][()], patch)
            if patch.note:
                _put_text(eeg, "history", f"{_get_text(eeg, 'history')}\n% {patch.note}\n")


def noted(fields: Fields, note: str) -> dict[str, Matrix]:
    """The history, which is a script, with the note as a comment."""
    history = fields.get("history")
    if not note or (history and not history.is_text and 0 not in history.shape):
        return {}
    return {"history": Matrix.of(f"{history.text() if history else ''}\n% {note}\n", fields.order)}


def _patched(samples: np.ndarray, patch: Patch) -> np.ndarray:
    """In MATLAB's order the channels run fastest, then the samples, then the epochs."""
    scales = [scale_of(samples.dtype, MICROVOLT)] * len(patch.names)
    put_cells(samples.reshape(-1, len(patch.names)).T, 0, patch, scales, scales)
    return samples


def _with_events(fields: Fields, patch: Patch) -> dict[str, Matrix]:
    """Ours come after the file's own, with every other field empty."""
    events, order = fields.get("event"), fields.order
    names, values = ["type", "latency", "duration"], []
    if events and events.values:
        names, values = events.fields, events.values
        # Beside one type that is text, EEGLAB would turn all numeric ones into text.
        kinds = values[names.index("type") :: len(names)]
        if not all(Matrix.parse(kind, order).is_text for kind in kinds):
            return {}
    for start, stop, description in sorted({mark[:3] for mark in patch.added}):
        own: dict[str, Any] = {"type": description, "latency": start + 1, "duration": stop - start}
        values += [Matrix.of(own.get(name), order).element() for name in names]
    return {"event": Matrix.of_rows(names, values, (1, len(values) // len(names)), order)}


def _get_text(group: Any, name: str) -> str:
    if name not in group or group[name].attrs.get("MATLAB_empty"):
        return ""
    rows = np.atleast_2d(group[name][()].T).astype("<u2")
    return "\n".join(row.tobytes().decode("utf-16-le", "replace") for row in rows)


def _put_text(group: Any, name: str, text: str) -> None:
    import h5py

    if name in group:
        del group[name]
    elif "MATLAB_fields" in group.attrs:  # a struct lists its fields, each as an array of bytes
        listed = [*group.attrs["MATLAB_fields"], np.frombuffer(name.encode(), "S1")]
        group.attrs["MATLAB_fields"] = np.fromiter(listed, object).view(h5py.vlen_dtype("S1"))
    stored = group.create_dataset(
        name, data=np.frombuffer(text.encode("utf-16-le"), "<u2")[:, None]
    )
    stored.attrs["MATLAB_class"], stored.attrs["MATLAB_int_decode"] = np.bytes_("char"), np.int32(2)
