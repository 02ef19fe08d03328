"""The self-check, expected errors and detection, as a user meets them in a summary."""

import csv
import sys
import warnings

import mne
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nasion
from nasion.recording.simulation import simulate
from nasion.repair import score_trials
from nasion.repair.self_check import WHOLE_CHANNEL_SEGMENTS

OCCIPITAL = ["O1", "Oz", "O2", "PO3", "PO4", "POz"]


@pytest.fixture
def raw():
    return simulate(30, 128)


def noise(raw, size=200e-6):
    return np.random.default_rng(0).normal(0, size, raw.n_times)


def warned(summary, words):
    return any(words in warning for warning in summary["warnings"])


@pytest.mark.parametrize("model", ["kriging", "spline"])
@pytest.mark.slow
def test_the_expected_error_is_near_the_true_one(raw, model):
    names = ["C3", "P4", "F4"]
    result = nasion.reconstruct(raw, bad_channels=names, model=model)

    truth = raw.get_data(names)
    errors = (result.raw.get_data(names) - truth).var(axis=1)
    powers = (truth - raw.copy().drop_channels(names).get_data().mean(axis=0)).var(axis=1)
    rebuilt = {channel["channel"]: channel for channel in result.summary["rebuilt"]}
    nmse, uv = np.array([[rebuilt[n]["expected_nmse"], rebuilt[n]["expected_uv"]] for n in names]).T
    assert abs(np.log2(nmse * powers / errors).mean()) < 1
    assert abs(np.log2((uv * 1e-6) ** 2 / errors).mean()) < 1
    assert set(result.summary["check"]["scores"]) == {"kriging", "spline"}
    assert not set(result.summary["check"]["channels"]) & set(names)
    assert result.summary["measured_channels"] == 16


@pytest.mark.slow
def test_spans_are_checked_with_spans_and_score_better_than_whole_channels():
    raw = simulate(30, 128, 32)
    spans, whole = (
        nasion.reconstruct(raw, **marks).summary
        for marks in ({"bad_spans": "10-12:Cz"}, {"bad_channels": "Cz"})
    )

    assert spans["check"]["channels"] == ["Cz"]
    assert spans["rebuilt"][0]["expected_nmse"] < whole["rebuilt"][0]["expected_nmse"]
    assert spans["measured_channels"] == 32


def test_the_check_does_not_see_what_it_hides():
    raw = simulate(30, 128)
    raw[:] = np.random.default_rng(0).normal(0, 10e-6, (19, raw.n_times))

    summary = nasion.reconstruct(raw, bad_channels="Cz", bad_spans="5-7:Pz").summary

    assert 0.9 < summary["check"]["scores"]["kriging"]["nmse"] < 1.3
    assert warned(summary, "little better than a guess")


@pytest.mark.slow
def test_the_checks_cost_does_not_grow_with_the_recording():
    windows = [
        nasion.reconstruct(simulate(seconds, 50, 8), bad_channels="F3").summary["check"]["windows"]
        for seconds in (90, 900)
    ]

    assert windows == [WHOLE_CHANNEL_SEGMENTS] * 2


def test_turning_the_check_off_changes_no_sample(raw):
    on, off = (nasion.reconstruct(raw, bad_channels="Cz", check=flag) for flag in (True, False))

    assert off.summary["check"] is None
    assert_array_equal(off.raw.get_data(), on.raw.get_data())


@pytest.mark.parametrize(("max_error", "bads"), [(0.8, []), (0.01, ["Cz"])])
@pytest.mark.slow
def test_a_doubtful_channel_is_filled_but_stays_bad(raw, max_error, bads):
    truth = raw.get_data("Cz")
    raw["Cz"] = noise(raw)

    result = nasion.reconstruct(raw, bad_channels="Cz", max_error=max_error)

    assert result.raw.info["bads"] == bads
    assert warned(result.summary, "max_error") == bool(bads)
    assert np.std(result.raw.get_data("Cz") - truth) < np.std(truth) / 2


@pytest.mark.slow
def test_a_cluster_of_bad_channels_expects_more_error_than_one_alone():
    raw = simulate(20, 100, 64)
    alone, cluster = (
        {
            row["channel"]: row
            for row in nasion.reconstruct(raw, bad_channels=bads).summary["rebuilt"]
        }
        for bads in ("Oz", OCCIPITAL)
    )

    assert cluster["Oz"]["expected_uv"] > alone["Oz"]["expected_uv"]


