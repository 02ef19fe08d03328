"""An LSL stream's description, as the amplifiers' own programs write it: recorded, and live."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from processes import on_loopback
from recording.formats.writers import NAMES, SFREQ, microvolts, saved, xdf, xdf_stream
from recording.recording_kit import annotations, opened

STAMPS = 50 + np.arange(800) / SFREQ
UV = {"type": "EEG", "unit": "microvolts"}
SETTINGS = "<amplifier><settings><resolutionfactor>0.5</resolutionfactor></settings></amplifier>"
# By program: an EEG channel's fields; the microvolts in a 1; other channels, each with its label,
# type and unit and the type that it must get; and the rest of the description.
PROGRAMS = {
    "BrainAmp, counts": (
        UV | {"scaling_factor": "0.100000"},
        0.1,
        [("triggerStream", "EEG", "code", "stim")],
        SETTINGS,
    ),
    "BrainAmp, in a German locale": (UV | {"scaling_factor": "0,500000"}, 0.5, [], ""),
    "BrainAmp, counts with one factor for all": (UV, 0.5, [], SETTINGS),
    "BrainAmp, floats": (UV | {"scaling_factor": "1"}, 1, [], SETTINGS),
    "actiCHamp": (
        UV,
        1,
        [("AUX_1", "AUX", "microvolts", "misc"), ("Markers", "Markers", "", "stim")],
        "",
    ),
    "LiveAmp": (UV, 1, [("T7", "bipolar", "microvolts", "misc")], ""),
    "BioSemi": (UV, 1, [("Trig1", "Trigger", "", "stim"), ("EX1", "EXG", "uV", "eeg")], ""),
    "EGI, counts": ({"type": "EEG", "unit": "counts", "conversion": "0.25"}, 0.25, [], ""),
    "Emotiv": (
        UV,
        1,
        [("Timestamp", "EEG", "seconds", "misc"), ("Counter", "EEG", "", "misc")],
        "",
    ),
    "OpenViBE": ({"type": "signal", "unit": "unknown"}, 1, [("ECG", "signal", "", "ecg")], ""),
    "MNE-LSL": ({"type": "eeg", "unit": "0"}, 1e6, [("Belt", "resp", "0", "resp")], ""),
    "a type of its own": ({"type": "RawVoltage", "unit": "Millivolts"}, 1e3, [], ""),
}


def channels_of(fields, others=()):
    listed = [{"label": name, **fields} for name in NAMES]
    listed += [{"label": label, "type": kind, "unit": unit} for label, kind, unit, _ in others]
    each = ("".join(f"<{tag}>{text}</{tag}>" for tag, text in one.items()) for one in listed)
    return "".join(f"<channel>{one}</channel>" for one in each)


def stream(number, values, name="amp", kind="EEG", fields=UV, others=(), **more):
    more |= {"name": name, "kind": kind, "sfreq": SFREQ, "channels": channels_of(fields, others)}
    return xdf_stream(number, values, STAMPS, **more)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_recorded_stream_has_its_types_and_its_scale(tmp_path, program):
    fields, step, others, desc = PROGRAMS[program]
    values = np.vstack([microvolts() / step, np.full((len(others), 800), 3)]).T
    values = values.round().astype("i2") if step < 1 else values
    content = stream(1, values, kind=fields["type"], fields=fields, others=others, desc=desc)

    recording = opened(saved(tmp_path / "a.xdf", b"XDF:" + content))

    assert recording.names == NAMES
    assert_allclose(1e6 * recording.read(0, 800), microvolts(), atol=1e-4)
    assert recording.inst.get_channel_types()[len(NAMES) :] == [one[-1] for one in others]
    for label, stated, _, kind in others:
        assert kind == "eeg" or kind == "ecg" or (recording.inst.get_data(label) == 3).all()
        is_named = f"{label} ({stated})" in " ".join(recording.notes)
        assert is_named == (kind == "misc" and stated != "EEG")


LIVE = """
import json, sys
from xml.etree import ElementTree
import pylsl
from nasion.live import lsl

def append(node, element):
    if len(element):
        child = node.append_child(element.tag)
        for inner in element:
            append(child, inner)
    else:
        node.append_child_value(element.tag, element.text or "")

