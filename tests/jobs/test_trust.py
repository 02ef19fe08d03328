"""Promise 9: a figure covers all that it is shown beside, and rests on measured signal alone."""

import mne
import numpy as np
import pytest

import nasion
from nasion.recording.simulation import simulate
from recording.recording_kit import said, warned


def entry(result, name):
    return next(one for one in result.summary["rebuilt"] if one["channel"] == name)


@pytest.mark.slow
def test_each_span_has_its_figure_and_the_worst_speaks_for_the_channel(shared):
    raw = mne.io.read_raw(shared / "recordings/bench/eegmat_19ch_raw.fif", preload=True)
    spans = [(20, 23, "Fp1"), *((50, 52, name) for name in ("Fp1", "Fp2", "F3", "F4", "F7", "F8"))]

    result = nasion.reconstruct(raw, bad_spans=spans)

    fp1, missed = entry(result, "Fp1"), result.raw.get_data("Fp1") - raw.get_data("Fp1")
    assert fp1["expected_nmse"] == fp1["span_nmse"][1] > 5 * fp1["span_nmse"][0]
    assert fp1["worst_span"] == [25_000, 26_000]
    assert 0.5 < fp1["expected_uv"] / (1e6 * missed[0, 25_000:26_000].std()) < 2


def test_each_piece_has_its_own_levels(shared):
    path = shared / "recordings/cases/pause.edf"

    truth, repaired = (
        nasion.reconstruct(path, bad_spans=spans).raw.get_data("Cz")
        for spans in ([], [(4, 5, "Cz")])
    )

    assert 0 < np.sqrt(np.mean((repaired - truth)[repaired != truth] ** 2)) < 15e-6


def test_bad_channels_with_no_good_one_nearby_get_a_warning():
    raw = simulate(10, 128, 64)

    together, apart = (
        nasion.reconstruct(raw, bad_channels=names, check=False)
        for names in ("O1,Oz,O2,PO3,PO4", "O1,Cz,F4,T7,P8")
    )

    assert warned(together, "no good electrode nearby") and not warned(apart, "nearby")


@pytest.mark.parametrize(
    ("name", "annotate"), [("a.fif", True), ("a.fif", False), ("a.set", False)]
)
@pytest.mark.slow
def test_an_earlier_repair_feeds_no_fit_and_no_check(raw, tmp_path, name, annotate):
    first = nasion.reconstruct(raw, bad_channels="Cz,C3", annotate=annotate).save(tmp_path / name)

    again = nasion.reconstruct(first, bad_channels="Pz")

    at_once = nasion.reconstruct(raw, bad_channels="Cz,C3,Pz")
    assert again.summary["measured_channels"] == 16 and said(again, "an earlier repair")
    assert not {"Cz", "C3"} & set(again.summary["check"]["channels"])
    expected = (entry(one, "Pz")["expected_nmse"] for one in (again, at_once))
    assert next(expected) == pytest.approx(next(expected), rel=0.05)


def test_flat_stretches_stay_out_of_the_fit(raw):
    whole = entry(nasion.reconstruct(raw, bad_channels="Cz"), "Cz")
    raw[:, 10 * 256 :] = 0

    mostly_flat = entry(nasion.reconstruct(raw, bad_channels="Cz"), "Cz")

    assert 0.5 < mostly_flat["expected_uv"] / whole["expected_uv"] < 2


@pytest.mark.parametrize("flat", [True, False])
def test_with_nothing_to_fit_on_there_is_no_figure_but_a_warning(raw, flat):
    if flat:
        raw[:, :] = 0
    else:
        raw.set_annotations(mne.Annotations(0, 30, "BAD"))

    result = nasion.reconstruct(raw, bad_channels="Cz")

    assert entry(result, "Cz")["expected_uv"] is None and result.summary["check"] is None
    assert warned(result, "no signal to learn from")


@pytest.mark.parametrize(("seconds", "whole"), [(27.5, False), (29.9, False), (30, True)])
@pytest.mark.slow
def test_a_channel_is_whole_only_if_all_of_it_is_marked(raw, seconds, whole):
    result = nasion.reconstruct(raw, bad_spans=[(0, seconds, "Cz")], max_error=0)

    assert entry(result, "Cz")["whole"] == entry(result, "Cz")["still_bad"] == whole
    assert (result.raw.info["bads"] == ["Cz"]) == whole
    assert result.summary["measured_channels"] == 19 - whole
