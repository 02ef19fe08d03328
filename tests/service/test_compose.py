"""With no Docker engine, the compose file is checked, and acted out by local processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOKENS = {"NASION_TOKEN": "for-the-api", "RAY_AUTH_TOKEN": "0123456789abcdef" * 4}
# Its own network, with loopback alone, and its own processes, which all end with it.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
]


def services(*flags):
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    command = ["docker-compose", "-f", "docker-compose.yml", *flags, "config", "--format=json"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | TOKENS)
    return json.loads(printed)["services"]


def test_compose_accepts_the_file_its_override_and_its_profile():
    without_gpu = services("-f", "deploy/compose.cpu.yml")
    monitored = services("--profile", "monitoring")

    assert set(services()) == {"head", "gpu"}
    assert list(without_gpu) == ["head"]
    assert without_gpu["head"]["environment"]["NASION_DEFAULT_MODEL"] == "kriging"
    assert monitored["head"]["environment"]["NASION_DEFAULT_MODEL"] == "zuna1.1"
    assert set(monitored) == {"head", "gpu", "prometheus", "grafana"}
    for service in monitored.values():
        assert service["healthcheck"]["test"] and service["restart"] == "unless-stopped"
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or Path(volume["source"]).is_file()


def test_the_composed_commands_run_a_job_and_survive_the_loss_of_a_node(checkpoints, tmp_path):
    probe = [*ISOLATED, "sh", "-c", "ip link set lo up && command -v curl"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Linux namespaces, ip and curl")
    script = [sys.executable, Path(__file__).with_name("act_out_compose.py")]
    paths = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "tests"),
    }

    # A shell is process 1, as `init: true` has it in a container.
    init = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "init"]
    run = subprocess.run(
        [*ISOLATED, *init, *script, ROOT / "docker-compose.yml", checkpoints["zuna1.1"], tmp_path],
        env=os.environ | TOKENS | paths,
        capture_output=True,
        text=True,
        timeout=540,
    )

    logs = "".join(log.read_text() for log in sorted(tmp_path.glob("*.log")))
    assert run.returncode == 0, run.stdout + run.stderr + logs
    assert "the result is the undisturbed one" in run.stdout
