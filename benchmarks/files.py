"""From file to file, as a whole process: beside MNE, beside a copy, and at ten times the length."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.recordings import BAD, Cost, cost_of, repair_cost, write_edf, write_recording
from nasion.atomic import sync

MNE_REPAIR = f"""
import sys, mne
mne.set_log_level("error")
raw = mne.io.read_raw(sys.argv[1], preload=True)
raw.info["bads"] = {BAD.split(",")}
if sys.argv[1].endswith(".edf"):
    raw.set_montage("colin27_1005").interpolate_bads().export(sys.argv[2])
else:
    raw.interpolate_bads().save(sys.argv[2])
"""


def medians(repeats: int, *runs: Callable[[], Cost]) -> list[Cost]:
    """In turn, so that a slow spell of the machine falls on all alike."""
    columns = zip(*([run() for run in runs] for _ in range(repeats)), strict=True)
    return [Cost(*map(median, zip(*column, strict=True))) for column in columns]


def with_mne(source: Path) -> Cost:
    try:
        return cost_of(["-c", MNE_REPAIR, source, output := source.with_stem("mne_raw")])
    finally:
        output.unlink(missing_ok=True)


def copied(source: Path) -> Cost:
    """Onto the disk, as nasion's output is."""
    started = time.perf_counter()
    sync(copy := shutil.copyfile(source, source.with_stem("copy")))
    seconds = time.perf_counter() - started
    copy.unlink()
    return Cost(seconds, 0)


def beside_mne(long: Path, short: Path, repeats: int) -> None:
    marks = f"--bad-channels={BAD}"
    runs = {
        "MNE's spline": lambda: with_mne(long),
        "kriging": lambda: repair_cost(long, marks),
        "kriging, --detect": lambda: repair_cost(long, marks, "--detect"),
        "a tenth as long": lambda: repair_cost(short, marks),
        "a copy of the file": lambda: copied(long),
    }
    costs = medians(repeats, *runs.values())
    for name, cost in zip(runs, costs, strict=True):
        ratios = cost.seconds / costs[0].seconds, cost.megabytes / costs[0].megabytes
        print(
            "  {:20}{:6.1f} s {:6.0f} MB   of MNE's {:.2f} and {:.2f}".format(name, *cost, *ratios)
        )
    for path in (long, short):
        path.unlink()


def a_night(folder: Path, minutes: int) -> None:
    print("EDF to EDF: 19 channels at 200 Hz, an ECG at 500 Hz and oxygen at 1 Hz")
    costs = []
    for length in (minutes // 10, minutes):
        source = write_edf(folder / "night.edf", length, 200, 19, {"ECG": 500, "SpO2": 1})
        costs.append(cost := repair_cost(source, "--bad-channels=Cz", "--bad-spans=60-62:Pz"))
        print(f"  {length:4} min {cost.seconds:6.1f} s {cost.megabytes:6.0f} MB")
    print(f"  memory: {costs[1].megabytes / costs[0].megabytes:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a sixth as long, once")
    minutes, repeats = (10, 1) if parser.parse_args().quick else (60, 3)
    with tempfile.TemporaryDirectory() as name:
        for write, ending in ((write_recording, "_raw.fif"), (write_edf, ".edf")):
            print(f"{ending[-3:].upper()}: {minutes} min of 64 channels at 1000 Hz, 6 bad")
            lengths = minutes, minutes // 10
            beside_mne(*(write(Path(name, f"{x}{ending}"), x) for x in lengths), repeats)
        a_night(Path(name), 8 * minutes)


if __name__ == "__main__":
    main()
