from dataclasses import replace
from unittest.mock import patch

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion.recording.simulation import simulate
from nasion.repair.interpolators import Kriging
from spatial_kit import blocks_of, fit, recording, repair, repair_with, scatter

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nasion.RepairWarning")
C3, CZ, PZ = 8, 9, 14
SPAN = slice(10 * 128, 12 * 128)


def without(data, *cells):
    marked = data.copy()
    for cell in cells:
        marked[cell] = np.nan
    return marked


def refitted_and_kriged(spatial, data):
    """No burst is looked for, so this is the interpolator alone."""
    data, marked = data.copy(), np.isnan(data)
    # How loud a stretch is does depend on the reference.
    with patch("nasion.detection.search.on_the_cap", return_value=[]):
        refitted = spatial.refit(blocks_of(data, spatial.sensors))
    Kriging().fit(refitted).transform(data, marked, marked, 0)
    return data


def error(truth, sensors, cell, model="kriging", data=None):
    marked = without(truth if data is None else data, cell)
    return np.var((repair(marked, sensors, model).data - truth)[cell])


@settings(max_examples=8)
@given(seed=st.integers(0, 2**32 - 1))
@pytest.mark.slow
def test_scale_reference_and_order_change_a_repair_in_just_that_way(seed):
    rng = np.random.default_rng(seed)
    data, sensors = recording(20, 100, 12)
    marked = scatter(data + rng.normal(0, 1e-3, (12, 1)), rng)
    marked[0] = data[0]  # with no channel at all, there is no reference to follow
    spatial = fit(blocks_of(marked, sensors), sensors)

    repaired = refitted_and_kriged(spatial, marked)
    reference, order = data[0] + rng.normal(2e-3, 1e-4, data.shape[1]), rng.permutation(12)
    moved = replace(sensors, positions=sensors.positions[order])
    reordered = fit(blocks_of(marked[order], sensors), moved)

    assert_allclose(refitted_and_kriged(spatial, marked * 1e6) / 1e6, repaired, rtol=0, atol=1e-11)
    assert_allclose(
        refitted_and_kriged(spatial, marked - reference) + reference, repaired, rtol=0, atol=1e-11
    )
    assert_allclose(
        refitted_and_kriged(reordered, marked[order]), repaired[order], rtol=0, atol=1e-11
    )


@pytest.mark.slow
def test_kriging_beats_the_spline_and_a_span_beats_a_whole_channel():
    data, sensors = recording()
    rows = range(0, 19, 3)

    whole, spline, spans = (
        np.mean([np.log(error(data, sensors, (row, cells), model)) for row in rows])
        for cells, model in [(np.s_[:], "kriging"), (np.s_[:], "spline"), (SPAN, "kriging")]
    )

    assert spans < whole < spline


def test_offsets_of_the_neighbours_do_not_reach_the_repair():
    data, sensors = recording()
    offsets = np.random.default_rng(0).normal(0, 10e-3, (19, 1))
    marked = without(data, CZ, (C3, SPAN))

    change = repair(marked + offsets, sensors).data - repair(marked, sensors).data

    assert np.ptp(change, axis=1).max() < 1e-9
    assert change[CZ].mean() == pytest.approx(np.delete(offsets, CZ).mean(), abs=1e-5)


@pytest.mark.parametrize("model", ["kriging", "spline"])
def test_a_span_meets_a_drifting_channel_at_both_ends(model):
    data, sensors = recording()
    data[CZ] += np.linspace(0, 3e-3, data.shape[1])

    repaired = repair(without(data, (CZ, SPAN)), sensors, model).data[CZ]

    steps = abs(np.diff(repaired)[[SPAN.start - 1, SPAN.stop - 1]])
    assert steps.max() < abs(np.diff(data[CZ])).max()


def test_kriging_follows_drift_across_a_span_and_its_neighbour_takes_no_step():
    data, sensors = recording()
    data[C3] += np.linspace(0, 3e-3, data.shape[1])

    alone = repair(without(data, CZ), sensors).data
    both = repair(without(data, CZ, (C3, SPAN)), sensors).data

    assert abs(both - alone).max() < 40e-6  # the level there is 400 µV from the usual one


def test_a_span_follows_slight_drift_too():
    data, sensors = recording()
    drifting = data.copy()
    drifting[CZ] += 20e-6 * np.sin(np.arange(data.shape[1]) / 128 / 5)

    still, moving = (
        np.mean((repair(without(truth, (CZ, SPAN)), sensors).data - truth)[CZ, SPAN] ** 2)
        for truth in (data, drifting)
    )

    assert moving < 2 * still


