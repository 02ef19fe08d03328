"""What a live repair costs: 64 channels at 1000 Hz, 6 of them bad, in chunks of 20 ms."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mne
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import nasion
from benchmarks import loopback, recordings
from nasion.live import lsl
from nasion.recording.simulation import simulate

SFREQ, CHUNK = 1000, 20
BAD = recordings.BAD.split(",")


def session() -> tuple[nasion.Calibration, np.ndarray, list[str]]:
    """A calibration, and the minute that follows it."""
    raw = simulate(120, SFREQ, 64)
    calibration = nasion.calibrate(raw.copy().crop(0, 60, include_tmax=False))
    return calibration, raw.get_data(start=60 * SFREQ), raw.ch_names


def chunks(data: np.ndarray) -> list[np.ndarray]:
    return np.split(data, data.shape[1] // CHUNK, axis=1)


def in_process() -> None:
    calibration, data, names = session()
    for detect in (False, True):
        live, pushes, marks = calibration.live(BAD, detect=detect), [], []
        for chunk in chunks(data):
            started = time.perf_counter()
            live.push(chunk)
            pushes.append(1e3 * (time.perf_counter() - started))
        for name in names[30:50]:
            started = time.perf_counter()
            live.mark([*BAD, name])
            marks.append(1e3 * (time.perf_counter() - started))
        print(
            f"detect={detect}: push takes {np.mean(pushes):.3f} ms, {np.mean(pushes) / CHUNK:.1%} "
            f"of a chunk; 99th percentile {np.quantile(pushes, 0.99):.1f} ms; "
            f"mark {np.median(marks):.1f} ms"
        )


def through_lsl(seconds: int) -> None:
    """From a player's call to a reader's return, without and with `nasion live` between them."""
    lsl.keep_to_this_machine()
    calibration, data, names = session()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "nasion_service", "live", "--local", "--source=amp"]
        command += ["--calibration", calibration.save(Path(folder) / "amp.calibration")]
        command += [f"--bad-channels={','.join(BAD)}", "--detect", "--wait=60"]
        player = lsl.Player("amp", names, SFREQ)
        _report("bare LSL", player, lsl.Inlet("amp", 60), data[:, : seconds * SFREQ])
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as relay:
            try:
                reader = lsl.Inlet("amp-repaired", 60)
                _report("nasion live", player, reader, data[:, : seconds * SFREQ])
            finally:
                relay.terminate()


def _report(label: str, player: lsl.Player, reader: lsl.Inlet, data: np.ndarray) -> None:
    delays, began = [], time.perf_counter()
    for number, chunk in enumerate(chunks(data)):
        time.sleep(max(0, began + number * CHUNK / SFREQ - time.perf_counter()))
        sent, count = time.perf_counter(), 0
        player.send(chunk)
        while count < CHUNK:
            count += len(reader.read()[1])
        delays.append(1e3 * (time.perf_counter() - sent))
    median, p99 = np.quantile(delays, [0.5, 0.99])
    print(f"{label}: median {median:.1f} ms, 99th percentile {p99:.1f} ms")


def for_hours(hours: float) -> None:
    """One minute again and again, forwards and backwards so that it has no joins, with drift."""
    calibration, data, names = session()
    live, rows = calibration.live(BAD, detect=True), [names.index(name) for name in BAD]
    drift = np.random.default_rng(0).normal(0, 2e-6, (64, 1))  # volts a second
    minutes = round(60 * hours)
    for minute in range(minutes):
        truth = data[:, :: (-1) ** minute] + drift * (60 * minute + np.arange(60 * SFREQ) / SFREQ)
        repaired = np.hstack([live.push(chunk) for chunk in chunks(truth)])
        if minute in (2, minutes // 4 * 2, minutes - 2):
            error = mne.filter.filter_data((repaired - truth)[rows], SFREQ, 0.5, 45).std()
            print(
                f"minute {minute}: {1e6 * error:.3f} µV off, {len(live.bad_channels)} bad, "
                f"{psutil.Process().memory_info().rss / 1e6:.0f} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10 s of LSL, and 12 min for 8 hours")
    parser.add_argument("--lsl", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    mne.set_log_level("ERROR")
    with threadpool_limits(1, "blas"):
        if given.lsl:
            return through_lsl(10 if given.quick else 60)
        in_process()
        if reason := loopback.missing():
            print(f"LSL is left out: it {reason}.")
        else:
            again = [sys.executable, "-m", "benchmarks.live", "--lsl", *sys.argv[1:]]
            subprocess.run([*loopback.ON_LOOPBACK, *again], check=True)
        return for_hours(0.2 if given.quick else 8)


if __name__ == "__main__":
    main()
