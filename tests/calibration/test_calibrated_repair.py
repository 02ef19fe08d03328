from functools import cache

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from calibration_kit import calibration_of, microvolts_off, runs
from nasion_service.cli import main

BAD = ["Cz", "F3", "P4"]


def repair(raw=None, **options):
    raw = runs()[1] if raw is None else raw
    return nasion.reconstruct(raw, **{"bad_channels": BAD, "check": False} | options)


def error(result, names=BAD):
    return microvolts_off(result.raw.get_data(names), runs()[1].get_data(names))


@cache
def alone():
    return repair()


@cache
def calibrated():
    return repair(calibration=calibration_of(), check=True)


def test_a_calibration_cuts_the_error_by_a_third_and_changes_no_other_channel():
    good = [name for name in runs()[1].ch_names if name not in BAD]

    assert error(calibrated()) < 0.67 * error(alone())
    assert_array_equal(calibrated().raw.get_data(good), runs()[1].get_data(good))
    assert calibrated().summary["calibration"]["weight"] > 0.7
    assert calibrated().summary["warnings"] == []
    assert alone().summary["calibration"] is None


def test_the_expected_error_is_that_of_the_calibrated_repair():
    for one in calibrated().summary["rebuilt"]:
        assert 0.5 < one["expected_uv"] / error(calibrated(), [one["channel"]]) < 2


@pytest.mark.slow
def test_the_object_its_file_and_its_recording_give_one_result(tmp_path):
    runs()[0].save(recording := tmp_path / "first_raw.fif", fmt="double")
    for given in (calibration_of().save(tmp_path / "any name"), runs()[0], recording):
        assert_allclose(
            repair(calibration=given).raw.get_data(), calibrated().raw.get_data(), atol=1e-9
        )


@pytest.mark.slow
def test_marked_cells_are_never_read_in_either_recording():
    def with_marked_cells_at(volts):
        first, second = runs()
        first["Pz", 640:1280] = second[BAD, :] = volts
        return repair(second, calibration=nasion.calibrate(first, bad_spans="5-10:Pz")).raw

    assert_array_equal(
        with_marked_cells_at(1.0).get_data(), with_marked_cells_at(np.nan).get_data()
    )


@pytest.mark.parametrize(
    ("change", "most"),
    [
        (lambda raw: raw.reorder_channels(raw.ch_names[::-1]), 1.01),
        (lambda raw: raw.rename_channels(lambda name: f"EEG {name.upper()}-REF"), 1.01),
        (lambda raw: raw.set_eeg_reference("average"), 1.01),
        (lambda raw: raw.set_eeg_reference(["T7", "T8"]), 1.01),
        (lambda raw: raw.resample(200), 1.1),
        (lambda raw: raw.apply_function(lambda volts: 1e-3 * volts), 1.01),
        (lambda raw: raw.drop_channels(["O1", "T8"]), 1.3),
        (lambda raw: mne.make_fixed_length_epochs(raw, 2, preload=True), 1.2),
    ],
    ids=["order", "spelling", "average", "linked", "rate", "gain", "fewer channels", "epochs"],
)
@pytest.mark.slow
def test_the_calibration_may_have_been_recorded_otherwise(change, most):
    assert error(repair(calibration=change(runs()[0]))) < most * error(calibrated())


def test_a_channel_that_only_the_calibration_has_can_be_added():
    fewer = runs()[1].drop_channels(["Cz", "O1"])

    result = repair(fewer, bad_channels=[], add_channels=["Cz"], calibration=calibration_of())

    assert error(result, ["Cz"]) < 1.1 * error(calibrated(), ["Cz"])


def test_a_channel_that_was_dead_already_is_kriged_and_named():
    first = runs()[0]
    first["F3", :] = 0.01

    result = repair(calibration=first)

    assert result.summary["calibration"]["kriged"] == ["F3"]
    assert "In the calibration, F3 looks flat, so it was left out." in result.summary["warnings"]
    assert error(result, ["F3"]) < 1.3 * error(alone(), ["F3"])


def test_another_head_gets_little_weight_and_a_warning_and_does_little_harm():
    result = repair(calibration=calibration_of(seed=1))

    assert result.summary["calibration"]["weight"] < 0.3
    assert "another head" in result.summary["warnings"][0]
    assert error(result) < 1.15 * error(alone())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "spline"}, "Only kriging can use a calibration, not spline"),
        ({"model": "zuna1.1"}, "Only kriging can use a calibration, not zuna1.1"),
        ({"calibration": "none.calibration"}, "There is no calibration none.calibration"),
        ({"calibration": "none.edf"}, "calibration: There is no file none.edf"),
        ({"calibration": 3}, "Option calibration"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(nasion.InputError, match=message):
        repair(**{"calibration": calibration_of()} | options)


def test_a_calibration_that_is_too_short_or_of_another_cap_is_refused():
    with pytest.raises(nasion.InputError, match=r"calibration: .* clean signal, .* needs 5"):
        repair(calibration=runs()[0].crop(0, 3))
    numbered = runs()[0].rename_channels({name: f"X{name}" for name in runs()[0].ch_names})
    with pytest.raises(nasion.InputError, match=r"shares 0 working channels .* it has XFp1"):
        repair(calibration=numbered)


@pytest.mark.slow
def test_the_commands_calibrate_and_repair_as_python_does(tmp_path):
    first, second, learnt, out = (
        str(tmp_path / name) for name in ("a_raw.fif", "b_raw.fif", "a.calibration", "c_raw.fif")
    )
    for run, path in zip(runs(), (first, second), strict=True):
        run.save(path)

    assert main(["calibrate", first, "-o", learnt]) == 0
    assert (
        main(["reconstruct", second, "-o", out, "--bad-channels=Cz", "--calibration", learnt]) == 0
    )

    expected = nasion.reconstruct(second, bad_channels="Cz", calibration=first).raw
    np.testing.assert_allclose(mne.io.read_raw(out).get_data(), expected.get_data(), 1e-6)
