"""Channels that are not one electrode against one common reference, and the option `channels`."""

from itertools import pairwise

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion.recording.simulation import simulate

SFREQ = 128
CHAINS = "Fp1 F7 T7 P7 O1", "Fp2 F8 T8 P8 O2", "Fp1 F3 C3 P3 O1", "Fp2 F4 C4 P4 O2", "Fz Cz Pz"
BANANA = [pair for chain in map(str.split, CHAINS) for pair in pairwise(chain)]
LEFT_LOOP = np.array([1] * 4 + [0] * 4 + [-1] * 4 + [0] * 6)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nasion.RepairWarning")


def head(n_channels=19, seed=0):
    return simulate(30, SFREQ, n_channels, seed)


def derived(raw, pairs=BANANA, names=None):
    data = [(raw.get_data(a) - raw.get_data(b))[0] for a, b in pairs]
    names = names or [f"{a}-{b}" for a, b in pairs]
    return mne.io.RawArray(data, mne.create_info(names, raw.info["sfreq"], "eeg"))


def loud_noise(n_times, seed=1):
    white = np.random.default_rng(seed).normal(0, 400e-6, n_times)
    return mne.filter.filter_data(white, SFREQ, 0.5, 30)


def changed(before, after):
    differs = (before.get_data() != after.get_data(before.ch_names)).any(axis=1)
    return np.compress(differs, before.ch_names).tolist()


def nmse(repaired, truth, names):
    return np.var(repaired.get_data(names) - truth.get_data(names)) / np.var(truth.get_data(names))


@pytest.mark.parametrize("fill", ["scaled", "mean", "draw", "matrix"])
@pytest.mark.parametrize("model", ["kriging", "spline"])
@pytest.mark.parametrize("marks", [{"bad_channels": "C3"}, {"bad_spans": "10-13:C3,20-20.03:C3"}])
@pytest.mark.slow
def test_an_electrode_stands_for_its_channels_and_loops_stay_closed(marks, model, fill):
    truth = derived(head())

    result = nasion.reconstruct(truth, model=model, fill=fill, **marks)

    assert changed(truth, result.raw) == ["F3-C3", "C3-P3"]
    assert nmse(result.raw, truth, ["F3-C3", "C3-P3"]) < (1 if fill == "draw" else 0.5)
    assert abs(LEFT_LOOP @ result.raw.get_data()).max() < 0.1e-6


@settings(max_examples=4)
@given(
    electrode=st.sampled_from(["Fp1", "T7", "Cz", "Pz", "O2"]), junk=st.sampled_from([np.nan, 1])
)
@pytest.mark.slow
def test_a_marked_electrode_is_never_read(electrode, junk):
    raw = derived(head())
    spoiled = raw.copy()
    spoiled._data[[electrode in pair for pair in BANANA]] = junk

    one, other = (
        nasion.reconstruct(x, bad_channels=electrode, check=False) for x in (raw, spoiled)
    )

    assert_array_equal(one.raw.get_data(), other.raw.get_data())


def test_one_channel_of_a_loop_follows_from_the_rest_and_so_does_a_reversed_pair():
    truth = derived(head(), [*BANANA, ("Pz", "Cz")])

    result = nasion.reconstruct(truth, bad_channels=["T7-P7", "Cz-Pz"])

    assert_allclose(result.raw.get_data(), truth.get_data(), atol=0.1e-6)
    assert max(one["expected_nmse"] for one in result.summary["rebuilt"]) < 0.01


def test_pairs_that_follow_from_the_others_leave_an_expected_error_as_it_is():
    across = [("F7", "F3"), ("P7", "P3"), ("T8", "C4")]

    usual, with_more = (
        nasion.reconstruct(derived(head(), pairs), bad_channels="C3", fill="mean").summary
        for pairs in (BANANA, BANANA + across)
    )

    for one, other in zip(usual["rebuilt"], with_more["rebuilt"], strict=True):
        assert other["expected_uv"] == pytest.approx(one["expected_uv"], rel=0.002)


def test_a_pair_that_was_not_recorded_is_not_taken_for_another():
    with pytest.raises(nasion.InputError, match="no channel or electrode 'Fz-Pz'"):
        nasion.reconstruct(derived(head()), bad_channels="Fz-Pz")


