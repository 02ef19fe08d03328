"""Situations that people who repair EEG have reported against other tools."""

from datetime import UTC, datetime

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError, reconstruct
from nasion.recording.simulation import simulate
from recording.recording_kit import (
    annotations,
    changed,
    locations,
    noise,
    opened,
    said,
    save,
    unplaced,
    warned,
)


def rebuilt(result):
    return {entry["channel"]: entry for entry in result.summary["rebuilt"]}


@pytest.mark.slow
def test_standard_names_alone_are_placed_from_the_template(raw):
    result = reconstruct(unplaced(raw), bad_channels="Cz")

    assert said(result, "template")
    expected = reconstruct(raw, bad_channels="Cz").raw
    assert_allclose(result.raw.get_data(), expected.get_data(), atol=1e-12)


@pytest.mark.parametrize(
    "spell",
    [
        lambda name: name.capitalize().ljust(4, "."),
        lambda name: f"{name}-LE",
        lambda name: f"EEG {name}-CPz",
        lambda name: f"EEG {name.upper()}-REF".replace("T7", "T3").replace("P8", "T6"),
    ],
)
@pytest.mark.slow
def test_names_are_placed_however_spelt_and_stay_as_they_were(raw, spell):
    names = [spell(name) for name in [*raw.ch_names[:-1], "EOG"]]
    source = unplaced(raw, names)

    result = reconstruct(source, bad_channels=" t7 ", check=False)

    assert result.raw.ch_names == names
    assert list(changed(source, result.raw)) == [spell("T7")]
    assert list(result.summary["passed"]) == [spell("EOG")]
    assert_allclose(opened(source).positions, opened(raw).positions[:-1])


@pytest.mark.slow
def test_a_channel_that_the_montage_lacks_is_kept_and_listed():
    source = noise([f"E{k}" for k in range(1, 130)])

    result = reconstruct(source, montage="GSN-HydroCel-128", bad_channels="E5", check=False)

    assert list(changed(source, result.raw)) == ["E5"]
    assert list(result.summary["passed"]) == ["E129"]


def test_measured_positions_are_kept_when_one_is_missing(raw):
    for channel in raw.info["chs"]:
        channel["loc"][:3] = channel["loc"][:3] * 0.9 + [0.002, 0, 0.004]
    true = locations(raw.copy())
    locations(raw)["Pz"][:] = np.nan

    found = locations(reconstruct(raw, bad_channels="Cz", check=False).raw)

    assert_allclose(found.pop("Pz"), true.pop("Pz"), atol=1e-6)
    assert_array_equal(list(found.values()), list(true.values()))


@pytest.fixture
def with_x1():
    raw = simulate(30, n_channels=9).rename_channels({"C3": "X1"})
    locations(raw)["X1"][:] = np.nan
    return raw


def test_marking_a_channel_without_a_position_is_refused(with_x1):
    with pytest.raises(InputError, match="X1 has no position"):
        reconstruct(with_x1, bad_channels="X1")


def test_an_unplaced_channel_in_bads_stays_there_with_a_warning(with_x1):
    with_x1.info["bads"] = ["X1", "Fz"]

    result = reconstruct(with_x1, max_error=1)

    assert list(changed(with_x1, result.raw)) == ["Fz"]
    assert result.raw.info["bads"] == ["X1"]
    assert warned(result, "X1")


@pytest.mark.parametrize(("factor", "unit"), [(1000, "millimetres"), (100, "centimetres")])
@pytest.mark.slow
def test_positions_in_other_units_give_the_same_repair_and_a_warning(raw, factor, unit):
    scaled = unplaced(raw)
    points = {name: xyz * factor for name, xyz in locations(raw).items()}
    scaled.set_montage(mne.channels.make_dig_montage(points, coord_frame="head"))

    result = reconstruct(scaled, bad_channels="Cz")

    assert warned(result, unit)
    expected = reconstruct(raw, bad_channels="Cz").raw
    assert_allclose(result.raw.get_data(), expected.get_data(), atol=1e-12)


@pytest.mark.parametrize("kind", ["seeg", "ecog", "mag"])
def test_a_recording_without_scalp_eeg_is_refused(kind):
    with pytest.raises(InputError, match="no scalp EEG"):
        reconstruct(noise(["C3", "C4", "F3", "F4"], kind))


