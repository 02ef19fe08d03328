import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import loopback


def on_loopback(*arguments):
    if reason := loopback.missing():
        pytest.skip(reason)
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [*loopback.ON_LOOPBACK, sys.executable, *arguments]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_between_mne_lsls_player_and_reader_no_sample_is_lost_though_the_source_restarts(tmp_path):
    printed = on_loopback(Path(__file__).with_name("act_out_lsl.py"), tmp_path)

    assert "every sample came once, and in order" in printed


def test_the_demo_breaks_a_channel_and_mends_it():
    printed = on_loopback("-m", "nasion_service", "live", "--demo")

    assert "Cz taken over: noisy" in printed and "Cz given back" in printed
    before, after = map(float, re.findall(r"([\d.e+]+) µV off as", printed))
    assert after < before / 10
