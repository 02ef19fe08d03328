from unittest.mock import patch

import mne
import numpy as np
import pytest

import nasion
from benchmarks.spoiling import spoil
from calibration_kit import BANANA, derived
from nasion.detection import screen
from nasion.recording.simulation import simulate
from spatial_kit import blocks_of, mask_of, recording, repair, sensors_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nasion.RepairWarning")
CZ = 9


def suspects(data, sensors):
    found = screen(blocks_of(data, sensors), sensors).suspects
    return {sensors.names[suspect.row]: suspect.kind for suspect in found}


@pytest.mark.parametrize("n_channels", [4, 8, 19, 32, 64])
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_blinks_and_alpha_are_not_faults(n_channels, seed):
    data, sensors = recording(30, 128, n_channels, seed)

    assert suspects(data, sensors) == {}
    assert len(repair(data, sensors).bursts) == 0


@pytest.mark.parametrize("name", ["eeglab_30ch", "emotiv_14ch"])
def test_real_blinks_and_alpha_are_not_faults(shared, name):
    raw = mne.io.read_raw_fif(shared / f"recordings/bench/{name}_raw.fif")

    assert suspects(raw.get_data(), sensors_of(raw)) == {}


def test_alpha_that_only_one_of_a_few_electrodes_sees_is_no_fault(shared):
    raw = mne.io.read_raw_fif(shared / "recordings/bench/eegmat_19ch_raw.fif")
    sensors = sensors_of(raw)
    data = raw.get_data(tmax=60)
    data[~np.isin(raw.ch_names, ["Fp1", "F3", "F8", "P8", "O2"])] = np.nan

    assert suspects(data, sensors) == {}


@pytest.mark.parametrize(
    ("fault", "size", "kind"),
    [
        ("flat", 0, "flat"),
        ("flat", 1, "flat"),
        ("dropouts", 1, "flat"),
        ("saturated", 0.2, "saturated"),
        ("white noise", 0.4, "noisy"),
        ("slow noise", 0.5, "noisy"),
        ("mains", 0.5, "hum"),
        ("gain", 0.7, "noisy"),
        ("unrelated", 1, "unrelated"),
        ("bridged", 0.8, "bridged"),
    ],
)
@pytest.mark.slow
def test_each_kind_of_fault_is_named_and_no_other_channel(fault, size, kind):
    raw, spoiled = spoil(simulate(30, 128, 32), [(fault, size)], np.random.default_rng(0))

    assert suspects(raw.get_data(), sensors_of(raw)) == dict.fromkeys(spoiled, kind)


def test_a_gross_fault_does_not_hide_a_slight_one():
    data, sensors = recording()
    data[[2, CZ]] += np.random.default_rng(0).normal(0, [[0.1], [30e-6]], data[:2].shape)

    assert suspects(data, sensors) == {"F7": "noisy", "Cz": "noisy"}


@pytest.mark.parametrize("row", range(0, 19, 3))
@pytest.mark.slow
def test_a_zero_reference_is_no_fault_but_a_dead_channel_is(row):
    data, sensors = recording()
    referenced, dead = data - data[row], data.copy()
    dead[row] = 0

    assert suspects(referenced, sensors) == {}
    assert suspects(dead, sensors) == {sensors.names[row]: "flat"}
    referenced[row - 5] = 0
    found = suspects(referenced, sensors)
    assert [name for name in found if found[name] == "flat"] == [sensors.names[row - 5]]


@pytest.mark.parametrize(("name", "expected"), [("C3", {"C3": "flat"}), ("Cz", {})])
def test_a_borderline_zero_channel_is_the_reference_only_on_the_midline(name, expected):
    data, sensors = recording()
    data[sensors.names.index(name)] = 0

    with patch("nasion.detection.channels.reference_score", return_value=0.5):
        assert suspects(data, sensors) == expected


def test_two_electrodes_that_share_a_gross_fault_do_not_vouch_for_each_other(shared):
    clip = mne.io.read_raw_fif(shared / "recordings/clinical/sparcnet_sz4_raw.fif")

    found = nasion.detect(derived(clip, BANANA), bad_channels=["P7"])

    assert {x["channel"] for x in found.summary["suspects"] if x["repaired"]} == {"T7", "O1"}


@pytest.mark.parametrize("model", ["kriging", "spline"])
@pytest.mark.parametrize("shape", ["noise", "plateau"])
@pytest.mark.slow
def test_a_burst_is_always_found_and_repaired_only_on_request(model, shape):
    raw = simulate(30, 128)
    truth, noise = raw.get_data(), np.random.default_rng(0).normal(size=128)
    raw["Cz", 1300:1428] = truth[CZ, 1300:1428] + 300e-6 * (noise if shape == "noise" else 1)
    data = raw.get_data()

    left, repaired = (
        nasion.reconstruct(raw, model=model, detect=on, check=False) for on in (False, True)
    )

    [suspect] = left.summary["suspects"]
    [[start, stop]] = suspect["spans"]
    assert suspect["channel"] == "Cz" and 1300 - 64 <= start <= 1300 and 1428 <= stop <= 1428 + 64
    assert (left.raw.get_data() == data).all()
    assert abs(repaired.raw.get_data() - truth).max() < 30e-6
    assert ((repaired.raw.get_data() != data) == mask_of([(CZ, start, stop)], data.shape)).all()
