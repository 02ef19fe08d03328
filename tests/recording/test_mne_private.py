"""Each of these fails when MNE changes a private name that nasion uses."""

import re
from pathlib import Path

import mne
import numpy as np
import pytest
from mne.io.constants import FIFF
from numpy.testing import assert_allclose, assert_array_equal

import nasion.recording
from nasion.recording import mne_private
from nasion.recording.simulation import simulate


@pytest.fixture
def raw():
    return simulate(4, 128, 6)


@pytest.fixture
def lazy(raw, tmp_path):
    raw.copy().crop(1).save(tmp_path / "a_raw.fif")
    return mne.io.read_raw_fif(tmp_path / "a_raw.fif")


def test_no_other_module_uses_a_private_name():
    private = re.compile(
        r"(?<!self)(?<=[\w)\]])\._(?!replace\b)[a-z]|from mne\S* import .*\b_[a-z]"
    )
    for module in Path(nasion.recording.__file__).parent.rglob("*.py"):
        if module.name != "mne_private.py":
            code = re.sub(r"(?m)^from nasion\S*", "", module.read_text())  # our own private modules
            assert not private.search(code), module.name


def test_loaded_samples_are_no_copy(raw):
    epochs = mne.make_fixed_length_epochs(raw, 1, preload=True)
    for inst in (raw, epochs):
        mne_private.loaded_samples(inst)[:] = 1
        assert (inst.get_data() == 1).all()


def test_complex_samples_are_known_without_reading(raw, lazy, tmp_path):
    raw.apply_hilbert().save(tmp_path / "b_raw.fif")
    assert mne_private.is_complex(raw)
    assert mne_private.is_complex(mne.io.read_raw_fif(tmp_path / "b_raw.fif"))
    assert not mne_private.is_complex(lazy)


def test_a_stretch_is_read_into_the_array_given(lazy):
    out = np.zeros((2, 30))
    mne_private.read_stretch(lazy, out, np.array([1, 4]), 10, 40)
    assert_array_equal(out, lazy.get_data([1, 4], 10, 40))


def test_events_keep_their_rate_through_resampling(raw):
    epochs = mne.make_fixed_length_epochs(raw, 1, preload=True).resample(64)
    assert list(epochs.events[:, 0] / mne_private.event_rate(epochs)) == [0, 1, 2, 3]


def test_reader_state_follows_copies_and_tells_an_edfs_layout(raw, tmp_path):
    raw.export(tmp_path / "a.edf")
    edf = mne.io.read_raw_edf(tmp_path / "a.edf")
    mne_private.reader_state(edf)[0]["ours"] = 1
    (state,) = mne_private.reader_state(edf.copy().crop(1))
    assert (state["ours"], state["n_records"], state["dtype_byte"]) == (1, 4, 2)
    assert list(state["n_samps"][state["sel"]]) == [128] * 6


def test_a_projector_changes_what_is_read(lazy):
    assert mne_private.reads_as_stored(lazy)
    assert not mne_private.reads_as_stored(lazy.set_eeg_reference(projection=True).apply_proj())


def test_annotations_are_put_as_they_are(lazy):
    mne_private.put_annotations(lazy, annotations := mne.Annotations(99, 1, "late"))
    assert lazy.annotations is annotations


@pytest.mark.parametrize("epoched", [False, True])
def test_other_samples_with_a_further_channel_make_a_sound_recording(raw, epoched):
    source = mne.make_fixed_length_epochs(raw, 1, preload=True) if epoched else raw
    before, info = source.get_data(), source.info.copy()
    with mne_private.unlocked(info):
        info["chs"].append(info["chs"][0] | {"ch_name": "new"})
        info["dig"] = None
    data = np.concatenate([before, before[..., :1, :] + 1], axis=-2)

    out = mne_private.with_samples(source, info, data)

    assert_array_equal(out.pick(["Fp2", "new"]).get_data(), data[..., [1, -1], :])
    assert_array_equal(source.get_data(), before)


def test_a_derived_raw_can_be_cropped_picked_and_projected(lazy):
    data = lazy.get_data()

    def doubled(out, picks, start):
        out[:] = 2 * data[picks, start : start + out.shape[1]]

    derived = mne_private.LazyRaw(lazy.info.copy(), doubled, lazy.n_times, None, lazy.first_samp)
    for one in (derived, lazy):
        one.crop(1, 2).pick([0, 2, 3]).set_eeg_reference(projection=True).apply_proj()
    assert_allclose(derived.get_data(), 2 * lazy.get_data())


def test_a_fifs_outline_names_its_next_part(tmp_path):
    first, second, *_ = simulate(60, 1000).save(tmp_path / "a_raw.fif", split_size="3MB")
    with first.open("rb") as file:
        outline = mne_private.fif_outline(file, first, [FIFF.FIFFB_RAW_DATA, FIFF.FIFFB_EVOKED])
    assert outline == ({FIFF.FIFFB_RAW_DATA}, second)


def test_an_eeglab_datasets_fields_are_read(raw, tmp_path):
    raw.export(tmp_path / "a.set")
    eeg = mne_private.eeglab_fields(tmp_path / "a.set")
    assert (eeg.nbchan, eeg.pnts, eeg.trials, eeg.data.shape) == (6, 512, 1, (6, 512))


@pytest.mark.parametrize("is_sorted_anew", [False, True])
def test_a_quick_copy_shares_no_annotation_with_its_source(raw, is_sorted_anew):
    raw.set_annotations(mne.Annotations([1, 2], 0, "a", extras=[{"rt": 0.4}, None]))
    if is_sorted_anew:
        raw.annotations.append(0, 1, "b", [["Fp1"]])
    before = raw.annotations.copy()

    copied = mne_private.copy_of(raw).annotations

    assert copied == before and list(copied.extras) == list(before.extras)
    copied.onset[:], copied.description[:] = 3, "c"
    for fields in copied.extras:
        fields["rt"] = 1
    assert raw.annotations == before and list(raw.annotations.extras) == list(before.extras)


def test_an_edfs_header_is_read_without_its_samples(raw, tmp_path):
    raw.export(tmp_path / "a.edf")
    info, layout = mne_private.edf_header(tmp_path / "a.edf")
    assert (info.ch_names, layout["n_records"]) == (raw.ch_names, 4)
    assert {"cal", "offsets", "stim_channel_idxs", "record_length"} <= set(layout)


def test_units_are_put_and_stated_and_follow_another_view(raw, lazy):
    mne_private.put_units(raw, {"Fp1": "uV", "Fp2": "furlong"})
    mne_private.reader_state(raw)[0]["nasion_own"] = 1
    mne_private.take_after(lazy, raw)
    assert mne_private.stated_units(lazy) == {"Fp1": "µV", "Fp2": "n/a"}
    assert mne_private.reader_state(lazy)[0]["nasion_own"] == 1


def test_a_readers_factor_can_be_undone(raw, tmp_path):
    raw.export(tmp_path / "a.set")
    read = mne.io.read_raw(tmp_path / "a.set", preload=True)
    mne_private.read_as_stored(read, np.array([0]), 1e-6)
    assert_allclose(read.get_data()[:2], raw.get_data()[:2] * [[1e6], [1]], rtol=1e-6)
