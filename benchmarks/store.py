"""What a bucket costs beside a folder: 20 recordings of 10 minutes, from upload to download."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil

from benchmarks import hosts
from benchmarks.recordings import BAD, write_recording
from nasion.errors import StoreError
from nasion.store import BucketStore
from nasion_service import Client
from nasion_service.launch import ServerProcess

STORE, AT_ONCE = "s3://nasion/data", 4


def seconds_for(
    count: int, source: Path, folder: Path, s3: psutil.Process, *flags: str
) -> tuple[float, float]:
    """By the clock, and of the S3 server's own CPU time."""
    with (
        tempfile.TemporaryDirectory(dir=folder) as name,
        ServerProcess(Path(name, "data"), folder / "log", "--no-dashboard", *flags) as server,
        Client(server.url) as client,
        ThreadPoolExecutor(AT_ONCE) as users,
    ):

        def one(number: int) -> dict:
            job = client.submit(source, bad_channels=BAD)
            (downloads := Path(name, str(number))).mkdir(exist_ok=True)
            client.download(job, downloads)[0].unlink()
            return job

        jobs = list(users.map(one, range(AT_ONCE)))  # to warm every actor
        started, used = time.perf_counter(), sum(s3.cpu_times())
        jobs += users.map(one, range(count))
        seconds = time.perf_counter() - started, sum(s3.cpu_times()) - used
        list(users.map(client.delete, jobs))
        return seconds


def has_bucket() -> bool:
    make = "s3.bucket.create -name nasion"
    subprocess.run(["weed", "shell"], input=make, text=True, capture_output=True, timeout=60)
    try:
        BucketStore(STORE).require_bucket()
    except StoreError:
        return False
    return True


def compare(folder: Path, count: int, repeats: int) -> None:
    os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:8333", NASION_CACHE_DIR=f"{folder}/cache")
    weed = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3"]
    weed += ["-master.volumeSizeLimitMB=1024", "-volume.max=40"]
    source = write_recording(folder / "source_raw.fif", 10, sfreq=250)
    with psutil.Popen(weed, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            hosts.until(has_bucket)
            rounds = [
                seconds_for(count, source, folder, server)
                + seconds_for(count, source, folder, server, f"--store={STORE}-{at}")
                for at in range(repeats)
            ]
        finally:
            server.kill()
    in_folder, _, in_bucket, in_s3 = map(median, zip(*rounds, strict=True))
    print(f"{count} recordings of 10 min, 64 channels at 250 Hz; the S3 server shares the CPUs")
    print(
        f"  folder {in_folder:.1f} s, bucket {in_bucket:.1f} s: {in_bucket / in_folder:.2f} times"
    )
    print(f"  the S3 server's own CPU time: {in_s3:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4 recordings, once")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.isolated:
        with tempfile.TemporaryDirectory() as name:
            compare(Path(name), *((4, 1) if given.quick else (20, 3)))
    elif reason := hosts.missing():
        print(f"The bucket is left out: it {reason}.")
    else:
        again = hosts.isolated("-m", "benchmarks.store", "--isolated", *sys.argv[1:])
        subprocess.run(again, check=True)


if __name__ == "__main__":
    main()
