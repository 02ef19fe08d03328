"""Live repair where channels are pairs of electrodes: a bipolar chain, or several references."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from calibration_kit import BANANA, SFREQ, derived, microvolts_off

MASTOIDS = [f"{x}-M2" for x in ("Fp1", "F3", "C3", "P3", "O1", "F7", "T7", "P7")]
MASTOIDS += [f"{x}-M1" for x in ("Fp2", "F4", "C4", "P4", "O2", "F8", "T8", "P8")]


@pytest.fixture(scope="module")
def runs(shared):
    """Two runs of real electrodes. Two low ones stand in for the mastoids."""
    raw = mne.io.read_raw(shared / "recordings/bench/eegmmidb_64ch_raw.fif", preload=True)
    raw.rename_channels({"T9": "M1", "T10": "M2"}).resample(SFREQ)
    return raw.copy().crop(0, 40), raw.crop(40, 54)


def stream(runs, pairs, electrode=None):
    """Return a calibration, the true chunk, and that with noise on an electrode from 2 to 8 s."""
    first, second = runs
    noisy = second.copy()
    if electrode:
        noise = np.random.default_rng(0).normal(0, 300e-6, 6 * SFREQ)
        noisy[electrode, 2 * SFREQ : 8 * SFREQ] = second.get_data(electrode, 256, 1024) + noise
    calibration = nasion.calibrate(derived(first, pairs))
    return calibration, derived(second, pairs).get_data(), derived(noisy, pairs).get_data()


@pytest.mark.slow
def test_a_marked_electrode_is_rebuilt_in_all_its_channels_and_their_loop_stays_closed(runs):
    calibration, truth, _ = stream(runs, BANANA)
    rows = [BANANA.index(name) for name in ("F3-C3", "C3-P3")]
    data, live = truth.copy(), calibration.live(["C3"])
    data[rows] = 1

    repaired = live.push(data)

    assert live.bad_channels == ["F3-C3", "C3-P3"]
    assert_array_equal(np.delete(repaired, rows, 0), np.delete(truth, rows, 0))
    assert_allclose(repaired[rows].sum(axis=0), truth[rows].sum(axis=0), atol=1e-10)
    error = microvolts_off(repaired[rows[0]], truth[rows[0]])
    assert error < 0.5 * microvolts_off(0, truth[rows[0]])
    assert 0.5 < live.expected_uv["F3-C3"] / error < 2
    again = calibration.live(["C3"])
    assert_array_equal(np.hstack([again.push(x) for x in np.array_split(data, 97, 1)]), repaired)


@pytest.mark.parametrize(
    ("pairs", "electrode", "state"),
    [
        (BANANA, "C3", "noisy"),
        (BANANA, "O2", "noisy"),
        (MASTOIDS, "C3", "noisy"),
        (MASTOIDS, "M1", "reference"),
        ([*MASTOIDS, "M1-M2"], "M1", "reference"),
    ],
)
@pytest.mark.slow
def test_detect_takes_over_the_channels_of_a_noisy_electrode(runs, pairs, electrode, state):
    calibration, truth, data = stream(runs, pairs, electrode)
    live, own = calibration.live(detect=True), [x for x in pairs if electrode in x.split("-")]

    repaired = live.push(data)

    assert [(x.channel, x.state) for x in live.changes if x.state != "good"] == [
        (name, state) for name in own
    ]
    assert not live.bad_channels
    mended, rows = np.s_[4 * SFREQ : 8 * SFREQ], np.isin(pairs, own)
    true = truth[rows, mended]
    assert microvolts_off(repaired[rows, mended], true) < 0.9 * microvolts_off(0, true)
    if state == "reference":  # the differences between its channels were never spoiled
        signs = np.c_[[-1 if name.startswith(electrode) else 1 for name in own]]
        assert np.diff(signs * (repaired - truth)[rows, mended], axis=0).std() < 1e-12


@pytest.mark.slow
def test_noise_on_one_channel_of_a_loop_is_mended_exactly(runs):
    calibration, truth, data = stream(runs, BANANA)
    row, live = BANANA.index("T7-P7"), calibration.live(detect=True)
    data[row, 2 * SFREQ :] += np.random.default_rng(0).normal(0, 300e-6, data[row, 256:].shape)

    repaired = live.push(data)

    assert live.states == {"T7-P7": "noisy"}
    assert (repaired - truth)[row, 4 * SFREQ :].std() < 1e-9
