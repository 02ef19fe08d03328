"""Put a job through the compose files' own commands, on four hosts that share no files.

test_compose.py runs this in a network of its own: CHECKPOINT SCRATCH.
"""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import httpx
from numpy.testing import assert_allclose

import nasion
from benchmarks.hosts import API, ROOT, Hosts, until
from nasion.recording.simulation import simulate
from nasion.store import BucketStore
from nasion_service import Client

checkpoint, scratch = map(Path, sys.argv[1:])
os.environ["NASION_CACHE_DIR"] = str(scratch / "cache")
dot_env = {
    "NASION_MODEL": "tiny=/weights/tiny",
    "NASION_DEFAULT_MODEL": "tiny",
    "NASION_PRECISION": "float32",
    "NASION_OBJECT_STORE_BYTES": "200000000",
    "NASION_HEAD_CPUS": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
}
with_a_gpu = {
    "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
    "PYTHONPATH": f"{ROOT / 'tests/pretend_gpu'}:{os.environ['PYTHONPATH']}",
}
hosts, bucket = Hosts(scratch / "hosts", dot_env), BucketStore("s3://nasion/data")
http = httpx.Client(base_url=API, headers={"Authorization": f"Bearer {os.environ['NASION_TOKEN']}"})


def ask_ray(path, token=os.environ["RAY_AUTH_TOKEN"]):
    url = f"http://127.0.0.1:8265/api/v0/{path}"
    return hosts.run("head", "curl", "-sS", "-H", f"Authorization: Bearer {token}", url).stdout


def stored_segments(job):
    folder = f"jobs/{job['id']}/work/segments"
    return {name: bucket.stored_at(f"{folder}/{name}") for name in bucket.list(folder)}


def copies_on(host):
    return [entry.name for entry in (hosts.folder / host).glob("cache/*/*@*")]


def refusal(*flags, **variables):
    run = hosts.run("head", "nasion", "serve", "--data-dir=/mnt/tmp/other", *flags, **variables)
    assert run.returncode == 1 and "Traceback" not in run.stderr, run.stderr
    return run.stderr


# A zip is unpacked by each node in its own copy.
raw, options = simulate(120, 128, 6), {"bad_channels": "Fz", "steps": 7, "check": False}
raw.save(source := scratch / "sub-01_raw.fif", verbose="error")
with zipfile.ZipFile(zipped := scratch / "sub-01.zip", "w") as archive:
    archive.write(source, source.name)
shutil.copytree(checkpoint, hosts.folder / "head/weights/tiny")

with hosts, Client(API) as client:
    hosts.start("s3")
    until(lambda: hosts.healthy("s3"))
    hosts.start("head")
    assert "refuses these keys" in refusal(AWS_SECRET_ACCESS_KEY="wrong")
    until(lambda: hosts.healthy("head"))
    assert http.get("/ready").status_code == 503, "ready with no GPU"
    assert '"result"' not in ask_ray("actors", token="wrong"), "Ray has no token"
    hosts.start("cpu", RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
    hosts.start("gpu", **with_a_gpu)
    assert hosts.run("cpu", "ls", "/mnt/data", str(hosts.folder / "head")).stdout == ""

    upload = http.post("/uploads", files={"file": (zipped.name, zipped.read_bytes())}).json()["id"]
    fields = {name: (None, str(value)) for name, value in (options | {"upload": upload}).items()}
    job = http.post("/jobs", files=fields, timeout=120).json()
    finished = until(lambda: stored_segments(job))
    assert hosts.healthy("gpu") and hosts.healthy("cpu") and hosts.ready()
    hosts.kill("gpu")
    until(lambda: client.models()["gpus"] == 0)
    assert client.job(job)["status"] == "running" and not hosts.healthy("gpu")
    assert http.get("/ready").status_code == 503, "ready with no GPU"
    hosts.start("gpu", **with_a_gpu)
    result = client.result(job)

    assert finished.items() < stored_segments(job).items(), "finished segments were computed again"
    expected = nasion.reconstruct(source, model=checkpoint, precision="float32", **options).raw
    assert_allclose(result.get_data(), expected.get_data(), atol=1e-9)
    whole = http.get(job["urls"]["result"]).content
    part = http.get(job["urls"]["result"], headers={"Range": "bytes=1000-1099"})
    assert (part.status_code, part.content) == (206, whole[1000:1100])

    host_of = {node["id"]: node["host"] for node in client.nodes()}
    tasks = json.loads(ask_ray("tasks?limit=1000"))["data"]["result"]["result"]
    preparing = [task for task in tasks if task["name"] == "prepare tiny"]
    assert {host_of[task["node_id"]] for task in preparing} == {"cpu"}
    assert job["id"] in ask_ray(f"logs/file?task_id={preparing[0]['task_id']}&suffix=out")
    assert any(upload in name for name in copies_on("cpu")) and not copies_on("gpu")

    client.delete(job)
    assert bucket.list("", unfinished=True) == ["owner"]
    until(lambda: all(name.startswith("owner") for name in copies_on("cpu") + copies_on("head")))

    hosts.kill("s3")
    refused = http.post("/uploads", files={"file": (source.name, source.read_bytes())}, timeout=60)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
    assert "sub-01" not in refused.text + (hosts.folder / "head.log").read_text()
print("the result is the undisturbed one")
