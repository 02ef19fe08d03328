"""The note that a repair leaves in its output, and what a later repair reads from it."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nasion import spans
from nasion.recording.timeline import Annotated

RECONSTRUCTED = "~reconstructed"
_NOTE = re.compile(r"nasion: (\{.*\})")


def note(facts: Mapping[str, object]) -> str:
    """One line of ASCII."""
    return f"nasion: {json.dumps(facts)}"


def last_note(text: str) -> str:
    """That of the latest repair."""
    return [match[0] for match in _NOTE.finditer(text)][-1]


def digest(files: Iterable[Path]) -> str:
    """Identify files by their content, since a path or a name can give a patient away.

    For one file, these are the first 16 digits of what `sha256sum` prints.
    """
    sha256 = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: sha256)
    return f"SHA-256 {sha256.hexdigest()[:16]}"


def describe_rebuilt(
    names: list[str], whole: list[int], cells: np.ndarray, sfreq: float, n_times: int
) -> dict[str, Any]:
    """For a note's "rebuilt". `whole` and the spans of `cells` count the rows of `names`."""
    partly = cells[~np.isin(cells[:, 0], whole)].tolist()
    return {
        "channels": [names[row] for row in whole],
        "spans": [[start / sfreq, stop / sfreq, names[row]] for row, start, stop in partly],
        "seconds": n_times / sfreq,
    }


def rebuilt_before(
    text: str, annotated: list[Annotated], rows: Mapping[str, int], sfreq: float, n_times: int
) -> np.ndarray:
    """The spans that the notes in `text` and our annotations call rebuilt."""
    found: list[tuple[str, int, int]] = [
        (name, one.start, one.stop)
        for one in annotated
        if one.description.endswith(RECONSTRUCTED)
        for name in one.channels
    ]
    for match in _NOTE.finditer(text):
        # Anyone can edit a description, and a note that no longer parses tells nothing.
        with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError):
            found += list(_noted(json.loads(match[1]), sfreq, n_times))
    known = [(rows[name], start, stop) for name, start, stop in found if name in rows]
    return spans.merge(spans.clip(spans.as_spans(known), 0, n_times))


def _noted(facts: dict[str, Any], sfreq: float, n_times: int) -> Iterator[tuple[str, int, int]]:
    rebuilt = facts.get("rebuilt") or facts["marks"]  # the first release noted only the marks
    for name in rebuilt["channels"]:
        yield str(name), 0, n_times
    # Once the recording is cropped or joined, the times no longer hold. A format may pad a second.
    if -1 / sfreq < n_times / sfreq - rebuilt.get("seconds", np.inf) < 1:
        for start, stop, name in rebuilt["spans"]:
            yield str(name), max(round(start * sfreq), 0), min(round(stop * sfreq), n_times)
