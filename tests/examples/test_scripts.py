"""Each script in examples/ runs as a user would start it, and finds what it sets out to show."""

import subprocess
import sys
from pathlib import Path

import mne
import pytest

import nasion

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
#: What each prints on its simulated recordings.
SAYS = {
    "archive": "'unusable': 1",
    "clinic": "sub-01.edf: good. Rebuilt Cz-Pz",
    "erp": "79 of 79 epochs",
    "live": "Cz taken over: noisy\nCz given back",
    "repair": "Rebuilt F4, Cz and 1 span of P3",
    "spectra": "sub-03.edf: good. Rebuilt Cz",
    "training": "100% of 12 windows",
}


def run(name, folder, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (folder / f"example-output/{name}.png").stat().st_size > 5000
    return done.stdout


def peak(folder):
    [grand] = mne.read_evokeds(folder / "example-output/grand-ave.fif")
    return grand.get_peak(mode="pos", return_amplitude=True)


@pytest.mark.parametrize("name", sorted({x.stem for x in EXAMPLES.glob("*.py")} - {"common"}))
def test_an_example_runs_on_simulated_recordings(name, tmp_path):
    assert SAYS[name] in run(name, tmp_path)
    if name == "erp":
        channel, seconds, volts = peak(tmp_path)
        assert channel == "Pz"
        assert seconds == pytest.approx(0.35, abs=0.03)
        assert 7e-6 < volts < 12e-6  # the average reference takes some of the 12 µV


def test_the_erp_example_finds_the_p300_of_a_real_recording(shared, tmp_path):
    run("erp", tmp_path, shared / "recordings/formats/eeglab/eeglab_data.set", "--event=square")

    assert 0.3 < peak(tmp_path)[1] < 0.5


def test_the_erp_example_pools_different_caps(tmp_path):
    for n_channels in (19, 16):
        raw = nasion.simulate(40, 128, n_channels)
        raw.set_annotations(mne.Annotations(range(2, 38), 0, "target"))
        raw.save(tmp_path / f"cap{n_channels}_raw.fif")

    run("erp", tmp_path, "cap19_raw.fif", "cap16_raw.fif")

    [grand] = mne.read_evokeds(tmp_path / "example-output/grand-ave.fif")
    assert (len(grand.ch_names), grand.nave) == (19, 2)
