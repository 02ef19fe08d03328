"""Add markers to the text of a .vmrk."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_LINE = re.compile(r"^Mk(\d+)=.*\n?", re.M)
_SECTION = re.compile(r"^\[Marker Infos\].*\n?(;.*\n)*", re.M | re.I)


class Marker(NamedTuple):
    type: str
    description: str
    start: int  # samples, from 0
    length: int
    channel: int  # from 1, or 0 for all


def with_markers(text: str, markers: Iterable[Marker], note: str) -> str:
    """They come after the file's own, whose numbers its other sections may refer to."""
    own = list(_LINE.finditer(text))
    lines = [f"; {note}"] if note else []
    for number, marker in enumerate(markers, max((int(one[1]) for one in own), default=0) + 1):
        kind, description = (field.replace(",", r"\1") for field in marker[:2])
        place = f"{marker.start + 1},{marker.length},{marker.channel}"
        lines.append(f"Mk{number}={kind},{description},{place}")
    if (last := own[-1] if own else _SECTION.search(text)) is None:
        return with_lines(text, len(text), ["", "[Marker Infos]", *lines])
    return with_lines(text, last.end(), lines)


def with_lines(text: str, position: int, lines: list[str]) -> str:
    """Insert lines that end as the text's own do."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if lines and not text[:position].endswith("\n"):
        lines = ["", *lines]
    return text[:position] + "".join(line + newline for line in lines) + text[position:]
