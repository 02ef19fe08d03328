"""Lab Streaming Layer: read a stream, repair its numbers, and publish them."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nasion import __version__
from nasion.errors import InputError, suggest
from nasion.live.stream import Change, Live
from nasion.recording import MICROVOLT, describe_stream, listing, volts_in

try:
    import pylsl
    from pylsl.util import LostError
    from pylsl.util import TimeoutError as LslTimeoutError
except ImportError:
    raise InputError("A live stream needs pylsl: pip install 'nasion[live]'.") from None

#: Seconds for a stream to answer.
PATIENCE_SECONDS = 5.0
#: Seconds that a read waits for a sample.
POLL_SECONDS = 0.1
#: After so many seconds without a sample, a source is looked for anew.
SILENCE_SECONDS = 1.0
#: Between timestamps more seconds apart than this, the electrodes' offsets may have changed.
PAUSE_SECONDS = 0.5

# Only the newest stream hears a query to loopback's shared port, so a known peer's ports are asked.
THIS_MACHINE = """
[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
MachineAddresses = {127.0.0.1}
ListenAddress = 127.0.0.1
[lab]
KnownPeers = {127.0.0.1}
[log]
level = -3
"""
clock = pylsl.local_clock


def keep_to_this_machine() -> None:
    """Look for streams on loopback alone. It must come before any other use of LSL."""
    pylsl.set_config_content(THIS_MACHINE)


@dataclass(frozen=True)
class StreamLayout:
    """A stream's channels. A source that restarts must keep them."""

    ch_names: list[str]
    eeg: list[bool]
    volts: list[float]  # in a 1 of each channel
    sfreq: float


class Inlet:
    """Reads the stream of one name, and finds it again when it restarts."""

    def __init__(
        self, name: str, wait: float, ch_names: Sequence[str] = (), unit: str | None = None
    ) -> None:
        """`ch_names` and `unit` overrule the stream's own. Without either, it is microvolts."""
        self.name, self._ch_names, self._unit = name, ch_names, unit
        self._resolver = pylsl.ContinuousResolver()  # all streams, so that no name is a query
        self._inlet: Any = None
        self._heard, self._tried = time.monotonic(), set[str]()
        while not (found := self._named()) and time.monotonic() < self._heard + wait:
            time.sleep(POLL_SECONDS / 2)
        if len(found) > 1:
            hosts = listing(info.hostname() for info in found)
            raise InputError(f"{len(found)} streams are called {name!r}, on {hosts}. Rename one.")
        if not found or not self._connect(found[0]):
            names = sorted({info.name() for info in self._resolver.results()} - {name})
            others = f"Found: {listing(names, 20)}." if names else "None was found: start it first."
            raise InputError(
                f"No LSL stream {name!r} answered within {wait:g} s.{suggest(name, names)} {others}"
            )
        self.layout = self._read_layout()

    @property
    def silence(self) -> float:
        """Seconds since the last sample."""
        return time.monotonic() - self._heard

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the [samples, channels] that have come, perhaps none, and their timestamps."""
        samples, stamps = np.empty((0, len(self.layout.volts))), np.empty(0)
        try:
            if self._inlet:
                samples, stamps = self._inlet.pull_chunk(POLL_SECONDS, min_samples=1)
            else:
                time.sleep(POLL_SECONDS)
        except (LostError, LslTimeoutError):
            self._inlet = None
        if len(stamps):
            self._heard = time.monotonic()
        elif not self._inlet or self.silence > SILENCE_SECONDS:
            self._find_again()
        return samples, stamps

    def _named(self) -> list[Any]:
        return [info for info in self._resolver.results() if info.name() == self.name]

    def _find_again(self) -> None:
        """LSL's own recovery needs the same source_id, which many programs do not keep."""
        old, found = self.info, self._named()
        fresh = [info for info in found if info.uid() not in self._tried]
        # The same one is tried too, since it may be the network that failed.
        for info in fresh or (found if not self._inlet else []):
            if self._connect(info):
                if (
                    self._read_layout() != self.layout
                    or info.channel_format() != old.channel_format()
                ):
                    raise InputError(
                        f"{self.name!r} came back with other channels, units or rate. Start "
                        "nasion live again."
                    )
                return

    def _connect(self, info: Any) -> bool:
        self._tried.add(info.uid())
        # Timestamps move to this machine's clock, since readers will take them to be in it.
        inlet = pylsl.StreamInlet(
            info, recover=False, processing_flags=pylsl.proc_clocksync, as_numpy=True
        )
        try:
            described = inlet.info(PATIENCE_SECONDS)
            inlet.time_correction(PATIENCE_SECONDS)
            inlet.open_stream(PATIENCE_SECONDS)
        except (LostError, LslTimeoutError):
            return False
        self._inlet, self.info = inlet, described
        return True

    def _read_layout(self) -> StreamLayout:
        stream = describe_stream(self.info.as_xml())
        count, labels = len(stream.channels), [channel.label for channel in stream.channels]
        if stream.format == "string" or not stream.sfreq:
            raise InputError(f"{self.name!r} holds text or has no regular rate, so it is not EEG.")
        if self._ch_names and len(self._ch_names) != count:
            raise InputError(
                f"--ch-names gives {len(self._ch_names)} names, and {self.name!r} has {count} "
                "channels. Name each of them, in order."
            )
        if not self._ch_names and not any(labels):
            raise InputError(f"{self.name!r} does not name its {count} channels: use --ch-names.")
        given = volts_in(self._unit or "")
        return StreamLayout(
            list(self._ch_names) or [label or f"#{at + 1}" for at, label in enumerate(labels)],
            [channel.type == "eeg" for channel in stream.channels],
            [one.scale * (given or one.volts or MICROVOLT) for one in stream.channels],
            self.info.nominal_srate(),
        )


@dataclass
class Relay:
    """Repairs chunks [samples, channels] of any number type.

    With no `live` yet, chunks pass through, until `learn` has made one of the first `seconds`.
    """

    layout: StreamLayout
    live: Live | None = None
    learn: Callable[[np.ndarray], Live] | None = None  # from volts [channels, samples]
    seconds: float = 0
    missing: int = 0  # samples that held no number, and were rebuilt
    _heard: list[np.ndarray] = field(default_factory=list)
    _count: int = 0
    _learning: Future[Live] | None = None
    _last_stamp: float = np.nan

    @property
    def seconds_left(self) -> float:
        """Of the calibration."""
        return max(0, self.seconds - self._count / self.layout.sfreq)

    def repair(
        self, samples: np.ndarray, stamps: np.ndarray
    ) -> tuple[np.ndarray, list[tuple[float, Change]]]:
        """Return the repaired samples, and each change with the timestamp of its first sample."""
        if self.live is None and self._learning and self._learning.done():
            self.live, self._count = self._learning.result(), 0
        # One sample of NaN stands for a pause, so that a new offset is not taken for signal.
        pauses = np.flatnonzero(abs(np.diff(stamps, prepend=self._last_stamp)) > PAUSE_SECONDS)
        volts = np.insert(samples * np.array(self.layout.volts), pauses, np.nan, axis=0)
        first, self._last_stamp = self._count, stamps[-1]
        self._count += len(volts)
        if self.live is None:
            self._listen(volts)
            return samples, []
        repaired, stamps = self.live.push(volts.T).T, np.insert(stamps, pauses, stamps[pauses])
        changes = [(float(stamps[change.sample - first]), change) for change in self.live.changes]
        real = np.insert(np.ones(len(samples), bool), pauses, False)
        repaired, volts = repaired[real], volts[real]
        rebuilt = (repaired != volts) & ~np.isnan(repaired)
        self.missing += int((rebuilt & ~np.isfinite(volts)).sum())
        values = (repaired / self.layout.volts)[rebuilt]
        if samples.dtype.kind == "i":
            values = values.round().clip(np.iinfo(samples.dtype).min, np.iinfo(samples.dtype).max)
        samples = samples.copy()
        samples[rebuilt] = values  # the others are never converted, so they stay bit for bit
        return samples, changes

    def _listen(self, volts: np.ndarray) -> None:
        if self._learning or not self.learn:
            return
        self._heard.append(volts)
        if not self.seconds_left:
            aside = ThreadPoolExecutor(1)  # so that samples go on passing meanwhile
            self._learning = aside.submit(self.learn, np.concatenate(self._heard).T)
            aside.shutdown(wait=False)
            self._heard = []


class Outlets:
    """The repaired stream, described as its source is, and the stream of its markers."""

    def __init__(self, source: Inlet, name: str, bad_channels: Sequence[str]) -> None:
        like, self.name, self.markers_name = source.info, name, f"{name}-markers"
        shape = like.channel_count(), like.nominal_srate(), like.channel_format()
        info = pylsl.StreamInfo(name, like.type(), *shape, f"nasion:{name}")
        node = like.desc().first_child()
        while not node.empty():
            info.desc().append_copy(node)
            node = node.next_sibling()
        ours = info.desc().append_child("nasion")
        ours.append_child_value("version", __version__).append_child_value("source", source.name)
        for channel in bad_channels:  # whose markers a reader that joins later has missed
            ours.append_child_value("marked", channel)
        self._markers = pylsl.StreamOutlet(
            pylsl.StreamInfo(self.markers_name, "Markers", 1, 0, "string", f"nasion:{name}:markers")
        )
        self._samples = pylsl.StreamOutlet(info)  # the newest, for readers that find only that

    def send(
        self, samples: np.ndarray, stamps: np.ndarray, changes: list[tuple[float, Change]]
    ) -> None:
        self._samples.push_chunk(samples, stamps.tolist())
        for stamp, change in changes:
            self._markers.push_sample([str(change)], stamp)


class Player:
    """Publishes samples in microvolts, as an amplifier would."""

    def __init__(self, name: str, ch_names: list[str], sfreq: float) -> None:
        info = pylsl.StreamInfo(name, "EEG", len(ch_names), sfreq, "float32", name)
        info.set_channel_labels(ch_names)
        info.set_channel_units("microvolts")
        self._outlet = pylsl.StreamOutlet(info)

    def send(self, volts: np.ndarray) -> None:
        """Publish [channels, samples], of which the last is stamped with the present."""
        self._outlet.push_chunk(1e6 * volts.T)
