"""Nihon Kohden: the samples, with files of channel names, events and the patient's details."""

import mne

from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated
from nasion.recording.formats.read_only.parts import (
    as_text,
    beside,
    opening_bytes,
    respelled,
    with_companions,
)
from nasion.recording.names import site, standard_sites

_DEVICES = (b"EEG-", b"QI-4", b"DAE-")
_WITHOUT = {".21E": "channels have their factory names", ".LOG": "there are no events"}
_COMPANIONS = (*_WITHOUT, ".PNT")


def read(source: SourceFile) -> mne.io.BaseRaw:
    # Latin-1 keeps every byte. Under any other encoding MNE drops the events that do not fit.
    raw = mne.io.read_raw_nihon(
        respelled(source, source.path.suffix, _COMPANIONS), encoding="latin-1"
    )
    texts = set(raw.annotations.description)
    raw.annotations.rename({text: as_text(text.encode("latin-1")) for text in texts})
    if "EDGE boundary" in texts:
        try:
            raw.load_data()  # MNE misreads a stretch that crosses a pause
        except ValueError:
            raise truncated(source.path) from None
    # MNE takes any name with a capital Z for no EEG, and so FZ, CZ and PZ.
    raw.set_channel_types({name: "eeg" for name in raw.ch_names if site(name) in standard_sites()})
    for ending in sorted(_WITHOUT.keys() - beside(source.path, _WITHOUT).keys()):
        source.notes.append(f"{source.path.stem}{ending} is missing, so {_WITHOUT[ending]}.")
    return raw


NIHON_KOHDEN = Format(
    name="nihon_kohden",
    label="Nihon Kohden",
    suffixes=(".eeg",),
    companions=tuple(ending.lower() for ending in _COMPANIONS),
    recognises=lambda path: opening_bytes(path, 4) in _DEVICES,
    files=lambda path: with_companions(path, optional=_COMPANIONS),
    read=read,
)
