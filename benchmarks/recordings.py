"""Long recordings for benchmarks, and the time and memory of a command that works on one."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import mne

from nasion.recording.simulation import simulate

# A process inherits its parent's peak memory, so a small one stands between.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def write_recording(path: Path, minutes: int, sfreq: float = 1000, n_channels: int = 64) -> Path:
    """Repeat one simulated minute, as a single piece, without holding more than that minute."""
    simulate(60, sfreq, n_channels).save(
        minute := path.with_name(f"minute_of_{path.name}"), verbose="error"
    )
    with mne.use_log_level("error"):
        whole = mne.concatenate_raws([mne.io.read_raw(minute) for _ in range(minutes)])
        whole.set_annotations(None).save(path, overwrite=True)
    minute.unlink()
    return path


def cost_of(arguments: Sequence[str | Path]) -> Cost:
    """Run Python with these arguments."""
    started = time.perf_counter()
    command = [sys.executable, "-c", MEASURE, sys.executable, *arguments]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - started, int(run.stdout) * unit / 1e6)


def repair_cost(source: Path, *flags: str) -> Cost:
    """Run `nasion reconstruct` from file to file."""
    output = source.with_name("repaired_raw.fif")
    try:
        return cost_of(["-m", "nasion_service", "reconstruct", source, "-o", output, *flags])
    finally:
        output.unlink(missing_ok=True)
