"""What a repair says of itself in its output, and what a later repair reads from that.

It says so in a note, which is a line of JSON, and in annotations. Beside a file that has room for
neither lies a table of repairs. Samples that were rebuilt before never count as measured.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nasion import spans
from nasion.recording import tables
from nasion.recording.timeline import SampleAnnotation

RECONSTRUCTED, REJECTED = "~reconstructed", "BAD_nasion"  # our annotations
REPAIRS_TABLE = "_repairs.tsv"  # follows the name of the file that it describes
REPAIRS_COLUMNS = ("channel", "epoch", "start", "stop", "status")
MENDED = "mended"  # in a table of repairs, how the status of a span with a band begins
_NOTE = re.compile(r"nasion: (\{.*\})")

#: The spans that were rebuilt only in a band, by that band's lowest and highest frequency in Hz.
#: A later repair takes them as measured.
Mended = Mapping[tuple[float, float], np.ndarray]


def with_band(text: str, hertz: tuple[float, float]) -> str:
    """An annotation or a status for a span of which only a band was rebuilt."""
    return "{} {:g}-{:g} Hz".format(text, *hertz)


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
    names: list[str], whole: list[int], rebuilt: np.ndarray, sfreq: float, n_times: int
) -> dict[str, Any]:
    """For a note's "rebuilt". `whole` and the spans `rebuilt` count the rows of `names`."""
    partly = rebuilt[~np.isin(rebuilt[:, 0], whole)].tolist()
    return {
        "channels": [names[row] for row in whole],
        "spans": [[start / sfreq, stop / sfreq, names[row]] for row, start, stop in partly],
        "seconds": n_times / sfreq,
    }


def describe_mended(names: list[str], mended: Mended, sfreq: float) -> list[dict[str, Any]]:
    """For a note's "mended"."""
    return [
        {"hertz": hertz, "spans": describe_rebuilt(names, [], found, sfreq, 0)["spans"]}
        for hertz, found in mended.items()
    ]


def mended_in(text: str, rows: Mapping[str, int], sfreq: float) -> Mended:
    """What the note in `text`, which was just written, calls mended."""
    return {
        tuple(band["hertz"]): spans.as_spans(
            (rows[name], round(start * sfreq), round(stop * sfreq))
            for start, stop, name in band["spans"]
        )
        for match in _NOTE.finditer(text)
        for band in json.loads(match[1]).get("mended", ())
    }


def renewed_in(text: str, sfreq: float) -> np.ndarray:
    """The samples (n, 2) in which the note that was just written says the average was renewed."""
    seconds = [x for match in _NOTE.finditer(text) for x in json.loads(match[1]).get("renewed", ())]
    return np.rint(np.multiply(seconds, sfreq)).astype(int)


def with_repairs_table(path: Path) -> list[Path]:
    """A recording's file, and its table of repairs if it has one."""
    table = path.with_name(path.stem + REPAIRS_TABLE)
    return [path, table] if os.path.isfile(table) else [path]  # noqa: PTH113 (too long a name)


def note_of_table(path: Path, seconds: float) -> str:
    """What the table of repairs beside a recording of this length says, as a note."""
    rebuilt = []
    for table in with_repairs_table(path)[1:]:
        rows = (cells for _, cells in tables.rows(table))
        heads = next(rows, [])
        for row in (dict(zip(heads, cells, strict=False)) for cells in rows):
            # A table of another kind, or a row that was spoilt, tells nothing.
            with suppress(KeyError, ValueError):
                start, stop = (float(row[edge].replace(",", ".")) for edge in ("start", "stop"))
                if not row["status"].startswith(("left", "rejected", MENDED)):
                    rebuilt.append([start, stop, row["channel"].removeprefix("'")])
    return note({"rebuilt": {"channels": [], "spans": rebuilt, "seconds": seconds}})


def rebuilt_before(
    text: str,
    annotated: Iterable[SampleAnnotation],
    rows: Mapping[str, int],
    sfreq: float,
    n_times: int,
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
