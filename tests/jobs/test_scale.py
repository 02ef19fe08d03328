"""Promise 5, and the network at its real size."""

import numpy as np
import pytest

import nasion
from benchmarks.random_weights import write_checkpoint
from benchmarks.recordings import repair_cost, write_recording
from nasion.executors import ThreadExecutor
from nasion.recording.simulation import simulate


@pytest.mark.slow
def test_memory_for_an_hour_is_that_for_six_minutes(tmp_path):
    path = tmp_path / "long_raw.fif"

    short, long = (
        repair_cost(
            write_recording(path, minutes, sfreq=250),
            "--bad-channels=Cz,Pz,F3,O1,T7,C4",
            "--no-check",
        )
        for minutes in (6, 60)
    )

    path.unlink()
    assert long.megabytes <= 1.25 * short.megabytes


@pytest.mark.slow
def test_a_short_job_runs_with_full_size_random_weights(tmp_path):
    raw, folder = simulate(3, n_channels=4), write_checkpoint(tmp_path, size="full")

    result = nasion.reconstruct(raw, model=folder, bad_spans="1-1.5:Fp1", steps=2, check=False)

    ThreadExecutor._runners.clear()
    next(folder.glob("*.safetensors")).unlink()
    changed = result.raw.get_data() != raw.get_data()
    assert np.isfinite(result.raw.get_data()).all()
    assert (changed.sum(), changed[0, 256:384].all()) == (128, True)
