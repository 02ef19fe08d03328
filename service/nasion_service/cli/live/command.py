"""Read a stream, repair it and publish it, until told to stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import mne
import numpy as np
from threadpoolctl import threadpool_limits

from nasion.api import Calibration, as_calibration, calibrate
from nasion.errors import InputError
from nasion.live import Live, lsl, require_live_model
from nasion.live.lsl import Relay, StreamLayout
from nasion.options import Options
from nasion.recording import Index
from nasion_service.cli.live.status import Status

SHORTEST, LONGEST = 10, 600  # seconds of a calibration from the stream, which is held in memory


@dataclass
class Stream:
    source: str
    name: str | None = None
    calibration: Path | Calibration | None = None
    calibrate: float = 60
    wait: float = 10
    ch_names: str = ""
    options: Options = field(default_factory=Options)

    def run(self, stopped: Callable[[], bool] = lambda: False) -> None:
        if "model" in self.options.model_fields_set:
            require_live_model(self.options.model)
        if not SHORTEST <= self.calibrate <= LONGEST:
            raise InputError(f"--calibrate takes {SHORTEST} to {LONGEST} seconds.")
        if self.name == self.source:
            raise InputError("--name must differ from --source, so that readers can choose.")
        learnt = self.calibration and as_calibration(self.calibration, self.options)
        names = [name.strip() for name in self.ch_names.split(",") if name.strip()]
        source = lsl.Inlet(self.source, self.wait, names, self.options.unit)
        with Status() as status, threadpool_limits(1, "blas"):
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

    def _relay(self, layout: StreamLayout, learnt: Calibration | None, status: Status) -> Relay:
        def start(calibration: Calibration) -> Live:
            status.say(*(f"Warning: {warning}" for warning in calibration.warnings))
            marked = self.options.bad_channels or None
            return calibration.live(
                marked, detect=self.options.detect, ch_names=layout.ch_names, sfreq=layout.sfreq
            )

        if learnt:
            return Relay(layout, start(learnt))
        index = Index(layout.ch_names)
        for name in self.options.bad_channels:  # now, and not a minute later
            index.find(name, "--bad-channels")
        kinds = ["eeg" if is_eeg else "misc" for is_eeg in layout.eeg]
        info = mne.create_info(layout.ch_names, layout.sfreq, kinds)
        marks = self.options.model_dump(include={"montage", "bad_channels", "exclude"})

        def learn(volts: np.ndarray) -> Live:
            return start(calibrate(mne.io.RawArray(volts, info, verbose="error"), **marks))

        return Relay(layout, learn=learn, seconds=self.calibrate)
