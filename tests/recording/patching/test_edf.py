"""An EDF or BDF comes back as it was, but for the marked samples and our note."""

import tracemalloc

import mne
import numpy as np
import pyedflib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nasion import InputError, spans
from nasion.options import Options
from nasion.recording import Changes, apply_changes
from nasion.recording.sources import read_source
from recording.patching.patch_kit import (
    RANGE,
    edf_differences,
    eeg,
    physical,
    read_edf,
    signal,
    within,
    write_edf,
)
from recording.recording_kit import annotations, opened, repair, said

# Each with a channel to rebuild whole, and one to rebuild from 0.25 to 0.75 s.
REAL = {
    "formats/bdf/biosemi_64.bdf": ("Cz", "Pz", {}),
    "formats/bdf/biosemi_Newtest17-256.bdf": ("A3", "A7", {"montage": "biosemi16"}),
    "formats/bdf/openbci_sleep.bdf": ("C3", "Fz", {}),
    "formats/edf/eegmat_Subject00_2.edf": ("EEG Cz", "EEG T3", {}),
    "formats/edf/eegmmidb_S002R01.edf": ("Cz..", "Fc5.", {}),
    "formats/edf/nihon_kohden_MB0400FU.EDF": ("EEG Cz-Ref", "EEG Pz-Ref", {}),
    "formats/edf/nihon_kohden_chtypes.edf": ("EEG Cz-Ref", "EEG Pz-Ref", {}),
    "formats/edf/tuh_labels_noise.edf": ("EEG CZ-REF", "EEG PZ-REF", {}),
    **{
        f"cases/{name}.edf": (f"{prefix}Cz", f"{prefix}Pz", {})
        for name, prefix in {
            "date_as_version": "",
            "latin1_annotation": "",
            "pause": "",
            "sleep_lab": "EEG ",
        }.items()
    },
}


def require_only_allowed(differences, whole, part, extent):
    """Promise 1."""
    assert set(differences.pop(whole)) <= {"stored", "reserved", *RANGE}
    assert within(differences[part].pop("stored"), *extent)
    assert set(differences.pop(part)) <= {"reserved"}
    for label, differs in differences.items():
        assert label.endswith("Annotations")
        assert set(differs) <= {"samples", "added"}
        assert all(b"\x14~reconstructed@@" in tal for tal in differs["added"])


def by_label(path, label):
    return next(one for one in read_edf(path)[1] if one["label"].decode().strip() == label)


@pytest.mark.parametrize("name", REAL)
@pytest.mark.slow
def test_a_real_file_differs_only_where_it_may(shared, tmp_path, name):
    source, (whole, part, options) = shared / "recordings" / name, REAL[name]

    result = repair(source, bad_channels=[whole], bad_spans=[(0.25, 0.75, part)], **options)
    out = result.save(tmp_path / f"out{source.suffix}")

    sfreq = opened(source, **options).sfreq
    extent = round(0.25 * sfreq), round(0.75 * sfreq)
    require_only_allowed(edf_differences(source, out), whole, part, extent)
    again = opened(out, **options)
    assert spans.throughout(again.rebuilt_before, again.pieces) == [again.row(whole)]
    values, step = physical(by_label(out, whole))
    hop = round(result.raw.info["sfreq"] / sfreq)
    assert_allclose(values, result.raw.get_data(whole)[0, ::hop] * 1e6, atol=step * 0.501)


@pytest.mark.parametrize(
    "name", ["formats/bdf/openbci_sleep.bdf", "formats/edf/mixed_rates.edf", "cases/sleep_lab.edf"]
)
def test_a_real_file_is_read_as_mne_reads_it(shared, name):
    ours = read_source(shared / "recordings" / name, Options()).inst
    theirs = mne.io.read_raw(shared / "recordings" / name, preload=True)
    assert_allclose(
        ours.get_data(), theirs.get_data(), rtol=1e-9, atol=1e-9 * theirs.get_data().std()
    )
    assert annotations(ours) == annotations(theirs)


layouts = st.fixed_dictionaries(
    {
        "suffix": st.sampled_from([".edf", ".bdf"]),
        "kind": st.sampled_from(["plain", "+C", "+D"]),
        "seconds": st.sampled_from([0.25, 1, 3]),
        "sfreq": st.sampled_from([100, 128, 500]),
        "ecg_times": st.sampled_from([0.2, 1, 3]),
        "limit": st.sampled_from([800, 3200, 262144]),
        "digital": st.sampled_from([2047, 32767]),
        "room": st.sampled_from([12, 60]),
    }
)


