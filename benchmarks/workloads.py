"""One repair in a warm process, with whichever nasion is first on the path: NAME SIZE REPEATS.

It uses public names alone, so that a release can run it too. It prints its figures as JSON.
"""

import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import mne
import numpy as np
from scipy.signal import lfilter

import nasion

Work = Callable[[], object]
SCRATCH = tempfile.TemporaryDirectory()


def recording(channels: int = 64, seconds: float = 60, sfreq: float = 250) -> mne.io.RawArray:
    """Smooth fields and each electrode's own noise, on a cap of any density."""
    rng, order = np.random.default_rng(0), np.arange(channels)
    height, turn = 1 - 1.2 * (order + 0.5) / channels, order * np.pi * (3 - np.sqrt(5))
    around = np.sqrt(1 - height**2)
    places = 0.09 * np.c_[around * np.cos(turn), around * np.sin(turn), height] + [0, 0, 0.04]
    info = mne.create_info([f"X{number}" for number in order], sfreq, "eeg")
    named = dict(zip(info.ch_names, places, strict=True))
    info.set_montage(mne.channels.make_dig_montage(named, coord_frame="head"))
    centres = rng.normal([0, 0, 0.07], 0.04, (60, 3))
    fields = np.exp(-np.square(places[:, None] - centres).sum(axis=2) / (2 * 0.045**2))
    pole = np.exp(-2 * np.pi * 4 / sfreq)
    sources = lfilter(
        [np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=(60, round(seconds * sfreq)))
    )
    data = 7e-6 * fields @ sources
    for row in data:
        row += rng.normal(0, 1e-6, len(row))
    return mne.io.RawArray(data, info)


def whole(inst: mne.io.BaseRaw | mne.BaseEpochs) -> Work:
    """A tenth of the channels is bad."""
    return lambda: nasion.reconstruct(inst, bad_channels=inst.ch_names[5::10])


def epochs(count: int) -> Work:
    raw = recording(seconds=count)
    return whole(mne.EpochsArray(np.stack(np.split(raw.get_data(), count, axis=1)), raw.info))


def annotations(count: int) -> Work:
    raw = recording(seconds=600)
    raw.set_annotations(mne.Annotations(np.linspace(0, 599, count), 0, "stimulus"))
    return whole(raw)


def spans(count: int) -> Work:
    raw, rng = recording(seconds=600), np.random.default_rng(0)
    starts = np.linspace(1, 598, count)
    marks = [(start, start + 0.3, rng.choice(raw.ch_names)) for start in starts]
    return lambda: nasion.reconstruct(raw, bad_spans=marks)


def with_gaps(raw: mne.io.BaseRaw) -> tuple[mne.io.BaseRaw, np.ndarray]:
    """Lose a fifth of all cells, 30 ms at a time."""
    length = round(0.03 * raw.info["sfreq"])
    lost = np.random.default_rng(0).random((len(raw.ch_names), raw.n_times // length + 1)) < 0.2
    lost = lost.repeat(length, axis=1)[:, : raw.n_times]
    return mne.io.RawArray(np.where(lost, np.nan, raw.get_data()), raw.info), lost


def gaps(seconds: int) -> Work:
    damaged, _ = with_gaps(recording(seconds=seconds))
    return lambda: nasion.reconstruct(damaged)


def second_run(count: int) -> Work:
    from nasion_service.cli import main

    study, raw = Path(SCRATCH.name) / "study", recording(8, 2, 100)
    study.mkdir()
    for number in range(count):
        raw.save(study / f"sub-{number}_raw.fif")

    def run() -> None:
        flags = ["-o", f"{SCRATCH.name}/repaired", "--model=spline", "--check=false"]
        with redirect_stdout(said := StringIO()), redirect_stderr(said):
            assert main(["reconstruct", str(study), *flags]) == 0, said.getvalue()

    run()
    return run


WORKLOADS: dict[str, Callable[[int], Work]] = {
    "minute": lambda sfreq: whole(recording(sfreq=sfreq)),
    "channels": lambda count: whole(recording(count)),
    "seconds": lambda count: whole(recording(seconds=count)),
    "epochs": epochs,
    "annotations": annotations,
    "spans": spans,
    "gaps": gaps,
    "second run": second_run,
}


def main(name: str, size: str, repeats: str) -> None:
    mne.set_log_level("ERROR")
    whole(recording(19, 10))()
    work, times = WORKLOADS[name](int(size)), []
    for _ in range(int(repeats)):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )
    print(json.dumps({"seconds": statistics.median(times), "megabytes": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
