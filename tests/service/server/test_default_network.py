"""A server whose default model is `best`, as under Compose, and that cannot fetch ZUNA."""

import os

import pytest

from nasion_service import Client
from nasion_service.launch import ServerProcess


@pytest.mark.slow
def test_best_starts_without_zuna_and_says_why(tmp_path, raw):
    flags = ["--default-model=best", "--no-dashboard", "--cpu-actors=1", "--wait-for-gpu"]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "weights")}

    with (
        ServerProcess(tmp_path / "data", tmp_path / "log", *flags, env=env) as server,
        Client(server.url) as client,
    ):
        summary = client.wait(client.submit(raw, bad_channels="Cz"))["summary"]
        windows = client.wait(client.submit(raw, kind="preprocess"))["summary"]
        found = client.wait(client.submit(raw, kind="detect"))["summary"]
        [offer] = (one for one in client.models()["models"] if one["name"] == "zuna1.1")

    assert set(summary["check"]["scores"]) == {"kriging", "spline"}
    assert (windows["model"], found["model"]) == ("zuna1.1", "kriging")
    assert not offer["available"] and "Zyphra/ZUNA1.1" in offer["description"]
    assert any(
        "ZUNA took no part" in note and offer["description"] in note for note in summary["notes"]
    )
