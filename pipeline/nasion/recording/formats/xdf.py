"""XDF, as LabRecorder writes it: one EEG stream among others, each on its own clock."""

import logging
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording.formats import fif
from nasion.recording.formats.clock import SampleClock
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import truncated
from nasion.recording.formats.scaling import scale_loaded
from nasion.recording.names import is_electrode, listing, lost_types
from nasion.recording.streams import StreamDescription, describe_stream
from nasion.recording.text import decode
from nasion.recording.units import VOLTAGE_TYPES

#: A rate that the time stamps miss by more than this share is wrong. Two crystals differ by 0.0001.
RATE_TOLERANCE = 0.01
#: Markers that come at least this fast, in Hz, are a trigger line's samples and not single events.
SAMPLED_MARKERS_HZ = 50

_STREAM_HEADER = 2  # a chunk's tag
_LOADING = threading.Lock()  # pyxdf reads through a global buffer


class RecordedStream(NamedTuple):
    description: StreamDescription
    values: Any  # [samples, channels]: an array of numbers, or lists of texts
    stamps: np.ndarray  # seconds, on the recording computer's clock

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def holds_markers(self) -> bool:
        described = self.description
        irregular = len(described.channels) == 1 and not described.sfreq
        return described.format == "string" or "marker" in described.type or irregular


def read(source: SourceFile) -> mne.io.BaseRaw:
    recorded = _load(source.path)
    streams = _without_nasions(recorded)
    eeg = _choose_eeg(streams, source.path)
    sfreq = eeg.description.sfreq
    clock = SampleClock.from_stamps(eeg.stamps, sfreq)
    if abs((measured := clock.measured_rate) / sfreq - 1) > RATE_TOLERANCE:
        source.notes.append(
            f"The stream claims {sfreq:g} Hz, but its time stamps give {measured:.2f} Hz, which "
            "was used."
        )
        clock = SampleClock.from_stamps(eeg.stamps, round(measured, 2))
    raw = _as_raw(eeg, clock.sfreq, source)
    markers = [stream for stream in streams if stream.holds_markers]
    raw.set_annotations(_annotations(markers, clock, source.notes))
    source.notes += clock.mark_gaps(raw)
    if others := [one.name for one in recorded if all(one is not x for x in (eeg, *markers))]:
        source.notes.append(f"The stream {eeg.name} was read. Left out: {listing(others)}.")
    if eeg.description.is_nasions:
        source.notes.append(f"{eeg.name} is the output of nasion live, so it holds repairs.")
    return raw


def _load(path: Path) -> list[RecordedStream]:
    """The streams that have any samples."""
    import pyxdf

    descriptions = _descriptions(path)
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
    return [
        RecordedStream(descriptions[one["info"]["stream_id"]], one["time_series"], stamps)
        for one in streams
        if len(stamps := one["time_stamps"])
    ]


def _descriptions(path: Path) -> dict[int, StreamDescription]:
    """By the streams' numbers. It refuses a cut file, whose last sample pyxdf would repeat.

    A chunk is the width of its length, that length, a tag of 2 bytes, and its content.
    """
    found = {}
    with fif.open_plain(path) as file:
        if file.read(4) != b"XDF:":
            raise InputError(f"{path.name} is not a recording: it does not start as an XDF does.")
        while width := file.read(1):
            length = int.from_bytes(file.read(width[0]), "little")
            if width[0] not in (1, 4, 8) or not 2 <= length < 2**40:
                raise truncated(path)
            start, tag = file.tell(), int.from_bytes(file.read(2), "little")
            file.seek(length - 3, os.SEEK_CUR)
            if not file.read(1):
                raise truncated(path)
            if tag == _STREAM_HEADER:
                file.seek(start + 2)
                number = int.from_bytes(file.read(4), "little")
                found[number] = describe_stream(decode(file.read(length - 6))[0])
    return found


