import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion.simulation import simulate


def lagged(raw, names, lag):
    """The recording as two amplifiers that are out of step give it, and as it was."""
    data, late = raw.get_data(), np.isin(raw.ch_names, names)[:, None]
    pair = np.where(late, data[:, :-lag], data[:, lag:]), data[:, lag:]
    return [mne.io.RawArray(samples.copy(), raw.info) for samples in pair]


@pytest.mark.parametrize("bad", ["C3", "C4"])
def test_delays_give_back_the_accuracy_of_the_aligned_recording(shared, bad):
    real = mne.io.read_raw(shared / "recordings/bench/eeglab_30ch_raw.fif").crop(0, 40).load_data()
    late = {*real.ch_names[::2], "C3"} - {"C4"}
    shifted, aligned = lagged(real.filter(1, None), list(late), 6)

    def error(raw, **options):
        result = nasion.reconstruct(raw, bad_channels=bad, check=False, **options).raw
        good = [name for name in raw.ch_names if name != bad]
        assert_array_equal(result.get_data(good), raw.get_data(good))
        return np.var(result.get_data(bad) - raw.get_data(bad)) / np.var(raw.get_data(bad))

    best, ignored = error(aligned), error(shifted)
    corrected = error(shifted, channel_delays=dict.fromkeys(late, 6))

    assert corrected < 1.05 * best
    assert ignored > 1.5 * best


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
        ("Cz:1.5", "channel_delays.*integer"),
        ("Cz", "channel:samples"),
        ("Cz:1,cz:2", "two delays"),
    ],
)
def test_bad_delays_are_refused(raw, delays, message):
    with pytest.raises(nasion.InputError, match=message):
        nasion.preprocess(raw, channel_delays=delays)