def test_the_correction_at_a_spans_end_fades_within_a_second():
    data, sensors = recording()
    data[CZ] += 1e-3

    span = repair(without(data, (CZ, np.s_[1280:1920])), sensors, "spline").data[CZ]
    whole = repair(without(data, CZ), sensors, "spline").data[CZ]

    assert_allclose(span[1280 + 128 : 1920 - 128], whole[1280 + 128 : 1920 - 128], atol=1e-12)


def test_an_average_reference_does_not_hand_an_artefact_back():
    data, sensors = recording()
    spoiled = data.copy()
    spoiled[CZ, SPAN] += 500e-6 * np.hanning(256)
    spoiled -= spoiled.mean(axis=0)

    repaired = repair(without(spoiled, (CZ, SPAN)), sensors).data

    assert abs((repaired[CZ] - repaired[PZ]) - (data[CZ] - data[PZ])).max() < 20e-6


@pytest.mark.parametrize("cell", [np.s_[CZ, :], (CZ, SPAN)])
@pytest.mark.parametrize("when", [np.s_[:], np.s_[1300:1400]])
@pytest.mark.slow
def test_an_unmarked_broken_neighbour_does_no_more_harm_than_a_missing_one(cell, when):
    data, sensors = recording()
    broken = data.copy()
    broken[C3, when] = np.random.default_rng(0).normal(0, 200e-6, broken[C3, when].shape)

    missing = error(data, sensors, cell, data=without(data, (C3, when)))

    assert error(data, sensors, cell, data=broken) < 1.2 * missing


def test_a_neighbours_own_hum_stays_out_of_the_repair():
    data, sensors = recording()
    humming = data.copy()
    humming[C3] += 1e-3 * np.sin(2 * np.pi * 50 * np.arange(data.shape[1]) / 128)

    assert error(data, sensors, CZ, data=humming) < 1.5 * error(data, sensors, CZ)


def test_a_refit_keeps_nothing_of_the_cells_that_are_now_hidden():
    data, sensors = recording()
    other = data.copy()
    other[CZ] *= 1.2
    hidden = without(data, CZ)

    one, two = (
        refitted_and_kriged(fit(blocks_of(seen, sensors), sensors), hidden)
        for seen in (data, other)
    )

    assert_array_equal(one, two)


@pytest.mark.parametrize("seconds", [(0, 30), (10, 20)])
@pytest.mark.slow
def test_the_summarys_expected_errors_are_right_to_a_factor_of_two(seconds):
    raw = simulate(30, 128, 32, 0)
    during = slice(*np.multiply(seconds, 128))
    uv_ratios, nmse_ratios = [], []
    for names in np.reshape(raw.ch_names, (8, 4)).T.tolist():
        result = nasion.reconstruct(raw, bad_spans=[(*seconds, name) for name in names])
        told = {one["channel"]: one for one in result.summary["rebuilt"]}
        reference = raw.copy().drop_channels(names).get_data().mean(axis=0)
        both = np.array([x.get_data(names) - reference for x in (result.raw, raw)])
        errors = np.subtract(*both)[:, during].var(axis=1)
        uv_ratios += [errors / [(1e-6 * told[name]["expected_uv"]) ** 2 for name in names]]
        ours, true = mne.filter.filter_data(both, 128, 0.5, 45)[..., during]
        nmse = (ours - true).var(axis=1) / true.var(axis=1)
        nmse_ratios += [nmse / [told[name]["expected_nmse"] for name in names]]

    assert np.mean(abs(np.log2(uv_ratios)) < 1) > 0.75
    assert np.mean(abs(np.log2(nmse_ratios)) < 1) > 0.75


@pytest.mark.parametrize("sample", ["none", "rejected", "silent", "twins"])
def test_a_degenerate_sample_still_gives_a_usable_model(sample):
    data, sensors = recording(10)
    if sample == "twins":
        sensors = replace(sensors, positions=sensors.positions[[0, 0, *range(2, 19)]])
    blocks = {"none": [], "rejected": [data * np.nan], "silent": [data * 0], "twins": [data]}

    spatial = fit(blocks[sample], sensors)
    repaired = repair_with(spatial, without(data, CZ, (0, np.s_[300:500]))).data

    assert np.var(repaired[CZ] - data[CZ]) < np.var(data[CZ])
    assert np.isfinite(spatial.error_variance(np.arange(19) == CZ)).all()
