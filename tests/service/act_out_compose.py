"""Start the compose file's own commands and variables as processes, and put a job through them.

test_compose.py runs this in namespaces of its own: COMPOSE_FILE CHECKPOINT SCRATCH.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import yaml
from numpy.testing import assert_allclose

import nasion
from nasion.recording.simulation import simulate
from nasion_service import Client
from processes import alive, family, kill, titled
from waiting import eventually

compose_file, checkpoint, scratch = map(Path, sys.argv[1:])
dot_env = os.environ | {
    "NASION_MODEL": f"tiny={checkpoint}",
    "NASION_DEFAULT_MODEL": "tiny",
    "NASION_PRECISION": "float32",
    "NASION_OBJECT_STORE_BYTES": "200000000",
}
text = re.sub(
    r"\$\{(\w+)(?::[-?]([^}]*))?\}",
    lambda variable: dot_env.get(variable[1]) or variable[2],
    compose_file.read_text(),
)
services = yaml.safe_load(text)["services"]


def start(name, before=(), **more):
    """Each volume becomes a scratch folder, and the home folder is as the image has it."""
    service, home = services[name], scratch / f"{name}-home"
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    mounts = dict(volume.split(":")[::-1] for volume in service["volumes"])
    variables = {
        key: str(scratch / mounts[value]) if value in mounts else str(value)
        for key, value in service["environment"].items()
    }
    env = dot_env | variables | more | {"HOME": str(home)}
    with (scratch / f"{name}.log").open("ab") as log:
        return subprocess.Popen([*before, *service["command"]], env=env, stdout=log, stderr=log)


def healthy(name):
    return (
        subprocess.run(services[name]["healthcheck"]["test"][1:], capture_output=True).returncode
        == 0
    )


def start_gpu_node():
    """It claims a GPU that it lacks, and empty folders cover the recordings and the weights."""
    hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
    blind = ["unshare", "--mount", "sh", "-c", hide, "sh", scratch / "data", checkpoint]
    return start("gpu", blind, RAY_OVERRIDE_RESOURCES='{"GPU": 1}')


def stored_segments():
    return {file: file.stat().st_mtime_ns for file in scratch.glob("data/jobs/*/work/seg*/*.arrow")}


raw, options = simulate(60, 128, 6), {"bad_channels": "Fz", "steps": 15, "check": False}
start("head", RAY_health_check_initial_delay_ms="0", RAY_health_check_period_ms="1000")
eventually(lambda: healthy("head"), 240)
assert httpx.get("http://127.0.0.1:8000/ready").status_code == 503, "ready with no GPU"
assert httpx.get("http://127.0.0.1:8265/api/v0/actors").status_code == 401, "Ray has no token"
node = start_gpu_node()

with Client() as client:
    job = client.submit(raw, **options)
    finished = eventually(stored_segments, 240)
    assert healthy("gpu") and httpx.get("http://127.0.0.1:8000/ready").is_success
    eventually(lambda: titled(node.pid, "infer tiny", job["id"][:8]))
    kill(lost := family(node.pid))
    eventually(lambda: client.models()["gpus"] == 0)
    assert client.job(job)["status"] == "running" and not alive(lost) and not healthy("gpu")
    assert httpx.get("http://127.0.0.1:8000/ready").status_code == 503, "ready with no GPU"
    start_gpu_node()
    result = client.result(job)

ray_token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
tasks = httpx.get("http://127.0.0.1:8265/api/v0/tasks?limit=1000", headers=ray_token, timeout=60)
assert f'"prepare tiny {job["id"][:8]}"' in tasks.text, "the dashboard lacks the calls' names"
assert finished.items() < stored_segments().items(), "finished segments were computed again"
expected = nasion.reconstruct(raw, model=checkpoint, precision="float32", **options).raw
assert_allclose(result.get_data(), expected.get_data(), atol=1e-9)
print("the result is the undisturbed one")
