"""A new interpolator is one module and one line of `INTERPOLATORS`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nasion
from nasion.repair import INTERPOLATORS
from nasion_service import Client
from nasion_service.launch import ServerProcess
from repair.nearest import Nearest

TABLE = "INTERPOLATORS: dict[str, type[Interpolator]] = {"


def assert_ran_and_was_checked(repaired, summary, raw):
    positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    nearest = np.linalg.norm(positions - positions[raw.ch_names.index("Cz")], axis=1).argsort()[1:4]
    assert_allclose(repaired.get_data("Cz")[0], raw.get_data(nearest).mean(axis=0), atol=1e-11)
    scores = summary["check"]["scores"]
    assert (summary["model"], set(scores)) == ("nearest", {"kriging", "spline", "nearest"})
    assert scores["kriging"]["nmse"] < scores["nearest"]["nmse"] < 1
    assert summary["rebuilt"][0]["expected_nmse"] > 0


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(INTERPOLATORS, "nearest", Nearest)


def test_it_runs_in_process_and_in_the_self_check(registered, raw):
    result = nasion.reconstruct(raw, model="nearest", bad_channels="Cz")

    assert_ran_and_was_checked(result.raw, result.summary, raw)


def test_best_tries_it(registered, raw):
    summary = nasion.reconstruct(raw, model="best", bad_channels="Cz").summary

    assert "nearest" in summary["check"]["scores"]


@pytest.mark.slow
def test_it_runs_in_the_service(raw, tmp_path):
    package = shutil.copytree(Path(nasion.__file__).parent, tmp_path / "site/nasion")
    shutil.copy(Path(__file__).with_name("nearest.py"), package / "repair")
    registry = package / "repair/interpolators.py"
    line = f'{TABLE}"nearest": Nearest,'
    line = f"from nasion.repair.nearest import Nearest\n{line}"
    registry.write_text(registry.read_text().replace(TABLE, line))
    path = os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))
    flags, env = ["--no-dashboard", "--cpu-actors=1"], os.environ | {"PYTHONPATH": path}

    with (
        ServerProcess(tmp_path / "data", tmp_path / "log", *flags, env=env) as server,
        Client(server.url) as client,
    ):
        job = client.wait(client.submit(raw, model="nearest", bad_channels="Cz"))

        assert "nearest" in [model["name"] for model in client.models()["models"]]
        assert_ran_and_was_checked(client.result(job), job["summary"], raw)
