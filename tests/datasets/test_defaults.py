"""What would spoil a training run in silence: hum, rejected times, earlier repairs and leaks."""

import shutil
from pathlib import Path

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion import EpochDataset
from nasion.recording import simulate
from nasion_service.cli import main
from study_kit import column

FIXTURE = Path(__file__).with_name("fixtures") / "epochs-1.arrow"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def tokens(source, name="eeg_tokens", **options):
    return np.array(nasion.preprocess(source, **options).read_all()[name].to_pylist())


def humming(raw, hertz, volts):
    """Each channel has its own strength and phase, and the mains are a little off."""
    rng, hummed = np.random.default_rng(0), raw.copy()
    for harmonic, share in ((1, 1), (2, 0.3)):
        gain, phase = rng.uniform(0.2, 1, (2, len(raw.ch_names), 1))
        angle = 2 * np.pi * (harmonic * (hertz + 0.03) * raw.times + 4 * phase)
        hummed._data += share * volts * gain * np.sin(angle)
    hummed._data += rng.normal(0, 5e-3, (len(raw.ch_names), 1))
    return hummed


def error(found, true):
    """Of the worst window."""
    return (np.square(found - true).sum(axis=(1, 2)) / np.square(true).sum(axis=(1, 2))).max()


@pytest.mark.parametrize(("hertz", "sfreq"), [(50, 500), (60, 256)])
@pytest.mark.slow
def test_loud_mains_is_removed_up_to_the_ends_and_around_marks(hertz, sfreq):
    clean, marks = simulate(20, sfreq, 8), {"bad_spans": "6-8:Fz"}
    raw, true = humming(clean, hertz, 100e-6), tokens(clean, **marks)

    found = tokens(raw, **marks)

    assert error(found, true) < 0.02 and error(tokens(raw, notch="none", **marks), true) > 0.5
    assert_array_equal(tokens(raw, notch=hertz, **marks), found)


def test_faint_mains_is_left_unless_it_is_named():
    raw = humming(simulate(10, 256, 8), 50, 1e-6)

    assert_array_equal(tokens(raw), tokens(raw, notch="none"))
    assert not np.array_equal(tokens(raw), tokens(raw, notch="50"))
    with pytest.raises(nasion.InputError, match="Option notch"):
        tokens(raw, notch=55)


def test_the_notch_does_not_depend_on_the_segments(monkeypatch):
    whole = tokens(raw := humming(simulate(20, 200, 4), 50, 100e-6))
    monkeypatch.setattr("nasion.dsp.signal.MAX_SEGMENT_SECONDS", 5)

    assert_allclose(tokens(raw), whole, atol=1e-6)


def test_a_window_under_a_bad_stretch_has_no_label(tmp_path):
    raw = simulate(30, 256, 4)
    rows = [
        (0, 30, "W", ()),
        (4.99, 0.01, "BAD_move", ()),
        (11, 1, "BAD_pop", [raw.ch_names[0]]),
        (17, 0, "bad_blink", ()),
        (25, 0, "BAD boundary", ()),
    ]
    onsets, durations, texts, channels = zip(*rows, strict=True)
    raw.set_annotations(mne.Annotations(onsets, durations, texts, ch_names=channels))
    nasion.write_windows(nasion.preprocess(raw), tmp_path / "a.arrow")

    batch = EpochDataset.collate(list(EpochDataset(tmp_path, labels=["W"])))

    assert batch["bad"].tolist() == [True, False, False, True, False, False]
    assert batch["label"].tolist() == [-100, 0, 0, -100, 0, 0]
    assert EpochDataset(FIXTURE)[0]["bad"] is False


def test_a_window_is_bad_where_detection_finds_the_cap_lost():
    raw = simulate(30, 128)
    raw._data[:, 12 * 128 : 14 * 128] = 0

    assert tokens(raw, "bad", detect=True).tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize("name", ["repaired_raw.fif", "repaired.edf"])
@pytest.mark.slow
def test_what_an_earlier_repair_made_is_dropped(tmp_path, name):
    raw, marks = simulate(10, 256, 8), {"bad_channels": "Fz", "bad_spans": "6-7:F3"}
    repaired = nasion.reconstruct(raw, check=False, **marks).save(tmp_path / name)

    dropped = tokens(repaired, "dropped")

    assert dropped.any()
    assert_array_equal(dropped, tokens(raw, "dropped", **marks))


def test_a_split_keeps_each_subject_or_group_in_one_part(tmp_path):
    names = [f"sub-{n}_run-{run}.arrow" for n in range(4) for run in range(3)]
    names += ["sub-4/rest.arrow", "sub-4/task.arrow"]
    (tmp_path / "sub-4").mkdir()
    for name in names:
        shutil.copy(FIXTURE, tmp_path / name)
    dataset = EpochDataset(tmp_path)

    def sides(of, **how):
        parts = dataset.split([0.6, 0.4], **how)
        assert sorted(path for part in parts for path in part.paths) == sorted(dataset.paths)
        return [{of(path) for path in part.paths} for part in parts]

    for seed in range(8):
        train, test = sides(lambda path: str(path.relative_to(tmp_path))[:5], seed=seed)
        assert (len(train), len(test)) == (3, 2) and not train & test

    def run(path):
        return path.stem[-1]

    ways = run, list(map(run, dataset.paths)), {path.name: run(path) for path in dataset.paths}
    [(train, test), *others] = (sides(run, groups=groups) for groups in ways)
    assert not train & test and others == 2 * [[train, test]]
    with pytest.raises(nasion.InputError, match="a value for each of the 14 paths"):
        dataset.split([0.5, 0.5], groups=[1, 2])


def test_a_study_of_windows_has_verdicts_and_a_table(tmp_path):
    (study := tmp_path / "study").mkdir()
    simulate(10, 128).save(study / "a_raw.fif")
    simulate(10, 128).apply_function(lambda x: 0 * x, "Pz").save(study / "flat_raw.fif")

    assert main(["preprocess", str(study), "-o", str(tmp_path / "out")]) == 0

    assert column(tmp_path / "out", "verdict") == {"flat_raw.fif": "check", "a_raw.fif": "good"}
