"""With no Docker engine, the compose file is checked, and acted out on hosts made of namespaces."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import hosts
from benchmarks.hosts import ROOT, SECRETS


def services(*flags, **variables):
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    command = ["docker-compose", "-f", "docker-compose.yml", *flags, "config", "--format=json"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | SECRETS | variables)
    return json.loads(printed)["services"]


def test_compose_accepts_the_file_its_override_and_its_profile():
    without_gpu = services("-f", "deploy/compose.cpu.yml")
    monitored = services("--profile", "monitoring")

    assert set(services()) == {"head", "gpu"}
    assert list(without_gpu) == ["head"]
    assert without_gpu["head"]["environment"]["NASION_DEFAULT_MODEL"] == "kriging"
    assert monitored["head"]["environment"]["NASION_DEFAULT_MODEL"] == "best"
    assert set(monitored) == {"head", "gpu", "prometheus", "grafana"}
    for service in monitored.values():
        assert service["healthcheck"]["test"] and service["restart"] == "unless-stopped"
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or Path(volume["source"]).is_file()


def test_compose_mounts_a_source_that_cannot_be_written(tmp_path):
    found = services(
        "-f", "deploy/compose.source.yml", "--profile=cpu", NASION_ARCHIVE=str(tmp_path)
    )

    folder = found["head"]["environment"]["NASION_SOURCE"].removeprefix("archive=")
    for name in ("head", "cpu"):
        [mount] = [volume for volume in found[name]["volumes"] if volume["target"] == folder]
        assert (mount["source"], mount["read_only"]) == (str(tmp_path), True)


def test_the_image_is_built_once_for_the_chosen_cuda_and_never_pulled():
    found = services("-f", "deploy/compose.s3.yml", "--profile", "cpu", TORCH_CUDA="cu126")
    ours = {name: service for name, service in found.items() if service["image"] == "nasion"}

    assert {name: service["pull_policy"] for name, service in ours.items()} == {
        "head": "build",
        "gpu": "never",
        "cpu": "never",
    }
    assert [name for name in found if "build" in found[name]] == ["head"]
    assert found["head"]["build"]["args"] == {"TORCH_CUDA": "cu126"}
    assert [port["target"] for port in found["s3"]["ports"]] == [8333]


@pytest.mark.slow
def test_hosts_that_share_no_files_run_a_job_and_survive_the_loss_of_a_node(checkpoints, tmp_path):
    if reason := hosts.missing():
        pytest.skip(reason)
    script = Path(__file__).with_name("act_out_compose.py")

    command = hosts.isolated(script, checkpoints["zuna1.1"], tmp_path)
    run = subprocess.run(command, capture_output=True, text=True, timeout=540)

    assert run.returncode == 0, run.stdout + run.stderr
    assert "the result is the undisturbed one" in run.stdout