def _without_nasions(streams: list[RecordedStream]) -> list[RecordedStream]:
    """Leave out what `nasion live` published, if the EEG that it repaired is there too."""
    by_name = {f"{one.name}-repaired{ending}" for one in streams for ending in ("", "-markers")}
    others = [one for one in streams if not one.description.is_nasions and one.name not in by_name]
    types = {one.description.type for one in others if not one.holds_markers}
    repaired = {one.description.type for one in streams if not one.holds_markers}
    return others if types == repaired else streams


def _choose_eeg(streams: list[RecordedStream], path: Path) -> RecordedStream:
    """The widest stream of type EEG. Without any, the one that names the most electrodes."""
    sampled = [one for one in streams if one.description.sfreq and not one.holds_markers]
    typed = [one for one in sampled if one.description.type in ("eeg", "exg")]
    if not (candidates := typed or sampled):
        has = f", only {listing(one.name for one in streams)}" if streams else ""
        raise InputError(f"{path.name} holds no stream of EEG with a sampling rate{has}.")

    def width(stream: RecordedStream) -> tuple[int, int]:
        channels = stream.description.channels
        return 0 if typed else sum(is_electrode(one.label) for one in channels), len(channels)

    most = max(map(width, candidates))
    widest = [stream for stream in candidates if width(stream) == most]
    if len(widest) > 1:
        raise InputError(
            f"{path.name} holds several recordings: {listing(one.name for one in widest)}. Load "
            "one with pyxdf, and give it as a Raw or a FIF."
        )
    return widest[0]


def _as_raw(stream: RecordedStream, sfreq: float, source: SourceFile) -> mne.io.BaseRaw:
    channels = stream.description.channels
    data = np.array(stream.values.T, float, order="C")
    data *= np.array([one.scale if one.type in VOLTAGE_TYPES else 1 for one in channels])[:, None]
    names = [one.label or f"Ch{number}" for number, one in enumerate(channels, 1)]
    types = [one.type for one in channels]
    raw = mne.io.RawArray(data, mne.create_info(names, sfreq, types))
    scale_loaded(source, raw, [one.volts for one in channels])
    source.notes += lost_types(names, types, (one.stated_type for one in channels))
    placed = {
        name: np.array(channel.position)
        for name, channel in zip(raw.ch_names, channels, strict=True)
        if channel.type == "eeg" and channel.position
    }
    if placed:
        montage = mne.channels.make_dig_montage(placed, coord_frame="head")
        raw.set_montage(montage, on_missing="ignore")
    return raw


def _annotations(
    markers: list[RecordedStream], clock: SampleClock, notes: list[str]
) -> mne.Annotations:
    events = [event for stream in markers for event in _events(stream)]
    onsets = clock.onsets(np.array([stamp for stamp, _ in events]))
    inside = (onsets > -0.5 / clock.sfreq) & (onsets < clock.duration)
    if not inside.all():
        notes.append(f"Markers from before or after the EEG were left out: {(~inside).sum()}.")
    texts = [text for (_, text), keep in zip(events, inside, strict=True) if keep]
    return mne.Annotations(onsets[inside].clip(0), 0, texts)


def _events(stream: RecordedStream) -> list[tuple[float, str]]:
    """Each marker's time stamp and text.

    A sampled trigger line has a value for every sample of the EEG, most of them empty, 0 or -1.
    Its events are the samples at which it changes to anything else.
    """
    values, stamps = stream.values, stream.stamps
    is_sampled = stream.description.sfreq >= SAMPLED_MARKERS_HZ and len(stamps) > max(
        1, np.ptp(stamps) * stream.description.sfreq / 2
    )
    at_rest = {"", "0", "-1"} if is_sampled else {""}
    events, before = [], None
    for stamp, sample in zip(stamps, values, strict=True):
        texts = [value if isinstance(value, str) else f"{value:.15g}" for value in sample]
        if not at_rest.issuperset(texts) and not (is_sampled and texts == before):
            events.append((stamp, ",".join(texts)))
        before = texts
    return events


XDF = Format(
    name="xdf",
    label="XDF",
    suffixes=(".xdf", ".xdfz", ".xdf.gz"),
    read=read,
    unpacked_sizes=fif.unpacked_sizes,
    takes=("unit",),
)