@pytest.mark.parametrize("electrode", ["Fp1", "T8", "C3", "Cz", "Fz"])
@pytest.mark.slow
def test_detect_names_a_noisy_electrode(electrode):
    raw = head()
    truth = derived(raw)
    raw[electrode] = raw.get_data(electrode) + loud_noise(raw.n_times)

    result = nasion.reconstruct(derived(raw), detect=True)

    [suspect] = result.summary["suspects"]
    own = [f"{a}-{b}" for a, b in BANANA if electrode in (a, b)]
    assert (suspect["channel"], suspect["channels"], suspect["repaired"]) == (electrode, own, True)
    assert nmse(result.raw, truth, own) < 0.7


@pytest.mark.slow
def test_detect_names_an_electrode_that_pops_and_a_channel_that_is_flat(tmp_path):
    raw = head()
    raw._data[raw.ch_names.index("C4"), 1280:1408] += 400e-6 * np.exp(-np.arange(SFREQ) / 25)
    bipolar = derived(raw)
    bipolar["F7-T7"] = 0

    found = nasion.detect(bipolar)

    assert [(x["channel"], x["kind"]) for x in found.summary["suspects"]] == [
        ("F7-T7", "flat"),
        ("C4", "bursts"),
    ]
    followed = nasion.reconstruct(bipolar, marks=found.save(tmp_path / "marks.tsv")).raw.get_data()
    assert_array_equal(followed, nasion.reconstruct(bipolar, detect=True).raw.get_data())
    assert abs(followed - derived(head()).get_data()).max() < 60e-6


def test_an_edf_with_the_labels_of_chb_mit_comes_back_patched(shared, tmp_path):
    source = shared / "recordings/formats/edf/chbmit_bipolar_labels_noise.edf"

    result = nasion.reconstruct(source, bad_channels="T8")

    assert result.summary["outputs"][0]["patched"]
    saved = result.save(tmp_path / "a.edf")
    before, after = (mne.io.read_raw(path, verbose="error") for path in (source, saved))
    assert changed(before, after) == ["F8-T8", "T8-P8-0", "FT10-T8", "T8-P8-1"]


def test_pairs_without_a_position_pass_through_and_too_few_are_refused():
    names = [f"{a}-{b}" for a, b in BANANA[:4]]
    raw = derived(head(), BANANA[:5], [*names, "T1-T2"])

    assert nasion.reconstruct(raw).summary["passed"] == {"T1-T2": "has no position"}
    with pytest.raises(nasion.InputError, match="at least 3"):
        nasion.reconstruct(raw.pick(names[:2]))


def sleep_montage(gain=1):
    """T7 and T8 stand in for the ears. M2 is loose."""
    left, right = ["F3", "C3", "P3", "O1"], ["F4", "C4", "P4", "O2"]
    names = [f"{x}-M2" for x in left] + [f"{x}-M1" for x in right]
    truth = derived(head(), [(x, "T8") for x in left] + [(x, "T7") for x in right], names)
    loose = truth.copy()
    loose._data[:4] -= gain * loud_noise(truth.n_times)
    return truth, loose


@pytest.mark.parametrize("gain", [1, 3])
@pytest.mark.slow
def test_a_loose_reference_is_named_and_spoils_no_repair_on_the_other_side(gain):
    truth, loose = sleep_montage(gain)

    result = nasion.reconstruct(loose, bad_channels="C4-M1")

    assert [(x["channel"], x["kind"]) for x in result.summary["suspects"]] == [("M2", "reference")]
    assert result.summary["verdict"] == "check"
    error = np.std(result.raw.get_data("C4-M1") - truth.get_data("C4-M1"))
    assert error < 8e-6 and 0.5 < 1e6 * error / result.summary["rebuilt"][0]["expected_uv"] < 2


def test_detect_mends_a_loose_reference_and_keeps_the_differences():
    truth, loose = sleep_montage()

    repaired = nasion.reconstruct(loose, detect=True).raw.get_data()

    assert np.std(repaired - truth.get_data()) < np.std(loose.get_data() - truth.get_data()) / 10
    assert_allclose(
        np.diff(repaired[:4], axis=0), np.diff(truth.get_data()[:4], axis=0), atol=1e-12
    )