@pytest.mark.slow
def test_a_bad_channel_feeds_no_other_repair(raw):
    raw.info["bads"] = ["C3"]
    noisy = raw.copy().apply_function(
        lambda data: np.random.default_rng(0).normal(0, 1e-3, data.shape), picks=["C3"]
    )

    first, second = (reconstruct(one, bad_spans="10-12:Cz").raw for one in (raw, noisy))

    assert_array_equal(first.get_data("Cz"), second.get_data("Cz"))


def test_a_whole_bad_region_is_repaired_with_a_warning(shared):
    source = mne.io.read_raw_fif(shared / "recordings/bench/eeglab_30ch_raw.fif").crop(0, 40)
    region = ["O1", "Oz", "O2", "PO3", "PO4", "POz"]

    result = reconstruct(source, bad_channels=region, max_error=0.1)

    assert set(changed(source, result.raw)) == set(region)
    doubtful = [name for name, entry in rebuilt(result).items() if entry["expected_nmse"] > 0.1]
    assert doubtful
    assert all(warned(result, name) for name in doubtful)


@pytest.mark.slow
def test_a_headband_with_one_bad_channel_gets_an_honest_expected_error(shared):
    path = shared / "recordings/formats/csv/muse_lsl.csv"
    true = opened(path).inst.pick(["AF7"]).load_data().filter(1, 40).get_data()

    result = reconstruct(path, bad_channels="AF7")

    filled = result.raw.pick(["AF7"]).load_data().filter(1, 40).get_data()
    assert 0.5 < rebuilt(result)["AF7"]["expected_uv"] * 1e-6 / np.std(filled - true) < 2
    with pytest.raises(InputError, match="at least 3 good"):
        reconstruct(path, bad_channels="AF7,AF8")


def test_every_channel_bad_is_refused(raw):
    raw.info["bads"] = raw.ch_names
    with pytest.raises(InputError, match="nothing to repair from"):
        reconstruct(raw)


def test_an_annotated_second_changes_and_nothing_else(raw):
    raw.set_annotations(mne.Annotations(10, 1, "BAD_pop", ch_names=[["Cz"]]))

    result = reconstruct(raw)

    assert changed(raw, result.raw) == {"Cz": (2560, 2816)}
    assert {name: entry["spans"] for name, entry in rebuilt(result).items()} == {
        "Cz": [[2560, 2816]]
    }
    assert annotations(result.raw) == [(2560, 2816, "~reconstructed", ("Cz",))]


@pytest.mark.slow
def test_rejected_stretches_drop_the_same_trials_before_and_after(raw):
    raw.set_annotations(mne.Annotations([3.2, 17], [0.4, 1], "BAD_blink"))
    events = mne.make_fixed_length_events(raw, duration=1)

    result = reconstruct(raw, bad_channels="Cz")

    assert (result.raw.get_data("Cz") != raw.get_data("Cz")).all()
    before, after = (mne.Epochs(one, events, preload=True).drop_log for one in (raw, result.raw))
    assert before == after
    assert ("BAD_blink",) in after


def test_event_codes_stay_as_they_were(raw):
    raw.set_annotations(mne.Annotations([2, 4, 6], 0, ["standard", "target", "standard"]))
    events, codes = mne.events_from_annotations(raw)

    after, after_codes = mne.events_from_annotations(reconstruct(raw, bad_channels="Cz").raw)

    assert after_codes.items() >= codes.items()
    assert_array_equal(after[np.isin(after[:, 2], list(codes.values()))], events)


@pytest.mark.parametrize("model", ["kriging", "spline"])
@pytest.mark.slow
def test_an_artefact_spread_by_an_average_reference_is_not_rebuilt(raw, model):
    def against_neighbours(one):
        return one.get_data("Cz")[0] - one.get_data(["C3", "C4", "Fz", "Pz"]).mean(axis=0)

    hit = raw.copy()
    hit[["Cz"], 2560:2816] = raw.get_data("Cz", 2560, 2816) + 500e-6 * np.hanning(256)

    result = reconstruct(hit.set_eeg_reference(), bad_spans="10-11:Cz", model=model)

    assert np.abs(against_neighbours(result.raw) - against_neighbours(raw)).max() < 15e-6
    assert warned(result, "hold a share")
    assert not warned(reconstruct(raw, bad_spans="10-11:Cz", model=model), "hold a share")


