"""How long the page waits for a view of an hour of 64 channels: python -m benchmarks.view [URL]."""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import mne
import numpy as np

from nasion.recording.simulation import simulate
from nasion_service import Client
from nasion_service.launch import ServerProcess

SFREQ, CHANNELS, MINUTES = 256, 64, 60
PIXELS, COLUMNS = 1024, 512  # of the traces on a laptop, and of one of the page's tiles
REPEATS = {10: 21, 60: 21, 600: 5, 3600: 3}  # by the seconds on show


def measure(url: str, path: Path) -> None:
    rng = np.random.default_rng(0)
    peer = mne.io.read_raw_fif(path, verbose="error")
    with Client(url) as client, httpx.Client(base_url=url, timeout=120) as http:
        job = client.wait(client.submit(path, bad_channels=["Cz", "P3"], check=False))
        upload = f"/ui/uploads/{job['upload']}"
        longest = http.get(upload).json()["longest_read"]
        print("| On show | Requests | Sent | Whole view | MNE, only reading it |")
        for seconds, repeats in REPEATS.items():
            length = seconds * SFREQ
            step = 2 ** max(0, round(np.log2(length / PIXELS)))
            size = step * min(COLUMNS, longest // step)
            ours, theirs = [], []
            for first in rng.integers(0, peer.n_times - length + 1, repeats).tolist():
                tiles = [
                    (a, min(a + size, first + length)) for a in range(first, first + length, size)
                ]
                sent, began = 0, time.perf_counter()
                for start, stop in tiles:
                    query = {"job": job["id"], "filter": "drift", "step": step}
                    query |= {"start": start, "stop": stop}
                    reply = http.get(f"{upload}/tile", params=query)
                    sent += len(reply.raise_for_status().content)
                ours.append(time.perf_counter() - began)
                began = time.perf_counter()
                for start, stop in tiles:
                    peer.get_data(start=start, stop=stop)
                theirs.append(time.perf_counter() - began)
            waits = " | ".join(f"{1000 * np.median(times):.0f} ms" for times in (ours, theirs))
            print(f"| {seconds} s | {len(tiles)} | {sent / 1e6:.1f} MB | {waits} |", flush=True)
        client.delete(job)


def main(url: str | None = None) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        minute = simulate(60, SFREQ, CHANNELS)
        hour = mne.io.RawArray(np.tile(minute.get_data(), MINUTES), minute.info, verbose="error")
        hour.save(path := folder / "hour_raw.fif", verbose="error")
        del hour
        if url is None:
            server = ServerProcess(folder / "data", folder / "log", "--no-dashboard")
            url = stack.enter_context(server).url
        measure(url, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
