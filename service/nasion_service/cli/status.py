"""What the terminal shows of a live repair."""

import sys
import time
from typing import Self

from tqdm import tqdm

from nasion.live import Change
from nasion.live.lsl import Relay
from nasion.wording import printable

REDRAWN, LOGGED = 0.5, 10.0  # seconds between two states, on a terminal and in a log
SILENT = 1.0  # seconds
DOUBTFUL_WEIGHT = 0.5


class Status:
    """Changes stay as lines. The state is one line below them, which a terminal redraws."""

    def __init__(self) -> None:
        self._line = tqdm(bar_format="{desc}", file=sys.stdout, disable=None, dynamic_ncols=True)
        self._shown, self._delay = time.monotonic(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._line.close()

    def say(self, *lines: str) -> None:
        for line in lines:
            tqdm.write(printable(line), sys.stdout)
        sys.stdout.flush()

    def sent(self, delay: float, changes: list[Change]) -> None:
        self._delay = max(self._delay, delay)
        self.say(*(f"{time.strftime('%H:%M:%S')} {change}" for change in changes))

    def show(self, relay: Relay, silence: float) -> None:
        if time.monotonic() - self._shown < (LOGGED if self._line.disable else REDRAWN):
            return
        state = f"{describe(relay)} Delay at most {1e3 * self._delay:.1f} ms."
        state = f"The source has been silent for {silence:.0f} s." if silence > SILENT else state
        if self._line.disable:
            self.say(state)
        else:
            self._line.set_description_str(printable(state))
        self._shown, self._delay = time.monotonic(), 0.0


def describe(relay: Relay) -> str:
    if not (live := relay.live):
        return f"Calibrating for {relay.seconds_left:.0f} s more: samples pass as they are."
    errors = live.expected_uv
    rebuilt = [
        f"{name} ({why}, about {errors[name]:.2g} µV off)" for name, why in live.states.items()
    ]
    said = [f"Rebuilding {', '.join(rebuilt)}." if rebuilt else "All channels pass as they are."]
    if live.lost:
        said.insert(0, "The cap is lost: too few channels are sound to repair from.")
    if relay.missing:
        said.append(f"Missing samples rebuilt: {relay.missing}.")
    if live.weight < DOUBTFUL_WEIGHT:
        said.append(f"The calibration fits poorly (weight {live.weight:.2f}).")
    return " ".join(said)
