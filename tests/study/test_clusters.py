"""Studies on hosts that are made of Linux namespaces."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import hosts

pytestmark = pytest.mark.slow


def act_out(script, scratch, as_root=False):
    if reason := hosts.missing():
        pytest.skip(reason)
    command = hosts.isolated(Path(__file__).with_name(script), scratch)
    command = [word for word in command if not (as_root and word == "--map-root-user")]
    run = subprocess.run(command, capture_output=True, text=True, timeout=540)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_a_study_from_a_bucket_outlives_one_of_its_two_nodes(tmp_path):
    assert "every output is there once" in act_out("act_out_nodes.py", tmp_path)


def test_both_scripts_run_on_slurm(tmp_path):
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))):
        pytest.skip("needs slurm-wlm, and root, since slurmd sets a job's groups")

    assert "Ray's nodes give the same" in act_out("act_out_slurm.py", tmp_path, as_root=True)