@pytest.mark.parametrize(("fill", "least"), [("mean", 0.5), ("scaled", 0.4)])
@pytest.mark.slow
def test_a_headband_of_four_gets_an_honest_expected_error(shared, fill, least):
    raw = mne.io.read_raw_fif(shared / "recordings/bench/emotiv_14ch_raw.fif", preload=True)
    raw.pick(["AF3", "AF4", "T7", "T8"]).filter(0.5, 45)

    result = nasion.reconstruct(raw, bad_channels="T7", fill=fill)

    truth = raw.get_data("T7")
    power = np.var(truth - raw.get_data(["AF3", "AF4", "T8"]).mean(axis=0))
    nmse = np.var(result.raw.get_data("T7") - truth) / power
    assert least < nmse / result.summary["rebuilt"][0]["expected_nmse"] < 2


@pytest.mark.slow
def test_best_runs_the_model_with_the_lowest_score(raw):
    result = nasion.reconstruct(raw, bad_channels="Cz", model="best")

    scores, model = result.summary["check"]["scores"], result.summary["model"]
    assert model == min(scores, key=lambda name: scores[name]["nmse"])
    assert set(result.summary["check"]["skipped"]) == {"zuna1", "zuna1.1"}
    named = nasion.reconstruct(raw, bad_channels="Cz", model=model)
    assert_array_equal(result.raw.get_data(), named.raw.get_data())


@pytest.mark.parametrize(("ratio", "winner"), [(0.97, "kriging"), (0.9, "spline")])
@pytest.mark.slow
def test_a_near_tie_goes_to_kriging(raw, monkeypatch, ratio, winner):
    def rigged(*arguments):
        check = score_trials(*arguments)
        check.scores["spline"].nmse = ratio * check.scores["kriging"].nmse
        return check

    monkeypatch.setattr(sys.modules["nasion.jobs.reconstruct"], "score_trials", rigged)

    summary = nasion.reconstruct(raw, bad_channels="Cz", model="best").summary

    notes = " ".join(summary["notes"])
    assert summary["model"] == winner and f"model=best chose {winner}" in notes
    assert ("near tie" in notes) == (winner == "kriging")


@pytest.mark.slow
def test_a_table_shows_that_its_recordings_got_different_models(tmp_path):
    for name, model in [("a", "kriging"), ("b", "kriging"), ("c", "spline")]:
        simulate(10, 128, 8).save(path := tmp_path / f"{name}_raw.fif")
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            nasion.reconstruct_study(path, tmp_path / "out", bad_channels="Fz", model=model)

    with (tmp_path / "out/nasion-summary.csv").open(encoding="utf-8-sig") as file:
        told = {x["model"] for x in csv.DictReader(file) if "different models" in x["warnings"]}
    assert told == {"spline"}
    assert any("2 kriging, 1 spline" in str(one.message) for one in raised)


@pytest.mark.slow
def test_a_model_that_loses_to_the_spline_gets_a_warning(checkpoints):
    raw = simulate(10, 128, 12)

    result = nasion.reconstruct(raw, bad_channels="C3", model=checkpoints["zuna1.1"], steps=1)

    assert warned(result.summary, "worse than the spline")


@pytest.mark.parametrize("detect", [False, True])
@pytest.mark.slow
def test_suspects_are_always_listed_and_repaired_only_with_detect(raw, detect):
    truth = raw.get_data()
    raw["C3"] = noise(raw)
    raw["P4", 1280:1380] = noise(raw)[:100]

    result = nasion.reconstruct(raw, detect=detect)

    found = [(s["channel"], s["kind"], s["repaired"]) for s in result.summary["suspects"]]
    assert found == [("C3", "noisy", detect), ("P4", "bursts", detect)]
    assert warned(result.summary, "detect=true") != detect
    changed = (result.raw.get_data() != raw.get_data()).any(axis=1)
    assert np.array(raw.ch_names)[changed].tolist() == (["C3", "P4"] if detect else [])
    assert (abs(result.raw.get_data() - truth).max() < 40e-6) == detect
