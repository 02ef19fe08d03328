"""Results of every kind on a simulated recording. Run this file to store them for a new method."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import mne
import numpy as np

import nasion
from nasion.recording.simulation import simulate

STORED = Path(__file__).with_name("outputs.json")
MARKS = {"bad_channels": ["Cz"], "bad_spans": [(3, 4.5, "P3"), (8, 8.05, "F7")]}


def spoiled():
    """With a noisy channel, a flat one, a pop and a slow swing."""
    raw = simulate(30, 200)
    times = raw.times
    raw._data[2] += np.random.default_rng(0).normal(0, 60e-6, len(times))
    raw._data[5] = 0
    raw._data[13] += 500e-6 * np.exp(-(times - 12).clip(0) / 0.3) * (times >= 12)
    raw._data[17] += 400e-6 * np.sin(2 * np.pi * 0.2 * times)
    return raw


def digest(data):
    """A few numbers for each channel, each of which depends on all its samples."""
    data = np.moveaxis(data, -2, 0).reshape(data.shape[-2], -1)
    weights = np.random.default_rng(0).normal(size=(data.shape[1], 2)) / np.sqrt(data.shape[1])
    return (data @ weights).ravel().tolist()


def outputs():
    """Samples are in µV, and tokens and latents in hundredths."""
    from benchmarks.random_weights import write_checkpoint

    clean, found = simulate(30, 200), {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        weights = str(write_checkpoint(Path(folder, "weights"), "zuna1.1"))
        zuna = {"model": weights, "precision": "float32"}
        repairs = {
            "default": (clean, MARKS),
            "spline": (clean, MARKS | {"model": "spline"}),
            **{fill: (clean, MARKS | {"fill": fill}) for fill in ("mean", "draw", "matrix")},
            "calibrated": (clean, MARKS | {"calibration": simulate(15, 200)}),
            "detect": (spoiled(), {"detect": True}),
            "epochs": (mne.make_fixed_length_epochs(spoiled(), 2, preload=True), {"detect": True}),
            "zuna": (simulate(10, 200), MARKS | zuna | {"check": False}),
        }
        for name, (recording, options) in repairs.items():
            result = nasion.reconstruct(recording, **options)
            expected = [rebuilt["expected_uv"] or 0 for rebuilt in result.summary["rebuilt"]]
            found[name] = digest(1e6 * result.raw.get_data()) + expected
        for name, windows in {
            "eeg_tokens": nasion.preprocess(clean, **MARKS),
            "latent": nasion.embed(clean, **MARKS, **zuna),
        }.items():
            values = np.array(windows.read_all()[name].to_pylist())
            found[name] = digest(100 * values.reshape(len(values), -1))
    return found


if __name__ == "__main__":
    if STORED.exists() and json.loads(STORED.read_text())["method"] == nasion.METHOD_VERSION:
        sys.exit("These outputs belong to the present METHOD_VERSION. Raise it first.")
    sys.path.insert(0, str(Path(__file__).parents[2]))
    rounded = {name: np.round(values, 4).tolist() for name, values in outputs().items()}
    STORED.write_text(json.dumps({"method": nasion.METHOD_VERSION, "outputs": rounded}) + "\n")
