"""What an output keeps of its input, in every format, and what the summary says of the rest."""

from datetime import UTC, datetime

import mne
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nasion import InputError
from nasion.recording import recording_files, simulate, write_to_send
from nasion.recording.formats import fif
from recording.recording_kit import annotations, noise, repair, said, warned

TEXTS = ["发作", "5 μV – ok", "R&amp;D: é", "&#000065;", "😀"]


@pytest.mark.parametrize("name", ["a_raw.fif", "a_raw.fif.gz", "a.edf", "a.vhdr", "a.set"])
@pytest.mark.slow
def test_an_annotation_keeps_its_text_in_any_script(raw, tmp_path, name):
    raw.annotations.append(range(1, 6), 0, TEXTS)

    out = mne.io.read_raw(repair(raw, bad_channels="Cz", annotate=False).save(tmp_path / name))

    assert [text.removeprefix("Comment/") for text in out.annotations.description] == TEXTS


def test_a_fif_keeps_the_other_texts_of_a_raw_and_of_epochs(raw, tmp_path):
    raw.info["description"], raw.info["subject_info"] = "静息", {"last_name": "Łoś"}
    raw.annotations.append(1.5, 0, "发作", [["Pz"]], extras=[{"by": "王"}])
    epochs = mne.Epochs(raw, [[256, 0, 1], [1024, 0, 2]], {"左": 1, "右": 2}, 0, 1, None)

    write_to_send(raw, tmp_path / "a_raw.fif")
    repair(epochs, bad_channels="Cz", annotate=False).save(tmp_path / "a-epo.fif")

    sent, saved = mne.io.read_raw(tmp_path / "a_raw.fif"), mne.read_epochs(tmp_path / "a-epo.fif")
    assert saved.event_id == {"左": 1, "右": 2}
    for out in (sent, saved):
        assert out.info["description"].startswith("静息")
        assert out.info["subject_info"]["last_name"] == "Łoś"
        (one,) = out.annotations
        assert (one["description"], one["ch_names"], one["extras"]) == (
            "发作",
            ("Pz",),
            {"by": "王"},
        )


@pytest.mark.parametrize("dated", [False, True])
def test_events_half_a_day_in_keep_their_samples_in_a_fif(tmp_path, dated):
    short = simulate(4, 1000).set_meas_date(1e9 + 0.25 if dated else None)
    raw = mne.io.RawArray(short.get_data(), short.info, first_samp=12 * 3600 * 1000)
    raw.annotations.append(raw.first_time + np.arange(1001, 1011) / 1000, 0.003, "tone")
    result = repair(raw, bad_spans="2.001-2.502:Cz")

    out = mne.io.read_raw(result.save(tmp_path / "a_raw.fif"))

    assert annotations(out) == annotations(result.raw)
    assert [one[0] for one in annotations(out)] == [*range(1001, 1011), 2001]


@pytest.mark.slow
def test_a_late_event_keeps_its_sample_in_an_edf_that_cannot_hold_the_rate(tmp_path):
    raw = noise(["C3", "C4", "Cz", "Pz"], seconds=40_000, sfreq=50.3)
    raw.annotations.append(2_000_000 / 50.3, 0, "late")
    result = repair(raw, bad_spans="1-2:Cz", annotate=False)

    out = mne.io.read_raw(result.save(tmp_path / "a.edf"))

    assert out.annotations.onset[0] * out.info["sfreq"] == pytest.approx(2_000_000, abs=0.01)
    assert said(result, f"Its rate is {out.info['sfreq']:.10g} Hz")


@pytest.mark.parametrize("ending", [".fif", ".fif.gz"])
@pytest.mark.slow
def test_a_fif_that_is_too_large_is_split_without_a_seam(raw, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(fif, "_LARGEST_PART_BYTES", 500_000)
    result = repair(raw.crop(1), bad_spans="15-25:Cz")

    out = mne.io.read_raw(path := result.save(tmp_path / f"a_raw{ending}"), preload=True)

    assert len(recording_files(path)) == 3 and out.first_samp == 256
    assert_array_equal(out.get_data(), result.raw.get_data())
    assert annotations(out) == annotations(result.raw)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["b_raw.fif", "b.edf", "b.bdf", "b.vhdr", "b.set"])
@pytest.mark.filterwarnings("ignore:.*cannot hold NaN")
@pytest.mark.slow
def test_nan_in_a_passed_channel_is_kept_or_named(raw, tmp_path, name, lazy):
    raw.apply_function(lambda x: np.where(raw.times == 29, np.nan, x), picks="O2")
    source = raw.save(tmp_path / "a_raw.fif")[0] if lazy else raw
    result = repair(source, bad_channels="Cz", exclude="O1,O2")

    value = mne.io.read_raw(result.save(tmp_path / name)).get_data("O2")[0, 29 * 256]

    assert np.isnan(value) != name.endswith("df")
    assert warned(result, "such samples of O2 become 0") == name.endswith("df")


def test_a_raw_in_microvolts_gets_a_warning(raw):
    assert warned(repair(raw.apply_function(lambda x: x * 1e6), bad_channels="Cz"), "not in volts")


def test_a_semicolon_in_a_conditions_name_leaves_the_fif_readable(raw, tmp_path):
    epochs = mne.Epochs(raw, [[256, 0, 1], [1024, 0, 2]], {"go;left": 1, "stop": 2}, 0, 1, None)

    result = repair(epochs, bad_channels="Cz")

    assert mne.read_epochs(result.save(tmp_path / "a-epo.fif")).event_id == {
        "go,left": 1,
        "stop": 2,
    }
    assert warned(result, "go;left") and result.raw.event_id == epochs.event_id


@pytest.mark.parametrize("name", ["a.edf", "a.vhdr"])
def test_a_date_that_only_fif_cannot_hold_stays_in_other_formats(raw, tmp_path, name):
    raw.set_meas_date(date := datetime(2076, 11, 6, 11, 42, 54, tzinfo=UTC))
    raw.annotations.append(5, 1, "target")

    out = mne.io.read_raw(repair(raw, bad_channels="Cz", annotate=False).save(tmp_path / name))

    assert out.info["meas_date"] == date and out.annotations.onset.tolist() == [5]


def test_two_formats_of_one_name_share_their_table_unless_it_was_edited(raw, tmp_path):
    result = repair(raw, bad_channels="Cz")
    result.save(tmp_path / "a.edf")

    assert result.save(tmp_path / "a.vhdr").exists()

    (tmp_path / "a_channels.tsv").write_text("edited")
    with pytest.raises(InputError, match=r"a_channels\.tsv is already there"):
        result.save(tmp_path / "a.bdf")
    assert (tmp_path / "a_channels.tsv").read_text() == "edited"
