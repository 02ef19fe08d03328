"""XDF, as LabRecorder writes it: one EEG stream among others, each on its own clock."""

import logging
import os
import threading
from pathlib import Path
from typing import Any

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording.formats import fif
from nasion.recording.formats.clock import Clock
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated
from nasion.recording.names import is_not_eeg, listing
from nasion.recording.units import VOLTAGES, scale_to_volts

Stream = dict[str, Any]  # as pyxdf gives it: each XML element is a list of dicts or texts
_KINDS = {kind: kind for kind in VOLTAGES} | {"": "eeg", "exg": "eeg", "ref": "eeg"}
_KINDS |= dict.fromkeys(("stim", "trigger", "trg", "marker", "markers"), "stim")
_RATE_TOLERANCE = 0.01  # between two crystals it is 0.0001
_LOADING = threading.Lock()  # pyxdf reads through a global buffer


def read(source: SourceFile) -> mne.io.BaseRaw:
    streams = [stream for stream in _load(source.path) if len(stream["time_stamps"])]
    eeg = _choose_eeg(streams, source.path)
    sfreq = _rate(eeg)
    clock = Clock.from_stamps(eeg["time_stamps"], sfreq)
    if abs(clock.sfreq / sfreq - 1) > _RATE_TOLERANCE:
        source.notes.append(
            f"The stream claims {sfreq:g} Hz, but its time stamps give {clock.sfreq:.2f} Hz, "
            "which was used."
        )
        sfreq = round(clock.sfreq, 2)
    raw = _samples(eeg, sfreq, source)
    markers = [stream for stream in streams if _holds_markers(stream)]
    raw.set_annotations(_annotations(markers, clock, sfreq, source.notes))
    clock.mark_gaps(raw, source.notes)
    if others := [_name(one) for one in streams if one is not eeg and not _holds_markers(one)]:
        source.notes.append(f"The stream {_name(eeg)} was read. Left out: {listing(others)}.")
    return raw


def _load(path: Path) -> list[Stream]:
    import pyxdf

    _require_whole(path)
    # pyxdf logs a damaged chunk and goes on without it.
    logged: list[logging.LogRecord] = []
    log = logging.getLogger(pyxdf.load_xdf.__module__)
    keep: Any = logged.append  # as a filter it returns nothing, so nothing is printed
    with _LOADING, fif.open_plain(path) as file:
        log.addFilter(keep)
        try:
            streams, _ = pyxdf.load_xdf(file, dejitter_timestamps=False)
        finally:
            log.removeFilter(keep)
    if any(record.levelno >= logging.ERROR for record in logged):
        raise InputError(f"{path.name} is damaged: a chunk of it makes no sense. Copy it again.")
    return streams


def _require_whole(path: Path) -> None:
    """Each chunk starts with its length. pyxdf would repeat the last sample of a cut one."""
    with fif.open_plain(path) as file:
        if file.read(4) != b"XDF:":
            raise InputError(f"{path.name} is not a recording: it does not start as an XDF does.")
        while width := file.read(1):
            length = int.from_bytes(file.read(width[0]), "little")
            if width[0] not in (1, 4, 8) or not 2 <= length < 2**40:
                raise truncated(path)
            file.seek(length - 1, os.SEEK_CUR)
            if not file.read(1):
                raise truncated(path)


def _choose_eeg(streams: list[Stream], path: Path) -> Stream:
    """Of several, the one with the most channels."""
    sampled = [stream for stream in streams if _rate(stream) and not _holds_markers(stream)]
    typed = [one for one in sampled if _text(one["info"], "type").casefold() in ("eeg", "exg")]
    if not (candidates := typed or sampled):
        has = f", only {listing(map(_name, streams))}" if streams else ""
        raise InputError(f"{path.name} holds no stream of EEG with a sampling rate{has}.")
    most = max(stream["time_series"].shape[1] for stream in candidates)
    widest = [stream for stream in candidates if stream["time_series"].shape[1] == most]
    if len(widest) > 1:
        raise InputError(
            f"{path.name} holds several recordings: {listing(map(_name, widest))}. Load one with "
            "pyxdf, and give it as a Raw or a FIF."
        )
    return widest[0]


def _samples(stream: Stream, sfreq: float, source: SourceFile) -> mne.io.BaseRaw:
    data = np.array(stream["time_series"].T, float, order="C")
    listed = _child(_child(stream["info"], "desc"), "channels").get("channel", [])
    channels = [channel or {} for channel in [*listed, *[None] * len(data)][: len(data)]]
    names = [_text(one, "label") or f"Ch{number}" for number, one in enumerate(channels, 1)]
    kinds = [_KINDS.get(_text(channel, "type").casefold(), "misc") for channel in channels]
    for k, name in enumerate(names):
        if kinds[k] == "eeg" and is_not_eeg(name):  # many programs type every channel as EEG
            kinds[k] = next((kind for kind in VOLTAGES[1:] if kind in name.casefold()), "misc")
    scale_to_volts(data, kinds, [_text(channel, "unit") for channel in channels], source)
    raw = mne.io.RawArray(data, mne.create_info(names, sfreq, kinds))
    # XDF's locations are in millimetres, and its axes are those of MNE's head frame.
    placed = {
        name: np.array([_text(location, axis) or "nan" for axis in "XYZ"], float) / 1000
        for name, kind, channel in zip(raw.ch_names, kinds, channels, strict=True)
        if kind == "eeg" and (location := _child(channel, "location"))
    }
    if placed:
        montage = mne.channels.make_dig_montage(placed, coord_frame="head")
        raw.set_montage(montage, on_missing="ignore")
    return raw


def _annotations(
    markers: list[Stream], clock: Clock, sfreq: float, notes: list[str]
) -> mne.Annotations:
    texts = [
        ",".join(value if isinstance(value, str) else f"{value:.15g}" for value in sample)
        for stream in markers
        for sample in stream["time_series"]
    ]
    samples = clock.in_samples(np.concatenate([[], *(one["time_stamps"] for one in markers)]))
    inside = (samples > -0.5) & (samples < clock.edges[-1])
    if not inside.all():
        notes.append(f"Markers from before or after the EEG were left out: {(~inside).sum()}.")
    kept = [text for text, keep in zip(texts, inside, strict=True) if keep]
    return mne.Annotations(samples[inside].clip(0) / sfreq, 0, kept)


def _holds_markers(stream: Stream) -> bool:
    info = stream["info"]
    single = _text(info, "channel_count") == "1" or "marker" in _text(info, "type").casefold()
    return _text(info, "channel_format") == "string" or (single and not _rate(stream))


def _rate(stream: Stream) -> float:
    return float(_text(stream["info"], "nominal_srate"))


def _name(stream: Stream) -> str:
    return _text(stream["info"], "name")


def _child(element: dict[str, Any], tag: str) -> dict[str, Any]:
    child = element.get(tag, [None])[0]
    return child if isinstance(child, dict) else {}


def _text(element: dict[str, Any], tag: str) -> str:
    return (element.get(tag, [None])[0] or "").strip()


XDF = Format(
    name="xdf",
    label="XDF",
    suffixes=(".xdf", ".xdfz", ".xdf.gz"),
    read=read,
    unpacked_sizes=fif.unpacked_sizes,
    takes=("unit",),
)
