"""With a small trained network, whose output has to be right and not only equal to upstream's."""

import os

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from benchmarks.zuna_fills import score
from calibration_kit import BANANA, derived
from nasion.zuna import windows
from nasion.zuna.checkpoint import locate
from nasion_service import Client

pytestmark = pytest.mark.filterwarnings("ignore:.*left as recorded")
QUICK = {"check": False, "precision": "float32"}


@pytest.fixture(scope="module")
def clips(shared):
    """The network was not trained on these."""
    paths = sorted(shared.glob("recordings/clinical/sparcnet_*4_raw.fif"))
    return [mne.io.read_raw(path, preload=True).pick("eeg") for path in paths]


@pytest.fixture
def clip(clips):
    return clips[3].copy().crop(0, 12, include_tmax=False)


def banana(raw):
    return derived(raw, BANANA)


def nmse(repair, truth, name):
    true, rebuilt = (x.copy().filter(1, 45).get_data(name) for x in (truth, repair))
    return (rebuilt - true).var() / true.var()


@pytest.mark.slow
def test_the_default_has_the_true_power_no_seam_and_less_error_than_a_draw(trained, clips):
    short = [raw.copy().crop(0, 19) for raw in clips]

    scaled, mean = (score(2 * short, model=trained, fill=fill) for fill in (None, "mean"))
    draw = score(2 * short, model=trained, fill="draw", steps=6, sampler="adams")

    assert mean.nmse < scaled.nmse <= 0.65 * draw.nmse
    assert all(abs(scaled.power - 1) < 0.3) and all(mean.power < scaled.power)
    assert max(scaled.join, mean.join, draw.join) <= 1.2


@pytest.mark.slow
def test_the_windows_would_show_a_seam_if_they_did_not_fade(trained, clips, monkeypatch):
    monkeypatch.setattr(windows, "_fade_in", lambda at: at > 64 if at[0] < at[-1] else at > 0)

    assert score(clips[:2], model=trained, fill="draw", steps=4).join > 1.2


@pytest.mark.parametrize(
    ("options", "fill", "passes"),
    [
        ({}, "scaled", 1),
        ({"fill": "mean", "steps": 3}, "mean", 1),
        ({"fill": "draw"}, "draw", 50),
        ({"steps": 3}, "draw", 3),
        ({"sampler": "euler"}, "draw", 50),
        ({"seed": 0}, "draw", 50),
        ({"mode": "denoise"}, "mean", 1),
        ({"mode": "denoise", "steps": 2}, "draw", 2),
    ],
)
@pytest.mark.slow
def test_the_options_choose_the_fill(checkpoints, raw, monkeypatch, options, fill, passes):
    from nasion.zuna import model

    taken = []
    monkeypatch.setitem(model.SAMPLERS, "euler", lambda _, z, steps: taken.append(steps) or z)

    result = nasion.reconstruct(
        raw.crop(0, 4), model=checkpoints["zuna1.1"], bad_channels="Cz", **QUICK, **options
    )

    assert (result.summary["fill"], taken) == (fill, [passes])
    is_idle = fill != "draw" and "steps" in options
    assert any("steps played no part" in note for note in result.summary["notes"]) == is_idle
    said = "as one random draw" if fill == "draw" else "in one decoder pass"
    assert said in result._repr_html_() and "Random signal" not in result._repr_html_()


@pytest.mark.slow
def test_a_mean_owes_nothing_to_the_seed(trained, clip):
    first, second = (
        nasion.reconstruct(clip, model=trained, bad_channels="C3", fill="mean", seed=seed, **QUICK)
        for seed in (1, 2)
    )

    assert_array_equal(first.raw.get_data(), second.raw.get_data())


@pytest.mark.slow
def test_a_broken_channel_that_nobody_marked_does_not_reach_the_repair(trained, clip):
    noise = np.random.default_rng(0).normal(0, 2e-3, clip.n_times)
    broken = clip.copy().apply_function(lambda x: x + noise, "O2")

    usual, beside = (
        nasion.reconstruct(x, model=trained, bad_channels="C3", **QUICK).raw for x in (clip, broken)
    )

    assert nmse(beside, clip, "C3") < 1.2 * nmse(usual, clip, "C3")
    assert_array_equal(beside.get_data("O2"), broken.get_data("O2"))


