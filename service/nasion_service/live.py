"""`nasion live`: repair an LSL stream and publish it, and a demo that needs no amplifier."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import mne
import numpy as np
from threadpoolctl import threadpool_limits

from nasion.api import Calibration, as_calibration, calibrate
from nasion.errors import InputError
from nasion.live import Change, Live, lsl, require_live_fill, require_live_model
from nasion.live.lsl import Relay, StreamLayout
from nasion.options import Options
from nasion.recording import Index, open_recording, simulate
from nasion.recording.names import site, site_and_reference

SHORTEST, LONGEST = 10, 600  # seconds of a calibration from the stream, which is held in memory

# The demo.
CALIBRATED, PLAYED = 40, 18  # seconds, at most and exactly
BREAKS, NOTICED, RECOVERS = 4, 6, 12  # seconds into the stream
NOISE = 150e-6  # volts
CHUNK = 0.02  # seconds


class Display(Protocol):
    """Where a person follows the repair."""

    def say(self, *lines: str) -> None: ...

    def sent(self, delay: float, changes: list[Change]) -> None:
        """A chunk was published, `delay` seconds after it arrived."""

    def show(self, relay: Relay, silence: float) -> None:
        """Called after each read. The source has sent nothing for `silence` seconds."""


@dataclass
class Stream:
    """The flags of `nasion live`."""

    source: str
    name: str | None = None
    calibration: Path | Calibration | None = None
    calibrate: float = 60
    wait: float = 10
    ch_names: str = ""
    fill: Literal["scaled", "mean"] = "scaled"
    options: Options = field(default_factory=Options)

    def run(self, status: Display, stopped: Callable[[], bool] = lambda: False) -> None:
        """Read, repair and publish, until told to stop."""
        if "model" in self.options.model_fields_set:
            require_live_model(self.options.model)
        require_live_fill(self.fill)
        if not SHORTEST <= self.calibrate <= LONGEST:
            raise InputError(f"--calibrate takes {SHORTEST} to {LONGEST} seconds.")
        if self.name == self.source:
            raise InputError("--name must differ from --source, so that readers can choose.")
        learnt = self.calibration and as_calibration(self.calibration, self.options)
        names = [name.strip() for name in self.ch_names.split(",") if name.strip()]
        source = lsl.Inlet(self.source, self.wait, names, self.options.unit)
        with threadpool_limits(1, "blas"):
            relay = self._relay(source.layout, learnt or None, status)
            outlets = lsl.Outlets(
                source, self.name or f"{self.source}-repaired", self.options.bad_channels
            )
            status.say(f"Publishing {outlets.name}, and its markers as {outlets.markers_name}.")
            while not stopped():
                samples, stamps = source.read()
                if len(stamps):
                    arrived = time.perf_counter()
                    repaired, changes = relay.repair(samples, stamps)
                    outlets.send(repaired, stamps, changes)
                    status.sent(time.perf_counter() - arrived, [change for _, change in changes])
                status.show(relay, source.silence)

    def _relay(self, layout: StreamLayout, learnt: Calibration | None, status: Display) -> Relay:
        def start(calibration: Calibration) -> Live:
            status.say(*(f"Warning: {warning}" for warning in calibration.warnings))
            marked = self.options.bad_channels or None
            return calibration.live(
                marked,
                detect=self.options.detect,
                ch_names=layout.ch_names,
                sfreq=layout.sfreq,
                fill=self.fill,
            )

        if learnt:
            return Relay(layout, start(learnt))
        index = Index(layout.ch_names)
        electrodes = {one for name in layout.ch_names for one in site_and_reference(name)}
        for name in self.options.bad_channels:  # now, and not a minute later
            if site(name) not in electrodes:
                index.find(name, "--bad-channels")
        kinds = ["eeg" if is_eeg else "misc" for is_eeg in layout.eeg]
        info = mne.create_info(layout.ch_names, layout.sfreq, kinds)
        marks = self.options.model_dump(include={"montage", "bad_channels", "exclude"})

        def learn(volts: np.ndarray) -> Live:
            return start(calibrate(mne.io.RawArray(volts, info, verbose="error"), **marks))

        return Relay(layout, learn=learn, seconds=self.calibrate)


def demo(
    path: Path | None, options: Options, status: Display, fill: Literal["scaled", "mean"]
) -> None:
    """Play a recording as a stream, break a channel, and say how well it was mended."""
    if path is None:
        status.say(
            "No recording was given, so this one is simulated: its errors are not real ones."
        )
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
    status.say(
        f"Playing {PLAYED} s. {names[row]} turns to noise at {BREAKS} s, until {RECOVERS} s."
    )
    stream = Stream(
        f"nasion-demo-{os.getpid()}", None, calibration, fill=fill, options=Options(detect=True)
    )
    repaired = _through(stream, status, broken, names, sfreq)

    compared = slice(round(NOTICED * sfreq), fault.stop)
    band = (0.5, min(45, 0.4 * sfreq))
    signals = np.array([broken[row], repaired[row], truth.mean(axis=0)]) - truth[row]
    before, after, size = 1e6 * mne.filter.filter_data(
        signals[:, compared], sfreq, *band, method="iir", verbose="error"
    ).std(axis=1)
    status.say(
        f"From {NOTICED} to {RECOVERS} s, {names[row]} was {before:.2g} µV off as it came, and "
        f"{after:.2g} µV off as it was published. Its own signal is {size:.2g} µV."
    )


def _through(
    stream: Stream, status: Display, volts: np.ndarray, names: list[str], sfreq: float
) -> np.ndarray:
    """Play [channels, samples] at their own pace, and return what a reader of the repair gets."""
    lsl.keep_to_this_machine()
    player, ended, heard = lsl.Player(stream.source, names, sfreq), threading.Event(), []
    with ThreadPoolExecutor(1) as aside:
        running = aside.submit(stream.run, status, ended.is_set)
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
