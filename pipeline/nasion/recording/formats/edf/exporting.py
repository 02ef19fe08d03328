"""A new EDF or BDF from a recording in another format."""

from collections.abc import Mapping
from pathlib import Path

import mne
import numpy as np

from nasion.recording import mne_private
from nasion.recording.formats.edf.header import BLOCK, Header

_MOST_VOLTS = 9.9  # from 10 V on, microvolts overflow the header
_ASCII = str.maketrans({"µ": "u", "μ": "u", "°": "deg", "²": "2"})


def export(raw: mne.io.RawArray, path: Path, units: Mapping[str, str]) -> None:
    """Changes `raw`. The channels in `units` are stored as they are, and the others in µV."""
    samples = mne_private.loaded_samples(raw)
    np.nan_to_num(samples, copy=False, posinf=0, neginf=0)
    triggers = mne.pick_types(raw.info, stim=True, exclude=())
    rows = zip(raw.ch_names, samples, strict=True)
    units = {name: "V" for name, row in rows if np.abs(row).max() > _MOST_VOLTS} | dict(units)
    # MNE scales by a channel's type.
    kinds = {name: "misc" if name in units else "eeg" for name in raw.ch_names}
    raw.set_channel_types(kinds, on_unit_change="ignore")
    raw.info["device_info"] = None
    for key, value in dict(raw.info["subject_info"] or {}).items():
        if isinstance(value, str):
            raw.info["subject_info"][key] = "_".join(_in_ascii(value).split())
    raw.export(path, physical_range="channelwise")

    with path.open("r+b") as file:
        content = file.read(BLOCK)
        content += file.read(BLOCK * int(content[252:]))
        header, fields = Header(path, content, int(content[236:244])), {}
        for signal, name in enumerate(raw.ch_names):
            if name in units:
                fields["unit", signal] = _in_ascii(units[name])[:8]
                fields["prefiltering", signal] = ""
        # Scaled like a voltage, the code 5 would be read back as 4.9999, and so as 4.
        for signal in (k for k in triggers if np.array_equal(samples[k], samples[k].round())):
            stored, limits = _as_codes(samples[signal].astype(np.int64), header.width)
            fields |= {(name, signal): str(limit) for name, limit in limits.items()}
            for record, values in enumerate(stored.reshape(header.n_records, -1, header.width)):
                file.seek(len(content) + record * header.offsets[-1] + header.offsets[signal])
                file.write(values.tobytes())
        file.seek(0)
        file.write(header.with_fields(fields))


def _as_codes(codes: np.ndarray, width: int) -> tuple[np.ndarray, dict[str, int]]:
    """Bytes, [samples, width], and a range with steps of 1. MNE reads a BDF's codes as stored."""
    half = 2 ** (8 * width - 1)
    if np.ptp(codes) >= 2 * half:
        codes = codes % (2 * half)
    offset = 0 if -half <= codes.min() and codes.max() < half else int(codes.min()) + half
    if offset and width == 3:
        codes, offset = (codes + half) % (2 * half) - half, 0
    stored = (codes - offset).astype("<i4").view(np.uint8).reshape(-1, 4)[:, :width]
    limits = {"digital_min": -half, "digital_max": half - 1}
    return stored, limits | {"physical_min": offset - half, "physical_max": offset + half - 1}


def _in_ascii(text: str) -> str:
    return text.translate(_ASCII).encode("ascii", "replace").decode()