@pytest.mark.parametrize("fault", ["noise", "flat", "pop"])
@pytest.mark.parametrize("channel", ["C3", "F8", "Pz"])
@pytest.mark.slow
def test_detect_takes_a_bad_channel_out_of_an_average_reference(fault, channel):
    raw = head()
    truth, row = raw.copy().set_eeg_reference(), raw.ch_names.index(channel)
    pop = np.r_[np.zeros(1280), 2e-3 * np.exp(-np.arange(raw.n_times - 1280) / 25)]
    raw._data[row] += {"noise": loud_noise(raw.n_times), "flat": -raw._data[row], "pop": pop}[fault]
    early = nasion.reconstruct(raw, detect=True).raw.set_eeg_reference().get_data()

    result = nasion.reconstruct(raw.set_eeg_reference(), detect=True)

    assert (channel, "reference") in [(x["channel"], x["kind"]) for x in result.summary["suspects"]]
    assert [one["channel"] for one in result.summary["rebuilt"]] == [channel]
    ours, best = (np.var(x - truth.get_data()) for x in (result.raw.get_data(), early))
    assert ours < 1.5 * best


def test_marks_by_hand_leave_the_average_and_say_what_it_costs():
    raw = head()
    truth = raw.copy().set_eeg_reference()
    raw["C3"] = raw.get_data("C3") + loud_noise(raw.n_times)

    result = nasion.reconstruct(raw.set_eeg_reference(), bad_channels="C3")

    assert changed(raw, result.raw) == ["C3"] and result.summary["verdict"] == "check"
    error = 1e6 * np.std(result.raw.get_data("C3") - truth.get_data("C3"))
    assert 0.7 < error / result.summary["rebuilt"][0]["expected_uv"] < 1.4


@pytest.mark.parametrize("ending", [".edf", ".vhdr", ".set"])
@pytest.mark.slow
def test_a_renewed_average_is_patched_into_every_channel(tmp_path, ending):
    raw = head()
    raw["C3"] = raw.get_data("C3") + loud_noise(raw.n_times)
    nasion.reconstruct(raw.set_eeg_reference(), check=False).save(tmp_path / f"a{ending}")

    result = nasion.reconstruct(tmp_path / f"a{ending}", detect=True)

    assert (
        "Renewed" in result.summary["message"] and "rank for ICA is 17" in result.summary["message"]
    )
    back = mne.io.read_raw(result.save(tmp_path / f"b{ending}")).get_data()
    assert_allclose(back, result.raw.get_data(), atol=0.2e-6)


def test_a_bridged_pair_keeps_its_mean_and_counts_as_one_channel():
    truth, pair = head(32), ["C3", "Cz"]
    raw = truth.copy()
    raw[pair] = truth.get_data(pair).mean(axis=0)

    result = nasion.reconstruct(raw, detect=True)

    assert_allclose(result.raw.get_data(pair).mean(axis=0), raw.get_data("C3")[0], atol=1e-12)
    assert nmse(result.raw, truth, pair) < nmse(raw, truth, pair) / 2
    assert result.summary["measured_channels"] == 31
    error = 1e6 * np.std(result.raw.get_data(pair) - truth.get_data(pair))
    assert 0.5 < error / result.summary["rebuilt"][0]["expected_uv"] < 2


def test_two_heads_in_one_file_are_refused_until_one_is_excluded(shared):
    path = shared / "recordings/cases/two_heads.edf"
    second = [x for x in mne.io.read_raw(path, verbose="error").ch_names if x.endswith("-1")]

    with pytest.raises(nasion.InputError, match="two heads"):
        nasion.reconstruct(path, bad_channels="Cz-0")
    assert nasion.reconstruct(path, bad_channels="Cz-0", exclude=second).summary["rebuilt"]


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.slow
def test_channels_gives_every_recording_one_cap(tmp_path, loaded):
    truth = head(32)
    raw = truth.copy().drop_channels("Pz").rename_channels({"T7": "EEG T3-Ref", "Fp1": "ECG"})
    raw.set_annotations(mne.Annotations([5], [1], ["note"], ch_names=[["EEG T3-Ref", "O1"]]))
    raw.info["bads"] = ["O2"]
    raw.save(tmp_path / "a_raw.fif", fmt="double")

    result = nasion.reconstruct(
        raw if loaded else tmp_path / "a_raw.fif", channels=["Pz", "T7", "Cz"]
    )

    for out in (result.raw, mne.io.read_raw(result.save(tmp_path / "b_raw.fif"))):
        assert out.ch_names == ["Pz", "T7", "Cz", "ECG"] and not out.info["bads"]
        assert_array_equal(out.get_data(["T7", "Cz", "ECG"]), truth.get_data(["T7", "Cz", "Fp1"]))
        assert nmse(out, truth, ["Pz"]) < 0.2
        assert out.annotations[out.annotations.description == "note"].ch_names[0] == ("T7",)
    assert [one["channel"] for one in result.summary["rebuilt"]] == ["Pz"]
    assert result.summary["measured_channels"] == 2


