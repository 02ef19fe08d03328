import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nasion.options import RepairOptions
from nasion.recording import open_recording
from nasion.report.display import excerpt, extremes, from_above


def opened(raw):
    return open_recording(raw, RepairOptions())


@given(st.integers(1, 300), st.integers(1, 70), st.integers(0, 99))
def test_each_column_keeps_its_extremes_in_their_order(length, step, seed):
    rng = np.random.default_rng(seed)
    data = np.where(rng.random((2, length)) < 0.3, np.nan, rng.normal(size=(2, length)))

    for row, columns in zip(data, extremes(data, step), strict=True):
        for start, kept in zip(range(0, length, step), columns, strict=True):
            part = row[start : start + step]
            if np.isnan(part).all():
                assert np.isnan(kept).all()
            else:
                assert_array_equal(kept, part[sorted([np.nanargmin(part), np.nanargmax(part)])])


@pytest.mark.parametrize("filter", ["none", "drift", "band"])
def test_excerpts_meet_without_a_step(raw, filter):
    recording = opened(raw)
    parts = [excerpt(recording, None, at, at + 512, filter).before for at in range(0, 7680, 512)]

    assert_allclose(np.hstack(parts), excerpt(recording, None, 0, 7680, filter).before, atol=0.1)


@pytest.mark.parametrize(("filter", "hum"), [("drift", 20), ("band", 0)])
def test_the_display_filter_keeps_alpha_in_place_and_drops_offsets(raw, filter, hum):
    alpha, mains = (np.sin(2 * np.pi * hertz * raw.times) for hertz in (10, 60))
    raw._data[0] = 1e-6 * (4000 + 30 * raw.times + 50 * alpha + 20 * mains)

    shown = excerpt(opened(raw), None, 2000, 3000, filter).before[0]

    assert_allclose(shown, (50 * alpha + hum * mains)[2000:3000], atol=0.5)


def test_a_gap_stays_a_gap_and_a_join_does_not_ring(raw):
    joined = mne.concatenate_raws([raw.copy(), raw.copy().apply_function(lambda row: row + 0.01)])
    joined._data[3, 7000:7100] = [np.nan, np.inf] * 50

    shown = excerpt(opened(joined), None, 6900, 8400, "drift").before

    assert np.argwhere(~np.isfinite(shown)).tolist() == [[3, at] for at in range(100, 200)]
    assert np.nanmax(np.abs(shown)) < 200


def test_the_head_map_has_the_nose_up_and_the_left_on_the_left(raw):
    places = dict(zip(raw.ch_names, from_above(opened(raw)), strict=True))

    assert places["T7"][0] < -0.8 < 0.8 < places["T8"][0]
    assert places["O1"][1] < -0.7 < 0.7 < places["Fp1"][1]
    assert max(map(np.linalg.norm, places.values())) < 1
