import os
import shutil
from pathlib import Path

# Two test processes and their servers share the cores, and idle threads of theirs would spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A study's workers take seconds to start, so only the tests that ask for `jobs` have any.
os.environ.setdefault("NASION_JOBS", "0")

import mne
import pytest
from hypothesis import HealthCheck, settings

from nasion.recording.simulation import simulate

SHARED = Path(__file__).resolve().parents[2] / "shared"

if not os.environ.get("NASION_TEST_DOWNLOAD"):
    os.environ["HF_HUB_OFFLINE"] = "1"
mne.set_log_level("ERROR")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=15,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep all users of the server in one process, and each other file's tests together."""
    for item in items:
        serves = "server" in item.fixturenames or "where" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("server" if serves else item.path.stem))
        if serves or "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture
def raw():
    """30 s of 19 simulated channels at 256 Hz, with positions."""
    return simulate(30)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """Folders of tiny random checkpoints, by version. Their output is not EEG."""
    from benchmarks.random_weights import write_checkpoint

    folder = tmp_path_factory.mktemp("checkpoints")
    return {name: write_checkpoint(folder / name, name) for name in ("zuna1.1", "zuna1")}


@pytest.fixture(scope="session")
def trained(shared):
    """The folder of a small ZUNA1.1 whose output is EEG. The server offers it by that name too."""
    return shared / "zuna/zuna1.1-trained"


@pytest.fixture(scope="session")
def server(tmp_path_factory, checkpoints):
    """One real server on embedded Ray, with no token. It offers the tiny random checkpoints."""
    from nasion_service.launch import ServerProcess

    folder = tmp_path_factory.mktemp("server")
    # It starts on a data folder of the first format, which test_jobs.py reads.
    shutil.copytree(Path(__file__).parent / "service/released/1", folder / "data")
    models = {f"{name}-random": path for name, path in checkpoints.items()}
    if SHARED.is_dir():
        models |= {name: SHARED / "zuna" / name for name in ("zuna1.1-tiny", "zuna1.1-trained")}
    flags = [f"--model={name}={path}" for name, path in models.items()]
    flags += ["--precision=float32", "--no-dashboard", f"--source=lab={folder / 'lab'}"]
    (folder / "lab").mkdir()
    with ServerProcess(folder / "data", folder / "log", *flags) as running:
        yield running


@pytest.fixture(autouse=True)
def limits_as_they_were():
    """A command that runs in this process sets its limits for every server that starts later."""
    environment, before = os.environ, set(os.environ)
    yield
    for name in set(environment) - before:
        if name.startswith(("NASION_MAX_", "NASION_MIN_")):
            del environment[name]