def test_the_service_gives_pythons_repair(trained, clip, server):
    client = Client(server.url)
    job = client.submit(clip, model="zuna1.1-trained", bad_channels="C3")
    here = nasion.reconstruct(clip, model=trained, bad_channels="C3", precision="float32")

    assert_allclose(client.result(job).get_data(), here.raw.get_data(), atol=1e-8)
    summary = client.job(job)["summary"]
    assert summary["fill"] == "scaled"
    assert summary["check"]["scores"]["zuna1.1-trained"]["nmse"] < 0.8


@pytest.mark.parametrize("fill", ["scaled", "mean"])
@pytest.mark.slow
def test_a_bipolar_repair_goes_through_the_electrodes_and_closes_its_loops(trained, clip, fill):
    raw = banana(clip)

    result = nasion.reconstruct(raw, model=trained, bad_channels="C3", fill=fill, **QUICK)

    kriged = nasion.reconstruct(raw, bad_channels="C3", fill=fill, **QUICK).raw
    assert 0.01 < nmse(result.raw, kriged, "F3-C3") < 0.5
    assert nmse(result.raw, raw, "F3-C3") < 1.5 * nmse(kriged, raw, "F3-C3")
    across, true = (x.get_data(["F3-C3", "C3-P3"]).sum(axis=0) for x in (result.raw, raw))
    assert (across - true).std() < 1e-2 * true.std()
    assert any("estimated potentials" in note for note in result.summary["notes"])


def test_a_pair_whose_electrodes_both_work_is_left_to_kriging(trained, clip):
    options = {"bad_channels": "F3-C3", **QUICK}

    refined = nasion.reconstruct(banana(clip), model=trained, **options).raw

    kriged = nasion.reconstruct(banana(clip), **options).raw
    assert_allclose(refined.get_data(), kriged.get_data(), atol=1e-12)


def tokens_by_name(reader):
    first = reader.read_next_batch().to_pylist()[0]
    size = len(first["channels"])
    tokens, dropped = (np.reshape(first[x], (size, -1)) for x in ("eeg_tokens", "dropped"))
    hidden = [name for name, row in zip(first["channels"], dropped, strict=True) if row.all()]
    return dict(zip(first["channels"], tokens, strict=True)), hidden


def test_a_bipolar_recordings_windows_hold_its_electrodes(clip):
    true, _ = tokens_by_name(nasion.preprocess(clip))

    tokens, hidden = tokens_by_name(reader := nasion.preprocess(banana(clip), bad_channels="C3"))

    assert set(tokens) == set(true) and hidden == ["C3"]
    assert np.median([np.corrcoef(tokens[x], true[x])[0, 1] for x in true if x != "C3"]) > 0.85
    assert b"estimated potentials" in reader.schema.metadata[b"summary"]


@pytest.mark.slow
def test_channels_gives_every_cap_the_same_windows(trained, clip):
    names = ["O2", "Oz", "T3", "Cz", "Fp1"]
    fewer = clip.copy().drop_channels(["F4", "P7"])

    (full, hidden), (part, _) = (
        tokens_by_name(nasion.preprocess(x, channels=names)) for x in (clip, fewer)
    )

    assert list(full) == list(part) == names and hidden == ["Oz"]
    assert all(np.corrcoef(full[x], part[x])[0, 1] > 0.99 for x in names if x != "Oz")
    latents = nasion.embed(fewer, model=trained, channels=names, pool="channel").read_all()
    assert latents["channels"][0].as_py() == names


@pytest.mark.slow
def test_with_the_published_weights_one_step_has_less_error_than_fifty(clips):
    try:
        locate("zuna1.1", download=os.environ.get("NASION_TEST_DOWNLOAD") == "1")
    except nasion.ModelError:
        pytest.skip("needs the published ZUNA1.1 weights: NASION_TEST_DOWNLOAD=1 fetches them")
    short = [raw.copy().crop(0, 9) for raw in clips[:3]]

    mean, draw = (score(short, model="zuna1.1", fill=fill) for fill in ("mean", "draw"))

    print(f"NMSE of one step: {mean.nmse:.2f}; of fifty: {draw.nmse:.2f}")
    assert mean.nmse < draw.nmse
