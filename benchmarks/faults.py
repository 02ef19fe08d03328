"""The long fault runs, on a real server and on a cluster. It exits 1 on any miss."""

import argparse
import io
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import mne
import numpy as np
import psutil

import nasion
from benchmarks import hosts
from benchmarks.random_weights import write_checkpoint
from benchmarks.recordings import write_recording
from nasion.recording.simulation import simulate
from nasion_service.launch import ServerProcess

CLIENTS = 20
KILL_EVERY = 10  # seconds, on average
OPTIONS = {"kriging": {"bad_channels": "Cz"}, "tiny": {"bad_spans": "3-4:Cz", "steps": "2"}}


@contextmanager
def repeatedly(action: Callable[[], object], pause: Callable[[], float]) -> Iterator[list]:
    """Collect what `action` returns, again and again, while the block runs."""
    results, stop = [], threading.Event()

    def loop() -> None:
        while not stop.wait(pause()):
            results.append(action())

    with ThreadPoolExecutor(1) as pool:
        looping = pool.submit(loop)
        try:
            yield results
        finally:
            stop.set()
        looping.result()


def megabytes(server: ServerProcess) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def kill_an_actor(server: ServerProcess, rng: random.Random) -> bool:
    actors = []
    for child in psutil.Process(server.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            title = " ".join(child.cmdline())
            actors += (
                [child]
                if title.startswith("ray::")
                and not any(word in title for word in ("IDLE", "Agent"))
                else []
            )
    with suppress(psutil.Error, IndexError):
        rng.choice(actors).kill()
        return True
    return False


def many_jobs(server: ServerProcess, folder: Path, count: int) -> bool:
    simulate(20).save(source := folder / "source_raw.fif", verbose="error")
    expected = {
        model: nasion.reconstruct(
            source, model=folder / model if model == "tiny" else model, precision="float32", **given
        ).raw.get_data()
        for model, given in OPTIONS.items()
    }
    content, rng = source.read_bytes(), random.Random(0)
    statuses: Counter[int] = Counter()
    hooks = {"response": [lambda reply: statuses.update([reply.status_code])]}
    http = httpx.Client(base_url=server.url, timeout=900, event_hooks=hooks)
    results: list[tuple[str, bytes]] = []
    known: list[str] = []

    def one_job(number: int) -> str:
        model, bad = "tiny" if number % 4 == 0 else "kriging", number % 10 == 9
        files = {"file": (source.name, content[: number * 997] if bad else content)}
        reply = http.post("/jobs", files=files, data=OPTIONS[model] | {"model": model})
        if reply.status_code != 201:
            return "bad file refused" if bad and reply.status_code == 422 else "not accepted"
        known.append(url := reply.headers["location"])
        if (
            status := http.get(url, headers={"Prefer": "wait=800"}).json()["status"]
        ) == "succeeded":
            results.append((model, http.get(f"{url}/result").content))
        return status

    def latency() -> float:
        started = time.perf_counter()
        http.get(rng.choice(known))
        return time.perf_counter() - started

    outcomes, started = Counter([one_job(0)]), time.perf_counter()
    with (
        repeatedly(
            lambda: kill_an_actor(server, rng), lambda: rng.uniform(0, 2 * KILL_EVERY)
        ) as kills,
        repeatedly(latency, lambda: 0.05) as latencies,
        repeatedly(lambda: megabytes(server), lambda: 0.5) as memory,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        outcomes.update(clients.map(one_job, range(1, count)))
    wrong = sum(not np.allclose(_data(file), expected[m], 1e-6, 1e-9) for m, file in results)
    quarters = [np.mean(part) for part in np.array_split(memory, 4)]
    median, p99 = 1000 * np.quantile(latencies, [0.5, 0.99])
    errors = sum(number for status, number in statuses.items() if status >= 500)
    print(f"{count} jobs from {CLIENTS} clients in {time.perf_counter() - started:.0f} s")
    print(f"  {sum(kills)} actors killed; {dict(outcomes)}; {wrong} results differ; {errors} 5xx")
    print(f"  GET /jobs/{{id}}: median {median:.0f} ms, 99th percentile {p99:.0f} ms")
    print(f"  server memory by quarter of the run: {', '.join(f'{q:.0f}' for q in quarters)} MB")
    none_lost = set(outcomes) == {"succeeded", "bad file refused"} and not wrong and not errors
    return none_lost and p99 < 100 and quarters[3] < 1.1 * quarters[1]


def _data(file: bytes) -> np.ndarray:
    return mne.io.read_raw_fif(io.BytesIO(file), preload=True, verbose="error").get_data()


def large_upload(server: ServerProcess, folder: Path, minutes: int) -> bool:
    source, before = write_recording(folder / "large_raw.fif", minutes), megabytes(server)
    with repeatedly(lambda: megabytes(server), lambda: 0.02) as memory, source.open("rb") as file:
        reply = httpx.post(f"{server.url}/jobs", files={"file": file}, timeout=900)
    rise = max(memory) - before
    size = source.stat().st_size / 1e9
    print(f"Upload of {size:.2f} GB: {reply.status_code}, server memory {rise:+.0f} MB")
    return reply.status_code == 201 and rise < 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="40 jobs and a 150 MB upload")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = [f"--model=tiny={write_checkpoint(folder / 'tiny')}", "--precision=float32"]
        with ServerProcess(folder / "data", folder / "log", "--no-dashboard", *flags) as server:
            held = [
                many_jobs(server, folder, 40 if quick else 200),
                large_upload(server, folder, 10 if quick else 131),
            ]
    if reason := hosts.missing():
        print(f"The cluster's faults are left out: it {reason}.")
    else:
        held.append(
            not subprocess.run(hosts.isolated("-m", "benchmarks.cluster_faults")).returncode
        )
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
