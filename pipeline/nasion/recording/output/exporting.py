"""Convert to EDF, BDF, BrainVision or EEGLAB. Their writers load and requantise."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats import brainvision, edf, eeglab, fif
from nasion.recording.formats.patching import Unit
from nasion.recording.names import listing
from nasion.recording.timeline import Inst
from nasion.recording.units import volts_in

_EDF = (".edf", ".bdf")
_EDF_LABEL_CHARACTERS = 16
_EDF_YEARS = range(1985, 2085)
_UNITS = {
    FIFF.FIFF_UNIT_T: "T",
    FIFF.FIFF_UNIT_T_M: "T/m",
    FIFF.FIFF_UNIT_CEL: "°C",
    FIFF.FIFF_UNIT_S: "S",
    FIFF.FIFF_UNIT_M: "m",
}


def check(inst: Inst, ending: str) -> None:
    """Refuse a recording that the format cannot hold."""
    if isinstance(inst, mne.BaseEpochs) and ending != ".set":
        raise InputError(f"{ending} files cannot hold epochs. Write .fif or .set.")
    unfit = [name for name in inst.ch_names if not name.isprintable()]
    if ending in _EDF:
        unfit += [
            name
            for name in inst.ch_names
            if len(name) > _EDF_LABEL_CHARACTERS or not name.isascii()
        ]
        if len(mne.pick_types(inst.info, meg=True, exclude=())):
            raise InputError(
                f"{ending[1:].upper()} cannot hold values as small as MEG's. Write .fif or .vhdr."
            )
    if unfit:
        raise InputError(f"{ending} files cannot hold the names {listing(unfit)}. Write .fif.")


def holds_date(ending: str, date: datetime) -> bool:
    return ending not in _EDF or date.year in _EDF_YEARS


def edf_padding(inst: Inst) -> int:
    """Samples that fill the last record. MNE pads it only at whole rates."""
    return int(-inst.n_times % max(int(inst.info["sfreq"]), 1))


def units_of(inst: Inst, known: Mapping[str, Unit] | None) -> dict[str, Unit]:
    """Of each channel that holds no voltage. MNE calls volts all that it does not know."""
    stated, units = mne_private.stated_units(inst), {}
    for channel, kind in zip(inst.info["chs"], inst.get_channel_types(), strict=True):
        name = channel["ch_name"]
        if known and name in known:
            units[name] = known[name]
        elif kind == "stim" or channel["unit"] != FIFF.FIFF_UNIT_V:
            units[name] = Unit(_UNITS.get(channel["unit"], ""))
        elif known is None and not volts_in(text := stated.get(name, "V")):
            units[name] = Unit(text.removeprefix("n/a"))
    return units


def export(inst: Inst, path: Path, units: Mapping[str, Unit] | None = None, note: str = "") -> None:
    """Write `inst` in the format of the path's ending. `units` are those of the input's file."""
    units = units_of(inst, units)
    if isinstance(inst, mne.BaseEpochs):
        own = inst.copy()
    else:
        own = plain(inst, edf_padding(inst) if path.suffix in _EDF else 0)
    for name, unit in units.items():
        mne_private.loaded_samples(own)[..., own.ch_names.index(name), :] /= unit.gain
    if date := own.info["meas_date"] or fif.dropped_date(own.info):
        own.set_meas_date(date if holds_date(path.suffix, date) else None)
    texts = {name: unit.text for name, unit in units.items()}
    if path.suffix in _EDF:
        edf.export(own, path, texts)
    else:
        (brainvision if path.suffix == ".vhdr" else eeglab).export(own, path, texts, note)


def plain(inst: mne.io.BaseRaw, padding: int = 0) -> mne.io.RawArray:
    """A loaded copy that starts at zero, with its annotations on samples and on one line each."""
    sfreq, old = inst.info["sfreq"], inst.annotations
    data = inst.get_data()
    raw = mne.io.RawArray(
        np.pad(data, [(0, 0), (0, padding)], "edge") if padding else data, inst.info
    )
    starts = np.round((old.onset - inst.first_time) * sfreq).clip(0, inst.n_times - 1)
    lengths = np.round(np.nan_to_num(old.duration) * sfreq).clip(0, inst.n_times - starts)
    words = ["".join(c if c.isprintable() else " " for c in text) for text in old.description]
    raw.annotations.append(starts / sfreq, lengths / sfreq, words, old.ch_names, extras=old.extras)
    if padding:
        raw.annotations.append(inst.n_times / sfreq, padding / sfreq, "BAD_ACQ_SKIP")
    return raw
