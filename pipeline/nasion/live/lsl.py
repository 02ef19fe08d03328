"""Lab Streaming Layer: the only importer of pylsl."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from nasion import __version__
from nasion.errors import InputError, suggest
from nasion.live.relay import Layout
from nasion.live.stream import Change
from nasion.recording import listing

try:
    import pylsl
    from pylsl.util import LostError
    from pylsl.util import TimeoutError as LslTimeoutError
except ImportError:
    raise InputError("A live stream needs pylsl: pip install 'nasion[live]'.") from None

PATIENCE = 5.0  # seconds for a stream to answer
POLL = 0.1  # seconds that a read waits for a sample
SILENCE = 1.0  # seconds, after which a source is looked for anew
VOLTS = {"v": 1, "volt": 1, "mv": 1e-3, "millivolt": 1e-3, "uv": 1e-6, "microvolt": 1e-6}
VOLTS |= {"0": 1, "-3": 1e-3, "-6": 1e-6}  # mne-lsl writes the power of ten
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


class Source:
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
            time.sleep(POLL / 2)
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
                samples, stamps = self._inlet.pull_chunk(POLL, min_samples=1)
            else:
                time.sleep(POLL)
        except (LostError, LslTimeoutError):
            self._inlet = None
        if len(stamps):
            self._heard = time.monotonic()
        elif not self._inlet or self.silence > SILENCE:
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
            described = inlet.info(PATIENCE)
            inlet.time_correction(PATIENCE)
            inlet.open_stream(PATIENCE)
        except (LostError, LslTimeoutError):
            return False
        self._inlet, self.info = inlet, described
        return True

    def _read_layout(self) -> Layout:
        info, count = self.info, self.info.channel_count()
        if info.channel_format() == pylsl.cf_string or not info.nominal_srate():
            raise InputError(f"{self.name!r} holds text or has no regular rate, so it is not EEG.")
        if self._ch_names and len(self._ch_names) != count:
            raise InputError(
                f"--ch-names gives {len(self._ch_names)} names, and {self.name!r} has {count} "
                "channels. Name each of them, in order."
            )
        channels = [info.desc().child("channels").child("channel")]
        while len(channels) < count:
            channels.append(channels[-1].next_sibling("channel"))
        labels, types, units = (
            [channel.child_value(key).strip() for channel in channels]
            for key in ("label", "type", "unit")
        )
        if not self._ch_names and not any(labels):
            raise InputError(f"{self.name!r} does not name its {count} channels: use --ch-names.")
        return Layout(
            list(self._ch_names) or [label or f"#{at + 1}" for at, label in enumerate(labels)],
            [kind.lower() in ("eeg", "") for kind in types],
            [VOLTS.get((self._unit or unit).lower().removesuffix("s"), 1e-6) for unit in units],
            info.nominal_srate(),
        )


class Outlets:
    """The repaired stream, described as its source is, and the stream of its markers."""

    def __init__(self, source: Source, name: str, bad_channels: Sequence[str]) -> None:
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
