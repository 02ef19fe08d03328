"""A study as a whole command: on one core and two, beside PyPREP and MNE, on Ray, and at scale."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import mne
import numpy as np

from nasion.executors.ray import connect
from nasion.recording.simulation import simulate

DISTINCT = 8  # recordings. The others are links to them, which nothing tells from files.
TINY = ["--model=spline", "--no-check"]
# The command, which then prints the CPU time and the peak memory of its own process alone.
NASION = """
import json, re, sys, time
from nasion_service.cli import main
code = main(sys.argv[1:])
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([time.process_time(), peak / 1000]))
sys.exit(code)
"""
PYPREP = """
import multiprocessing, pathlib, sys
import mne, pyprep
mne.set_log_level("error")
def repair(path):
    raw = mne.io.read_raw(path, preload=True)
    finder = pyprep.NoisyChannels(raw, random_state=0)
    finder.find_all_bads(ransac=False)
    raw.info["bads"] = list(map(str, finder.get_bads()))
    raw.interpolate_bads().save(pathlib.Path(sys.argv[2], path.name))
pathlib.Path(sys.argv[2]).mkdir()
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(repair, sorted(pathlib.Path(sys.argv[1]).iterdir()), 1)
print([0, 0])
"""


class Run(NamedTuple):
    seconds: float
    driver_seconds: float  # of CPU time
    driver_megabytes: float


def run(script: str, *arguments: str | Path, output: Path, cores: list[int]) -> Run:
    variables = {name: x for name, x in os.environ.items() if name != "NASION_JOBS"}
    variables |= {"OMP_NUM_THREADS": "1"} if script == PYPREP else {}
    started = time.perf_counter()
    ran = subprocess.run(
        [sys.executable, "-c", script, *arguments, output],
        env=variables,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - started
    if ran.returncode:
        raise RuntimeError(ran.stdout[-2000:] + ran.stderr)
    shutil.rmtree(output)
    return Run(seconds, *json.loads(ran.stdout.splitlines()[-1]))


def repair(study: Path, cores: list[int], *flags: str) -> Run:
    output = study.with_name("out")
    return run(NASION, "reconstruct", study, *flags, "-o", output=output, cores=cores)


def linked(folder: Path, originals: list[mne.io.BaseRaw], count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        path = folder / f"{number:05}_raw.fif"
        if number < len(originals):
            originals[number].save(path)
        else:
            path.hardlink_to(folder / f"{number % len(originals):05}_raw.fif")
    return folder


def two_minutes(seed: int, real: Path | None) -> mne.io.BaseRaw:
    """With a flat channel and a noisy one."""
    if real:
        raw = mne.io.read_raw(real, preload=True).pick("eeg")
        data = np.tile(raw.get_data(), 1 + int(120 / raw.duration))
        raw = mne.io.RawArray(data[:, : round(120 * raw.info["sfreq"])], raw.info)
    else:
        raw = simulate(120, 250, 64, seed)
    rng = np.random.default_rng(seed)
    flat, noisy = rng.choice(len(raw.ch_names), 2, replace=False).tolist()
    raw.apply_function(lambda x: 0 * x, [flat])
    return raw.apply_function(lambda x: x + rng.normal(0, 5 * x.std(), len(x)), [noisy])


def side_by_side(folder: Path, count: int, real: Path | None, cores: list[int]) -> float:
    """Return the seconds that one core takes for one recording."""
    originals = [two_minutes(seed, real) for seed in range(DISTINCT)]
    study, [raw, *_] = linked(folder / "study", originals, count), originals
    print(f"{count} recordings of 2 min, {len(raw.ch_names)} channels at {raw.info['sfreq']:g} Hz")
    one, two = (repair(study, cores[:n], "--detect").seconds for n in (1, 2))
    print(f"  --detect on one core   {one:6.1f} s")
    print(f"  on two                 {two:6.1f} s   {one / two:.2f} times as fast")
    peer = run(PYPREP, study, output=folder / "out", cores=cores).seconds
    print(f"  PyPREP and the spline  {peer:6.1f} s   nasion takes {two / peer:.2f} of that")
    with connect(None, folder / "token"):
        on_ray = repair(study, cores, "--detect", *_joining()).seconds
    print(f"  on Ray, once it is up  {on_ray:6.1f} s   {on_ray / two:.2f} times as long")
    return one / count


def at_scale(folder: Path, count: int, cores: list[int], recording_seconds: float) -> None:
    (raw := simulate(2, 128, 8)).info["bads"] = ["Fz"]
    sizes = 2, count // 10, count
    studies = [linked(folder / f"tiny-{size}", [raw], size) for size in sizes]
    print("Tiny recordings: 2 s of 8 channels, with the spline")
    few, many = (repair(study, cores, *TINY) for study in studies[1:])
    for size, one in zip(sizes[1:], (few, many), strict=True):
        print(f"  {size:6}  {one.seconds:6.1f} s   the driver: {one.driver_megabytes:.0f} MB")
    ratios = many.seconds / few.seconds, many.driver_megabytes / few.driver_megabytes
    print("  ten times as many: {:.1f} times as long, in {:.2f} times the memory".format(*ratios))
    with connect(None, folder / "token"):
        none, some = (repair(study, cores, *TINY, *_joining()) for study in studies[:2])
    print("The driver's CPU time for each recording, from finding it to its row of the table")
    for name, less, more, added in [
        ("processes", few, many, sizes[2] - sizes[1]),
        ("Ray", none, some, sizes[1] - sizes[0]),
    ]:
        each = (more.driver_seconds - less.driver_seconds) / added
        fed = f": it can feed {recording_seconds / each:.0f} cores" if recording_seconds else ""
        print(f"  {name:10}{1000 * each:6.1f} ms{fed}")


def _joining() -> list[str]:
    import ray

    return [f"--ray-address={ray.get_runtime_context().gcs_address}", "--jobs=2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="12 recordings, and 500 tiny ones")
    add("--recordings", type=int, help="of 2 min. Default: 200. 0 leaves that part out.")
    add("--tiny", type=int, help="the larger number. Default: 10,000. 0 leaves that part out.")
    add("--real", type=Path, help="a recording to repeat, in place of simulated ones")
    given = parser.parse_args()
    defaults = (12, 500) if given.quick else (200, 10_000)
    asked = given.recordings, given.tiny
    count, tiny = (y if x is None else x for x, y in zip(asked, defaults, strict=True))
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))[:2]) < 2:
        print("The benchmark of studies needs Linux, and two cores.")
        return
    os.sched_setaffinity(0, cores)  # for Ray's own processes
    mne.set_log_level("error")
    with tempfile.TemporaryDirectory() as name:
        each = side_by_side(Path(name), count, given.real, cores) if count else 0
        if tiny:
            at_scale(Path(name), tiny, cores, each)


if __name__ == "__main__":
    main()
