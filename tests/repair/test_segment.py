import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nasion.repair import INTERPOLATORS
from spatial_kit import blocks_of, fit, mask_of, recording, repair, repair_with, scatter, sensors_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nasion.RepairWarning")
models = pytest.mark.parametrize("model", ["kriging", "spline"])
seeds = st.integers(0, 2**32 - 1)


def test_the_spline_equals_mne_on_whole_channels(raw):
    data = raw.get_data() + np.linspace(-3e-3, 5e-3, 19)[:, None]
    raw[:] = data
    raw.info["bads"] = ["Fp1", "Cz", "P7"]
    data[np.isin(raw.ch_names, raw.info["bads"])] = np.nan

    filled = repair(data, sensors_of(raw), "spline")

    assert_allclose(filled.data, raw.interpolate_bads().get_data(), rtol=0, atol=1e-12)


@models
@given(
    seed=seeds,
    shape=st.sampled_from(
        [
            (20, 50, 4),
            (12, 128, 19),
            (0.3, 250, 8),
            (0.02, 100, 19),
            (1.5, 20_000, 5),
            (7, 300.3, 32),
        ]
    ),
)
@pytest.mark.slow
def test_any_marks_are_filled_and_named_and_nothing_else_changes(model, seed, shape):
    data, sensors = recording(*shape)
    marked = np.isnan(scatter(data, np.random.default_rng(seed)))

    filled = repair(data, sensors, model)

    assert abs(filled.data).max() < 2e-3
    assert_array_equal(filled.data[~marked], data[~marked])
    blackout = marked & marked.all(axis=0)
    assert_array_equal(mask_of(filled.blackout, data.shape), blackout)
    assert_array_equal(mask_of(filled.marked, data.shape), marked)


@models
@given(seed=seeds)
@pytest.mark.slow
def test_the_result_does_not_depend_on_where_the_recording_is_cut(model, seed):
    rng = np.random.default_rng(seed)
    data, sensors = recording(40, rng.choice([100, 500]), 12)
    length = data.shape[1]
    data += rng.normal(0, 1e-3, (12, 1)) + rng.normal(0, 1e-7, data.shape).cumsum(axis=1)
    for start in rng.integers(length - 90, size=8):
        data[rng.integers(12), start : start + 90] += rng.normal(0, 3e-4, 90)
    spatial = pickle.loads(pickle.dumps(fit(blocks_of(scatter(data, rng), sensors), sensors)))
    margin = INTERPOLATORS[model]().fit(spatial).margin + spatial.detector_.margin
    whole = repair_with(spatial, data, model)

    for start, stop in np.sort(rng.integers(length, size=(3, 2))):
        low, high = max(0, start - margin), stop + margin
        part = repair_with(spatial, data[:, low:high], model, low)
        middle = np.s_[:, start - low : stop - low]
        assert_allclose(part.data[middle], whole.data[:, start:stop], rtol=0, atol=1e-12)
        for cause in {*part.bursts, *whole.bursts}:
            assert_array_equal(
                mask_of(part.bursts.get(cause, []), part.data.shape)[middle],
                mask_of(whole.bursts.get(cause, []), data.shape)[:, start:stop],
            )
