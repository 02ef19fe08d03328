"""Marks with a band: that band is rebuilt, and the channel's other frequencies are kept."""

import mne
import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion import spans
from nasion.jobs import survey
from nasion.recording.simulation import simulate
from nasion.repair.band_marks import bandstop

SFREQ, SECONDS = 200, 30
DRIFT, HISS, HUM = (0, 2), (30, np.inf), (49, 51)
TIMES = np.arange(SECONDS * SFREQ) / SFREQ
each_band = pytest.mark.parametrize("hertz", [DRIFT, HISS, HUM], ids=["drift", "hiss", "hum"])


def fault(hertz):
    """Over ten times the size of the EEG."""
    if hertz == DRIFT:
        return 0.01 + 1e-3 * np.sin(2 * np.pi * 0.2 * TIMES) + 1e-4 * TIMES
    if hertz == HUM:
        return 5e-4 * np.sin(2 * np.pi * 50 * TIMES + 1)
    noise = np.random.default_rng(0).normal(0, 3e-4, len(TIMES))
    return mne.filter.filter_data(noise, SFREQ, 40, None, verbose=False)


def spoiled(hertz, where=slice(None), n_channels=19):
    """A clean recording, and one with a fault on its first channel."""
    clean = simulate(SECONDS, SFREQ, n_channels)
    raw = clean.copy()
    raw._data[0, where] += fault(hertz)[where]
    return clean, raw


@pytest.fixture
def marking(monkeypatch):
    """Give the jobs band marks on the first channel: each a band, and samples or None for all."""
    plain = survey.marked_signal

    def mark(*marks):
        def marked_signal(*arguments):
            signal = plain(*arguments)
            for hertz, bounds in marks:
                where = ([], spans.on_rows([0], [bounds])) if bounds else ([0], None)
                signal = signal.marking(*where, hertz)
            return signal

        monkeypatch.setattr(survey, "marked_signal", marked_signal)

    return mark


def power(samples, low, high):
    hertz, density = scipy.signal.welch(samples, SFREQ, "blackmanharris", nperseg=4 * SFREQ)
    return density[(hertz >= low) & (hertz <= high)].sum()


@each_band
@pytest.mark.parametrize("seconds", [0.8, SECONDS])
def test_the_filter_takes_out_a_fault_up_to_the_very_ends(hertz, seconds):
    samples = fault(hertz)[: round(seconds * SFREQ)]

    left = bandstop(samples, hertz, SFREQ)

    assert left.std() < 0.1 * samples.std() and (hertz == HISS or abs(left).max() < 5e-6)


@each_band
@pytest.mark.parametrize(
    ("model", "fill"),
    [("kriging", "mean"), ("kriging", "draw"), ("kriging", "matrix"), ("spline", "mean")],
)
@pytest.mark.slow
def test_only_the_band_is_rebuilt(marking, hertz, model, fill):
    clean, raw = spoiled(hertz)
    options = {"model": model, "fill": fill, "check": False}
    whole = nasion.reconstruct(raw, bad_channels=raw.ch_names[0], **options).raw.get_data()
    marking((hertz, None))

    mended = nasion.reconstruct(raw, **options).raw.get_data()

    assert_array_equal(mended[1:], raw.get_data()[1:])
    assert power(mended[0] - raw.get_data()[0], 5, 25) < 1e-4 * power(mended[0], 5, 25)
    assert power(mended[0] - whole[0], *hertz) < 0.01 * power(whole[0], *hertz)
    errors = [np.var(each[0] - clean.get_data()[0]) for each in (mended, whole)]
    assert errors[0] < errors[1]


@each_band
@pytest.mark.slow
def test_a_span_meets_its_surroundings_without_a_step(marking, hertz):
    start, stop = 2011, 2790
    clean, raw = spoiled(hertz, slice(start, stop))
    marking((hertz, (start, stop)))

    mended = nasion.reconstruct(raw, check=False).raw.get_data()[0]

    error = mended - clean.get_data()[0]
    assert not error[:start].any() and not error[stop:].any()
    usual_step = abs(np.diff(clean.get_data()[0])).mean()
    assert abs(np.diff(mended)[[start - 1, stop - 1]]).max() < 3 * usual_step
    assert error[start:stop].std() < 0.5 * clean.get_data()[0].std()


def test_a_long_gap_in_a_mended_channel_keeps_its_offset(marking):
    clean, raw = spoiled(HISS)
    raw._data[0] += 0.02
    marking((HISS, None))

    result = nasion.reconstruct(raw, bad_spans=[(8, 22, raw.ch_names[0])])

    error = result.raw.get_data()[0] - clean.get_data()[0] - 0.02
    assert abs(error).max() < 1e-4
    span, band = result.summary["rebuilt"]
    assert (span["hertz"], span["whole"], span["seconds"]) == (None, False, 14)
    assert (band["hertz"], band["whole"], band["seconds"]) == ([30, 100], True, 16)


