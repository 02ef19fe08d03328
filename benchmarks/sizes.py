"""The default repair in a warm process, at every size."""

import argparse
import json
import subprocess
import sys
from statistics import median

import mne
import numpy as np

import nasion
from benchmarks import workloads
from benchmarks.recordings import Cost

Workload = tuple[str, int]  # see `workloads.WORKLOADS`

BESIDE_ANOTHER = {
    "1 min at 1000 Hz, and at 250 Hz": (("minute", 1000), ("minute", 250)),
    "256 channels, and 64": (("channels", 256), ("channels", 64)),
    "1000 epochs of 1 s, and one piece": (("epochs", 1000), ("seconds", 1000)),
    "100,000 annotations, and none": (("annotations", 100_000), ("annotations", 0)),
    "gaps of 30 ms, and whole channels": (("gaps", 60), ("seconds", 60)),
    "3000 s, and 300": (("seconds", 3000), ("seconds", 300)),
    "3000 epochs, and 300": (("epochs", 3000), ("epochs", 300)),
    "2000 spans, and 200": (("spans", 2000), ("spans", 200)),
}


def cost_of(workload: Workload, repeats: int) -> Cost:
    command = [sys.executable, "-P", workloads.__file__, *map(str, [*workload, repeats])]
    return Cost(**json.loads(subprocess.check_output(command)))


def compare(label: str, rounds: int, repeats: int, *runs: Workload) -> None:
    times = [[cost_of(run, repeats).seconds for run in runs] for _ in range(rounds)]
    one, other = map(median, zip(*times, strict=True))
    print(f"  {label:36}{one:7.2f} s {other:7.2f} s   ratio {one / other:.2f}", flush=True)


def error_in_gaps() -> None:
    raw = workloads.recording()
    damaged, lost = workloads.with_gaps(raw)
    ours, spline = (
        np.square(nasion.reconstruct(damaged, model=model).raw.get_data() - raw.get_data())[lost]
        for model in ("kriging", "spline")
    )
    print(f"Squared error in those gaps: {ours.sum() / spline.sum():.2f} of the spline's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="one round, and fewer channels and files"
    )
    quick = parser.parse_args().quick
    rounds, channels, files = (1, 400, 200) if quick else (3, 1000, 2000)
    mne.set_log_level("ERROR")
    print("One size, and another")
    for label, (one, other) in BESIDE_ANOTHER.items():
        compare(label, rounds, 3, one, other)
    runs = (("second run", count) for count in (files, files // 10))
    compare(f"a second run: {files} files, and {files // 10}", 1, 3, *runs)
    error_in_gaps()
    print("{} channels: {:.0f} s, {:.0f} MB".format(channels, *cost_of(("channels", channels), 1)))


if __name__ == "__main__":
    main()
