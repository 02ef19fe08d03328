"""Curry: the samples in a .cdt (from version 8) or a .dat, and text files that describe them."""

import re
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.io.curry.curry import RawCurry

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import (
    averaged,
    beside,
    respelled,
    truncated,
    with_companions,
)
from nasion.recording.names import listing
from nasion.recording.text import read_text
from nasion.recording.timeline import Inst, mark_joins
from nasion.recording.units import volts_in

_ENDINGS = {
    ".cdt": (".cdt.dpa", ".cdt.dpo", ".cdt.cef", ".cdt.ceo", ".cdt.hpi"),
    ".dat": (".dap", ".rs3", ".cef", ".ceo"),
}
_COMPRESSED_GUID = "{2912E8D8-F5C8-4E25-A8E7-A1385967DA09}"  # as curryreader knows such a file
# A row of EPOCH_INFORMATION.
_EPOCH = np.dtype(
    [(name, int) for name in ("averaged", "total", "type", "accept", "correct", "key", "latency")]
)
# Curry's x points to the left and y to the back; MNE's to the right and to the nose.
_HALF_TURN = np.array([-1, -1, 1])


def files(path: Path) -> list[Path]:
    """The second is the one with the parameters."""
    if path.suffix.lower() == ".dat":
        needed = [".dap", ".rs3"]
    else:
        needed = [".cdt.dpo" if beside(path, [".cdt.dpo"]) else ".cdt.dpa"]
    optional = [ending for ending in _ENDINGS[path.suffix.lower()] if ending not in needed]
    return with_companions(path, needed=needed, optional=optional)


def read(source: SourceFile) -> Inst:
    path, parameters, *_ = files(source.path)
    header = read_text(parameters)
    fields = dict(re.findall(r"^\s*(\w+)\s*=\s*(\S+)", header, re.M))
    epochs = np.array(_listed(header, "EPOCH_INFORMATION"), int).view(_EPOCH)
    if (epochs["averaged"] > 1).any():
        raise averaged(path.name)
    if fields.get("DataGuid") == _COMPRESSED_GUID:
        raise InputError(
            f"{path.name} is in Curry's compressed format, which only Curry reads. Save it from "
            "Curry in the Raw Float format."
        )
    if fields.get("DataSampOrder") == "CHAN" or fields.get("DataFormat") == "ASCII":
        raise InputError(
            f"{path.name} is stored as text or channel by channel, which MNE misreads. Save it "
            "from Curry in the Raw Float format."
        )
    length, n_trials = int(fields["NumSamples"]), int(fields["NumTrials"])
    if 4 * length * n_trials * int(fields["NumChannels"]) > path.stat().st_size:
        raise truncated(path)

    # MNE's read_raw_curry would want pandas for epochs.
    suffix = path.suffix.lower()
    raw = RawCurry(respelled(source, suffix, _ENDINGS[suffix], as_utf8=True))
    for channel, unit in enumerate(mne_private.stated_units(raw).values()):
        if unit != "µV" and (volts := volts_in(unit)):  # MNE scales no other voltage
            mne_private.rescale(raw, np.array([channel]), volts)
    _turn_to_head_frame(raw.info)
    if not len(epochs):
        mark_joins(raw, length * np.arange(1, n_trials))
        return raw
    if rejected := np.flatnonzero(epochs["accept"] == 0).tolist():
        source.notes.append(f"Curry rejected the epochs {listing(map(str, rejected))}: they stay.")
    tmin = float(fields.get("TriggerOffsetUsec", 0)) / 1e6
    return _as_epochs(raw, epochs["type"], _listed(header, "EPOCH_LABELS"), tmin)


def _listed(header: str, section: str) -> list[str]:
    found = re.search(rf"^{section} START_LIST[^\n]*(.*?){section} END_LIST", header, re.M | re.S)
    return found[1].split() if found else []


def _turn_to_head_frame(info: mne.Info) -> None:
    """MNE calls Curry's own frame the head frame."""
    eeg = [channel for channel in info["chs"] if channel["kind"] == FIFF.FIFFV_EEG_CH]
    points = info["dig"] or []
    if info["dev_head_t"] is not None:  # with MEG, it has moved the digitised points alone
        electrodes = [point for point in points if point["kind"] == FIFF.FIFFV_POINT_EEG]
        for channel, point in zip(eeg, electrodes, strict=True):
            channel["loc"][:3] = point["r"]
        return
    for channel in eeg:
        channel["loc"][:3] *= _HALF_TURN
    # Landmarks that the file lacks are made up by MNE, with the nose in front already.
    landmarks = [point for point in points if point["kind"] == FIFF.FIFFV_POINT_CARDINAL]
    made_up = any(x["ident"] == FIFF.FIFFV_POINT_NASION and x["r"][1] > 0 for x in landmarks)
    for point in points:
        if not (made_up and point["kind"] == FIFF.FIFFV_POINT_CARDINAL):
            point["r"] = point["r"] * _HALF_TURN


def _as_epochs(raw: RawCurry, codes: np.ndarray, labels: list[str], tmin: float) -> mne.EpochsArray:
    """`raw` holds the epochs end to end. Their labels name the codes, if each has just one."""
    data = raw.get_data().reshape(len(raw.ch_names), len(codes), -1).swapaxes(0, 1)
    onsets = data.shape[2] * np.arange(len(codes)) - round(tmin * raw.info["sfreq"])
    events = np.column_stack([onsets, np.zeros_like(codes), codes])
    pairs = set(zip(labels, codes.tolist(), strict=True))
    named = dict(sorted(pairs)) if len(pairs) == len(set(labels)) == len(set(codes)) else None
    epochs = mne.EpochsArray(data, raw.info, events, tmin, named, proj=False)
    return epochs.set_annotations(raw.annotations) if len(raw.annotations) else epochs


CURRY = Format(
    name="curry",
    label="Curry",
    suffixes=tuple(_ENDINGS),
    companions=(*_ENDINGS[".cdt"], *_ENDINGS[".dat"]),
    recognises=lambda path: path.suffix.lower() == ".cdt" or bool(beside(path, [".dap", ".rs3"])),
    files=files,
    read=read,
    needs="curryreader",
)
