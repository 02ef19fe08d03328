"""What the tests of this folder share."""

import mne
import numpy as np

import nasion
from nasion.options import Options
from nasion.recording import Writable, open_recording
from nasion_service.server import sandbox


def repair(source, **options):
    """The spline, which is quick and depends on positions alone."""
    return nasion.reconstruct(source, **{"model": "spline", "check": False, **options})


def opened(source, upload=None, **options):
    if upload:
        sandbox.require_confined([source], upload)
    return open_recording(source, Options.parse(options), upload)


def save(inst, path, *guard):
    """Convert to the format of the path's ending. Returns every file, the main one first."""
    return Writable(inst).save(path, *guard)


def unplaced(raw, names=None):
    """The same samples without positions, optionally under other names."""
    info = mne.create_info(names or raw.ch_names, raw.info["sfreq"], "eeg")
    return mne.io.RawArray(raw.get_data()[: len(info.ch_names)], info)


def noise(names, kinds="eeg", seconds=4, sfreq=128):
    data = np.random.default_rng(0).normal(0, 1e-5, (len(names), round(seconds * sfreq)))
    return mne.io.RawArray(data, mne.create_info(list(names), sfreq, kinds))


def locations(inst):
    return {channel["ch_name"]: channel["loc"][:3] for channel in inst.info["chs"]}


def changed(before, after):
    """For each channel that differs: its first differing sample, and the one after its last."""
    old, new = before.get_data(), after.get_data(before.ch_names)
    differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
    rows = np.hstack(list(differs)) if differs.ndim == 3 else differs
    found = {name: np.flatnonzero(row) for name, row in zip(before.ch_names, rows, strict=True)}
    return {name: (at[0], at[-1] + 1) for name, at in found.items() if len(at)}


def annotations(raw):
    """Each as (first sample, stop, description, channels)."""
    sfreq = raw.info["sfreq"]
    return [
        (
            round((one["onset"] - raw.first_time) * sfreq),
            round((one["onset"] + one["duration"] - raw.first_time) * sfreq),
            str(one["description"]),
            one.get("ch_names", ()),
        )
        for one in raw.annotations
    ]


def said(result, words):
    return any(words in line for line in result.summary["warnings"] + result.summary["notes"])


def warned(result, words):
    return any(words in line for line in result.summary["warnings"])
