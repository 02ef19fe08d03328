"""Small turns of phrase that messages share."""

import json
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

FEW = 3
SOURCE = "source:"  # begins an input that lies in a server's source
# Where a spreadsheet would see a formula begin. Some split a line at semicolons or tabs instead.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def times(
    spans: Sequence[Sequence[int]], total: int, sfreq: float, epochs: Sequence[int] | None = None
) -> str:
    """The first few of `total` spans, as "6.1–6.4 s, 9–12 s and 3 more", or else their epochs."""
    said = [
        f"{round(start / sfreq, 2):g}–{round(stop / sfreq, 2):g} s" for start, stop in spans[:FEW]
    ]
    if epochs:
        said, total = [f"epoch {number}" for number in epochs[:FEW]], len(epochs)
    return ", ".join(said) + (f" and {total - len(said)} more" if total > len(said) else "")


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
