"""Small turns of phrase that messages share."""

import json
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

FEW = 3
SOURCE = "source:"  # begins an input that lies in a server's source
# Where a spreadsheet would see a formula begin. Some split a line at semicolons or tabs instead.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Clock(NamedTuple):
    """Names times as people are shown them everywhere. The page's `timeOf` does the same.

    Times are to the millisecond. In epochs, which count from 0 as in MNE, they run from the event.
    """

    sfreq: float
    epoch_length: int | None = None  # samples
    epoch_tmin: float | None = None  # seconds from an epoch's event to its first sample

    def moment(self, sample: float, epoch: int = 0) -> str:
        """Seconds from the first sample or, in epochs, from the event of `epoch`."""
        seconds = (sample - epoch * (self.epoch_length or 0)) / self.sfreq + (self.epoch_tmin or 0)
        return f"{round(seconds, 3) or 0:.12g}".replace("-", "−")

    def span(self, start: int, stop: int) -> str:
        """Such as "6.1–6.4 s", "epoch 27, −0.12 to 0.22 s" or "epochs 3–5"."""
        if not (length := self.epoch_length):
            return f"{self.moment(start)}–{self.moment(stop)} s"
        first, last = start // length, (stop - 1) // length
        if start % length == stop % length == 0:
            return f"epoch {first}" if first == last else f"epochs {first}–{last}"
        until = "" if first == last else f"epoch {last}, "
        return f"epoch {first}, {self.moment(start, first)} to {until}{self.moment(stop, last)} s"

    def stretch(self, start: float, stop: float) -> str:
        """The same, of seconds from the first sample with epochs end to end."""
        return self.span(round(start * self.sfreq), round(stop * self.sfreq))


def first_few(said: Sequence[str], total: int) -> str:
    """Such as "6.1–6.4 s; 9–12 s and 3 more"."""
    return "; ".join(said[:FEW]) + (f" and {total - FEW} more" if total > FEW else "")


def times(spans: Sequence[Sequence[int]], total: int, clock: Clock) -> str:
    """The first few of `total` spans."""
    return first_few([clock.span(*span) for span in spans[:FEW]], total)


def in_source(path: PurePath) -> bool:
    return str(path).startswith(SOURCE)


def spelt(path: PurePath) -> str:
    """A path as its user wrote it. pathlib drops one slash of `s3://`."""
    return "/".join(["s3:/", *path.parts[1:]]) if path.parts[:1] == ("s3:",) else str(path)


def printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def as_text_cell(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return _FORMULA.sub(r"\1'", text)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    total, large, small = (seconds, "min", "s") if seconds < 3600 else (seconds / 60, "h", "min")
    whole, rest = divmod(round(total), 60)
    return f"{whole} {large}" + (f" {rest} {small}" if rest else "")


def without_model_path(described: dict[str, Any]) -> dict[str, Any]:
    """Prepare a summary or some options for a file that may be shared.

    A checkpoint's path can hold a person's name, so only its last part is kept.
    """
    path = described["model"]
    old, new = (json.dumps(name)[1:-1] for name in (path, PurePath(path).name or path))
    return json.loads(json.dumps(described).replace(old, new))