def laid_out(path, suffix, kind, seconds, sfreq, ecg_times, limit, digital, room, spoil=None):
    names, values = eeg(6, sfreq)
    if spoil is not None:
        values[names.index("Fz")] = values[names.index("F3"), sfreq : 2 * sfreq] = spoil
    n_records, digital = round(6 / seconds), digital * (256 if suffix == ".bdf" else 1)
    rows = zip(names, values.reshape(len(names), n_records, -1), strict=True)
    length = round(seconds * sfreq * ecg_times)
    ecg = np.random.default_rng(0).normal(0, 0.3, (n_records, length))
    signals = [signal(*row, limit, digital) for row in rows] + [signal("ECG", ecg, 2, unit="mV")]
    stamps = np.arange(n_records) * seconds
    stamps = None if kind == "plain" else stamps + (stamps >= 3) * (7 if kind == "+D" else 0)
    texts = {0: b"+0.5\x14tone\x14\0"}
    return write_edf(path.with_suffix(suffix), signals, seconds, stamps, texts, room)


@settings(max_examples=12)
@given(layouts)
@pytest.mark.slow
def test_only_marked_values_change_and_they_are_never_read(tmp_path_factory, layout):
    folder, stored = tmp_path_factory.mktemp("edf"), []
    for name, spoil in (("a", 700), ("b", -123)):
        source = laid_out(folder / name, **layout, spoil=spoil)
        result = repair(source, bad_channels="Fz", bad_spans="1-2:F3")
        stored.append((out := result.save(folder / f"{name}_out{source.suffix}")).read_bytes())

    require_only_allowed(
        edf_differences(source, out), "Fz", "F3", np.array([1, 2]) * layout["sfreq"]
    )
    assert stored[0] == stored[1]
    highest = layout["sfreq"] * max(1, layout["ecg_times"])
    assert result.raw.info["sfreq"] == result.summary["sfreq"] == highest
    assert result.summary["rebuilt"][0]["spans"] == [[highest, 2 * highest]]
    if layout["kind"] == "+C":  # EDFlib refuses any file that breaks the standard
        with pyedflib.EdfReader(str(out)) as file:
            assert sorted(file.readAnnotations()[2]) == [
                "tone",
                "~reconstructed@@F3",
                "~reconstructed@@Fz",
            ]


def simple(path, spoil=None, **layout):
    usual = {"suffix": ".edf", "kind": "+C", "seconds": 1, "sfreq": 128, "ecg_times": 1}
    return laid_out(
        path, **usual | {"limit": 800, "digital": 32767, "room": 60} | layout, spoil=spoil
    )


def test_a_slower_eeg_channel_is_masked_before_it_is_resampled(tmp_path):
    def repaired(spoil):
        names, values = eeg(6, 256)
        values[names.index("F3"), 256:512] = spoil
        rows = [
            (n, v[:: 2 if n == "F3" else 1].reshape(6, -1))
            for n, v in zip(names, values, strict=True)
        ]
        source = write_edf(tmp_path / f"{spoil}.edf", [signal(*row) for row in rows], 1)
        out = repair(source, bad_channels="Fz", bad_spans="1-2:F3").save(tmp_path / f"o{spoil}.edf")
        require_only_allowed(edf_differences(source, out), "Fz", "F3", (128, 256))
        return out.read_bytes()

    assert repaired(0) == repaired(3000)


def test_a_channel_whose_range_would_clip_its_repair_gets_a_new_one(tmp_path):
    names, values = eeg(6, 128)
    rows = zip(names, values.reshape(8, 6, -1), strict=True)
    signals = [signal(name, row, 2 if name in ("Fz", "F3") else 800) for name, row in rows]
    source = write_edf(tmp_path / "a.edf", signals, 1)
    result = repair(source, bad_channels="Fz", bad_spans="1-2:F3")

    out = result.save(tmp_path / "out.edf")

    assert said(result, "F3, Fz: given a new range")
    for name in ("Fz", "F3"):
        assert_allclose(
            physical(by_label(out, name))[0], result.raw.get_data(name)[0] * 1e6, atol=0.01
        )
    result.save(tmp_path / "out.fif")
    assert not said(result, "new range")


@pytest.mark.slow
def test_without_annotate_the_events_stay_and_epochs_can_be_cut(shared, tmp_path):
    source = shared / "recordings/formats/edf/eegmmidb_S002R01.edf"
    result = repair(source, bad_channels="Cz", annotate=False)

    for name in ("out.edf", "out_raw.fif"):
        raw = mne.io.read_raw(out := result.save(tmp_path / name))
        assert annotations(raw) == annotations(mne.io.read_raw(source))
        assert len(mne.Epochs(raw, *mne.events_from_annotations(raw)).events) == 1
        again = opened(out)
        assert spans.throughout(again.rebuilt_before, again.pieces) == [again.row("Cz")]