@pytest.mark.parametrize("model", ["kriging", "spline", "zuna1.1"])
@pytest.mark.slow
def test_segment_size_does_not_matter(marking, monkeypatch, checkpoints, model):
    _, raw = spoiled(DRIFT, n_channels=8)
    marking((HISS, None), (DRIFT, (900, 4100)), (HUM, (3990, 5003)))
    options = {"model": checkpoints.get(model, model), "steps": 1, "precision": "float32"}
    options |= {"bad_spans": [(9, 21, raw.ch_names[0])], "channel_delays": {raw.ch_names[0]: 7}}
    usual = nasion.reconstruct(raw, check=model == "kriging", **options)

    monkeypatch.setattr("nasion.dsp.signal.MAX_SEGMENT_SECONDS", 5)
    piecemeal = nasion.reconstruct(raw, check=model == "kriging", **options)

    tolerance = 1e-8 if "zuna" in model else 1e-12
    assert_allclose(piecemeal.raw.get_data(), usual.raw.get_data(), atol=tolerance, rtol=0)
    for ours, theirs in zip(piecemeal.summary["rebuilt"], usual.summary["rebuilt"], strict=True):
        assert ours["span_nmse"] == pytest.approx(theirs["span_nmse"])


@each_band
@pytest.mark.slow
def test_each_epoch_is_mended_alone(marking, hertz):
    clean, epochs = (mne.make_fixed_length_epochs(x, 1, preload=True) for x in spoiled(hertz))
    whole = nasion.reconstruct(epochs, bad_channels=epochs.ch_names[0], check=False)
    marking((hertz, None))

    mended = nasion.reconstruct(epochs, check=False)

    errors = [np.var((x.raw.get_data() - clean.get_data())[:, 0]) for x in (mended, whole)]
    assert errors[0] < errors[1]


@each_band
@pytest.mark.slow
def test_the_summary_describes_the_band_and_counts_the_channel_as_measured(marking, hertz):
    clean, raw = spoiled(hertz)
    marking((hertz, None))

    result = nasion.reconstruct(raw, max_error=0)

    [entry], low, high = result.summary["rebuilt"], hertz[0], min(hertz[1], SFREQ / 2)
    assert entry["hertz"] == [low, high] and entry["whole"] and not entry["still_bad"]
    assert list(entry["bands"]) == {DRIFT: ["delta"], HISS: ["beta", "gamma"], HUM: []}[hertz]
    assert result.summary["measured_channels"] == 19
    assert f"({low}–{high:g} Hz)" in result.summary["message"]
    error = (result.raw.get_data()[0] - clean.get_data()[0])[SFREQ:-SFREQ]
    true_uv = 1e6 * mne.filter.filter_data(error, SFREQ, 0.5, None, verbose=False).std()
    assert 1 / 2.5 < entry["expected_uv"] / true_uv < 2.5
    with pytest.raises(nasion.InputError, match="max_rebuilt"):
        nasion.reconstruct(raw, max_rebuilt=0.01)


def test_training_windows_hold_the_mended_channel_and_drop_nothing(marking):
    clean, raw = spoiled(HUM)
    expected = nasion.preprocess(clean).read_all()
    marking((HUM, None))

    table = nasion.preprocess(raw).read_all()

    assert not np.any(table["dropped"].to_pylist())
    tokens = [np.array(each["eeg_tokens"].to_pylist()) for each in (table, expected)]
    assert (tokens[0] - tokens[1]).std() < 0.1 * tokens[1].std()


@pytest.mark.parametrize(
    ("name", "annotate"), [("a_raw.fif", True), ("a.vhdr", True), ("a.edf", True), ("a.edf", False)]
)
@pytest.mark.slow
def test_a_later_repair_takes_a_mended_channel_as_measured(marking, tmp_path, name, annotate):
    _, raw = spoiled(HUM)
    marking((HUM, None))
    first = nasion.reconstruct(raw, bad_channels=raw.ch_names[5], annotate=annotate, check=False)
    first.save(tmp_path / name)
    marking()

    later = nasion.reconstruct(tmp_path / name, check=False).summary

    assert annotate == ("~reconstructed 49-51 Hz" in first.raw.annotations.description)
    assert later["measured_channels"] == 18
    [note] = (note for note in later["notes"] if "earlier repair" in note)
    assert note.startswith(f"{raw.ch_names[5]}:")
