"""FieldTrip's raw structure in a MATLAB file.

MNE's reader must be told the variable's name and the channels' types, and takes microvolts for
volts, so the structure is read here.
"""

from pathlib import Path
from typing import Any

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording.formats import matlab
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.scaling import scale_loaded
from nasion.recording.names import channel_types, is_electrode, lost_types
from nasion.recording.timeline import Inst
from nasion.recording.units import volts_in

_FIELDS = ("trial", "time", "label")
_AVERAGE_FIELDS = ("avg", "time", "label")  # of ft_timelockanalysis
_METRES = {"cm": 0.01, "mm": 0.001}
_NOSE_FIRST = ("als", "ctf", "4d", "bti", "eeglab")  # frames with x to the nose and y to the left


def holds_average(path: Path) -> bool:
    return matlab.holds_struct(path, _AVERAGE_FIELDS)


def read(source: SourceFile) -> Inst:
    from pymatreader import read_mat

    path = source.path
    matlab.require_loadable(path)
    found = {
        name: value
        for name, value in read_mat(path, ignore_fields=["previous"]).items()
        if isinstance(value, dict) and set(_FIELDS) <= set(value)
    }
    if len(found) != 1:
        raise InputError(f"{path.name} holds {len(found)} FieldTrip structures. Save just one.")
    (structure,) = found.values()
    trials, times = (_listed(structure[field]) for field in ("trial", "time"))
    if len({(len(one), one[0]) for one in times}) > 1:
        raise InputError(
            f"The trials of {path.name} differ in their times. Cut them alike with "
            "ft_redefinetrial, or repair the continuous recording."
        )
    names = [str(name) for name in _listed(structure["label"])]
    data = np.array(trials, float).reshape(-1, len(names), len(times[0]))
    stated, units = (_of_channels(structure, field, names) for field in ("chantype", "chanunit"))
    sensors = _listed((structure.get("grad") or {}).get("label", []))
    stated = ["meg" if name in sensors else kind for name, kind in zip(names, stated, strict=True)]
    types = channel_types(names, stated)
    source.notes += lost_types(names, types, stated)
    sfreq = structure.get("fsample") or round(1 / np.diff(times[0]).mean(), 6)
    info = mne.create_info(names, float(sfreq), types)
    info.set_montage(_montage(structure.get("elec"), names), on_missing="ignore")
    if len(data) == 1:
        inst = mne.io.RawArray(data[0], info)
    else:
        events = _events(structure, data, source.notes)
        inst = mne.EpochsArray(data, info, events, float(times[0][0]), proj=False)
    scale_loaded(source, inst, [volts_in(unit) for unit in units])
    return inst


def _listed(cell: Any) -> list[Any]:
    """pymatreader unwraps a cell array of one element."""
    return cell if isinstance(cell, list) else [cell]


def _of_channels(structure: dict[str, Any], field: str, names: list[str]) -> list[str]:
    """A field of the original file's header, which may list other channels than the structure."""
    header = structure.get("hdr") or {}
    labels, values = (_listed(header.get(key, [])) for key in ("label", field))
    by_name = dict(zip(labels, values, strict=False))
    return [str(by_name.get(name, "")) for name in names]


def _montage(elec: dict[str, Any] | None, names: list[str]) -> mne.channels.DigMontage | None:
    """Where the frame is not stated, the template is the safer guess for standard names."""
    standard = 2 * sum(map(is_electrode, names)) > len(names)
    if not elec or "chanpos" not in elec or (standard and "coordsys" not in elec):
        return None
    points = np.array(elec["chanpos"], float) * _METRES.get(str(elec.get("unit")), 1)
    if str(elec.get("coordsys")).casefold() in _NOSE_FIRST:
        points = points[:, [1, 0, 2]] * [-1, 1, 1]
    placed = dict(zip(elec["label"], points, strict=True))
    return mne.channels.make_dig_montage(placed, coord_frame="head")


def _events(structure: dict[str, Any], data: np.ndarray, notes: list[str]) -> np.ndarray:
    """The trials end to end. The first column of `trialinfo` is their code, if it can be one."""
    count, _, length = data.shape
    table = np.reshape(structure.get("trialinfo", np.ones(count)), (count, -1))
    has_codes = (table[:, 0] % 1 == 0).all()
    codes = table[:, 0] if has_codes else np.ones(count)
    if table.shape[1] > 1 or not has_codes:
        notes.append("Of trialinfo, only a first column of whole numbers is kept, as event codes.")
    return np.column_stack([np.arange(count) * length, np.zeros(count), codes]).astype(int)


FIELDTRIP = Format(
    name="fieldtrip",
    label="FieldTrip",
    suffixes=(".mat",),
    recognises=lambda path: matlab.holds_struct(path, _FIELDS),
    read=read,
    unpacked_sizes=matlab.unpacked_sizes,
    takes=("unit",),
)