lsl.keep_to_this_machine()
for number, (count, format, desc) in enumerate(json.loads(sys.argv[1])):
    info = pylsl.StreamInfo(f"amp{number}", "EEG", count, 200, format, f"amp{number}")
    for element in ElementTree.fromstring(desc):
        append(info.desc(), element)
    outlet = pylsl.StreamOutlet(info)
    layout = lsl.Inlet(f"amp{number}", 60).layout
    print("layout", json.dumps([layout.eeg, layout.volts]))
"""


@pytest.mark.slow
def test_a_live_stream_is_understood_as_a_recorded_one_is():
    sent = [
        [
            len(NAMES) + len(others),
            "int16" if step < 1 else "float32",
            f"<desc><channels>{channels_of(fields, others)}</channels>{desc}</desc>",
        ]
        for fields, step, others, desc in PROGRAMS.values()
    ]

    printed = on_loopback("-c", LIVE, json.dumps(sent)).splitlines()

    layouts = [json.loads(line[7:]) for line in printed if line.startswith("layout ")]
    for (is_eeg, volts), (_, step, others, _) in zip(layouts, PROGRAMS.values(), strict=True):
        assert is_eeg == [True] * len(NAMES) + [one[-1] == "eeg" for one in others]
        assert_allclose(volts[: len(NAMES)], step * 1e-6)


def test_eegos_volts_are_not_taken_for_the_microvolts_that_it_states(tmp_path):
    desc = "<acquisition><manufacturer>antneuro</manufacturer></acquisition>"
    path = saved(tmp_path / "a.xdf", b"XDF:" + stream(1, microvolts().T * 1e-6, desc=desc))
    assert_allclose(1e6 * opened(path).read(0, 800), microvolts(), atol=1e-4)


def test_another_stream_whose_unit_cannot_be_right_gets_a_warning(tmp_path):
    assert "unit is probably wrong" in opened(xdf(microvolts() * 1e-6, tmp_path)).warnings[0]


@pytest.mark.parametrize(("rest", "code"), [("", "7"), ("0", "7"), (0, 7), (-1, 7)])
def test_a_sampled_trigger_line_gives_one_annotation_for_each_pulse(tmp_path, rest, code):
    values = [[code if k in (100, 300, 301, 302) else rest] for k in range(800)]
    markers = xdf_stream(2, values, STAMPS, name="line", kind="sampledMarkers", sfreq=SFREQ)
    raw = opened(xdf(microvolts(), tmp_path, others=markers)).inst
    assert annotations(raw) == [(100, 100, "7", ()), (300, 300, "7", ())]


def test_repeated_markers_stay_though_their_stream_claims_a_rate(tmp_path):
    markers = xdf_stream(2, [["0"]] * 3, STAMPS[::300], name="task", kind="Markers", sfreq=100)
    assert len(opened(xdf(microvolts(), tmp_path, others=markers)).inst.annotations) == 3


@pytest.mark.parametrize(("name", "desc"), [("amp-repaired", ""), ("clean", "<nasion/>")])
def test_beside_its_repair_the_source_is_read(tmp_path, name, desc):
    repaired = stream(2, 2 * microvolts().T, name, desc=desc)
    repaired += xdf_stream(
        3, [["Cz taken over"]], [51], name="amp-repaired-markers", kind="Markers"
    )

    recording = opened(xdf(microvolts(), tmp_path, others=repaired))

    assert_allclose(1e6 * recording.read(0, 800), microvolts())
    assert not recording.annotations and f"Left out: {name}" in " ".join(recording.notes)


def test_a_repair_that_was_recorded_alone_is_read_as_one(tmp_path):
    content = stream(1, microvolts().T, "clean", desc="<nasion/>")
    recording = opened(saved(tmp_path / "a.xdf", b"XDF:" + content))
    assert "output of nasion live" in " ".join(recording.notes)


def test_among_untyped_streams_the_one_with_electrodes_is_read(tmp_path):
    body = xdf_stream(2, np.ones((800, 30)), STAMPS, name="body", kind="signal", sfreq=SFREQ)
    path = saved(tmp_path / "a.xdf", b"XDF:" + body + stream(1, microvolts().T, kind="signal"))
    assert opened(path).names == NAMES