def test_a_short_name_in_an_annotation_marks_its_channel_and_is_replaced(shared, tmp_path):
    source = shared / "recordings/cases/short_name_in_annotation.edf"
    differences = edf_differences(source, repair(source).save(tmp_path / "out.edf"))

    assert within(differences.pop("EEG Fp1-CPz")["stored"], 256, 384)
    (lists,) = differences.values()
    assert lists["added"] == [b"+2\x151\x14~reconstructed@@EEG Fp1-CPz\x14"]
    assert [b"BAD_pop@@Fp1" in tal for tal in lists["removed"]] == [True]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_an_annotation_is_read_in_either_encoding_and_keeps_its_place_after_a_pause(
    tmp_path, encoding
):
    names, values = eeg(6, 128)
    signals = [signal(*row) for row in zip(names, values.reshape(8, 2, -1), strict=True)]
    texts = {1: "+15.5\x14yeux fermés\x14\0".encode(encoding)}
    source = write_edf(tmp_path / "a.edf", signals, 3, [0.5, 13.5], texts)

    result = repair(source, bad_spans="4-5:Fz")

    assert (5 * 128, 5 * 128, "yeux fermés", ()) in annotations(result.raw)
    assert opened(source).pieces == [(0, 384), (384, 768)]
    assert said(result, "1 gap (10 s at 3 s)")
    lists = edf_differences(source, result.save(tmp_path / "out.edf"))["EDF Annotations"]
    assert lists["added"] == [b"+14.5\x151\x14~reconstructed@@Fz\x14"]


def continuous_by_its_header(path, stamps, texts=()):
    names, values = eeg(6, 128)
    signals = [signal(*row) for row in zip(names, values.reshape(8, 6, -1), strict=True)]
    write_edf(path, signals, 1, stamps, texts, room=60)
    path.write_bytes(path.read_bytes().replace(b"DF+D", b"DF+C", 1))
    return path


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
@pytest.mark.parametrize("resumed", [13, 3.5, 0])
def test_a_jump_of_the_records_times_is_a_boundary_whatever_the_header_says(
    tmp_path, suffix, resumed
):
    texts = {
        1: b"+1.5\x14before\x14\0",
        4: b"+%g\x151\x14BAD_pop@@Fz\x14\0+%g\x14after\x14\0" % (resumed + 1, resumed + 1.5),
    }
    stamps = [0, 1, 2, *(resumed + np.arange(3))]
    source = continuous_by_its_header(tmp_path / f"a{suffix}", stamps, texts)

    result = repair(source)

    assert opened(source).pieces == [(0, 384), (384, 768)]
    assert said(result, f"1 gap ({resumed - 3:g} s at 3 s)")
    again = opened(result.save(tmp_path / f"out{suffix}"))
    assert [one for one in annotations(again.inst) if "boundary" not in one[2]] == [
        (192, 192, "before", ()),
        (512, 640, "~reconstructed", ("Fz",)),
        (576, 576, "after", ()),
    ]


@pytest.mark.parametrize("stamps", [[0] * 6, [0, 1.01, 2, 3.02, 4, 5]])
def test_a_continuous_file_is_not_cut_up_by_times_that_are_void_or_rough(tmp_path, stamps):
    recording = opened(continuous_by_its_header(tmp_path / "a.edf", stamps))
    assert recording.pieces == [(0, 768)]
    assert any("make no sense" in note for note in recording.notes) == (not any(stamps))


@pytest.mark.slow
def test_a_mixed_rate_file_is_patched_in_flat_memory(tmp_path):
    def peak(minutes):
        stored = np.zeros((60 * minutes, 1000))
        signals = [signal(name, stored[:, :250]) for name in ("Cz", "C3", "C4")]
        source = write_edf(tmp_path / f"{minutes}.edf", [*signals, signal("ECG", stored)], 1)
        tracemalloc.start()
        try:
            changes = Changes(
                [], [], [], "", lambda start, stop: [(0, start, np.zeros(stop - start))]
            )
            apply_changes(opened(source), changes).writable.save(tmp_path / "out.edf")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(120) < 1.25 * peak(50)


@pytest.mark.parametrize("ending", [".edf", ".fif"])
def test_a_result_refuses_an_input_that_was_replaced(tmp_path, ending):
    source = simple(tmp_path / "a")
    result = repair(source, bad_channels="Fz")
    simple(tmp_path / "b", spoil=0).replace(source)

    for use in (result.raw.get_data, lambda: result.save(tmp_path / f"out{ending}")):
        with pytest.raises(InputError, match=r"a\.edf was changed"):
            use()
    assert list(tmp_path.iterdir()) == [source]


def test_a_raw_is_converted_though_it_names_its_file(tmp_path):
    raw = mne.io.read_raw(simple(tmp_path / "a"), preload=True).filter(5, None)
    result = repair(raw, bad_channels="Fz")

    out = mne.io.read_raw(result.save(tmp_path / "out.edf"))

    assert_allclose(out.get_data("F3"), raw.get_data("F3"), atol=1e-8)
    assert said(result, "converted, not patched, since the input was a Raw")


def test_channels_can_be_added_to_a_mixed_rate_file(tmp_path):
    same, mixed = (
        repair(simple(tmp_path / f"{times}", ecg_times=times), add_channels="Cz")
        for times in (1, 3)
    )
    assert_allclose(mixed.raw.get_data("Cz")[:, ::3], same.raw.get_data("Cz"), atol=1e-12)
    assert mne.io.read_raw(mixed.save(tmp_path / "out.edf")).ch_names[-1] == "Cz"
