"""Marks as users have them, and what becomes of them."""

from datetime import UTC, datetime

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasion import InputError
from nasion.recording.simulation import simulate
from recording.recording_kit import annotations, changed, noise, opened, repair, save, warned


@given(
    st.booleans(),
    st.integers(0, 10**6),
    st.integers(0, 200),
    st.sampled_from([128, 250, 600.615, 1000]),
    st.sampled_from(["BAD_pop", "bad", "Bad muscle"]),
    st.booleans(),
)
@pytest.mark.slow
def test_annotations_mark_their_own_samples_wherever_time_starts(
    tmp_path_factory, dated, first_samp, cropped, sfreq, description, saved
):
    whole = simulate(4, sfreq, n_channels=10)
    raw = mne.io.RawArray(whole.get_data(), whole.info, first_samp)
    raw.set_meas_date(datetime(2020, 1, 1, tzinfo=UTC) if dated else None)
    raw.set_annotations(mne.Annotations(300 / sfreq, 50 / sfreq, description, ch_names=[["Cz"]]))
    raw = mne.concatenate_raws([raw.copy().crop(cropped / sfreq), raw])
    folder = tmp_path_factory.mktemp("marks")
    if saved:
        raw = mne.io.read_raw_fif(raw.save(folder / "in.fif")[0])
    join = whole.n_times - cropped
    spans = [(300 - cropped, 350 - cropped), (join + 300, join + 350)]

    recording = opened(raw)
    out = mne.io.read_raw_fif(save(repair(raw).raw, folder / "out.fif")[0])

    assert recording.spans.tolist() == [[9, *span] for span in spans]
    assert recording.pieces == [(0, join), (join, raw.n_times)]
    assert out.first_samp == raw.first_samp
    assert [one for one in annotations(out) if "boundary" not in one[2]] == [
        (*span, "~reconstructed", ("Cz",)) for span in spans
    ]


def test_an_annotation_stays_for_the_channels_that_were_not_rebuilt(raw):
    raw.set_channel_types({"Fp1": "eog"})
    raw.annotations.append(2, 1, "BAD_pop", [["Fp1", "Cz"]])

    result = repair(raw)

    assert set(annotations(result.raw)) == {
        (512, 768, "BAD_pop", ("Fp1",)),
        (512, 768, "~reconstructed", ("Cz",)),
    }
    assert warned(result, "Fp1")


def test_cells_that_come_back_as_they_were_are_marked_bad(raw):
    raw.annotations.append(9, 2, "BAD_pop", [["Cz"]])

    out = repair(raw, bad_spans="10-12").raw

    assert changed(raw, out) == {"Cz": (2304, 2560)}
    others = tuple(name for name in raw.ch_names if name != "Cz")
    assert set(annotations(out)) == {
        (2304, 2560, "~reconstructed", ("Cz",)),
        (2560, 2816, "BAD_pop", ("Cz",)),
        (2816, 3072, "BAD_unrepaired", ("Cz",)),
        (2560, 3072, "BAD_unrepaired", others),
    }


def test_a_second_pass_changes_nothing(raw):
    raw.annotations.append(2, 1, "BAD_pop", [["Pz"]])
    once = repair(raw, bad_channels="Cz").raw
    twice = repair(once).raw
    assert not changed(once, twice)
    assert annotations(twice) == annotations(once)


@pytest.mark.parametrize("description", ["EDGE boundary", "boundary", "New Segment/"])
def test_each_tools_joins_cut_the_recording(raw, description):
    raw.annotations.append(999.5 / 256, 3 if description == "boundary" else 0, description)
    assert opened(raw).pieces == [(0, 1000), (1000, 7680)]


def test_spans_are_held_to_the_recording(raw):
    with pytest.raises(InputError, match="30-31 lies outside the recording, which lasts 30 s"):
        opened(raw, bad_spans="30-31:Cz")
    recording = opened(raw, bad_spans="29-1e300:Cz,1-1.0001:Cz")
    assert recording.spans.tolist() == [[9, 256, 257], [9, 7424, 7680]]
    assert "cut at the recording's end" in recording.warnings[0]


@pytest.mark.parametrize(
    ("columns", "marked", "extra", "expected"),
    [
        (157, slice(10, 12), {"sfreq": 500, "num_fine_time_pts": 32, "n_times": 5000}, [320, 384]),
        (157, slice(150, None), {"sfreq": 500}, [4800, 5000]),
        (5000, slice(7, 9), {"sfreq": 500}, [7, 9]),
        (80, slice(8, 16), {"sfreq": 256, "num_fine_time_pts": 32}, [500, 1000]),
        (2560, slice(256, 512), {}, [500, 1000]),
    ],
)
def test_upstreams_masks_keep_their_time_at_any_rate(tmp_path, columns, marked, extra, expected):
    mask = np.zeros((3, columns), bool)
    mask[0, marked] = mask[1] = True
    np.savez(tmp_path / "m.npz", mask=mask, ch_names=["cz", "Pz", "absent"], **extra)

    recording = opened(simulate(10, 500), mask=tmp_path / "m.npz")

    assert recording.spans.tolist() == [[recording.row("Cz"), *expected]]
    assert recording.bad_rows == [recording.row("Pz")]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"mask": np.ones((1, 17), bool), "ch_names": ["Cz"]}, "another recording"),
        ({"mask": np.ones((1, 16), bool), "ch_names": ["Cz"], "n_times": 500}, "another recording"),
        ({"mask": np.ones((1, 16), bool), "ch_names": ["Oz"]}, "no channel 'Oz'"),
        ({"mask": np.ones((2, 16), bool), "ch_names": ["Cz"]}, "for 1 names"),
        ({"mask": np.ones((1, 10**7), bool), "ch_names": ["Cz"]}, "larger than any mask"),
        ({"ch_names": ["Cz"]}, "no mask"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(tmp_path, arrays, words):
    np.savez_compressed(tmp_path / "m.npz", **arrays)
    with pytest.raises(InputError, match=words):
        opened(noise(["Cz", "C3", "C4", "Pz"]), mask=tmp_path / "m.npz")
