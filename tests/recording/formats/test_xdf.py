"""XDF: streams, units, and time stamps that jitter, drift and jump."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nasion import InputError
from nasion.recording.formats.clock import SampleClock
from recording.formats.writers import SFREQ, microvolts, xdf, xdf_stream
from recording.recording_kit import annotations, changed, opened, repair, said


def test_markers_keep_their_samples_across_a_gap_and_another_clock(tmp_path):
    stamps = 50 + np.arange(1600) / SFREQ * 1.001
    stamps[800:] += 10
    times = [40, stamps[100], stamps[799] + 5, stamps[1000]]
    texts = [["early"], ["one"], ["in the pause"], ["é"]]
    others = xdf_stream(2, texts, times, name="task", kind="Markers", offset=-7.5)
    others += xdf_stream(3, [[16]], [stamps[1599]], name="box", kind="Markers")
    others += xdf_stream(4, np.ones((9, 20)), stamps[:9], name="gaze", kind="Gaze", sfreq=60)

    recording = opened(xdf(microvolts(1600), tmp_path, stamps, others))

    assert (recording.sfreq, recording.pieces) == (SFREQ, [(0, 800), (800, 1600)])
    events = {text: start for start, _, text, _ in annotations(recording.inst)}
    assert events.items() >= {"one": 100, "in the pause": 800, "é": 1000, "16": 1599}.items()
    notes = " ".join(recording.notes)
    assert all(words in notes for words in ("10 s at 4 s", "left out: 1", "Left out: gaze"))


@given(
    seed=st.integers(0, 999),
    packet=st.sampled_from([1, 12, 32]),
    delay=st.sampled_from([0, 0.0002, 0.004]),
    lost=st.lists(st.integers(48, 5000), max_size=3),
    drift=st.floats(0.98, 1.02),
)
def test_lost_packets_are_gaps_and_late_ones_are_not(seed, packet, delay, lost, drift):
    count, random = 96 * 200, np.random.default_rng(seed)
    gaps = [96 * 40 * (k + 1) for k in range(len(lost))]
    sent = np.arange(count) + sum(
        n * (np.arange(count) >= at) for n, at in zip(lost, gaps, strict=True)
    )
    late = random.exponential(delay, count // packet).repeat(packet)

    clock = SampleClock.from_stamps(9000 + sent / 256 * drift + late, 256)

    assert clock.edges.tolist() == [0, *gaps, count]
    assert_allclose(256 * clock.onsets(9000 + delay + sent / 256 * drift), range(count), atol=0.5)


def test_a_marker_is_placed_on_either_side_of_a_clock_that_was_set_back():
    clock = SampleClock.from_stamps(np.r_[900 + np.arange(1000) / 100, np.arange(1000) / 100], 100)
    assert_allclose(clock.onsets(np.array([903, 4])), [3, 14])


def test_one_lost_sample_is_a_gap_where_the_stamps_are_exact():
    stamps = np.delete(np.arange(3000), [1000, 1010]) / 250
    assert SampleClock.from_stamps(stamps, 250).edges.tolist() == [0, 1000, 1009, 2998]


@pytest.mark.parametrize(
    ("unit", "scale", "option"),
    [("-6", 1, None), ("Volts", 1e-6, "mV"), ("", 1, None), ("", 1e-6, None), ("", 1e-3, "mV")],
)
def test_the_unit_is_the_streams_or_the_options_or_told_by_size(tmp_path, unit, scale, option):
    recording = opened(xdf(microvolts() * scale, tmp_path, unit=unit), unit=option)
    assert_allclose(1e6 * recording.read(0, 800), microvolts(), atol=1e-4)
    assert any("states no unit" in note for note in recording.notes) == (not unit and not option)


def test_a_rate_that_the_stamps_belie_is_corrected(tmp_path):
    recording = opened(xdf(microvolts(), tmp_path, np.arange(800) / 125))
    assert (recording.sfreq, recording.pieces) == (125, [(0, 800)])


def test_two_heads_in_one_file_are_refused_by_name(tmp_path):
    other = xdf_stream(2, microvolts(9).T, range(9), name="partner", kind="EEG", sfreq=1)
    with pytest.raises(InputError, match="several recordings: partner, amp"):
        opened(xdf(microvolts(), tmp_path, others=other))


def test_a_damaged_chunk_is_not_skipped(tmp_path):
    other = xdf_stream(2, [["one"]], [51], name="task", kind="Markers")
    with pytest.raises(InputError, match="damaged"):
        opened(xdf(microvolts(), tmp_path, others=other.replace(b"\1\3one", b"\7\3one")))


@pytest.mark.slow
def test_labrecorders_file_is_repaired_with_its_markers(shared):
    path = shared / "recordings/cases/xdf/switch_example.xdf"
    result = repair(path, bad_channels="Cz")

    same_session = mne.io.read_raw(shared / "recordings/bench/gtec_16ch_raw.fif")
    part = result.raw.copy().crop(10, 130, include_tmax=False)
    assert_allclose(part.get_data("Fz"), same_session.get_data("Fz"), rtol=1e-6)
    assert changed(opened(path).inst, result.raw).keys() == {"Cz"}
    first = next(one for one in annotations(result.raw) if one[2] == "Trial Started")
    assert (first[0], len(result.raw.annotations)) == (2656, 581 + 71 + 1)
    assert not said(result, "gap")
