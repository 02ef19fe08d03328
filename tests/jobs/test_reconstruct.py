"""`nasion.reconstruct` at its edges."""

import gc
import json
import pickle

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nasion
from benchmarks.random_weights import write_checkpoint
from nasion.executors import ThreadExecutor
from nasion.jobs import make_request, run
from nasion.options import RepairOptions, as_text
from nasion.recording.simulation import simulate
from nasion.summary import Score


@pytest.mark.parametrize(
    ("model", "span", "filled"),
    [
        ("kriging", (3, 4), False),
        ("zuna1", (3, 4), False),
        ("zuna1.1", (4, 6), True),
        ("zuna1.1", (4, 6.1), False),
    ],
)
@pytest.mark.slow
def test_only_zuna11_fills_a_gap_in_every_channel_and_only_for_2_s(
    checkpoints, model, span, filled
):
    raw = simulate(10, n_channels=6)

    result = nasion.reconstruct(raw, model=checkpoints.get(model, model), bad_spans=[span], steps=1)

    changed = (result.raw.get_data() != raw.get_data()).sum()
    assert changed == (6 * 512 if filled else 0)
    assert len(result.summary["left"]) == (0 if filled else 6)
    assert any("every channel" in warning for warning in result.summary["warnings"]) != filled


def test_samples_that_are_not_finite_are_rebuilt_and_reported(raw):
    raw._data[3, 100:110], raw._data[5, -1] = np.nan, np.inf

    result = nasion.reconstruct(raw, check=False)

    assert np.isfinite(result.raw.get_data()).all()
    assert [cells["spans"] for cells in result.summary["rebuilt"]] == [[[100, 110]], [[7679, 7680]]]
    assert "not finite" in result.summary["warnings"][0]


@pytest.mark.parametrize("model", ["kriging", "spline"])
@pytest.mark.slow
def test_a_glitch_in_another_channel_does_not_decide_the_self_check(raw, model):
    clean = nasion.reconstruct(raw, model=model, bad_channels="Cz").summary["check"]["scores"]
    raw._data[3, 3000] += 0.26

    scores = nasion.reconstruct(raw, model=model, bad_channels="Cz").summary["check"]["scores"]

    assert scores[model]["nmse"] == pytest.approx(clean[model]["nmse"], rel=0.5)


def test_a_score_is_always_a_number_that_json_can_hold():
    stored = Score(nmse=np.inf, uv=np.nan).model_dump_json()

    assert Score.model_validate_json(stored) == Score(nmse=1e30, uv=1e30)


def test_channels_of_nan_count_against_the_minimum(raw):
    raw._data[2:] = np.nan

    with pytest.raises(nasion.InputError, match="Only 2 of 19"):
        nasion.reconstruct(raw)


@pytest.mark.parametrize("model", ["kriging", "spline", "zuna1.1"])
@pytest.mark.parametrize("samples", [1, 7, 300])
@pytest.mark.slow
def test_very_short_recordings_are_repaired(checkpoints, model, samples):
    raw = simulate(samples / 500, 500, 8)

    result = nasion.reconstruct(
        raw, model=checkpoints.get(model, model), bad_channels="Fz", steps=1
    )

    assert np.isfinite(result.raw.get_data()).all()
    assert result.summary["rebuilt"][0]["spans"] == [[0, samples]]


def test_zuna1_refuses_a_recording_shorter_than_its_window(checkpoints):
    with pytest.raises(nasion.ModelError, match=r"use zuna1\.1 or kriging"):
        nasion.reconstruct(simulate(4), model=checkpoints["zuna1"], bad_channels="Cz")


@pytest.mark.slow
def test_the_provenance_names_the_weights_the_options_and_the_marks(checkpoints):
    options = {"bad_channels": "Fz", "bad_spans": "1-2:F3", "steps": 1, "precision": "bfloat16"}

    result = nasion.reconstruct(simulate(5, n_channels=6), model=checkpoints["zuna1"], **options)

    description = result.raw.info["description"]
    facts = json.loads(description[description.index("{") :])
    assert description.startswith("Simulated by nasion")
    assert (facts["precision"], len(facts["weights_sha256"])) == ("bfloat16", 64)
    assert facts["marks"] == {"channels": ["Fz"], "spans": [[1, 2, "F3"]]}
    assert facts["options"]["steps"] == 1


@pytest.mark.slow
def test_a_lazy_result_outlives_its_job_through_copies_and_pickles(raw, tmp_path):
    raw.save(path := tmp_path / "a_raw.fif")
    result = nasion.reconstruct(path, bad_channels="Cz", check=False).raw
    expected, copied, pickled = result.get_data(), result.copy(), pickle.dumps(result)

    del result
    gc.collect()
    assert_array_equal(copied.get_data(), expected)
    del copied
    gc.collect()
    assert_array_equal(pickle.loads(pickled).get_data(), expected)
    assert not np.array_equal(expected, mne.io.read_raw(path).get_data())


def test_a_job_whose_weights_were_swapped_does_not_resume(tmp_path):
    options = {"model": write_checkpoint(tmp_path / "model"), "bad_channels": "Fz", "steps": 1}
    job = make_request("reconstruct", simulate(5, n_channels=6), "float32", options)
    run(job, ThreadExecutor())
    write_checkpoint(tmp_path / "model", seed=1)

    with pytest.raises(nasion.ModelError, match="changed while the job ran"):
        run(job, ThreadExecutor())


names = st.text("ABCz123 -.:", min_size=1).map(str.strip).filter(bool)
seconds = st.floats(0, 1e6)


@given(
    bad_channels=st.lists(names),
    bad_spans=st.lists(
        st.tuples(seconds, seconds, st.none() | names).filter(lambda span: span[0] < span[1])
    ),
    channel_delays=st.dictionaries(names, st.integers(-99, 99)),
    check=st.booleans(),
)
def test_options_survive_being_written_as_text(**typed):
    options = RepairOptions.parse(typed)

    assert RepairOptions.parse(as_text(options)) == options
