"""BCI2000. MNE gives the converter's counts under made-up names, so the header is read here too."""

import re
from urllib.parse import unquote

import mne
import numpy as np

from nasion.recording import mne_private
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated
from nasion.recording.formats.read_only.parts import opening_bytes
from nasion.recording.formats.read_only.units import volts_in

_SAMPLE_BYTES = {"int16": 2, "int32": 4, "float32": 4}
_QUANTITY = re.compile(r"([-+.\d]+(?:[eE][-+]?\d+)?)(.*)")


def read(source: SourceFile) -> mne.io.BaseRaw:
    path = source.path
    first_line = opening_bytes(path, 256).decode("latin-1").partition("\n")[0]
    layout = dict(re.findall(r"(\w+)=\s*(\S+)", first_line))
    channels, start = int(layout["SourceCh"]), int(layout["HeaderLen"])
    frame = channels * _SAMPLE_BYTES[layout.get("DataFormat", "int16")]
    frame += int(layout["StatevectorLen"])
    if (size := path.stat().st_size) <= start or (size - start) % frame:
        raise truncated(path)
    header = opening_bytes(path, start).decode("latin-1")
    raw = mne.io.read_raw_bci2k(path, preload=True)
    counts = mne_private.loaded_samples(raw)[:channels]
    counts -= np.array(_listed(header, "SourceChOffset")[:channels], float)[:, None]
    counts *= np.array([*map(_volts, _listed(header, "SourceChGain")[:channels])])[:, None]
    names = [unquote(name) for name in _listed(header, "ChannelNames")]
    return raw.rename_channels(dict(zip(raw.ch_names[:channels], names, strict=False)))


def _listed(header: str, parameter: str) -> list[str]:
    """A list's values, which follow their count or their labels in braces."""
    found = re.search(rf"\s{parameter}=\s*(?:(\d+)|\{{(.*?)\}})(.*)", header)
    if not found:
        return []
    count = int(found[1]) if found[1] else len(found[2].split())
    return found[3].split()[:count]


def _volts(gain: str) -> float:
    """Of one count. A bare number is in microvolts."""
    quantity = _QUANTITY.fullmatch(gain)
    if not quantity or not (unit := volts_in(quantity[2] or "uV")):
        raise ValueError(f"SourceChGain has {gain!r}")
    return float(quantity[1]) * unit


BCI2000 = Format(
    name="bci2000",
    label="BCI2000",
    suffixes=(".dat",),
    recognises=lambda path: opening_bytes(path, 9) in (b"BCI2000V=", b"HeaderLen"),
    read=read,
)
