import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion.recording.simulation import simulate


def lagged(raw, names, lag):
    """The recording as two amplifiers that are out of step give it, and as it was."""
    data, late = raw.get_data(), np.isin(raw.ch_names, names)[:, None]
    pair = np.where(late, data[:, :-lag], data[:, lag:]), data[:, lag:]
    return [mne.io.RawArray(samples.copy(), raw.info) for samples in pair]


@pytest.mark.parametrize(("bad", "lag"), [("C3", 6), ("C4", 6), ("C3", 256)])
@pytest.mark.slow
def test_delays_give_back_the_accuracy_of_the_aligned_recording(shared, bad, lag):
    real = mne.io.read_raw(shared / "recordings/bench/eeglab_30ch_raw.fif").crop(0, 40).load_data()
    late = {*real.ch_names[::2], "C3"} - {"C4"}
    shifted, aligned = lagged(real.filter(1, None), list(late), lag)

    def error(raw, **options):
        result = nasion.reconstruct(raw, bad_channels=bad, check=False, **options).raw
        good = [name for name in raw.ch_names if name != bad]
        assert_array_equal(result.get_data(good), raw.get_data(good))
        return np.var(result.get_data(bad) - raw.get_data(bad)) / np.var(raw.get_data(bad))

    best, ignored = error(aligned), error(shifted)
    corrected = error(shifted, channel_delays=dict.fromkeys(late, lag))

    assert corrected < 1.1 * best
    assert ignored > 1.5 * best


@pytest.mark.parametrize("model", ["kriging", "zuna1.1"])
@pytest.mark.parametrize(
    "delays", ["Fp1:40", "Fp1:-40", "Fp2:9,F7:9,F3:9", "Fp1:9,Fp2:9,F7:9,F3:9"]
)
@pytest.mark.slow
def test_a_bad_channel_is_rebuilt_to_its_ends_whatever_the_delays(checkpoints, model, delays):
    raw = simulate(3, 256, 4)
    raw._data[0] = np.nan
    options = {"model": checkpoints.get(model, model), "steps": 1, "check": False}

    result = nasion.reconstruct(raw, channel_delays=delays, **options)

    assert np.isfinite(result.raw.get_data()).all()
    assert_array_equal(result.raw.get_data()[1:], raw.get_data()[1:])
    assert [(one["channel"], one["whole"]) for one in result.summary["rebuilt"]] == [("Fp1", True)]
    assert not result.summary["left"]


def test_windows_are_aligned_and_what_was_never_recorded_is_dropped():
    shifted, aligned = lagged(simulate(15 + 40 / 256, 256, 6), ["Fp1", "F3"], 40)

    expected = nasion.preprocess(aligned).read_all().to_pylist()
    found = nasion.preprocess(shifted, channel_delays="Fp1:40,F3:40").read_all().to_pylist()

    assert_allclose(found[1]["eeg_tokens"], expected[1]["eeg_tokens"], atol=1e-6)
    assert np.flatnonzero(found[2]["dropped"]).tolist() == [38, 39, 158, 159]


@pytest.mark.parametrize(
    ("delays", "message"),
    [
        ("Czz:3", "channel_delays.*Did you mean 'Cz'"),
        ("Cz:2561", "limit of 10 s"),
        ("Cz:1.5", "channel_delays.*whole number"),
        ("Cz", "channel:samples"),
        ("Cz:1,cz:2", "two delays"),
    ],
)
def test_bad_delays_are_refused(raw, delays, message):
    with pytest.raises(nasion.InputError, match=message):
        nasion.preprocess(raw, channel_delays=delays)
