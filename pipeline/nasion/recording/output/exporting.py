"""EDF, BrainVision and EEGLAB, through MNE's exporters, which load and requantise."""

import csv
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.names import listing
from nasion.recording.timeline import Inst

_EDF_STEPS = 2**16 - 1
_BIDS_TYPES = {"stim": "TRIG", "mag": "MEGMAG", "grad": "MEGGRADPLANAR", "temperature": "TEMP"}
_SAME_IN_BIDS = ("eeg", "eog", "ecg", "emg", "seeg", "ecog", "dbs", "resp", "gsr")


def check(inst: Inst, ending: str) -> None:
    """Refuse a recording that the format cannot hold."""
    if isinstance(inst, mne.BaseEpochs) and ending != ".set":
        raise InputError(f"{ending} files cannot hold epochs. Write .fif or .set.")
    unfit = [name for name in inst.ch_names if not name.isprintable()]
    if ending == ".edf":
        unfit += [name for name in inst.ch_names if len(name) > 16 or not name.isascii()]
        if len(mne.pick_types(inst.info, meg=True, exclude=())):
            raise InputError("EDF cannot hold values as small as MEG's. Write .fif or .vhdr.")
    if unfit:
        raise InputError(f"{ending} files cannot hold the names {listing(unfit)}. Write .fif.")


def export(inst: Inst, path: Path) -> None:
    if isinstance(inst, mne.BaseEpochs):
        inst.copy().export(path)
    elif path.suffix == ".edf":
        _export_edf(inst, path)
    elif path.suffix == ".vhdr":
        _export_brainvision(inst, path)
    else:
        plain(inst).export(path)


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


def _export_brainvision(inst: mne.io.BaseRaw, path: Path) -> None:
    raw = plain(inst)
    notes = raw.annotations
    # The exporter rounds times down, which would move events by a sample, and keeps commas.
    notes.onset += 0.01 / raw.info["sfreq"]
    notes.duration += 0.01 / raw.info["sfreq"]
    notes.rename({text: text.replace(",", r"\1") for text in notes.description if "," in text})
    raw.export(path)


def _export_edf(inst: mne.io.BaseRaw, path: Path) -> None:
    # MNE pads the last record only at whole rates.
    raw = plain(inst, padding=-inst.n_times % max(int(inst.info["sfreq"]), 1))
    samples = mne_private.loaded_samples(raw)
    np.nan_to_num(samples, copy=False, posinf=0, neginf=0)
    if raw.info["meas_date"] and not 1985 <= raw.info["meas_date"].year <= 2084:
        raw.set_meas_date(None)
    # From 10 V on, microvolts overflow the header. Channels of this type are not scaled.
    kinds = zip(raw.ch_names, raw.get_channel_types(), samples, strict=True)
    huge = [name for name, kind, data in kinds if kind != "stim" and np.abs(data).max() > 9.9]
    raw.set_channel_types(dict.fromkeys(huge, "misc"), on_unit_change="ignore")
    raw.info["device_info"] = None
    for key, value in dict(raw.info["subject_info"] or {}).items():
        if isinstance(value, str):
            raw.info["subject_info"][key] = "_".join(
                value.encode("ascii", "replace").decode().split()
            )
    raw.export(path, physical_range="channelwise")
    if len(triggers := mne.pick_types(raw.info, stim=True, exclude=())):
        _keep_codes(path, {pick: samples[pick] for pick in triggers})


def _keep_codes(path: Path, triggers: dict[int, np.ndarray]) -> None:
    """Scaled like a voltage, the code 5 would be read back as 4.9999, and so as 4."""
    import edfio

    edf = edfio.read_edf(path, lazy_load_data=False)
    signals = list(edf.signals)
    for pick, codes in triggers.items():
        if np.array_equal(codes, codes.round()):
            codes = codes % (_EDF_STEPS + 1) if np.ptp(codes) > _EDF_STEPS else codes
            signals[pick] = edfio.EdfSignal(
                codes,
                signals[pick].sampling_frequency,
                label=signals[pick].label,
                physical_range=(codes.min(), codes.min() + _EDF_STEPS),
            )
    edf.append_signals(signals)
    edf.drop_signals(range(len(signals)))
    edf.write(path)


def write_channels(inst: Inst, path: Path) -> None:
    """A BIDS channels.tsv, since these formats have no place for types or bad channels."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t", lineterminator="\n")
        table.writerow(["name", "type", "units", "status"])
        for name, kind in zip(inst.ch_names, inst.get_channel_types(), strict=True):
            voltage = kind in _SAME_IN_BIDS[:-2]
            table.writerow(
                [
                    # A spreadsheet would run it as a formula.
                    f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name,
                    kind.upper() if kind in _SAME_IN_BIDS else _BIDS_TYPES.get(kind, "MISC"),
                    "µV" if voltage else "n/a",
                    "bad" if name in inst.info["bads"] else "good",
                ]
            )
