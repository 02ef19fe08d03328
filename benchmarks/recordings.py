"""Long recordings for benchmarks, and the time and memory of a command that works on one."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import edfio
import mne
import numpy as np

from benchmarks.accuracy_kit import BENCH
from nasion.recording.simulation import simulate

REAL = BENCH / "eegmmidb_64ch_raw.fif"
BAD = "Cz,Pz,F3,O1,T7,C4"
# A process inherits its parent's peak memory, so a small one stands between.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def one_minute(sfreq: float, n_channels: int) -> mne.io.BaseRaw:
    """Real EEG if it is at hand, since that gives the search for bursts work to do."""
    if n_channels != 64 or not REAL.exists():
        return simulate(60, sfreq, n_channels)
    with mne.use_log_level("error"):
        raw = mne.io.read_raw(REAL).crop(0, 60, include_tmax=False)
        return raw.load_data().resample(sfreq)


def write_recording(path: Path, minutes: int, sfreq: float = 1000, n_channels: int = 64) -> Path:
    """Repeat one minute, as a single piece, without holding more than that minute."""
    one_minute(sfreq, n_channels).save(
        minute := path.with_name(f"minute_of_{path.name}"), verbose="error"
    )
    with mne.use_log_level("error"):
        whole = mne.concatenate_raws([mne.io.read_raw(minute) for _ in range(minutes)])
        whole.set_annotations(None).save(path, overwrite=True)
    minute.unlink()
    return path


def write_edf(
    path: Path,
    minutes: int,
    sfreq: int = 1000,
    n_channels: int = 64,
    others: Mapping[str, int] | None = None,
) -> Path:
    """The same as an EDF. `others` are further signals, with their rates."""
    raw, rng = one_minute(sfreq, n_channels), np.random.default_rng(0)
    signals = [(name, 1e6 * raw.get_data(name)[0], sfreq) for name in raw.ch_names]
    signals += [(name, rng.normal(0, 50, 60 * rate), rate) for name, rate in (others or {}).items()]
    alike = {"physical_dimension": "uV", "physical_range": (-1000, 1000)}
    edfio.Edf([edfio.EdfSignal(x, rate, label=name, **alike) for name, x, rate in signals]).write(
        path
    )
    header, records = np.split(np.fromfile(path, np.uint8), [256 * (len(signals) + 1)])
    header[236:244] = list(f"{60 * minutes:<8}".encode())  # the number of records
    with path.open("wb") as file:
        file.writelines([header, *[records] * minutes])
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
    output = source.with_stem("repaired_raw")
    try:
        return cost_of(["-m", "nasion_service", "reconstruct", source, "-o", output, *flags])
    finally:
        for file in output.parent.glob(f"{output.stem}*"):
            file.unlink()
