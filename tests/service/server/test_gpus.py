"""A server on a machine for which Ray declares a GPU. No real GPU takes part."""

import os

import pytest
from numpy.testing import assert_allclose

import nasion
from nasion.zuna.devices import has_cuda_card
from nasion_service import Client
from nasion_service.launch import ServerProcess

OPTIONS = {"bad_spans": "1-2:Fz", "steps": 2, "check": False}


@pytest.mark.skipif(has_cuda_card(), reason="needs a machine with no CUDA card")
@pytest.mark.slow
def test_a_gpu_that_is_no_cuda_card_does_not_count(tmp_path, checkpoints, raw):
    """So it is on Apple silicon, and with a card from AMD or Intel."""
    env = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "0"}
    flags = [f"--model=tiny={checkpoints['zuna1.1']}", "--default-model=tiny"]
    flags += ["--precision=float32", "--no-dashboard", "--cpu-actors=1"]

    with (
        ServerProcess(tmp_path / "data", tmp_path / "log", *flags, env=env) as server,
        Client(server.url) as client,
    ):
        result = client.result(client.submit(raw, **OPTIONS))
        models, [node] = client.models(), client.nodes(examine=True)

    expected = nasion.reconstruct(raw, model=checkpoints["zuna1.1"], precision="float32", **OPTIONS)
    assert_allclose(result.get_data(), expected.raw.get_data(), atol=1e-9)
    assert (models["gpus"], models["gpu_faults"], node["gpus"]) == (0, [], 0)
    said = {finding["subject"]: finding["said"] for finding in node["findings"]}
    assert "ZUNA runs on the CPU" in said["gpu"] and "sha256" in said["tiny"]
    assert all(finding["ok"] for finding in node["findings"])
