"""Names, montages and added electrodes."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError, reconstruct
from nasion.recording.simulation import TEN_TWENTY, simulate
from recording.recording_kit import changed, locations, noise, opened, repair, unplaced, warned


@given(
    st.sampled_from(TEN_TWENTY.split()),
    st.sampled_from([str.upper, str.lower, str]),
    st.sampled_from(["", " ", "EEG ", "eeg_", "POL "]),
    st.sampled_from(["", "..", " ", "-REF", "-LE", " - Avg", "-A1"]),
)
def test_any_spelling_finds_its_channel(name, case, prefix, suffix):
    recording = opened(noise(TEN_TWENTY.split()))
    assert recording.names[recording.row(prefix + case(name) + suffix)] == name


def test_a_name_that_fits_two_channels_is_not_guessed():
    source = noise(["EEG F1-Ref-0", "EEG F1-Ref-1", "F2", "C3", "C4"])
    with pytest.raises(InputError, match="could be any of EEG F1-Ref-0, EEG F1-Ref-1"):
        opened(source, bad_channels="F1")
    assert opened(source, bad_channels="eeg f1-ref-1").bad_rows == [1]


@pytest.mark.parametrize("name", ["EOG1", "ECG", "EKG-REF", "Status", "AccX", "chin EMG", "Resp"])
@pytest.mark.slow
def test_a_channel_that_is_plainly_not_eeg_feeds_no_repair(raw, name):
    raw.rename_channels({"C3": name})
    wild = raw.copy().apply_function(lambda data: data * 1e3, picks=[name])

    first, second = (repair(one, bad_channels="Cz") for one in (raw, wild))

    assert_array_equal(first.raw.get_data("Cz"), second.raw.get_data("Cz"))
    assert list(first.summary["passed"]) == [name]
    with pytest.raises(InputError, match="is not EEG"):
        repair(raw, bad_channels=[name])


def test_mnes_own_bipolar_channels_pass_through(raw):
    mixed = mne.set_bipolar_reference(raw, "Fp1", "F7", ch_name="left", drop_refs=False)
    assert opened(mixed).passed == {"left": "is bipolar"}


def test_a_sleep_montage_has_two_references():
    recording = opened(noise(["F3-M2", "F4-M1", "C3-M2", "C4-M1", "O1-M2", "O2-M1"]))
    assert not recording.passed
    assert np.compress(recording.wiring.is_reference, recording.wiring.names).tolist() == [
        "M2",
        "M1",
    ]


@pytest.mark.parametrize("banks", ["A", "AB", "ABCD", "ABCDEFGH"])
def test_biosemis_labels_are_not_taken_for_ten_twenty_names(banks):
    source = noise([f"{bank}{k}" for bank in banks for k in range(1, 33)])
    cap = f"biosemi{32 * len(banks)}"
    with pytest.raises(InputError, match=f"names: {cap}"):
        opened(source)

    positions = opened(source, montage=cap.upper()).positions

    info = mne.create_info(mne.channels.make_standard_montage(cap).ch_names, 128, "eeg")
    assert_allclose(positions, [ch["loc"][:3] for ch in info.set_montage(cap)["chs"]])


@pytest.mark.parametrize("montage", ["standard_1020", "biosemi64", "easycap-M1", "fsaverage_1005"])
@pytest.mark.slow
def test_a_montage_replaces_the_files_positions_as_in_mne(raw, montage):
    result = repair(raw, bad_channels="Cz", montage=montage)

    raw.set_montage(montage.replace("standard", "colin27")).info["bads"] = ["Cz"]
    assert_allclose(result.raw.get_data(), raw.interpolate_bads().get_data(), atol=1e-11)


def test_numbered_names_match_by_their_whole_number(tmp_path):
    (tmp_path / "cap.csv").write_text(
        "Ch-1,0,0,.1\nch02,0,.07,.07\nCH 3,.07,0,.07\nCh-10,-.07,0,.07"
    )
    recording = opened(noise([f"Ch-{k}" for k in (1, 2, 3, 4, 10)]), montage=tmp_path / "cap.csv")
    assert list(recording.passed) == ["Ch-4"]


def test_an_unknown_montage_gets_a_suggestion(raw):
    with pytest.raises(InputError, match="Did you mean 'biosemi64'"):
        opened(raw, montage="biosemi-64")


def test_positions_on_a_unit_sphere_are_scaled_to_a_head(raw):
    for xyz in locations(raw).values():
        xyz /= np.linalg.norm(xyz)

    recording = opened(raw)

    assert_allclose(np.linalg.norm(recording.positions, axis=1), 0.095)
    assert "radius 1;" in recording.warnings[0]


def test_positions_on_other_axes_give_a_warning(raw):
    assert not opened(raw).warnings
    for xyz in locations(raw).values():
        xyz[:2] = xyz[1], -xyz[0]
    assert "x points to the right ear" in opened(raw).warnings[0]


@pytest.mark.parametrize("model", ["spline", "kriging"])
@pytest.mark.slow
def test_twin_electrodes_and_an_all_zero_reference_work(raw, model):
    locations(raw)["F3"][:] = locations(raw)["F7"]
    raw.set_eeg_reference(["Pz"])

    rebuilt = reconstruct(raw, bad_channels="Cz", model=model).raw.get_data("Cz")

    assert np.corrcoef(rebuilt, raw.get_data("Cz"))[0, 1] > 0.8


@pytest.mark.parametrize("cap", ["colin27_1005", "spherical_1005", "biosemi64"])
def test_added_electrodes_land_in_the_recordings_own_frame(cap):
    full = unplaced(simulate(2, n_channels=64)).set_montage(cap)
    for xyz in locations(full).values():
        xyz[:] = 0.9 * xyz + [0.003, -0.01, 0.02]

    recording = opened(full.copy().pick(TEN_TWENTY.split()), add_channels="oz, FC1")

    assert recording.names[-2:] == ["Oz", "FC1"]
    true = [locations(full)[name] for name in ("Oz", "FC1")]
    assert np.linalg.norm(recording.positions[-2:] - true, axis=1).max() < 0.008


def test_an_electrode_is_added_to_a_net_with_no_standard_name():
    net = mne.channels.make_standard_montage("GSN-HydroCel-128")
    recording = opened(noise(net.ch_names).set_montage(net), add_channels="Oz")
    oz = recording.positions[recording.row("E75")]
    assert np.linalg.norm(recording.positions[-1] - oz) < 0.02


def test_a_montages_name_adds_all_its_missing_electrodes(raw):
    source = unplaced(raw, [f"EEG {name}-REF".replace("T7", "T3") for name in raw.ch_names])

    out = repair(source, add_channels="biosemi32").raw

    cap = mne.channels.make_standard_montage("biosemi32").ch_names
    assert out.ch_names == source.ch_names + [name for name in cap if name not in raw.ch_names]
    assert not changed(source, out)
    assert out.info["bads"] == []
    assert len(out.get_montage().ch_names) == 32
    assert out.copy().pick(["Oz"]).filter(1, 30).get_data().std() > 1e-6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"add_channels": "POzz"}, "Did you mean 'POz'"),
        ({"add_channels": "Oz", "exclude": "Oz"}, "Choose one"),
        ({"bad_channels": "Cz", "exclude": "cz"}, "Cz is excluded"),
        ({"exclude": "M1"}, "no channel 'M1'"),
    ],
)
def test_options_that_do_not_fit_the_channels_are_refused(raw, options, words):
    with pytest.raises(InputError, match=words):
        opened(raw, **options)


def test_an_excluded_channel_in_bads_stays_there(raw):
    raw.info["bads"] = ["T7", "Cz"]
    result = repair(raw, exclude="T7")
    assert result.raw.info["bads"] == ["T7"]
    assert warned(result, "T7")


def test_cb1_is_placed_at_poo7(raw):
    as_cb1, as_poo7 = (
        repair(unplaced(raw, [*raw.ch_names[:-1], name]), bad_channels=[name]).raw
        for name in ("CB1", "POO7")
    )
    assert_allclose(as_cb1.get_data(), as_poo7.get_data())


def test_a_digmontage_is_used_as_its_name_is(raw):
    by_name, as_object = (
        repair(unplaced(raw), bad_channels="Cz", montage=montage).raw
        for montage in ("biosemi64", mne.channels.make_standard_montage("biosemi64"))
    )
    assert_allclose(as_object.get_data(), by_name.get_data())


def test_a_positions_table_may_have_an_empty_column_and_a_missing_one_is_named(raw, tmp_path):
    def repaired(heading, line):
        lines = [line.format(name, *xyz) for name, xyz in locations(raw).items()]
        (tmp_path / "cap.csv").write_text("\n".join([heading, *lines]))
        return repair(unplaced(raw), bad_channels="Cz", montage=tmp_path / "cap.csv").raw.get_data()

    clean = repaired("name,x,y,z", "{},{},{},{}")

    assert_allclose(repaired(",name,x,,y,z", ",{},{},,{},{}"), clean)
    for heading, line in [("name,x,y", "{},{},{}"), ("name,x,y,z", "{},{},{},")]:
        with pytest.raises(InputError, match=r"column.*\bz\b"):
            repaired(heading, line)


def test_an_electrode_of_a_pair_has_the_name_that_the_file_gives_it():
    recording = opened(noise(["FP1-F7", "F7-T3", "T3-T5", "T5-O1", "F8-T8", "T8-P8"]))
    assert recording.wiring.names == ["Fp1", "F7", "T3", "T5", "O1", "F8", "T8", "P8"]
    assert recording.rows("T7", "bad_channels") == recording.rows("T3", "bad_channels") == [1, 2]


@pytest.mark.parametrize("label", ["{}:{}", "{}_{}", "{}/{}", "{} {}", "EEG {}{}", "EEG{}_{}"])
def test_a_pair_needs_no_dash(label):
    pairs = [("F3", "M2"), ("F4", "M1"), ("Fpz", "Cz"), ("T7", "A2")]

    wiring = opened(noise([label.format(*pair) for pair in pairs] + ["01-A2"])).wiring

    ends = [(wiring.names[row.argmax()], wiring.names[row.argmin()]) for row in wiring.matrix]
    assert ends == [*pairs, ("O1", "A2")]


def test_a_participants_number_is_no_reference():
    with pytest.raises(InputError, match="no positions for Fz_P1"):
        opened(noise([f"{site}_P{number}" for number in (1, 2) for site in ("Fz", "Cz", "Oz")]))


def test_a_name_of_another_pair_or_of_a_dummy_stands_for_no_channel():
    raw = noise(["FP1-F7", "F7-T7", "T7-P7", "P7-O1", "."])

    with pytest.raises(InputError, match="no channel 'T7-C3'"):
        opened(raw, exclude="T7-C3")
    with pytest.raises(InputError, match="no channel or electrode '-'"):
        opened(raw, bad_channels="-")


def test_channels_never_gives_an_electrode_the_name_of_a_pair():
    raw = noise([f"EEG {site}-REF" for site in ("FP1", "F7", "F3", "C3")])

    with pytest.raises(InputError, match="Fp1-F7 is a pair of electrodes"):
        opened(raw, channels="Fp1-F7,Fp1-F3")


def test_channels_pools_sleep_labs_and_keeps_their_sensors():
    sensors = ["Chin1-Chin2", "Snore", "Thor", "Abdo", "Airflow", "LAT", "Leg R", "E1-M2"]
    sensors += ["Position"]
    raw = noise(["F3-A2", "F4-A1", "C3-A2", "C4-A1", "X1", *sensors])

    recording = opened(raw, channels="C4-M1,C3-M2,Cz-Avg")

    assert recording.selected == ["C4-M1", "C3-M2", "Cz-Avg", *sensors] and recording.n_added == 1
    assert_array_equal(recording.inst.get_data("C3-M2"), raw.get_data("C3-A2"))
    assert any(note.startswith("X1: taken for EEG") for note in recording.notes)


@pytest.mark.parametrize("name", ["a_raw.fif", "a.edf", "a.vhdr"])
def test_with_channels_the_eeg_of_an_edf_is_the_wanted_channels_alone(tmp_path, name):
    noise(["Fz", "Cz", "Pz", "C3", "ECG", "Snore"]).export(tmp_path / "in.edf")
    others = mne.io.read_raw(tmp_path / "in.edf").get_data(["ECG", "Snore"])

    result = repair(tmp_path / "in.edf", channels="Cz,Fz")

    assert result.raw.get_channel_types() == ["eeg", "eeg", "ecg", "bio"]
    out = mne.io.read_raw(result.save(tmp_path / name))
    assert_allclose(out.get_data(["ECG", "Snore"]), others, atol=2e-9)


def test_with_channels_one_that_a_projector_takes_for_eeg_keeps_its_type():
    raw = noise(["Fz", "Cz", "Pz", "ECG"]).set_eeg_reference(projection=True)

    assert repair(raw, channels="Cz,Fz,Pz").raw.get_channel_types() == ["eeg"] * 4