def test_an_inactive_average_projector_is_extended_and_others_warn(raw):
    raw.info["bads"] = ["Cz"]
    raw.set_eeg_reference(projection=True)
    raw.add_proj(mne.compute_proj_raw(raw, n_eeg=1))

    result = reconstruct(raw)

    assert said(result, "extended to Cz")
    assert warned(result, raw.info["projs"][1]["desc"])
    assert result.raw.info["projs"][1] == raw.info["projs"][1]
    assert_allclose(result.raw.del_proj(1).apply_proj().get_data().sum(axis=0), 0, atol=1e-15)
    assert "Cz" not in raw.info["projs"][0]["data"]["col_names"]


def test_a_span_on_an_unknown_channel_is_never_widened(raw):
    with pytest.raises(InputError, match=r"'Czz'.*Did you mean 'Cz'"):
        reconstruct(raw, bad_spans="1-2:Czz")


def test_trigger_pulses_on_adjacent_samples_survive(tmp_path):
    raw = simulate(6, sfreq=1000)
    pulses = np.zeros((1, raw.n_times))
    pulses[0, [1000, 1001, 1002, 4000]] = [5, 6, 255, 3]
    stim = mne.io.RawArray(pulses, mne.create_info(["STI 014"], 1000, "stim"))
    raw.add_channels([stim], force_update_info=True)

    (path,) = save(reconstruct(raw, bad_channels="Cz").raw, tmp_path / "out.fif")

    events = mne.find_events(mne.io.read_raw_fif(path), consecutive=True, shortest_event=1)
    assert events[:, [0, 2]].tolist() == [[1000, 5], [1001, 6], [1002, 255], [4000, 3]]


@pytest.mark.slow
def test_nothing_rings_at_a_join(raw):
    def joined(step):
        second = simulate(30, seed=1).apply_function(lambda data: data + step)
        return mne.concatenate_raws([raw.copy(), second])

    level, stepped = (reconstruct(joined(step), bad_channels="Cz").raw for step in (0, 5e-3))

    for side in np.split((stepped.get_data("Cz") - level.get_data("Cz"))[0], 2):
        assert np.ptp(side) < 1e-6


@pytest.mark.slow
def test_an_edfs_padding_keeps_its_length_and_is_not_repaired(tmp_path):
    simulate(20.5).export(tmp_path / "padded.edf")
    source = mne.io.read_raw_edf(tmp_path / "padded.edf")

    result = reconstruct(tmp_path / "padded.edf", bad_channels="Cz", bad_spans="20-21:Pz")
    out = mne.io.read_raw_fif(save(result.raw, tmp_path / "out.fif")[0])

    assert out.n_times == source.n_times == 21 * 256
    assert changed(source, out) == {"Cz": (0, 5248), "Pz": (5120, 5248)}


@pytest.mark.parametrize("year", [1890, 2076])
@pytest.mark.slow
def test_a_date_that_fif_cannot_hold_is_known_first_and_written_around(raw, tmp_path, year):
    raw.set_meas_date(datetime(year, 11, 6, tzinfo=UTC)).crop(2)
    raw.annotations.append(5, 1, "target")
    assert "measurement date" in opened(raw).warnings[0]

    result = reconstruct(raw, bad_channels="Cz")
    out = mne.io.read_raw_fif(save(result.raw, tmp_path / "out.fif")[0])

    assert warned(result, "measurement date")
    assert f"{year}-11-06" in out.info["description"]
    assert annotations(raw)[0] in annotations(out)


def test_a_mask_with_a_pickled_object_is_never_unpickled(raw, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "m.npz", mask=np.ones((1, 240), bool), ch_names=np.array([Trap()]))

    with pytest.raises(InputError, match="pickled"):
        reconstruct(raw, mask=tmp_path / "m.npz")
    assert not (tmp_path / "ran").exists()