@pytest.mark.parametrize("channels", ["biosemi32", mne.channels.make_standard_montage("biosemi32")])
@pytest.mark.slow
def test_different_caps_are_ready_for_a_grand_average(channels):
    caps = [mne.make_fixed_length_epochs(head(size), 2, preload=True) for size in (19, 64)]

    repaired = [nasion.reconstruct(x, channels=channels, max_error=2).raw for x in caps]

    average = mne.grand_average([epochs.average() for epochs in repaired])
    assert average.ch_names == mne.channels.make_standard_montage("biosemi32").ch_names


@pytest.mark.slow
def test_biosemis_c3_is_not_taken_for_the_standard_one():
    raw = head(64)
    truth = raw.copy()
    raw.drop_channels("C3")
    raw.rename_channels({x: f"{'BCD'[k // 32]}{k % 32 + 1}" for k, x in enumerate(raw.ch_names)})

    result = nasion.reconstruct(raw, channels=["C3", "Cz", "Fz"])

    assert result.raw.ch_names == ["C3", "Cz", "Fz"] and nmse(result.raw, truth, ["C3"]) < 0.3


def test_a_bipolar_recording_gives_electrodes_and_other_pairs():
    raw = head()

    out = nasion.reconstruct(derived(raw), channels=["F7-T7", "Fp1-T7", "C3"]).raw

    assert_allclose(out.get_data("Fp1-T7"), raw.get_data("Fp1") - raw.get_data("T7"), atol=0.1e-6)
    assert nmse(out, raw.set_eeg_reference(), ["C3"]) < 0.5


def test_add_channels_passes_over_one_that_is_there():
    assert nasion.reconstruct(head(), add_channels="Cz,Oz").raw.ch_names == [*head().ch_names, "Oz"]


@pytest.mark.slow
def test_a_noisy_electrode_is_found_when_pairs_are_turned_into_electrodes():
    truth, raw = head().set_eeg_reference(), head()
    raw["F3"] = raw.get_data("F3") + loud_noise(raw.n_times)

    result = nasion.reconstruct(derived(raw), channels=truth.ch_names, detect=True)

    assert [(x["channel"], x["repaired"]) for x in result.summary["suspects"]] == [("F3", True)]
    assert nmse(result.raw, truth, ["F3"]) < 0.7
    assert result.summary["verdict"] != "unusable"
    assert result.summary["rank"] == 15  # 19 electrodes, less F3, and less one for each of 2 chains


@pytest.mark.slow
def test_a_channel_between_the_ears_leaves_a_loose_one_a_reference():
    truth, loose = sleep_montage()
    ears = derived(head(), [("T8", "T7")], ["M2-M1"])
    spoiled = ears.copy().apply_function(lambda x: x + loud_noise(len(x)))
    truth, loose = truth.add_channels([ears]), loose.add_channels([spoiled])

    result = nasion.reconstruct(loose, detect=True)

    assert [(x["channel"], x["kind"]) for x in result.summary["suspects"]] == [("M2", "reference")]
    errors = result.raw.get_data() - truth.get_data()
    assert errors.std() < np.std(loose.get_data() - truth.get_data()) / 10
    assert_allclose(errors[:4] + errors[-1], 0, atol=1e-12)  # each electrode against M1 is exact


@pytest.mark.slow
def test_channels_that_are_dropped_do_not_make_the_output_unusable():
    raw = head()
    raw["O1"] = raw.get_data("O1") + loud_noise(raw.n_times)

    result = nasion.reconstruct(derived(raw), channels="Fp1-F7,F7-T7,P7-O1", check=False)

    assert result.summary["verdict"] == "check"
