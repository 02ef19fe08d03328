"""`fill=draw` and `fill=matrix`."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion.recording.simulation import simulate
from recording.recording_kit import said

BAD = ["Cz", "F7", "O2"]


def noisy(seed=0, seconds=30):
    """Much of each channel is its own, which no mean can give back."""
    raw = simulate(seconds, 128, seed=seed)
    own = np.random.default_rng(seed).normal(0, 6e-6, (19, raw.n_times))
    return mne.io.RawArray(raw.get_data() + own, raw.info)


def added(inst, **options):
    """What a draw adds to the mean."""
    mean, draw = (
        nasion.reconstruct(inst, fill=fill, check=False, **options).raw.get_data()
        for fill in ("mean", "draw")
    )
    return draw - mean


def gamma(raw, inst):
    data = inst.get_data(BAD) - raw.copy().drop_channels(BAD).get_data().mean(axis=0)
    return mne.filter.filter_data(data, 128, 30, 45).var(axis=1)


@pytest.mark.slow
def test_a_draw_has_the_power_that_the_mean_lacks_and_both_say_so():
    raw = noisy()

    mean, draw = (nasion.reconstruct(raw, bad_channels=BAD, fill=fill) for fill in ("mean", "draw"))

    of_mean, of_draw = (gamma(raw, result.raw) / gamma(raw, raw) for result in (mean, draw))
    assert (of_mean < 0.5).all() and (abs(np.log(of_draw)) < np.log(1.4)).all()
    told = {
        one["channel"]: one["bands"]["gamma"]["expected_power"] for one in mean.summary["rebuilt"]
    }
    assert (abs(np.log([told[name] for name in BAD] / of_mean)) < np.log(1.5)).all()
    assert said(mean, "fill=draw") and said(draw, "two to three times")


@pytest.mark.slow
def test_no_two_seeds_recordings_or_epochs_share_a_draw():
    epochs = mne.EpochsArray(np.tile(noisy().get_data(), (2, 1, 1)), noisy().info)
    draws = [
        added(noisy(), bad_channels="Cz"),
        added(noisy(), bad_channels="Cz", seed=1),
        added(noisy(1), bad_channels="Cz"),
        *added(epochs, bad_channels="Cz"),
    ]

    steps = np.diff([draw[epochs.ch_names.index("Cz")] for draw in draws])

    assert abs(np.corrcoef(steps) - np.eye(5)).max() < 0.15


@pytest.mark.parametrize("fill", ["draw", "matrix"])
@pytest.mark.slow
def test_marked_cells_and_the_segments_size_play_no_part(monkeypatch, fill):
    raw, marks = noisy(), {"bad_channels": "Cz", "bad_spans": [(9, 11, "Pz")], "fill": fill}
    whole = nasion.reconstruct(raw, **marks).raw.get_data()
    raw["Cz"], raw["Pz", 9 * 128 : 11 * 128] = 1, np.nan
    monkeypatch.setattr("nasion.dsp.signal.MAX_SEGMENT_SECONDS", 5)

    in_parts = nasion.reconstruct(raw, **marks).raw.get_data()

    assert_allclose(in_parts, whole, atol=1e-12)
    untouched = abs(raw.get_data()) < 1
    assert_array_equal(in_parts[untouched], raw.get_data()[untouched])


def test_with_one_matrix_the_rank_is_the_number_of_measured_channels(tmp_path):
    noisy().save(source := tmp_path / "a_raw.fif")

    result = nasion.reconstruct(source, bad_channels=BAD, fill="matrix")

    saved = mne.io.read_raw(result.save(tmp_path / "b_raw.fif"))
    assert mne.compute_rank(result.raw) == mne.compute_rank(saved) == {"eeg": 16}
    assert result.summary["measured_channels"] == 16


def test_zuna_takes_no_matrix_and_says_so(raw, checkpoints):
    with pytest.raises(nasion.InputError, match="fill"):
        nasion.reconstruct(raw, bad_channels="Cz", model=checkpoints["zuna1.1"], fill="matrix")
