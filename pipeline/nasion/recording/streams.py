"""What an LSL stream says about its channels, for XDF files and live streams alike.

LSL fixes only a stream's name, type, rate and number format. The channels are described in free
XML, and the amplifiers' programs differ:

- BrainAmp can send counts, with `microvolts` as the unit and a `scaling_factor`. EGI's AmpServer
  calls that factor `conversion`, and the unit `counts`.
- BrainAmp types its trigger channel `EEG`, with the unit `code`. Emotiv types its clock and its
  counters `EEG` too, and gives them no unit of voltage.
- OpenViBE types every channel `signal`, with the unit `unknown`.
- eego's program states `microvolts`, but passes on whatever its SDK gives, unscaled.
- MNE-LSL writes a unit as its power of ten.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from nasion.recording.names import channel_types, is_electrode
from nasion.recording.units import volts_in

_SCALE_TAGS = ("scalingfactor", "scalefactor", "scale", "conversion", "conversionfactor")
_POWERS_OF_TEN = {"0": 1.0, "-3": 1e-3, "-6": 1e-6, "-9": 1e-9}
_MILLIMETRE = 1e-3


@dataclass(frozen=True)
class StreamChannel:
    label: str  # empty if the stream gives none
    type: str  # as MNE names it
    stated_type: str
    scale: float  # a sent value times this is in the channel's unit
    volts: float | None  # in one of that unit, if the stream states a voltage
    position: tuple[float, ...] | None  # metres; XDF's axes are those of MNE's head frame


@dataclass(frozen=True)
class StreamDescription:
    name: str
    type: str  # in lower case
    sfreq: float  # 0 if the samples come at irregular times
    format: str  # "float32", "int16", "string" and so on
    channels: tuple[StreamChannel, ...]
    is_nasions: bool  # whether `nasion live` published it


def describe_stream(xml: str) -> StreamDescription:
    """Read a stream's <info> element, as LSL sends it and XDF stores it."""
    info = ElementTree.fromstring(xml)
    count = int(_text(info, "channel_count"))
    nodes = info.findall("desc/channels/channel")[:count]
    nodes += [Element("channel")] * (count - len(nodes))
    labels = [_text(node, "label") or _text(node, "name") for node in nodes]
    types = channel_types(labels, [_text(node, "type") for node in nodes])
    any_states_volts = any(map(_volts, nodes))
    trusts_units = _text(info, "desc/acquisition/manufacturer") != "antneuro"
    counts = _text(info, "channel_format").startswith("int")
    common_scale = _number(info, "desc/amplifier/settings/resolutionfactor") if counts else None

    def describe(node: Element, label: str, kind: str) -> StreamChannel:
        if kind == "eeg" and _text(node, "unit") == "code":
            kind = "stim"
        elif kind == "eeg" and any_states_volts and not _volts(node) and not is_electrode(label):
            kind = "misc"
        tags = (one.tag for one in node if one.tag.casefold().replace("_", "") in _SCALE_TAGS)
        scale = _number(node, next(tags, "scale")) or common_scale or 1.0
        place = [_number(node, f"location/{axis}") for axis in "XYZ"]
        position = tuple(_MILLIMETRE * x for x in place if x is not None)
        return StreamChannel(
            label=label,
            type=kind,
            stated_type=_text(node, "type"),
            scale=scale,
            volts=_volts(node) if trusts_units else None,
            position=position if len(position) == len(place) else None,
        )

    return StreamDescription(
        name=_text(info, "name"),
        type=_text(info, "type").casefold(),
        sfreq=_number(info, "nominal_srate") or 0.0,
        format=_text(info, "channel_format"),
        channels=tuple(map(describe, nodes, labels, types)),
        is_nasions=info.find("desc/nasion") is not None
        or _text(info, "source_id").startswith("nasion:"),
    )


def _volts(channel: Element) -> float | None:
    unit = _text(channel, "unit")
    return volts_in(unit) or _POWERS_OF_TEN.get(unit)


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _number(element: Element, path: str) -> float | None:
    """C++ programs write numbers with the decimal mark of their user's locale."""
    with suppress(ValueError):
        if math.isfinite(number := float(_text(element, path).replace(",", "."))):
            return number
    return None
