"""The design's promises 1 to 3, on drawn recordings, marks and models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion.executors import ThreadExecutor
from nasion.recording.simulation import simulate

SECONDS, CHANNELS = 23, 8
each_model = pytest.mark.parametrize(
    "model", ["kriging", "spline", "zuna1.1", "zuna1", "zuna1.1 scaled"]
)


@st.composite
def cases(draw):
    """A recording, options that mark it, and the mask of the marked cells."""
    sfreq = draw(st.sampled_from([100, 256, 300.307]))
    raw = simulate(SECONDS, sfreq, CHANNELS, seed=draw(st.integers(0, 3)))
    if draw(st.booleans()):
        raw.annotations.append(13.3, 0, "EDGE boundary")
    rows = st.integers(0, CHANNELS - 1)
    marked = np.zeros((CHANNELS, raw.n_times), bool)
    bad = draw(st.lists(rows, max_size=2, unique=True))
    marked[bad] = True
    spans = []
    for _ in range(draw(st.integers(1, 3))):
        row, start = draw(rows), draw(st.integers(0, raw.n_times - 1))
        stop = min(raw.n_times, start + draw(st.sampled_from([1, 40, 700])))
        marked[row, start:stop] = True
        spans.append((start / sfreq, stop / sfreq, raw.ch_names[row]))
    options = {
        "bad_channels": [raw.ch_names[row] for row in bad],
        "bad_spans": spans,
        "channel_delays": draw(st.sampled_from([{}, {"Fp1": 5, "F3": -9}])),
    }
    return raw, options, marked


def repair(raw, model, checkpoints, **options):
    model, _, fill = model.partition(" ")
    model = checkpoints.get(model, model)
    settings = {"fill": fill or None, "steps": 2, "check": False, "precision": "float32"}
    return nasion.reconstruct(raw, model=model, **settings | options).raw.get_data()


@each_model
@settings(max_examples=6)
@given(case=cases(), poison=st.sampled_from([np.nan, np.inf, 0.0, 1.0]))
@pytest.mark.slow
def test_only_marked_cells_change_and_none_is_read(checkpoints, model, case, poison):
    raw, options, marked = case
    before = raw.get_data()
    poisoned = raw.copy()
    poisoned._data[marked] = poison

    clean, dirty = (repair(each, model, checkpoints, **options) for each in (raw, poisoned))

    assert_array_equal(clean != before, marked)
    assert_array_equal(dirty, clean)
    assert_array_equal(raw.get_data(), before)


@each_model
@settings(max_examples=4)
@given(case=cases())
@pytest.mark.slow
def test_segment_size_and_worker_count_do_not_matter(checkpoints, model, case):
    raw, options, _ = case
    usual = repair(raw, model, checkpoints, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nasion.dsp.signal.MAX_SEGMENT_SECONDS", 5)
        patch.setattr(ThreadExecutor, "threads", 1)
        piecemeal = repair(raw, model, checkpoints, **options)

    assert_allclose(piecemeal, usual, atol=1e-8 if "zuna" in model else 1e-12, rtol=0)


def test_the_seed_decides_zunas_noise(checkpoints):
    raw = simulate(5, 256, CHANNELS)

    first, again, other = (
        repair(raw, "zuna1.1", checkpoints, bad_channels="Fz", seed=seed) for seed in (1, 1, 2)
    )

    assert_array_equal(first, again)
    assert abs(first - other).max() > 1e-6
