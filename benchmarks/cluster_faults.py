"""Faults in mid-job, on hosts that share no files. `benchmarks.faults` runs it, in isolation."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import nasion
from benchmarks.hosts import API, ROOT, Hosts, until
from benchmarks.random_weights import write_checkpoint
from nasion.recording.simulation import simulate
from nasion.store import BucketStore
from nasion_service import Client

AWAY = 20  # seconds
OPTIONS = {"bad_channels": "Fz", "steps": 30, "check": False}
SETTINGS = {
    "NASION_MODEL": "tiny=/weights/tiny",
    "NASION_DEFAULT_MODEL": "tiny",
    "NASION_PRECISION": "float32",
    "NASION_OBJECT_STORE_BYTES": "200000000",
    "NASION_HEAD_CPUS": "0",
}
NODES = {
    "s3": {},
    "head": {},
    "cpu": {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'},
    "gpu": {
        "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
        "PYTHONPATH": f"{ROOT / 'tests/pretend_gpu'}:{os.environ.get('PYTHONPATH', '')}",
    },
}


def faults(hosts: Hosts) -> dict[str, Callable[[], None]]:
    def restarted(name: str, end: Callable[[str], None], seconds: float = 0) -> Callable[[], None]:
        def fault() -> None:
            end(name)
            time.sleep(seconds)
            hosts.start(name, **NODES[name])

        return fault

    def cut_off(name: str) -> Callable[[], None]:
        def fault() -> None:
            hosts.plug(name, False)
            time.sleep(AWAY)
            hosts.plug(name, True)

        return fault

    return {
        "the CPU node is killed": restarted("cpu", hosts.kill),
        f"the CPU node is cut off for {AWAY} s": cut_off("cpu"),
        f"the model node is cut off for {AWAY} s": cut_off("gpu"),
        f"the store is stopped for {AWAY} s": restarted("s3", hosts.stop, AWAY),
        "the server and its Ray head are killed": restarted("head", hosts.kill),
    }


def outlives(fault: Callable[[], None], client: Client, source: Path, expected: np.ndarray) -> bool:
    bucket, started = BucketStore("s3://nasion/data"), time.monotonic()
    job = client.submit(source, **OPTIONS)

    def segments() -> dict[str, float]:
        folder = f"jobs/{job['id']}/work/segments"
        return {name: bucket.stored_at(f"{folder}/{name}") for name in bucket.list(folder)}

    before = until(segments)
    fault()
    same = np.allclose(client.result(job).get_data(), expected, 0, 1e-9)
    after = segments()
    again = len(before.items() - after.items())
    print(
        f"after {len(before)} of {len(after)} segments; {again} done again; "
        f"{'the same' if same else 'ANOTHER'} result; {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return same and not again and len(before) < len(after)


def main(folder: Path) -> bool:
    os.environ["NASION_CACHE_DIR"] = str(folder / "cache")
    hosts, weights = Hosts(folder / "hosts", SETTINGS), write_checkpoint(folder / "tiny")
    shutil.copytree(weights, hosts.folder / "head/weights/tiny")
    simulate(150, 128, 6).save(source := folder / "sub-01_raw.fif", verbose="error")
    expected = nasion.reconstruct(source, model=weights, precision="float32", **OPTIONS).raw
    held = []
    with hosts, Client(API, patience=600) as client:
        for name, variables in NODES.items():
            hosts.start(name, **variables)
            until(lambda name=name: hosts.healthy(name))
        for name, fault in faults(hosts).items():
            until(hosts.ready)
            print(f"{name}: ", end="", flush=True)
            held.append(outlives(fault, client, source, expected.get_data()))
    return all(held)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
