"""`nasion live --demo`: play a recording as a stream, break a channel, and see it mended."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mne
import numpy as np

from nasion.api import calibrate
from nasion.errors import InputError
from nasion.live import lsl
from nasion.options import Options
from nasion.recording import open_recording, simulate
from nasion_service.cli.console import say
from nasion_service.cli.live.command import Stream

CALIBRATED, PLAYED = 40, 18  # seconds, at most and exactly
BREAKS, NOTICED, RECOVERS = 4, 6, 12  # seconds into the stream
NOISE = 150e-6  # volts
CHUNK = 0.02  # seconds


def demo(path: Path | None, options: Options) -> None:
    if path is None:
        say("No recording was given, so this one is simulated: its errors are not real ones.")
    recording = open_recording(path or simulate(CALIBRATED + PLAYED, n_channels=32), options)
    sfreq, (first, last) = recording.sfreq, max(recording.pieces, key=lambda x: x[1] - x[0])
    if (seconds := (last - first) / sfreq) < PLAYED + 10:
        raise InputError(f"The demo needs {PLAYED + 10} s in one piece, not {seconds:.0f}.")
    rows = [row for row in range(len(recording.names)) if row not in recording.bad_rows]
    names = [recording.names[row] for row in rows]
    data = recording.read(first, min(last, first + round((CALIBRATED + PLAYED) * sfreq)))[rows]
    earlier, truth = np.split(data, [-round(PLAYED * sfreq)], axis=1)
    info = mne.pick_info(recording.info, mne.pick_channels(recording.info.ch_names, names))
    calibration = calibrate(mne.io.RawArray(earlier, info, verbose="error"))

    row = int(recording.positions[rows, 2].argmax())  # nearest the crown
    broken, fault = truth.copy(), slice(round(BREAKS * sfreq), round(RECOVERS * sfreq))
    broken[row, fault] += np.random.default_rng(0).normal(0, NOISE, fault.stop - fault.start)
    say(f"Playing {PLAYED} s. {names[row]} turns to noise at {BREAKS} s, until {RECOVERS} s.")
    stream = Stream(f"nasion-demo-{os.getpid()}", None, calibration, options=Options(detect=True))
    repaired = _through(stream, broken, names, sfreq)

    compared = slice(round(NOTICED * sfreq), fault.stop)
    band = (0.5, min(45, 0.4 * sfreq))
    signals = np.array([broken[row], repaired[row], truth.mean(axis=0)]) - truth[row]
    before, after, size = 1e6 * mne.filter.filter_data(
        signals[:, compared], sfreq, *band, method="iir", verbose="error"
    ).std(axis=1)
    say(
        f"From {NOTICED} to {RECOVERS} s, {names[row]} was {before:.2g} µV off as it came, and "
        f"{after:.2g} µV off as it was published. Its own signal is {size:.2g} µV."
    )


def _through(stream: Stream, volts: np.ndarray, names: list[str], sfreq: float) -> np.ndarray:
    """Play [channels, samples] at their own pace, and return what a reader of the repair gets."""
    lsl.keep_to_this_machine()
    player, ended, heard = lsl.Player(stream.source, names, sfreq), threading.Event(), []
    with ThreadPoolExecutor(1) as aside:
        running = aside.submit(stream.run, ended.is_set)
        try:
            reader = lsl.Inlet(f"{stream.source}-repaired", stream.wait)
            step, began = max(1, round(CHUNK * sfreq)), time.monotonic()
            for start in range(0, volts.shape[1], step):
                time.sleep(max(0, began + start / sfreq - time.monotonic()))
                player.send(volts[:, start : start + step])
                heard.append(reader.read()[0])
            while len(rest := reader.read()[0]):
                heard.append(rest)
        finally:
            ended.set()
            running.result()
    return 1e-6 * np.concatenate(heard).T
