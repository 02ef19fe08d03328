"""Promise 8, and the smallest repair that mends a fault."""

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nasion
from benchmarks.sparing import EVENTS, SOURCES, dipole_field, repaired_cells
from nasion.recording.simulation import simulate
from recording.recording_kit import changed, warned

HEAD = simulate(20, 250, 32)


def detected(source, **options):
    return nasion.reconstruct(source, detect=True, check=False, **options)


def suspects_of(result):
    return {(one["channel"], one["kind"]): one for one in result.summary["suspects"]}


@settings(max_examples=25)
@given(
    st.integers(0, 31),
    st.sampled_from(list(SOURCES)),
    st.sampled_from(list(EVENTS)),
    st.sampled_from([100e-6, 400e-6, 1500e-6]),
)
@pytest.mark.slow
def test_no_dipole_of_a_sphere_model_is_repaired(row, source, event, peak):
    field = dipole_field(HEAD.info, row, *SOURCES[source])

    data = HEAD.get_data() + peak * np.outer(field, EVENTS[event](HEAD.times))

    assert not repaired_cells(data, HEAD.info).any()


def test_the_electrodes_over_a_huge_lasting_source_vouch_for_each_other(shared):
    raw = mne.io.read_raw(shared / "recordings/bench/gtec_16ch_raw.fif").crop(0, 12)
    field = dipole_field(raw.info, 8, *SOURCES["shallow radial"])

    data = raw.get_data() + 300e-6 * np.outer(field, 2 * (5 * raw.times % 1) - 1)

    assert not repaired_cells(data, raw.info).all(axis=1).any()


def test_a_seizure_in_a_clinics_edf_is_untouched(shared):
    raw = mne.io.read_raw(shared / "recordings/formats/edf/eegmat_Subject00_2.edf", preload=True)
    rhythm = 150e-6 * np.sin(2 * np.pi * 7 * raw.times) * (abs(raw.times - 30) < 10)
    shares = {"EEG T3": 1, "EEG F7": 0.4, "EEG T5": 0.4, "EEG C3": 0.15}
    for name, share in shares.items():
        raw[name] = raw.get_data(name) + share * rhythm

    assert not changed(raw, detected(raw).raw).keys() & shares.keys()


def test_a_real_pop_becomes_a_span(shared):
    result = detected(shared / "recordings/bench/hypyp_31ch_raw.fif")

    [p4] = (one for one in result.summary["rebuilt"] if one["channel"] == "P4")
    assert any(start < 6500 and stop > 5500 for start, stop in p4["spans"]) and p4["seconds"] < 10
    found = [one for one in result.summary["suspects"] if one["channel"] == "P4"]
    there = [one for one in found if any(a < 6500 and b > 5500 for a, b in one["spans"])]
    causes = {one["reason"].split(":")[0] for one in there if one["kind"] == "bursts"}
    assert causes and causes <= {"Pop", "Slow pop"}


@pytest.mark.parametrize("reason", ["Pop", "Hiss", "Dropout"])
@pytest.mark.slow
def test_a_fault_outside_the_sample_becomes_a_span_with_its_reason(reason):
    raw, start = simulate(600, 125), 333 * 125
    second = raw.get_data("C3", start, start + 125)[0]
    raw["C3", start : start + 125] = {
        "Pop": second + 200e-6 * np.exp(-np.arange(125) / 20),
        "Hiss": second + np.random.default_rng(0).normal(0, 60e-6, 125),
        "Dropout": second[0],
    }[reason]

    result = detected(raw)

    [(name, (first, last))] = changed(raw, result.raw).items()
    assert name == "C3" and start - 60 < first <= start < last < start + 200
    assert [one["reason"].split(":")[0] for one in result.summary["suspects"]] == [reason]


def test_hum_is_listed_with_its_cure_and_replaced_only_when_it_is_named(raw):
    raw["C3"] = raw.get_data("C3") + 100e-6 * np.sin(2 * np.pi * 50 * raw.times)

    listed, named = detected(raw), detected(raw, detect_kinds=["hum"])

    assert list(suspects_of(listed)) == [("C3", "hum")] and warned(listed, "notch filter")
    assert not changed(raw, listed.raw) and list(changed(raw, named.raw)) == ["C3"]


def test_over_a_quarter_of_a_cap_gives_a_warning_and_max_rebuilt_refuses_it(raw):
    dead = raw.ch_names[1::3]
    raw[dead, :] = 1e-3

    assert warned(detected(raw), "6 of 19 channels were rebuilt")
    with pytest.raises(nasion.InputError, match=r"6 of 19.*max_rebuilt=0.3"):
        detected(raw, max_rebuilt=0.3)


@pytest.mark.slow
def test_on_a_dense_net_only_pairs_that_are_truly_alike_are_bridged(shared):
    raw = mne.io.read_raw(shared / "recordings/bench/egi_128ch_raw.fif", preload=True)

    bridged = [one for one in suspects_of(detected(raw)).values() if one["kind"] == "bridged"]

    raw.filter(0.5, 30)
    for one in bridged:
        own, twin = raw.get_data([one["channel"], one["reason"].split()[-1].rstrip(".")])
        assert (own - twin).std() < own.std() / 10
    assert 0 < len(bridged) <= 12


def in_epochs(raw):
    return mne.make_fixed_length_epochs(raw, 1, preload=True)


def test_each_channel_is_judged_in_each_epoch(raw):
    epochs = in_epochs(raw)
    epochs.get_data(copy=False)[7, raw.ch_names.index("C3"), 100:] += 200e-6

    result = detected(epochs)

    assert [(one["channel"], one["epochs"]) for one in result.summary["rebuilt"]] == [("C3", [7])]
    assert np.unique(np.nonzero(result.raw.get_data() != epochs.get_data())[0]).tolist() == [7]


@pytest.mark.slow
def test_a_mask_of_epoch_by_channel_is_filled_but_for_an_epoch_with_too_little_left(raw):
    epochs, mask = in_epochs(raw), np.zeros((30, 19), bool)
    mask[3, 5] = mask[20, [1, 9]] = mask[11, 2:] = True

    result = nasion.reconstruct(epochs, mask=mask)

    mask[11] = False
    assert_array_equal((result.raw.get_data() != epochs.get_data()).any(axis=2), mask)
    assert result.summary["left_epochs"] == [11]


def test_a_span_in_overlapping_epochs_names_its_epoch_and_annotates_none(raw):
    epochs = mne.make_fixed_length_epochs(raw, 2, preload=True, overlap=1)

    result = nasion.reconstruct(epochs, bad_spans=[(6.5, 7, "Cz")], check=False)

    assert result.summary["rebuilt"][0]["epochs"] == [3] and not len(result.raw.annotations)
