"""Input past a limit is refused quickly and in little memory, and a user can raise the limit."""

import json
import os
import subprocess
import sys

import mne
import numpy as np
import pytest

import nasion
from nasion import limits
from nasion.recording.simulation import simulate
from past_limits import PAST_LIMITS, edf, nan_runs

UNDER_A_CAP = """
import json, resource, sys
import psutil
from nasion import InputError, reconstruct

room = psutil.Process().memory_info().vms + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (room, room))
said = {}
for name, (path, options) in json.load(sys.stdin).items():
    seconds = int(sum(psutil.Process().cpu_times()[:2])) + 10
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.RLIM_INFINITY))
    try:
        said[name] = repr(reconstruct(path, **options))
    except InputError as error:
        said[name] = str(error)
print(json.dumps(said))
"""


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
@pytest.mark.slow
def test_each_limit_refuses_within_500_mb_and_ten_cpu_seconds(tmp_path_factory):
    jobs = {name: make(tmp_path_factory.mktemp("past")) for name, (_, make) in PAST_LIMITS.items()}

    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP],
        input=json.dumps(jobs, default=str),
        capture_output=True,
        text=True,
    )

    assert run.returncode == 0, run.stderr
    said = json.loads(run.stdout)
    for name, (flag, _) in PAST_LIMITS.items():
        assert flag in said[name], said[name]
        assert f"nasion.set_limits({flag[2:].replace('-', '_')}=" in said[name]


def test_a_limit_is_raised_as_its_refusal_says(tmp_path):
    path = edf(tmp_path, 1, 256, 36)
    nasion.set_limits(max_hours=0.0099)
    with pytest.raises(nasion.InputError, match=r"lasts 0.01 hours.*NASION_MAX_HOURS"):
        nasion.reconstruct(path, bad_channels="Cz")

    os.environ["NASION_MAX_HOURS"] = "0.01"

    assert nasion.reconstruct(path, bad_channels="Cz", check=False).summary["rebuilt"]


def test_epochs_count_end_to_end_and_a_calibration_counts_too(raw):
    nasion.set_limits(max_hours=29 / 3600)
    with pytest.raises(nasion.InputError, match="--max-hours"):
        nasion.reconstruct(mne.make_fixed_length_epochs(raw, 1, preload=True))
    with pytest.raises(nasion.InputError, match="--max-hours"):
        nasion.reconstruct(simulate(20), bad_channels="Cz", calibration=raw)


def test_nan_runs_count_with_the_marked_spans_but_not_inside_them():
    raw = nan_runs(19 * 3, seconds=10)  # three on each channel
    nasion.set_limits(max_spans=19 * 3)

    assert nasion.reconstruct(raw, check=False).summary["rebuilt"]
    with pytest.raises(nasion.InputError, match="At least 58 spans"):
        nasion.reconstruct(raw, bad_spans="5-6:Cz")
    assert nasion.reconstruct(raw, bad_spans="0-1:Cz,5-6:Cz", check=False).summary["rebuilt"]


def test_nan_runs_that_no_probe_meets_still_count():
    raw = simulate(60)
    raw[0, 1000:1022] = np.tile([np.nan, 0], 11)
    nasion.set_limits(max_spans=10)

    with pytest.raises(nasion.InputError, match="At least 11 spans"):
        nasion.reconstruct(raw, check=False)


def test_a_mask_is_refused_at_the_channel_that_takes_it_past_the_limit(raw):
    mask = np.zeros((19, raw.n_times), bool)
    mask[:, ::2] = True
    nasion.set_limits(max_spans=raw.n_times // 2)

    with pytest.raises(nasion.InputError, match=f"At least {raw.n_times:,} spans"):
        nasion.reconstruct(raw, mask=mask)


def test_unpacked_sizes_are_added_up_only_until_they_are_too_many():
    endless = iter(lambda: 10**9, None)
    with pytest.raises(nasion.InputError, match=r"51,000 MB.*--max-unpacked-mb"):
        limits.require_unpacked(endless)
    limits.require_unpacked([50_000 * 10**6], packed_bytes=250 * 10**6)


@pytest.mark.parametrize(
    ("given", "words"),
    [({"max_hour": 1}, "Did you mean 'max_hours'"), ({"max_hours": "long"}, "max_hours")],
)
def test_a_limit_that_makes_no_sense_is_refused(given, words):
    with pytest.raises(nasion.InputError, match=words):
        nasion.set_limits(**given)
