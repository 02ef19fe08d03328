"""A study in worker processes. tests/executors/test_ray.py runs one on Ray."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import nasion
from nasion.executors import processes
from nasion.executors.spread import Needs
from nasion.recording import simulate
from nasion_service.cli import main
from processes import alive
from study_kit import CRASHING, FLAGS, QUICK, assert_same_outputs, column, folder_of
from waiting import eventually

UNGUARDED = """
import sys, nasion
print("the script runs")
table = nasion.reconstruct_study(*sys.argv[1:], bad_channels="F3", jobs=2)
print(*table["status"].to_pylist())
"""
# As a `sitecustomize`, it holds each worker just before it puts an output in place.
HOLDING = """
import os, sys, time
def hold(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/out/a_raw.fif"):
        print("held", file=sys.stderr, flush=True)
        time.sleep(600)
sys.addaudithook(hold)
"""


@pytest.mark.slow
def test_a_script_with_no_guard_runs_once_and_gets_the_same_outputs(tmp_path):
    study = folder_of(tmp_path / "study", "a_raw.fif", "b.edf", "deep/c.vhdr")
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    (study / "numpy.py").write_text("raise SystemExit('a file of the current folder was run')")

    command = [sys.executable, script, ".", tmp_path / "there"]
    ran = subprocess.run(command, cwd=study, capture_output=True, text=True)

    assert ran.stdout == "the script runs\ndone done done\n", ran.stderr
    nasion.reconstruct_study(study, tmp_path / "here", bad_channels="F3", jobs=0)
    assert_same_outputs(tmp_path / "here", tmp_path / "there")


@pytest.mark.slow
def test_a_reader_that_crashes_costs_no_other_recording(tmp_path, monkeypatch):
    study = folder_of(tmp_path / "study", "a_raw.fif", "crash_raw.fif", "z_raw.fif")
    (tmp_path / "sitecustomize.py").write_text(CRASHING)
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.warns(RuntimeWarning, match=r"crash_raw.fif failed.*\(Segmentation fault\)"):
        table = nasion.reconstruct_study(study, tmp_path / "out", jobs=1, **QUICK)

    assert column(table) == {"a_raw.fif": "done", "crash_raw.fif": "failed", "z_raw.fif": "done"}
    assert not list(tmp_path.rglob(".nasion-*"))


@pytest.mark.slow
def test_ctrl_c_ends_the_workers_and_leaves_no_draft(tmp_path):
    study = folder_of(tmp_path / "study", "a_raw.fif", "b_raw.fif")
    (tmp_path / "sitecustomize.py").write_text(HOLDING)
    command = [sys.executable, "-m", "nasion_service", "reconstruct", study, "-o", tmp_path / "out"]
    with subprocess.Popen(
        [*command, "--jobs=1", *FLAGS],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        assert process.stderr.readline() == b"held\n"
        workers = psutil.Process(process.pid).children()

        os.killpg(process.pid, signal.SIGINT)

        assert (process.wait(60), process.stderr.read()) == (128 + signal.SIGINT, b"")
    eventually(lambda: not alive(workers))
    assert workers and not list(tmp_path.rglob(".nasion-*"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's control groups")
def test_the_default_is_the_cores_and_the_memory_that_a_container_allows(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    lines = [line.split(":") for line in processes.Path("/proc/self/cgroup").read_text().split()]
    (group := tmp_path / lines[0][1]).mkdir(exist_ok=True)

    def workers(network=False):
        return len(processes.ProcessPool(Needs(None, 1000, network)).places())

    (group / "memory.max").write_text("max")
    assert (workers(), workers(network=True)) == (16, 1)
    (group / "cpu.max").write_text("600000 100000")
    assert workers() == 6
    (group / "memory.max").write_text("3500")
    assert workers() == 3


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"jobs": -1}, "--jobs: give a whole number"),
        ({"jobs": 0, "ray_address": "auto"}, "runs nothing on a cluster"),
        ({"shard": "0/4"}, "from 1 to N"),
        ({"participant_label": ""}, "is empty"),
        ({"participant_label": "07"}, "no recording of sub-07"),
        ({"calibration": "auto"}, "in no dataset"),
    ],
)
def test_what_is_wrong_with_the_study_is_refused_before_any_work(tmp_path, given, words):
    with pytest.raises(nasion.InputError, match=words):
        nasion.reconstruct_study(folder_of(tmp_path, "a_raw.fif"), tmp_path / "out", **given)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_detection_in_workers_writes_the_same_table(tmp_path):
    (study := tmp_path / "study").mkdir()
    for name in ("Pz", "Cz", "O1"):
        simulate(10, 128).apply_function(lambda x: 0 * x, name).save(study / f"{name}_raw.fif")

    for jobs in "02":
        assert (
            main(["detect", str(study), "-o", str(tmp_path / f"{jobs}.tsv"), "--jobs", jobs]) == 0
        )

    assert (table := (tmp_path / "2.tsv").read_text()) == (tmp_path / "0.tsv").read_text()
    assert table.count("\tflat\t") == 3
