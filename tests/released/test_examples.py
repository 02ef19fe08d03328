"""A program that follows a release's docs keeps working: every example in them still runs."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pytest

import nasion
from nasion.recording.simulation import simulate
from nasion_service.cli import main
from nasion_service.cli.commands import build_parser

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
# They run until they are stopped, so other tests run them. Here their flags must still parse.
ENDLESS = ("nasion serve", "nasion live")


def examples():
    for release in sorted(Path(__file__).parent.glob("examples-*.md")):
        for page in release.read_text("utf-8").split("\n## ")[1:]:
            blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
            yield pytest.param(blocks, id=f"{release.stem} {page.split()[0]}")


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """The recordings that the examples name."""
    folder = tmp_path_factory.mktemp("files")
    raw = simulate(15, 128, 15)
    raw.set_annotations(mne.Annotations([0, 7], [7, 8], ["eyes open", "eyes closed"]))
    for name in ("study", "input"):
        (folder / name).mkdir()
    for name in (
        "sub-01.edf",
        "sub-01_run-1.edf",
        "sub-01_run-2.edf",
        "sub-01.vhdr",
        "study/a.edf",
    ):
        raw.export(folder / name)
    for name in ("sub-01", "input/a", *(f"study/sub-{number}" for number in range(4))):
        raw.save(folder / f"{name}_raw.fif")
    run = mne_bids.BIDSPath(root=folder / "dataset", subject="01", task="rest", datatype="eeg")
    mne_bids.write_raw_bids(raw, run, allow_preload=True, format="EDF")
    return folder


def users_variables():
    """Those that the examples take as given."""
    import autoreject

    raw = simulate(15, 128, 15)
    window = nasion.preprocess(raw).read_next_batch().to_pylist()[0]
    return {
        **{"nasion": nasion, "mne_bids": mne_bids, "autoreject": autoreject, "raw_or_path": raw},
        "epochs": mne.make_fixed_length_epochs(raw, 1, preload=True),
        "calibration": nasion.calibrate(raw),
        "chunk": raw.get_data(stop=16),
        "tokens": np.array(window["eeg_tokens"], np.float32),
        "tok_idx": np.array(window["tok_idx"]),
        "lengths": [window["s"]],
    }


def run_command(line, server, last_job):
    line = line.replace("localhost:8000", server.url).replace("/ID/", f"/{last_job}/")
    words = shlex.split(line, comments=True)
    if words[0] == "curl":
        said = subprocess.check_output([*words, "--silent", "--fail", "--noproxy", "*"], text=True)
        return next(iter(re.findall(r'"id": ?"(\w+)"', said)), last_job)
    if line.startswith(ENDLESS):
        build_parser().parse_args(words[1:])
    else:
        named = [sorted(map(str, Path().glob(x))) if "*" in x else [x] for x in words[1:]]
        assert main([word for group in named for word in group]) == 0, line
    return last_job


@pytest.mark.parametrize("blocks", list(examples()))
def test_a_page_of_examples_runs(blocks, users_files, server, checkpoints, tmp_path, monkeypatch):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    # Only the server's address, and the published weights, are stood in for.
    stand_ins = {
        "http://gpu-node:8000": server.url,
        '"zuna1.1"': '"zuna-weights"',
        "--model zuna1.1": "--model zuna-weights",
        "nasion embed": "nasion embed --model zuna-weights",
        "kind=embed": "kind=embed -F model=zuna1.1-random",
        "AutoReject()": "AutoReject([1], [0.5], cv=2, thresh_method='random_search')",  # for speed
    }
    variables, last_job = users_variables(), None
    for number, (language, code) in enumerate(blocks):
        if "derivatives/nasion" not in code or language != "python":  # it reads the last output
            monkeypatch.chdir(shutil.copytree(users_files, tmp_path / str(number)))
            Path("zuna-weights").symlink_to(checkpoints["zuna1.1"])
        for ours, stand_in in stand_ins.items():
            code = code.replace(ours, stand_in)
        if language == "python":
            exec(code, variables)
        else:
            for line in code.splitlines():
                last_job = run_command(line, server, last_job)
        for written in Path().glob("*repaired*.edf"):
            assert mne.io.read_raw(written).n_times == 15 * 128
